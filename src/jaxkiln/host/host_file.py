"""Host files: the description of a machine that `doctor --json` writes and --host reads."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from jaxkiln.config.formats import read_stored
from jaxkiln.model.kinds import ToolVersion
from jaxkiln.model.machine import (
    Compiler,
    ForwardCompat,
    Gpu,
    InstalledCuda,
    InstalledCudnn,
    InstalledRocm,
    Python,
    Resources,
    System,
)

HOST_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Software:
    """A host's software. `python` runs jaxkiln; `compiler` and `bazel` are the request's."""

    platform: str
    home: Path
    uv: Path
    search_path: str
    tool_folders: tuple[str, ...] = ()
    python_folder: Path | None = None
    fallback_folders: tuple[str, ...] = ()
    library_folders: tuple[str, ...] = ()
    driver: ToolVersion | None = None
    forward_compat: ForwardCompat | None = None
    gpus: tuple[Gpu, ...] = ()
    hidden_gpus: tuple[Gpu, ...] = ()
    visible_devices: str | None = None  # CUDA_VISIBLE_DEVICES, which hides those
    toolkits: tuple[InstalledCuda, ...] = ()
    cudnn: tuple[InstalledCudnn, ...] = ()
    rocm: InstalledRocm | None = None
    compiler: Compiler | None = None
    compilers: tuple[Compiler, ...] = ()
    # The versions of libstdc++ and binutils, by the path of the compiler that uses them.
    compiler_parts: dict[str, dict[str, str | None]] = field(default_factory=dict)
    bazel: Path | None = None
    bazel_version: str | None = None
    bazelrc: tuple[str, ...] = ()  # only informational when `key_inputs` is set
    key_inputs: dict[str, str] | None = None  # what rc files and variables add to the native key
    cpu: str | None = None  # a digest of its model and features
    python: Python
    pythons: tuple[Python, ...] = ()
    traits: dict[str, str | bool | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Validate the paths that go into a plan's commands, since the file may be edited."""
        for name, path in (("home", self.home), ("python", self.python.executable)):
            if path and not re.match(r"/|[A-Za-z]:/", path.as_posix()):
                raise ValueError(f"`{name}` has {path.as_posix()!r}, which is not an absolute path")


@dataclass(frozen=True)
class HostFile:
    software: Software
    system: System
    resources: Resources

    def as_json(self) -> dict[str, object]:
        host = {**asdict(self.software), **asdict(self.system), **asdict(self.resources)}
        return {"format": HOST_FORMAT, "host": host}


def read_host_file(path: Path) -> HostFile:
    def parse(text: str) -> object:
        data = json.loads(text)
        if not isinstance(data, dict) or "host" not in data:
            raise ValueError("it has no `host`")
        parts = dict.fromkeys(("software", "system", "resources"), data["host"])
        return {"format": data.get("format"), **parts}

    remedy = "correct it, or make it on that machine with `doctor --json > FILE`."
    return read_stored(path, HostFile, parse, HOST_FORMAT, "bad-host-file", remedy)

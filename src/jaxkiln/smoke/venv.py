"""A fresh venv with exactly a manifest's wheels, and the check that its files are unchanged."""

import base64
import csv
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from stat import S_ISDIR

from jaxkiln.model.manifest import Manifest
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import empty_folder, scratch_folder, sha256_of, write_atomically

_MARKER = "made-by-jaxkiln"
# Unset for uv: each of these could install code that the manifest does not name.
_STRAY_VARIABLES = ("PYTHON*", "UV_CONSTRAINT", "UV_EXCLUDE*", "UV_OVERRIDE", "UV_NO_VERIFY_HASHES")
_STAMP = "nvidia-files.json"


def check_wheels(folder: Path, manifest: Manifest) -> None:
    """Raise unless the manifest lists a complete set, and each wheel is there with its hash."""
    remedy = "build the set again, or copy the whole folder again."
    needed = {"jax", "jaxlib"} if manifest.project == "jax" else set()
    if not manifest.wheels or not needed <= {wheel.name for wheel in manifest.wheels}:
        problem = f"The manifest in {folder} does not list a complete set."
        raise StepError("wheel-missing", problem, remedy=remedy)
    for wheel in manifest.wheels:
        file = folder / wheel.file
        if not file.is_file():
            problem = f"{file} is in the manifest, but not in the folder."
            raise StepError("wheel-missing", problem, remedy=remedy)
        if (actual := sha256_of(file)) != wheel.sha256:
            problem = f"{file} has the sha256 hash {actual}, but the manifest says {wheel.sha256}."
            raise StepError("checksum-mismatch", problem, remedy=remedy)


def interpreter(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def require_replaceable(venv: Path) -> None:
    """Raise unless the folder is missing, empty or a venv that jaxkiln made."""
    if venv.exists() and not (venv / _MARKER).exists() and (venv.is_file() or any(venv.iterdir())):
        raise InputError(
            "bad-setting",
            f"{venv} exists, and is not a venv that jaxkiln made.",
            remedy="delete it yourself, or choose another folder with --venv=DIR.",
        )


def clear(venv: Path) -> None:
    require_replaceable(venv)
    empty_folder(venv)
    (venv / _MARKER).touch()


def site_packages(venv: Path) -> Path:
    """The site-packages folder of a venv, which must already exist."""
    return next(chain(venv.glob("lib/*/site-packages"), [venv / "Lib/site-packages"]))


def write_requirements(venv: Path, folder: Path, manifest: Manifest, others: Sequence[str]) -> str:
    """Write a requirements file for the set into the venv's folder, and return its name."""
    pinned = [
        f"{wheel.name} @ {(folder / wheel.file).as_uri()} --hash=sha256:{wheel.sha256}"
        for wheel in manifest.wheels
    ]
    listing = venv / "installed.txt"
    listing.write_text("\n".join([*pinned, *manifest.constraints, *others, ""]), encoding="utf-8")
    return listing.name


@dataclass(frozen=True)
class Installer:
    """uv's commands for one venv."""

    uv: Path
    venv: Path
    env: Mapping[str, str]

    def create(self, python: Path) -> Command:
        options = ("--allow-existing", "--no-project", f"--python={python}")
        return self._command("venv", *options, str(self.venv))

    def install(self, *arguments: str) -> Command:
        """Install by copying: with links, an edit would reach uv's cache and other venvs."""
        python = f"--python={interpreter(self.venv)}"
        return self._command("pip", "install", python, "--link-mode=copy", *arguments)

    def lock(self, *options: str) -> Command:
        """Print a pylock.toml for the pins on standard input."""
        python = f"--python={interpreter(self.venv)}"
        fixed = ("--no-deps", "--generate-hashes", "--format=pylock.toml")
        return self._command("pip", "compile", "-", python, *fixed, *options)

    def _command(self, *arguments: str) -> Command:
        argv = (str(self.uv), "--no-config", *arguments)
        return Command(argv, self.venv, self.env, _STRAY_VARIABLES)


def records(site: Path, pattern: str = "*") -> Iterator[tuple[Path, str, str]]:
    """Each installed file's .dist-info folder, path and hash."""
    for record in site.glob(f"{pattern}.dist-info/RECORD"):
        for row in csv.reader(record.read_text("utf-8").splitlines()):
            if len(row) == 3 and row[1]:
                yield record.parent, row[0], row[1].rstrip("=")


def altered_packages(site: Path, skip: Collection[str]) -> list[str]:
    """The packages with a file that differs from their RECORD, except the .dist-info in `skip`.

    uv does not verify its cache, and an edit in any venv that links into the cache changes it.
    """
    owners: dict[str, dict[str, str]] = defaultdict(dict)  # packages may share a file
    for info, path, digest in records(site):
        if info.name not in skip and digest.startswith("sha256="):
            owners[path][digest.removeprefix("sha256=")] = info.name.partition("-")[0]

    def is_intact(path: str) -> bool:
        with suppress(OSError), (site / path).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
            forms = (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())
            return any(form in owners[path] for form in forms)
        return False

    def broken(paths: Sequence[str]) -> set[str]:
        return {name for path in paths if not is_intact(path) for name in owners[path].values()}

    with ThreadPoolExecutor() as pool:
        batches = [list(owners)[start::4] for start in range(4)]
        return sorted(set[str]().union(*pool.map(broken, batches)))


@contextmanager
def keeping_nvidia(venv: Path, wanted: list[str]) -> Iterator[Callable[[], list[str]]]:
    """Reuse the old venv's NVIDIA packages (gigabytes) in the new venv that the block creates.

    They are kept only if `wanted` is unchanged, and no file has been added, removed or written
    since they were checked. The yielded function moves them in, and returns their folders' names.
    """
    with scratch_folder(venv.parent) as aside:
        with suppress(OSError):
            if wanted and (venv / _STAMP).read_text("utf-8") == _stamp(venv, wanted):
                for folder in list(site_packages(venv).glob("nvidia*")):
                    folder.rename(aside / folder.name)

        def restore() -> list[str]:
            return [f.rename(site_packages(venv) / f.name).name for f in list(aside.iterdir())]

        yield restore
    if wanted:
        write_atomically(venv / _STAMP, _stamp(venv, wanted))


def _stamp(venv: Path, wanted: list[str]) -> str:
    """A fingerprint of the NVIDIA files. It includes ctime, which unlike mtime cannot be reset."""
    site = site_packages(venv)
    files = {
        file.relative_to(site).as_posix(): (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for file in site.glob("nvidia*/**/*")
        if not S_ISDIR((s := file.lstat()).st_mode)
    }
    return json.dumps({"wanted": wanted, "files": files}, sort_keys=True)

"""init: a repository of the user's own, with profiles, patches and a nightly workflow."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.util.files import replacing
from jaxkiln.util.secrets import without_credentials

_PROFILES = ("default", "cpu", "quick", "nightly")
_AS_THEY_ARE = (
    *(f"configs/{profile}.{kind}" for profile in _PROFILES for kind in ("toml", "lock")),
    *("kiln", "kiln.cmd", ".github/actionlint.yaml"),
    *(".github/workflows/nightly.yml", ".github/workflows/patches.yml"),
)
_WRITTEN = {
    ".gitignore": "/.nox/\n/.venv/\n/.venv.lock\n/dist/\n/reports/\n__pycache__/\n",
    ".gitattributes": "kiln text eol=lf\n*.cmd text eol=crlf\npatches/** -text\n",
    **{f"patches/{project}/.gitkeep": "" for project in ("xla", "tensorflow")},
}


@dataclass(frozen=True)
class WrittenFiles:
    requirement: str
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


def write_repository(folder: Path) -> WrittenFiles:
    files = WrittenFiles(_own_requirement())
    for name, content in _files(files.requirement):
        if (target := folder / name).exists() or target.is_symlink():
            files.kept.append(name)
            continue
        if name.replace(".lock", ".toml") in files.kept:  # our lock is not for that profile
            continue
        with replacing(target) as scratch:
            scratch.write_bytes(content)
            if name == "kiln":
                scratch.chmod(0o755)
        files.written.append(name)
    return files


def _files(requirement: str) -> Iterator[tuple[str, bytes]]:
    patches = (
        f"patches/jax/{file.name}" for file in paths.bundled("patches", "jax").glob("*.patch")
    )
    for name in (*_AS_THEY_ARE, *sorted(patches)):
        yield name, paths.bundled(name).read_bytes()
    for name in ("tasks.py", "noxfile.py"):
        yield name, (Path(__file__).with_name("templates") / f"{name}.txt").read_bytes()
    for name, text in _WRITTEN.items():
        yield name, text.encode()
    yield "jaxkiln.txt", f"# The jaxkiln that ./kiln installs.\n{requirement}\n".encode()


def _own_requirement() -> str:
    """By where this copy came from. A bare name would fetch whatever the index has under it."""
    installed = metadata.distribution("jaxkiln")
    if (record := installed.read_text("direct_url.json")) is None:  # from an index of the user's
        return f"jaxkiln=={installed.version}"
    origin = json.loads(record)
    url = without_credentials(origin["url"])
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"jaxkiln @ {url}"

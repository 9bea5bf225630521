"""Whether what jaxkiln has written is whole. It trusts none of jaxkiln's own readers."""

import csv
import hashlib
import json
import os
import re
import tarfile
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

# Other programs' folders, and ours that each run starts anew.
_NOT_READ = {"bazel", "bytecode", "jax", "jax-sdist", "packer", "stage", "venv", "venvs", "xla"}
_LITTER = re.compile(r".*\.(part|spool|keep)|tmp_(pack|idx)_.*|\.jaxkiln-incoming|tmp\w{8}")


def half_written(*folders: Path) -> list[str]:
    """What must hold at every instant, and so right after any kill."""
    faults = []
    for file in (file for folder in folders for file in _files(folder)):
        for check in (check for shape, check in _CHECKS.items() if file.match(shape)):
            try:
                check(file)
            except Exception as error:
                faults.append(f"{file}: {type(error).__name__}: {error}")
    return faults


def litter(*folders: Path) -> list[str]:
    """What a kill may leave, and the next run must have tidied."""
    found = []
    for top, inner, files in (level for folder in folders for level in os.walk(folder)):
        inner[:] = [name for name in inner if name not in ("site-packages", "stage", "bytecode")]
        for name in (*inner, *files):
            if _LITTER.fullmatch(name) or (name.endswith(".lock") and ".git" in top):
                found.append(f"{Path(top, name)} is left over")
    return found


def _files(folder: Path) -> Iterator[Path]:
    for top, inner, files in os.walk(folder):
        is_in_work = Path(top).parent.name == "work"
        yield from (Path(top, name) for name in files if not name.endswith(".part"))
        yield from (Path(top, name) for name in inner if name == "packer")
        skipped = _NOT_READ if is_in_work else {"bytecode", "git", "venv", "venvs"}
        inner[:] = [n for n in inner if n not in skipped and not n.startswith(".")]


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _has_hash(file: Path, sha256: str) -> None:
    _require(hashlib.sha256(file.read_bytes()).hexdigest() == sha256, f"{file.name} is another")


def _lock(file: Path) -> None:
    table = tomllib.loads(file.read_text())
    _require("version" in table or "downloads" in table, "it pins nothing")


def _manifest(file: Path) -> None:
    if file.parents[1].name == "sets":  # an index keeps its wheels elsewhere
        return
    wheels = json.loads(file.read_text())["wheels"]
    for wheel in wheels:
        _has_hash(file.with_name(wheel["file"]), wheel["sha256"])
    for name, field in (("requirements.txt", "file"), ("sbom.cdx.json", "sha256")):
        if (other := file.with_name(name)).exists():
            text = other.read_text()
            _require(all(w[field] in text for w in wheels), f"{name} is of another set")


def _requirements(file: Path) -> None:
    text = file.read_text()
    _require(text.endswith("\n"), "it is cut short")
    if "--find-links ." in text:
        _require(file.with_name("manifest.json").exists(), "it has no manifest")


def _entry(file: Path) -> None:
    for wheel in json.loads(file.read_text())["wheels"]:
        _has_hash(file.parents[1] / "wheels" / wheel["sha256"] / wheel["file"], wheel["sha256"])


def _download(record: Path) -> None:
    if (file := record.with_name(record.stem[1:])).exists():
        _has_hash(file, json.loads(record.read_text())["sha256"])


def _page(file: Path) -> None:
    text = file.read_text()
    _require(text.rstrip().endswith("</html>"), "it is cut short")
    for name, sha256 in re.findall(r'href="([^"#:]+)#sha256=(\w+)"', text):
        _has_hash(file.with_name(unquote(name)), sha256)


def _bundle(file: Path) -> None:
    with tarfile.open(file) as tar:
        members = {m.name: content for m in tar if (content := tar.extractfile(m))}
        for name, sha256 in json.load(members["bundle.json"])["files"].items():
            _require(hashlib.sha256(members[name].read()).hexdigest() == sha256, name)


def _packer(venv: Path) -> None:
    if (venv / "unfinished").exists() or not any(venv.iterdir()):
        return
    records = list(venv.glob("lib/*/site-packages/*.dist-info/RECORD"))
    _require(any("setuptools" in record.parent.name for record in records), "it lacks setuptools")
    for record in records:
        for name, *_ in csv.reader(record.read_text().splitlines()):
            _require((record.parents[1] / name).exists(), f"it lacks {name}")


_CHECKS: dict[str, Callable[[Path], object]] = {
    "*.json": lambda file: json.loads(file.read_text()),
    "*.xml": ElementTree.parse,
    "*.patch": lambda file: _require(re.search(r"(?s)\n@@ .*\n\Z", file.read_text()), "cut short"),
    "configs/*.lock": _lock,
    "manifest.json": _manifest,
    "requirements.txt": _requirements,
    "constraints.txt": _requirements,
    "sets/*.json": _entry,
    "wheels/*/*.whl": lambda file: _has_hash(file, file.parent.name),
    "downloads/nvidia/.*.json": _download,
    "index.html": _page,
    "*.tar": _bundle,
    "work/*/packer": _packer,
}

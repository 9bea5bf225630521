"""A fresh venv with exactly a manifest's wheels in it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from jaxkiln.model.common import Command
from jaxkiln.model.manifest import Manifest
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import empty_folder, sha256_of

_MARKER = "made-by-jaxkiln"
# Each of these could put other code in the venv than the manifest names.
_STRAY_VARIABLES = ("PYTHON*", "UV_CONSTRAINT", "UV_EXCLUDE*", "UV_OVERRIDE", "UV_NO_VERIFY_HASHES")


def check_wheels(folder: Path, manifest: Manifest) -> None:
    remedy = "build the set again, or copy the whole folder again."
    needed = {"jax", "jaxlib"} if manifest.project == "jax" else set()
    if not manifest.wheels or not needed <= {wheel.name for wheel in manifest.wheels}:
        problem = f"The manifest in {folder} does not list a whole set."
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


def require_ours(venv: Path) -> None:
    """Refuse a folder that holds something that we did not put there."""
    if venv.exists() and not (venv / _MARKER).exists() and (venv.is_file() or any(venv.iterdir())):
        raise InputError(
            "bad-setting",
            f"{venv} exists, and is not a venv that jaxkiln made.",
            remedy="delete it yourself, or choose another folder with --venv=DIR.",
        )


def clear(venv: Path) -> None:
    require_ours(venv)
    empty_folder(venv)
    (venv / _MARKER).touch()


def site_packages(venv: Path) -> Path:
    """Of a venv that exists."""
    return next(chain(venv.glob("lib/*/site-packages"), [venv / "Lib/site-packages"]))


def write_listing(venv: Path, folder: Path, manifest: Manifest, others: Sequence[str]) -> str:
    """Write the list of what to install into the venv's folder. Returns its name."""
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
        """Copies: through a link, an edit in the venv would reach uv's cache and other venvs."""
        python = f"--python={interpreter(self.venv)}"
        return self._command("pip", "install", python, "--link-mode=copy", *arguments)

    def _command(self, *arguments: str) -> Command:
        argv = (str(self.uv), "--no-config", *arguments)
        return Command(argv, self.venv, self.env, _STRAY_VARIABLES)

"""A fresh venv with exactly a manifest's wheels, and the check that its files are unchanged."""

import base64
import csv
import glob
import hashlib
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from jaxkiln.model.manifest import Manifest
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import sha256_of

MARKER = "made-by-jaxkiln"
_REMEDY = "build the set again, or copy the whole folder again."
# Unset for uv: each of these could install code that the manifest does not name.
_STRAY_VARIABLES = ("PYTHON*", "UV_CONSTRAINT", "UV_EXCLUDE*", "UV_OVERRIDE", "UV_NO_VERIFY_HASHES")


def check_wheels(folder: Path, manifest: Manifest) -> None:
    """Raise unless the manifest lists a complete set, and each wheel is there with its hash."""
    check_files(folder, manifest)
    check_hashes(folder, manifest)


def check_files(folder: Path, manifest: Manifest) -> None:
    needed = {"jax", "jaxlib"} if manifest.project == "jax" else set()
    if not manifest.wheels or not needed <= {wheel.name for wheel in manifest.wheels}:
        problem = f"The manifest in {folder} does not list a complete set."
        raise StepError("wheel-missing", problem, remedy=_REMEDY)
    files = [folder / wheel.file for wheel in manifest.wheels]
    if missing := next((file for file in files if not file.is_file()), None):
        problem = f"{missing} is in the manifest, but not in the folder."
        raise StepError("wheel-missing", problem, remedy=_REMEDY)


def check_hashes(folder: Path, manifest: Manifest) -> None:
    files = [folder / wheel.file for wheel in manifest.wheels]
    with ThreadPoolExecutor() as pool:
        hashes = list(pool.map(sha256_of, files))
    for wheel, file, actual in zip(manifest.wheels, files, hashes, strict=True):
        if actual != wheel.sha256:
            problem = f"{file} has the sha256 hash {actual}, but the manifest says {wheel.sha256}."
            raise StepError("checksum-mismatch", problem, remedy=_REMEDY)


def interpreter(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def require_replaceable(venv: Path) -> None:
    """Raise unless the folder is missing, empty or a venv that jaxkiln made."""
    if venv.exists() and not (venv / MARKER).exists() and (venv.is_file() or any(venv.iterdir())):
        raise InputError(
            "bad-setting",
            f"{venv} exists, and is not a venv that jaxkiln made.",
            remedy="delete it yourself, or choose another folder with --venv=DIR.",
        )


def claim(venv: Path) -> None:
    """Create the folder if it is missing, and mark it as jaxkiln's."""
    require_replaceable(venv)
    venv.mkdir(parents=True, exist_ok=True)
    (venv / MARKER).touch()


def site_packages(venv: Path) -> Path:
    """The site-packages folder of a venv, which must already exist."""
    return next(chain(venv.glob("lib/*/site-packages"), [venv / "Lib/site-packages"]))


def requirements_text(folder: Path, manifest: Manifest, others: Sequence[str]) -> str:
    """The requirements file for the set in `folder`, and for the packages `others`."""
    pinned = [
        f"{wheel.name} @ {(folder / wheel.file).as_uri()} --hash=sha256:{wheel.sha256}"
        for wheel in manifest.wheels
    ]
    return "\n".join([*pinned, *manifest.constraints, *others, ""])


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

    def resolve(self, python: Path, *options: str) -> Command:
        """Print a pylock.toml of all that the requirements on standard input would install."""
        fixed = ("--generate-hashes", "--format=pylock.toml")
        return self._command("pip", "compile", "-", f"--python={python}", *fixed, *options)

    def _command(self, *arguments: str) -> Command:
        argv = (str(self.uv), "--no-config", *arguments)
        return Command(argv, self.venv, self.env, _STRAY_VARIABLES)


def records(site: Path, pattern: str = "*") -> Iterator[tuple[Path, str, str]]:
    """Each installed file's .dist-info folder, path and hash."""
    for record in site.glob(f"{pattern}.dist-info/RECORD"):
        for row in csv.reader(record.read_text("utf-8").splitlines()):
            if len(row) == 3 and row[1]:
                yield record.parent, row[0], row[1].rstrip("=")


def record_hash(file: Path) -> str:
    """The file's hash as `records` gives it."""
    encoded = base64.urlsafe_b64encode(bytes.fromhex(sha256_of(file))).decode()
    return f"sha256={encoded.rstrip('=')}"


def package_id(name: str, version: str) -> str:
    return f"{canonicalize_name(name)}=={canonicalize_version(version)}"


def altered_packages(site: Path, skip: Collection[str]) -> list[str]:
    """The packages with a file that differs from their RECORD, except the packages in `skip`.

    uv does not verify its cache, and an edit in any venv that links into the cache changes it.
    """
    owners: dict[str, dict[str, str]] = defaultdict(dict)  # packages may share a file
    for info in site.glob("*.dist-info"):
        name, _, version = info.stem.partition("-")
        if package_id(name, version) not in skip:
            for _, path, digest in records(site, glob.escape(info.stem)):
                if digest.startswith("sha256="):
                    owners[path][digest.removeprefix("sha256=")] = name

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

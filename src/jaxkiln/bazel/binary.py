"""Finding or downloading the Bazel version that a checkout asks for.

build.py cannot be trusted with this: it accepts any version above a minimum, and silently falls
back to another Bazel if --bazel_path does not work.
"""

import os
import platform
import re
import shutil
from contextlib import suppress
from pathlib import Path

from jaxkiln.config import paths, tables
from jaxkiln.model.home import Home
from jaxkiln.model.machine import Os
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.download import Expected, download
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import locked
from jaxkiln.util.http import read_page
from jaxkiln.util.secrets import without_credentials

_RELEASES = "https://github.com/bazelbuild/bazel/releases/download"
_MACHINES = {"amd64": "x86_64", "aarch64": "arm64"}
_VERSION_SECONDS = 300  # Bazelisk downloads Bazel first


def download_place(version: str | None, home: Path | None = None, os: Os | None = None) -> Path:
    """The path of a downloaded Bazel, on this machine or on one with the given `home` and `os`."""
    suffix = (os or tables.platforms().os(platform.system().lower())).program_suffix
    return (Home(home) if home else paths.home()).tools / f"bazel-{version}" / f"bazel{suffix}"


def find_bazel(
    version: str | None, named: str | None, *, offline: bool, bundled: Path | None = None
) -> Path | None:
    """Find an installed Bazel of that version, or of any version if `version` is None.

    If the user has `named` one, only that is tried. Otherwise a bundle's Bazel is tried first.
    """
    names = [f"bazel-{version}", str(download_place(version)), "bazel", "bazelisk"]
    names = [str(bundled), *names] if bundled else names
    found = None
    for path in (p for name in ([named] if named else names) for p in _on_path(name)):
        found = _version_of(path, version, offline)
        if found and version in (found, None):
            return path
    if named:
        raise HostError(
            "bazel-version-mismatch" if found else "tool-missing",
            f"This checkout asks for Bazel {version}, but {named} "
            + (f"is version {found}." if found else "is not a Bazel that runs."),
            remedy="point --bazel at that version or at Bazelisk, or drop --bazel to download it.",
        )
    return None


def download_bazel(version: str | None) -> Path:
    """Download Bazel from its releases, or from a mirror with BAZELISK_BASE_URL's layout."""
    if version is None:
        raise _missing(version, "The tree has no .bazelversion to give the version.")
    target = download_place(version)
    mirror = os.environ.get("JAXKILN_BAZEL_MIRROR") or os.environ.get("BAZELISK_BASE_URL")
    machine = platform.machine().lower()
    name = f"bazel-{version}-{platform.system().lower()}-{_MACHINES.get(machine, machine)}"
    url = f"{(mirror or _RELEASES).rstrip('/')}/{version}/{name}{target.suffix}"
    try:
        with locked(target):
            download(url, target, Expected(_published_sha256(url)))
            target.chmod(0o755)
    except HostError as error:
        raise _missing(version, error.message) from error
    if _version_of(target, version, offline=True) != version:
        raise _missing(version, "The downloaded file does not run as that version.")
    return target


def sets_output_user_root(bazel: Path) -> bool:
    """True for a wrapper that sets --output_user_root, as conda's does. We must not override it."""
    with suppress(OSError), bazel.open("rb") as file:
        start = file.read(1 << 16)
        return start.startswith(b"#!") and b"--output_user_root" in start
    return False


def _published_sha256(url: str) -> str:
    page = read_page(f"{url}.sha256")
    if page and (match := re.match(r"[0-9a-f]{64}\b", page.text)):
        return match[0]
    problem = f"{without_credentials(url)} has no published checksum."
    raise HostError("download-failed", problem, remedy="check the mirror.")


def _on_path(name: str) -> list[Path]:
    """Every match: the first `bazel` on PATH need not be the right one."""
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return [Path(path).absolute() for path in dict.fromkeys(found) if path]


def _version_of(bazel: Path, wanted: str | None, offline: bool) -> str | None:
    env = {"USE_BAZEL_VERSION": wanted} if wanted else {}
    if offline:
        env["BAZELISK_BASE_URL"] = "file:///nonexistent"
    try:
        command = Command((str(bazel), "--version"), Path(bazel.anchor), env)
        result = process.run(command, timeout=_VERSION_SECONDS)
    except HostError:
        return None
    match = re.search(r"^bazel (\d+(?:\.\d+)+(?:rc\d+|-pre[\d.]+)?)", result.text, re.MULTILINE)
    return match[1] if match and result.ok else None


def _missing(version: str | None, reason: str) -> HostError:
    wanted = f"Bazel {version}" if version else "Bazel"
    return HostError(
        "tool-missing",
        f"This checkout asks for {wanted}, which is not on PATH and could not be fetched. {reason}",
        remedy=f"put {wanted} or Bazelisk on PATH, name it with --bazel=PATH, or set "
        "JAXKILN_BAZEL_MIRROR to a mirror of Bazel's releases.",
    )

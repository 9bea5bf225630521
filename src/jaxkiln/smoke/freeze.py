"""Listing the packages of a tested venv, each with the file that it was installed from."""

import logging
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename

from jaxkiln.model.manifest import Manifest
from jaxkiln.smoke.install_set import VenvRequest, installer_for, runtime_for
from jaxkiln.smoke.venv import Installer, site_packages
from jaxkiln.util import process
from jaxkiln.util.secrets import without_credentials
from jaxkiln.wheels.environment import Environment, Package
from jaxkiln.wheels.requirements import exact_pin

log = logging.getLogger(__name__)


class _UnknownFileError(Exception):
    """The file that a package was installed from cannot be told."""


@dataclass(frozen=True)
class _Installed:
    name: str
    version: str
    tags: frozenset[Tag]

    @classmethod
    def read(cls, info: Path) -> "_Installed":
        core, wheel = (
            HeaderParser().parsestr((info / name).read_text("utf-8", "replace"))
            for name in ("METADATA", "WHEEL")
        )
        tags = (tag for line in wheel.get_all("Tag", []) for tag in parse_tag(line.strip()))
        return cls(canonicalize_name(core["Name"]), core["Version"], frozenset(tags))


def freeze(request: VenvRequest, manifest: Manifest) -> Environment | None:
    """Describe the venv that `install_set` has just made. Warns and returns None if it cannot."""
    own = {wheel.name for wheel in manifest.wheels}
    found = map(_Installed.read, site_packages(request.venv).glob("*.dist-info"))
    installed = {package.name: package for package in found if package.name not in own}
    pins = [exact_pin(name, package.version) for name, package in installed.items()]
    try:
        offered = _files_on_index(installer_for(request, manifest), pins) if pins else {}
        packages = tuple(_package(name, d, offered.get(name, {})) for name, d in installed.items())
    except _UnknownFileError as error:
        log.warning("The set gets no lock: %s", without_credentials(str(error)))
        return None
    lacks_nvidia = runtime_for(request, manifest) != manifest.cuda_runtime
    servers = installer_for(request, manifest, servers_only=True)
    return Environment(request.backend, _from_servers(packages, servers), lacks_nvidia)


def _from_servers(packages: Sequence[Package], servers: Installer) -> tuple[Package, ...]:
    """Replace local folders by servers with the same files, so that the lock works elsewhere."""
    local = [package for package in packages if package.location.startswith("file:")]
    pins, offered = [exact_pin(package.name, package.version) for package in local], {}
    try:
        offered = _files_on_index(servers, pins, online=False) if pins else {}
    except _UnknownFileError:  # one package that no server has fails them all
        for pin in pins if len(pins) > 1 else ():
            with suppress(_UnknownFileError):
                offered |= _files_on_index(servers, [pin], online=False)
    urls = {
        file.get("hashes", {}).get("sha256"): _url(file)
        for entry in offered.values()
        for file in entry.get("wheels", [])
    }
    return tuple(replace(p, location=urls.get(p.sha256, p.location)) for p in packages)


def _files_on_index(
    installer: Installer, pins: Sequence[str], *, online: bool = True
) -> dict[str, Any]:
    """uv's pylock entry for each pin, by name.

    uv's cache is asked first. It holds the very pages that the install has just used.
    """
    for options in [("--offline",), ()] if online else [("--offline",)]:
        result = process.run(installer.lock(*options), stdin="\n".join(pins).encode())
        if result.ok:
            return {p["name"]: p for p in tomllib.loads(result.stdout.decode())["packages"]}
    raise _UnknownFileError(result.stderr_text)


def _package(name: str, installed: _Installed, entry: Mapping[str, Any]) -> Package:
    """Choose the wheel that has the installed tags, or else the source archive that uv built."""
    wheels, tags = entry.get("wheels", []), installed.tags

    def likeness(wheel: Mapping[str, Any]) -> tuple[object, ...]:
        _, _, build, in_name = parse_wheel_filename(_file_name(wheel))
        return in_name == tags, len(in_name & tags), build

    # uv lists only the wheels that fit this venv. Some were renamed after their WHEEL was written.
    file = max(wheels, key=likeness) if wheels else entry.get("sdist")
    if not file or (len(wheels) > 1 and not likeness(file)[1]):
        raise _UnknownFileError(f"no file on your index matches {name} {installed.version}.")
    if not (sha256 := file.get("hashes", {}).get("sha256")):
        raise _UnknownFileError(f"your index gives no sha256 for {_file_name(file)}.")
    return Package(name, installed.version, _file_name(file), sha256, _url(file))


def _url(file: Mapping[str, Any]) -> str:
    """The address without its login and its query, either of which may be a credential."""
    parts = urlsplit(file.get("url") or Path(file["path"]).absolute().as_uri())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _file_name(file: Mapping[str, Any]) -> str:
    return unquote(_url(file).rpartition("/")[2])

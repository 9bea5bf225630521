"""Listing the packages of a tested venv, each with the file that it was installed from."""

import logging
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.parser import HeaderParser
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.tags import parse_tag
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


def freeze(request: VenvRequest, manifest: Manifest) -> Environment | None:
    """Describe the venv that `install_set` has just made. Warns and returns None if it cannot."""
    own = {wheel.name for wheel in manifest.wheels}
    found = distributions(path=[str(site_packages(request.venv))])
    installed = {name: d for d in found if (name := str(canonicalize_name(d.name))) not in own}
    pins = [exact_pin(name, package.version) for name, package in installed.items()]
    try:
        offered = _files_on_index(installer_for(request, manifest), pins) if pins else {}
        packages = tuple(_package(name, d, offered.get(name, {})) for name, d in installed.items())
    except _UnknownFileError as error:
        log.warning("The set gets no lock: %s", without_credentials(str(error)))
        return None
    lacks_nvidia = runtime_for(request, manifest) != manifest.cuda_runtime
    servers = installer_for(request, manifest, servers_only=True)
    portable = tuple(_from_a_server(package, servers) for package in packages)
    return Environment(request.backend, portable, lacks_nvidia)


def _from_a_server(package: Package, servers: Installer) -> Package:
    """Replace a local folder by a server with the same file, so that the lock works elsewhere."""
    if package.location.startswith("file:"):
        with suppress(_UnknownFileError):
            pin = exact_pin(package.name, package.version)
            for file in _files_on_index(servers, [pin], online=False)[package.name].get(
                "wheels", []
            ):
                if file.get("hashes", {}).get("sha256") == package.sha256:
                    return replace(package, location=_url(file))
    return package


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


def _package(name: str, installed: Distribution, entry: Mapping[str, Any]) -> Package:
    """Choose the wheel that has the installed tags, or else the source archive that uv built."""
    wheels = entry.get("wheels", [])
    record = HeaderParser().parsestr(installed.read_text("WHEEL") or "")
    tags = {tag for line in record.get_all("Tag", []) for tag in parse_tag(line.strip())}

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

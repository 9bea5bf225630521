"""The environment in which a set passed its tests, and its two lock files. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

import tomli_w

from jaxkiln.model.manifest import Manifest
from jaxkiln.wheels.requirements import MARK, exact_pin, platform_marker

PYLOCK = "pylock.toml"
HASHED_REQUIREMENTS = "requirements-lock.txt"
LOCKS = (PYLOCK, HASHED_REQUIREMENTS)
_WITHOUT_NVIDIA = "# That test used none of NVIDIA's packages, so they are not listed here."


@dataclass(frozen=True)
class Package:
    """An installed package, and the one file that it came from."""

    name: str
    version: str
    file: str
    sha256: str
    location: str  # a URL without credentials, or a path relative to the lock


@dataclass(frozen=True)
class Environment:
    """`dependencies` are all packages of the tested venv, except the set's own wheels."""

    backend: str
    dependencies: tuple[Package, ...]
    lacks_nvidia: bool  # whether the set names NVIDIA's packages, and was tested without them

    def may_replace(self, lock_text: str) -> bool:
        """False if that lock has NVIDIA's packages, and this environment lacks them."""
        return not self.lacks_nvidia or lacks_nvidia(lock_text)

    def improves_on(self, lock_text: str) -> bool:
        """True if that lock lacks NVIDIA's packages, and this environment has them."""
        return lacks_nvidia(lock_text) and not self.lacks_nvidia


def lacks_nvidia(lock_text: str) -> bool:
    return _WITHOUT_NVIDIA in lock_text


def lock_texts(
    manifest: Manifest, environment: Environment, locations: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The lock files, by name.

    `locations` says where each wheel of the set is, by its package name. Without it, the wheels are
    beside the lock.
    """
    places = {w.name: w.file for w in manifest.wheels} if locations is None else locations
    header = [
        f"{MARK} The environment in which this set passed on the {environment.backend.upper()},",
        f"# with Python {manifest.python} on {manifest.platform}.",
        *([_WITHOUT_NVIDIA] if environment.lacks_nvidia else []),
    ]
    own = [Package(w.name, w.version, w.file, w.sha256, places[w.name]) for w in manifest.wheels]
    packages = sorted([*own, *environment.dependencies], key=lambda package: package.name)
    hashed = [
        f"# Install it with: pip install --require-hashes -r {HASHED_REQUIREMENTS}",
        "--find-links ." if locations is None else "# Add --extra-index-url INDEX to that.",
        *(f"{exact_pin(p.name, p.version)} --hash=sha256:{p.sha256}" for p in packages),
    ]
    marker = platform_marker(manifest.platform)
    pylock = {
        "lock-version": "1.0",
        **({"environments": [marker]} if marker else {}),
        "requires-python": f"=={manifest.python.removesuffix('-ft')}.*",
        "created-by": "jaxkiln",
        "packages": list(map(_pylock_entry, packages)),
    }
    return {
        PYLOCK: "\n".join([*header, tomli_w.dumps(pylock)]),
        HASHED_REQUIREMENTS: "\n".join([*header, *hashed, ""]),
    }


def _pylock_entry(package: Package) -> dict[str, object]:
    kind = "url" if "://" in package.location else "path"
    file = {kind: package.location, "hashes": {"sha256": package.sha256}}
    files = {"wheels": [file]} if package.file.endswith(".whl") else {"sdist": file}
    return {"name": package.name, "version": package.version, **files}

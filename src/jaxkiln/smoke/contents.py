"""The modules and the shared libraries of an installed set."""

import re
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.model.manifest import Manifest
from jaxkiln.smoke.installed import records

_LIBRARY = re.compile(r".*\.(so(\.\d+)*|pyd|dll|dylib)")
_EXTENSION = re.compile(r".*/(_\w+|\w+_extension)(\.[\w-]+)?\.so|.*\.pyd")


@dataclass(frozen=True)
class Contents:
    """Paths within site-packages."""

    files: tuple[str, ...]

    @property
    def libraries(self) -> list[str]:
        """Those that others depend on come first."""
        found = filter(_LIBRARY.fullmatch, self.files)
        return sorted(found, key=lambda f: ("/lib" not in f, is_extension(f), f.count("/"), f))

    @property
    def modules(self) -> dict[str, str]:
        """Each module's file, by its name. Public ones first: some private ones need that."""
        named = {module_name(f): f for f in self.files if f.endswith(".py") or is_extension(f)}
        return {
            name: file
            for name, file in sorted(named.items(), key=lambda pair: ("._" in pair[0], pair))
            if all(map(str.isidentifier, name.split("."))) and not name.endswith("__main__")
        }


def read_contents(site: Path, manifest: Manifest) -> Contents:
    packages = [wheel.file.partition("-")[0] for wheel in manifest.wheels]
    return Contents(tuple(path for name in packages for _, path, _ in records(site, f"{name}-*")))


def is_extension(file: str) -> bool:
    return bool(_EXTENSION.fullmatch(file))


def module_name(file: str) -> str:
    folder, slash, name = file.rpartition("/")
    dotted = f"{folder}{slash}{name.partition('.')[0]}".replace("/", ".")
    return dotted.removesuffix(".__init__")

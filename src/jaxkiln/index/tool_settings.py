"""Reading the index settings from pip's and uv's files and environment variables.

We parse them ourselves: `pip config list` takes half as long as a cached build, and `uv
--show-settings` hides passwords. The tests check this module against both tools.
"""

import configparser
import locale
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import platformdirs

from jaxkiln.util.errors import InputError
from jaxkiln.util.http import local_path
from jaxkiln.util.text import decoded


class UvIndex(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"

    def with_login(self) -> str:
        """The URL, with the login from UV_INDEX_<NAME>_USERNAME and _PASSWORD if they are set."""
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", self.name).upper()
        login = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
        if not any(login):
            return self.url
        userinfo = ":".join(quote(part, safe="") for part in login).removesuffix(":")
        return re.sub(r"^(https?://)([^/]*@)?", lambda match: f"{match[1]}{userinfo}@", self.url)


class UvTable(msgspec.Struct, rename="kebab"):
    index: list[UvIndex] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool | None = None
    index_strategy: str | None = None
    keyring_provider: str | None = None
    allow_insecure_host: list[str] = []
    pip: "UvTable | None" = None


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("1", "y", "yes", "t", "true", "on")


def pip_variables() -> dict[str, str]:
    named = ((name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_"))
    return {_pip_key(name): value for name, value in named if value}


def pip_files() -> dict[str, str]:
    """The options of `pip install` in pip's files. Any [install] overrides every [global]."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for file in _pip_paths():
        parser = configparser.RawConfigParser(strict=False)
        try:
            # pip writes it in the locale's encoding, which on Windows is a code page.
            parser.read_string(
                decoded(file.read_bytes(), encoding=locale.getpreferredencoding(False))
            )
        except OSError:  # pip skips a file that it cannot open
            continue
        except (configparser.Error, UnicodeError):
            raise _unreadable(file) from None
        for name in filter(parser.has_section, sections):
            sections[name] |= {_pip_key(key): value for key, value in parser.items(name)}
    return {key: value for found in sections.values() for key, value in found.items() if value}


def uv_variables() -> UvTable:
    def words(name: str) -> list[str]:
        return os.environ.get(name, "").split()

    def named(entry: str, *, default: bool) -> UvIndex:
        name = re.match(r"([\w.-]+)=", entry)
        return (
            UvIndex(entry[name.end() :], name[1], default) if name else UvIndex(entry, "", default)
        )

    extra = [*words("UV_INDEX"), *words("UV_EXTRA_INDEX_URL")]
    main = filter(None, map(os.environ.get, ("UV_DEFAULT_INDEX", "UV_INDEX_URL")))
    return UvTable(
        index=[*(named(x, default=False) for x in extra), *(named(x, default=True) for x in main)],
        find_links=[link for link in os.environ.get("UV_FIND_LINKS", "").split(",") if link],
        index_strategy=os.environ.get("UV_INDEX_STRATEGY"),
        keyring_provider=os.environ.get("UV_KEYRING_PROVIDER"),
        allow_insecure_host=words("UV_INSECURE_HOST"),
    )


def uv_files() -> list[UvTable]:
    """The tables in uv's files, highest priority first, with paths made absolute."""
    tables = []
    for file, found in _uv_documents():
        try:
            table = msgspec.convert(found, UvTable)
        except msgspec.ValidationError:
            raise _unreadable(file) from None
        tables += [_with_absolute_paths(part, file.parent) for part in (table.pip, table) if part]
    return tables


def _pip_key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _pip_paths() -> list[Path]:
    """pip's configuration files, lowest priority first."""
    name, old = ("pip.ini", "pip") if sys.platform == "win32" else ("pip.conf", ".pip")
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = platformdirs.user_config_path("pip", appauthor=False, roaming=True)
    if sys.platform == "darwin" and not user.is_dir():
        user = Path.home() / ".config/pip"
    user_folders = [] if chosen and Path(chosen).exists() else [Path.home() / old, user]
    files = [
        folder / name
        for folder in (*map(Path, shared), Path("/etc"), *user_folders, Path(sys.prefix))
    ]
    return [*files, Path(chosen)] if chosen else files


def _uv_documents() -> Iterator[tuple[Path, Any]]:
    """uv's configuration files and their tables: the project's, the user's and the system's."""
    env = os.environ
    if chosen := env.get("UV_CONFIG_FILE"):
        yield Path(chosen), _toml(Path(chosen)) or {}
        return
    if is_true(env.get("UV_NO_CONFIG")):
        return
    if sys.platform == "win32":
        user = env.get("APPDATA") or Path.home() / "AppData/Roaming"
        system = [env.get("SYSTEMDRIVE", "C:") + "/ProgramData"]
    else:
        user = env.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        system = [*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    folders = (Path.cwd(), *Path.cwd().parents)
    for files in (
        [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")],
        [Path(user, "uv/uv.toml")],
        [Path(folder, "uv/uv.toml") for folder in system if folder],
    ):
        for file in files:
            if (table := _toml(file)) is not None:
                yield file, table
                break


def _toml(file: Path) -> Any:
    """uv's table in that file, if it has one."""
    try:
        content = file.read_bytes()
    except OSError:
        return None
    is_project = file.name == "pyproject.toml"
    if is_project and not re.search(rb"tool\.uv|\[tool\]", content):
        return None
    try:
        table = tomllib.loads(content.decode())
    except ValueError:
        raise _unreadable(file) from None
    return table.get("tool", {}).get("uv") if is_project else table


def _with_absolute_paths(table: UvTable, folder: Path) -> UvTable:
    def absolute(place: str) -> str:
        path = local_path(place)
        return (folder / path).absolute().as_uri() if path else place

    for index in table.index:
        index.url = absolute(index.url)
    table.index_url = table.index_url and absolute(table.index_url)
    table.extra_index_url = list(map(absolute, table.extra_index_url))
    table.find_links = list(map(absolute, table.find_links))
    return table


def _unreadable(file: Path) -> InputError:
    # The parser's own message quotes the line, which may hold a password.
    return InputError(
        "bad-setting", f"The index settings in {file} cannot be parsed.", remedy="correct the file."
    )

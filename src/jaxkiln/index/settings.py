"""Which indexes to use and how to reach them: pip's and uv's settings, merged."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxkiln.config.request import Request
from jaxkiln.index import tool_settings
from jaxkiln.index.tool_settings import UvIndex, UvTable
from jaxkiln.util.errors import InputError
from jaxkiln.util.http import local_path
from jaxkiln.util.secrets import ENCODE_REMEDY, is_well_formed, without_credentials

PYPI = "https://pypi.org/simple"
FIRST_INDEX, BEST_MATCH = "first-index", "unsafe-best-match"


@dataclass(frozen=True)
class IndexSettings:
    indexes: tuple[str, ...] = field(default=(PYPI,), repr=False)  # the main one first, or none
    find_links: tuple[str, ...] = field(default=(), repr=False)
    cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    preferred: tuple[str, ...] = field(default=(), repr=False)  # uv asks these before the main one
    strategy: str = BEST_MATCH
    client_cert: str | None = None
    proxy: str | None = field(default=None, repr=False)
    keyring: bool = True
    retries: int = 5

    @classmethod
    def only(cls, wheelhouse: Path) -> "IndexSettings":
        """Settings that use a folder of wheels, and no index."""
        return cls(indexes=(), find_links=(wheelhouse.as_uri(),))

    def uv_environment(self) -> dict[str, str]:
        """These settings as uv's variables. They may hold passwords: never log or store them."""
        empty_index = Path(__file__).parent.as_uri()  # an index without packages
        main, *extra = self.indexes or (empty_index,)
        variables = {
            "UV_DEFAULT_INDEX": main,
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "UV_INDEX_STRATEGY": self.strategy,
            "UV_KEYRING_PROVIDER": "subprocess" if self.keyring else "disabled",
            "UV_SYSTEM_CERTS": os.environ.get("UV_SYSTEM_CERTS", "1"),
            "UV_PYTHON_DOWNLOADS": "never",
            "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
        }
        if not self.indexes and all(map(local_path, self.find_links)):
            variables["UV_OFFLINE"] = "1"  # or an index in the user's uv settings would be asked
        # These replace the user's own variables, even when they are empty.
        overrides = {
            "UV_INDEX": " ".join(self.preferred),
            "UV_EXTRA_INDEX_URL": " ".join(url for url in extra if url not in self.preferred),
        }
        if self.proxy:
            proxies = {"HTTP_PROXY": self.proxy, "HTTPS_PROXY": self.proxy, "NO_PROXY": ""}
            overrides |= proxies | {name.lower(): value for name, value in proxies.items()}
        return {name: value for name, value in variables.items() if value} | overrides


def read_settings() -> IndexSettings:
    """Merge pip's and uv's settings.

    Variables override files, and within each kind pip overrides uv. The extra indexes of both tools
    are used.
    """
    in_variables, in_files = tool_settings.pip_variables(), tool_settings.pip_files()
    pip, uv = in_files | in_variables, [tool_settings.uv_variables(), *tool_settings.uv_files()]
    entries = _uv_indexes(uv)
    simple = [entry for entry in entries if entry.format != "flat"]

    main = (
        in_variables.get("index-url")
        or _uv_main(uv[:1])
        or in_files.get("index-url")
        or _uv_main(uv[1:])
        or PYPI
    )
    pips_extra = pip.get("extra-index-url", "").split()
    preferred = [e.with_login() for e in simple if not e.default and not e.explicit]
    indexes = [main, *pips_extra, *preferred]
    uvs_no_index = next((table.no_index for table in uv if table.no_index is not None), False)
    if tool_settings.is_true(pip.get("no-index")) or uvs_no_index:
        indexes, preferred = [], []
    links = [
        *pip.get("find-links", "").split(),
        *(link for table in uv for link in table.find_links),
        *(e.with_login() for e in entries if e.format == "flat" and not e.explicit),
    ]
    # Use uv's default strategy if only uv names extra indexes, and otherwise pip's.
    strategy = FIRST_INDEX if preferred and not pips_extra else BEST_MATCH
    keyring = pip.get("keyring-provider") or _first(table.keyring_provider for table in uv)
    hosts = [re.sub(r"^\w+://|/$", "", host) for table in uv for host in table.allow_insecure_host]
    proxy, retries = pip.get("proxy"), pip.get("retries", "")
    return IndexSettings(
        indexes=_as_urls(indexes),
        # Skip a missing folder, as pip does. uv would fail on it.
        find_links=_as_urls(x for x in links if not (path := local_path(x)) or path.exists()),
        cert=_file(pip.get("cert")),
        trusted_hosts=tuple(dict.fromkeys([*pip.get("trusted-host", "").split(), *hosts])),
        preferred=_as_urls(preferred),
        strategy=_first(table.index_strategy for table in uv) or strategy,
        client_cert=_file(pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT")),
        proxy=proxy and _as_url(proxy if "://" in proxy else f"http://{proxy}"),
        keyring=keyring != "disabled",
        retries=int(retries) if retries.isdecimal() else IndexSettings.retries,
    )


def index_settings(request: Request) -> IndexSettings:
    """The settings for a request: only its bundle's wheelhouse if it has one, else the user's."""
    return IndexSettings.only(request.bundle.wheelhouse) if request.bundle else read_settings()


def _uv_indexes(tables: Sequence[UvTable]) -> list[UvIndex]:
    """The indexes in uv's order: every file's [[index]] first. The first of each name wins."""
    found: dict[str, UvIndex] = {}
    for entry in (
        *(entry for table in tables for entry in table.index),
        *(UvIndex(url) for table in tables for url in table.extra_index_url),
        *(UvIndex(table.index_url, default=True) for table in tables if table.index_url),
    ):
        found.setdefault(entry.name or f"{entry.default} {entry.url}", entry)
    return list(found.values())


def _uv_main(tables: Sequence[UvTable]) -> str | None:
    return _first(entry.with_login() for entry in _uv_indexes(tables) if entry.default)


def _first(values: Iterable[str | None]) -> str | None:
    return next(filter(None, values), None)


def _file(name: str | None) -> str | None:
    return str(Path(name).expanduser().absolute()) if name else None


def _as_urls(locations: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_as_url, locations)))


def _as_url(location: str) -> str:
    if path := local_path(location):
        return path.absolute().as_uri()
    if not is_well_formed(location):
        problem = (
            f"The address {without_credentials(location)} in your index settings is malformed."
        )
        raise InputError("bad-setting", problem, remedy=f"correct it, and {ENCODE_REMEDY}")
    return location

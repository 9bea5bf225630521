"""Reading index pages and logging in to indexes, with unearth.

unearth's finder is not used, because it treats a failing index as an empty one.
"""

import hashlib
import logging
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
import unearth
from unearth import auth, collector

from jaxkiln.index.link import Link
from jaxkiln.index.settings import IndexSettings
from jaxkiln.util import http
from jaxkiln.util.errors import HostError
from jaxkiln.util.secrets import without_credentials

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"
_HASHES = {name for name in hashlib.algorithms_guaranteed if not name.startswith("shake")}

# Silence unearth, whose log messages quote URLs and netrc.
logging.getLogger("unearth").addHandler(logging.NullHandler())


@cache
def connection(settings: IndexSettings) -> http.Connection:
    """The HTTP settings. A password comes from the URL, else netrc, else (on 401) the keyring."""
    auth.KEYRING_DISABLED = not settings.keyring
    places = [*settings.indexes, *settings.find_links]
    log_in = auth.MultiDomainBasicAuth(prompting=False, index_urls=places)
    return http.Connection(
        cert=settings.cert,
        client_cert=settings.client_cert,
        trusted_hosts=settings.trusted_hosts,
        proxy=settings.proxy,
        retries=settings.retries,
        # Called twice: unearth sends a token (a user name with no password) only on the second.
        auth=lambda request: log_in(log_in(request)),
    )


def read_links(url: str, connection: http.Connection) -> list[Link]:
    if (page := http.read_page(url, accept=_ACCEPT, connection=connection)) is None:
        return []
    is_json = page.text.lstrip().startswith("{")
    parse = collector.parse_json_response if is_json else collector.parse_html_page
    # PEP 592 allows the attribute with no value, but unearth treats that as absent.
    text = re.sub(r"(\sdata-yanked)(?=\s*>|\s+[^\s=])", r'\1=""', page.text)
    try:
        found = parse(collector.IndexPage(unearth.Link(page.url), text.encode(), "utf-8", ""))
        links = [_validated_link(link, page.url) for link in found]
    except (ValueError, TypeError, AttributeError, msgspec.ValidationError):
        raise HostError(
            "download-failed",
            f"The response from {without_credentials(url)} is not a valid list of files.",
            remedy="check that the address is a package index, or tell its administrators.",
        ) from None
    return [link for link in links if Path(link.name).name == link.name]


def _validated_link(link: unearth.Link, page: str) -> Link:
    url = urljoin(page, link.url_without_fragment)  # <base href> may itself be relative
    hashes = {name: found[0] for name, found in (link.hash_option or {}).items() if name in _HASHES}
    fields = {
        "name": unquote(urlsplit(url).path.rpartition("/")[2]),
        "url": url,
        "sha256": hashes.pop("sha256", None),
        "requires_python": link.requires_python,
        "yanked": link.is_yanked,
        "other_hashes": hashes,
    }
    return msgspec.convert(fields, Link)

"""HTTP requests, with retries after transient failures."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar
from urllib.parse import unquote, urlsplit

from jaxkiln.util.errors import HostError
from jaxkiln.util.secrets import ENCODE_REMEDY, is_well_formed, without_credentials

if TYPE_CHECKING:
    import requests

log = logging.getLogger(__name__)

_CONNECT_SECONDS, _READ_SECONDS = 8, 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_TRANSIENT_STATUSES = (408, 425, 429)
_T = TypeVar("_T")


class RefusedError(HostError):
    """The server answered 401 or 403."""

    def __init__(self, url: str, status: int, reason: str) -> None:
        message = f"Cannot download {without_credentials(url)}: {reason}."
        remedy = "check the address, and the user name and password for that server."
        super().__init__("download-failed", message, remedy=remedy)
        self.status = status


class TransientError(Exception):
    """A failure that is worth retrying.

    `made_progress` resets the count of attempts. `pause` is the server's Retry-After, in seconds.
    """

    def __init__(self, reason: str, *, made_progress: bool = False, pause: float = 0) -> None:
        super().__init__(reason)
        self.made_progress, self.pause = made_progress, pause


class NotFoundError(HostError):
    def __init__(self, url: str) -> None:
        message = f"Cannot download {without_credentials(url)}: there is no such file."
        super().__init__("download-failed", message, remedy="check the address and the version.")


@dataclass(frozen=True)
class Connection:
    """Connection settings, in addition to the standard proxy and CA environment variables."""

    cert: str | None = None
    client_cert: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    proxy: str | None = field(default=None, repr=False)
    retries: int = 3
    auth: Callable[["requests.PreparedRequest"], "requests.PreparedRequest"] | None = None


DEFAULT = Connection()


@dataclass(frozen=True)
class Page:
    url: str  # after redirects
    text: str


def local_path(url: str) -> Path | None:
    """The path that a file:// URL or a plain path names."""
    if url.lower().startswith("file:"):
        parts = urlsplit(url)
        return _file_path(parts.netloc, parts.path)
    return None if re.match(r"[A-Za-z][\w+.-]+://", url) else Path(url).expanduser()


def read_page(url: str, *, accept: str = "*/*", connection: Connection = DEFAULT) -> Page | None:
    """A small text resource, or None if the server says that there is none."""
    if (path := local_path(url)) is not None:
        if not path.is_file():
            return None
        return Page(path.absolute().as_uri(), path.read_text("utf-8", errors="replace"))

    def read() -> Page:
        with get(url, {"Accept": accept}, connection) as response:
            return Page(response.url, response.content.decode(errors="replace"))

    try:
        return with_retries(url, read, connection)
    except NotFoundError:
        return None


def put(url: str, file: Path) -> None:
    def attempt() -> None:
        with file.open("rb") as body, _request("PUT", url, {}, DEFAULT, body):
            pass

    with_retries(url, attempt, DEFAULT)


def with_retries(url: str, attempt: Callable[[], _T], connection: Connection) -> _T:
    failures = 0
    while True:
        try:
            return attempt()
        except TransientError as error:
            failures = 0 if error.made_progress else failures
            if failures >= connection.retries:
                raise _failure(url, str(error)) from error
            time.sleep(min(max(error.pause, _FIRST_PAUSE * 2**failures), _LONGEST_PAUSE))
            failures += 1


def get(
    url: str, headers: Mapping[str, str], connection: Connection
) -> AbstractContextManager["requests.Response"]:
    """Open a response whose status is a success or 416. Errors in reading it are converted too."""
    return _request("GET", url, headers, connection, None)


def require_well_formed(url: str) -> None:
    """Reject a malformed URL before a parser does, whose error could quote the password."""
    if not is_well_formed(url):
        message = f"The address {without_credentials(url)} is malformed."
        raise HostError("download-failed", message, remedy=f"correct it, and {ENCODE_REMEDY}")


def _file_path(server: str, path: str) -> Path:
    path = unquote(path)
    if sys.platform == "win32":
        if server[1:] == ":":  # file://C:/folder, as people write it
            path = server + path
        elif server not in ("", "localhost"):
            path = f"//{server}{path}"
        elif path[2:3] == ":":
            path = path[1:]
    return Path(path)


@contextmanager
def _request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    connection: Connection,
    body: IO[bytes] | None,
) -> Iterator["requests.Response"]:
    import requests  # slow to import, and not needed when everything is cached
    import urllib3

    from jaxkiln.util import tls

    require_well_formed(url)
    proxies = dict.fromkeys(("http", "https"), connection.proxy) if connection.proxy else {}
    from_environment = requests.utils.get_environ_proxies(url)
    if proxy := requests.utils.select_proxy(url, from_environment | proxies):
        require_well_formed(proxy if "://" in proxy else f"http://{proxy}")
    # Pass the URL's login explicitly, since requests would prefer the one in netrc.
    parts = urlsplit(url)
    login = (unquote(parts.username or ""), unquote(parts.password or ""))
    try:
        with (
            tls.session(connection.trusted_hosts) as session,
            session.request(
                method,
                url,
                data=body,
                headers=headers,
                stream=True,
                timeout=(_CONNECT_SECONDS, _READ_SECONDS),
                verify=connection.cert or tls.named_bundle() or True,
                cert=connection.client_cert,
                proxies=proxies,
                auth=connection.auth or (login if any(login) else None),
            ) as response,
        ):
            _check_status(url, response)
            yield response
    except requests.TooManyRedirects as error:
        raise _failure(url, "the server redirects in a loop") from error
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        reason = root_cause(error)
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            raise HostError(
                "tls-certificate-untrusted",
                f"The TLS connection for {without_credentials(url)} failed: {reason}",
                remedy="set REQUESTS_CA_BUNDLE to a file that holds your network's CA.",
            ) from error
        is_proxy = isinstance(error, requests.exceptions.ProxyError)
        raise TransientError(f"the proxy failed: {reason}" if is_proxy else reason) from error


def _check_status(url: str, response: "requests.Response") -> None:
    status = response.status_code
    if status in (404, 410):
        raise NotFoundError(url)
    reason = f"the server answered {status} {response.reason}"
    if status >= 500 or status in _TRANSIENT_STATUSES:
        pause = response.headers.get("Retry-After", "")
        raise TransientError(reason, pause=int(pause) if pause.isdecimal() else 0)
    if status in (401, 403):
        raise RefusedError(url, status, reason)
    if not response.ok and status != 416:
        raise _failure(url, reason)


def root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return without_credentials(str(error))


def _failure(url: str, reason: str) -> HostError:
    return HostError(
        "download-failed",
        f"Cannot download {without_credentials(url)}: {reason}.",
        remedy="check the address, the network and HTTPS_PROXY, then run the command again.",
    )

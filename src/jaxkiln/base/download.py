"""HTTP and file:// downloads: streamed, checked, then renamed into place."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from jaxkiln.base.errors import HostError, StepError
from jaxkiln.base.files import replacing
from jaxkiln.base.urls import without_credentials

log = logging.getLogger(__name__)

_CONNECT_SECONDS, _READ_SECONDS = 8, 60
_ATTEMPTS = 3
_CHUNK = 1 << 20
_T = TypeVar("_T")


@dataclass(frozen=True)
class Page:
    url: str  # after redirects
    text: str


def local_path(url: str) -> Path | None:
    """The path that a file:// URL or a plain path names."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        return Path(unquote(parts.path))
    return None if parts.scheme in ("http", "https") else Path(url).expanduser()


def read_page(url: str, *, accept: str = "*/*", verify: str | bool = True) -> Page | None:
    """A small text resource, or None if the server says that there is none."""

    def read(final_url: str, chunks: Iterable[bytes]) -> Page:
        return Page(final_url, b"".join(chunks).decode(errors="replace"))

    return _get(url, read, {"Accept": accept}, verify)


def download(url: str, target: Path, *, sha256: str | None, verify: str | bool = True) -> str:
    """Save `url` as `target`, unless its hash is not the expected one. Returns the hash."""
    shown = without_credentials(url)

    def save(_: str, chunks: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        with replacing(target) as scratch, scratch.open("wb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            if sha256 and digest.hexdigest() != sha256.lower():
                raise StepError(
                    "checksum-mismatch",
                    f"{shown} has sha256 {digest.hexdigest()}, but {sha256} was expected.",
                    remedy="try again. If it still differs, find out why the file changed.",
                )
        return digest.hexdigest()

    log.info("Downloading %s", unquote(urlsplit(url).path.rpartition("/")[2]))
    if (found := _get(url, save, {"Accept-Encoding": "identity"}, verify)) is None:
        raise _failure(url, "there is no such file")
    return found


def _get(
    url: str,
    consume: Callable[[str, Iterable[bytes]], _T],
    headers: Mapping[str, str],
    verify: str | bool,
) -> _T | None:
    if (path := local_path(url)) is not None:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return consume(path.absolute().as_uri(), iter(lambda: file.read(_CHUNK), b""))

    import requests  # slow to import, and a warm cache needs none of it

    timeout = (_CONNECT_SECONDS, _READ_SECONDS)
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            with requests.get(
                url, headers=headers, stream=True, timeout=timeout, verify=verify
            ) as response:
                if response.status_code == 404:
                    return None
                if response.ok:
                    return consume(response.url, response.iter_content(_CHUNK))
                reason = f"the server answered {response.status_code} {response.reason}"
                if response.status_code < 500 and response.status_code != 429:
                    break
        except requests.exceptions.SSLError as error:
            raise HostError(
                "tls-certificate-untrusted",
                f"The TLS connection for {without_credentials(url)} failed: {_root_cause(error)}",
                remedy="set REQUESTS_CA_BUNDLE to a file that holds your network's CA.",
            ) from error
        except requests.RequestException as error:
            reason = _root_cause(error)
    raise _failure(url, reason)


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return without_credentials(str(error))


def _failure(url: str, reason: str) -> HostError:
    return HostError(
        "download-failed",
        f"Cannot download {without_credentials(url)}: {reason}.",
        remedy="check the address, the network and HTTPS_PROXY, then run the command again.",
    )

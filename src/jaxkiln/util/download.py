"""Downloading with resume and hash checks. A file gets its final name only once it is verified."""

import hashlib
import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

from jaxkiln.util import http
from jaxkiln.util.errors import StepError
from jaxkiln.util.files import format_size, move_over, require_space
from jaxkiln.util.secrets import without_credentials

if TYPE_CHECKING:
    import requests

log = logging.getLogger(__name__)

CHUNK = 1 << 20
_BACKLOG = 32  # the most chunks that may be queued, over all the hashes
_HTML = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html|head|body)\b", re.I
)
OnProgress = Callable[[str, int, int | None], None]  # file name, bytes so far, total bytes


class Digests:
    """Computes several hashes in parallel, so that they take only as long as the slowest."""

    def __init__(self, names: Iterable[str]) -> None:
        self._hashes = {name: hashlib.new(name, usedforsecurity=False) for name in names}
        self._workers = {name: ThreadPoolExecutor(max_workers=1) for name in self._hashes}
        self._waiting: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.shutdown(cancel_futures=True)

    def add(self, chunk: bytes) -> None:
        for name, worker in self._workers.items():
            self._waiting.append(worker.submit(self._hashes[name].update, chunk))
        while len(self._waiting) > _BACKLOG:
            self._waiting.popleft().result()

    def add_file(self, path: Path) -> None:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                self.add(chunk)

    def finish(self) -> dict[str, str]:
        while self._waiting:
            self._waiting.popleft().result()
        return {name: digest.hexdigest() for name, digest in self._hashes.items()}


@dataclass(frozen=True)
class Expected:
    """The checks for a download. `fault` returns what is wrong with the finished file, or None."""

    sha256: str | None = None
    md5: str | None = None
    fault: Callable[[Path], str | None] | None = None
    others: Mapping[str, str] = field(default_factory=dict)  # other hashes, by hashlib's names

    @property
    def hashes(self) -> dict[str, str]:
        named = [*self.others.items(), ("sha256", self.sha256), ("md5", self.md5)]
        return {name: value.lower() for name, value in named if value}


def download(
    url: str,
    target: Path,
    expected: Expected,
    *,
    connection: http.Connection = http.DEFAULT,
    on_progress: OnProgress | None = None,
) -> str:
    """Save `url` as `target`, and return its sha256. The caller must lock out other processes.

    A partial download stays in a hidden file beside the target, and the next call resumes it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with ExitStack() as stack:
            transfer = _Transfer(url, target, expected, connection, on_progress, stack)
            hashes = transfer.run()
        if (error := _verify(url, transfer.part, hashes, expected)) is None:
            move_over(transfer.part, target)
            transfer.discard()
            return hashes["sha256"]
        transfer.discard()
        if not transfer.resumed:
            raise error
        log.info("The partial download from an earlier run was damaged; starting again")


def _verify(url: str, file: Path, hashes: dict[str, str], expected: Expected) -> StepError | None:
    for name, wanted in expected.hashes.items():
        if hashes[name] != wanted:
            return StepError(
                "checksum-mismatch",
                f"{without_credentials(url)} has {name} {hashes[name]}, but {wanted} was expected.",
                remedy="try again. If it still differs, find out why the file changed.",
            )
    fault = expected.fault and expected.fault(file)
    return _bad_download(url, fault) if fault else None


def _bad_download(url: str, fault: str) -> StepError:
    return StepError(
        "bad-download",
        f"What came from {without_credentials(url)} is not the expected file: {fault}.",
        remedy="open the address in a browser; a proxy or a login page may be in the way.",
    )


class _Transfer:
    """Completes the .part file, resuming an earlier download if there is one."""

    def __init__(
        self,
        url: str,
        target: Path,
        expected: Expected,
        connection: http.Connection,
        on_progress: OnProgress | None,
        stack: ExitStack,
    ) -> None:
        if http.local_path(url) is None:
            http.require_well_formed(url)
        self._url, self._connection = url, connection
        self._on_progress, self._stack = on_progress, stack
        self._name = unquote(urlsplit(url).path.rpartition("/")[2])
        self._hash_names = {"sha256", *expected.hashes}
        self.part = target.with_name(f".{target.name}.part")
        self._stamp = target.with_name(f".{target.name}.from")  # the remote size and ETag
        self._size = self.part.stat().st_size if self.part.exists() and self._stamp.exists() else 0
        self._furthest = self._size
        self.resumed = self._size > 0
        self._digests = stack.enter_context(Digests(self._hash_names))

    def run(self) -> dict[str, str]:
        if (source := http.local_path(self._url)) is None:
            if self.resumed:
                log.info("Resuming %s after %s", self._name, format_size(self._size))
                self._digests.add_file(self.part)
            else:
                log.info("Downloading %s", self._name)
            http.with_retries(self._url, self._attempt, self._connection)
        elif source.is_file():
            self._restart("")
            with source.open("rb") as file:
                self._append(iter(lambda: file.read(CHUNK), b""), source.stat().st_size)
        else:
            raise http.NotFoundError(self._url)
        return self._digests.finish()

    def discard(self) -> None:
        self.part.unlink(missing_ok=True)
        self._stamp.unlink(missing_ok=True)

    def _attempt(self) -> None:
        headers = {"Accept-Encoding": "identity"}
        if self._size:
            headers["Range"] = f"bytes={self._size}-"
            if validator := self._stamp.read_text("utf-8").partition("\n")[2]:
                headers["If-Range"] = validator
        try:
            with http.get(self._url, headers, self._connection) as response:
                self._receive(response)
        except http.TransientError as error:
            # Only new bytes count as progress. Otherwise a server that ignores Range and always
            # disconnects would be retried for ever.
            error.made_progress = self._size > self._furthest
            self._furthest = max(self._furthest, self._size)
            raise

    def _receive(self, response: "requests.Response") -> None:
        headers, total = response.headers, None
        span = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+)", headers.get("Content-Range", ""))
        if span:
            total = int(span[2])
        elif headers.get("Content-Length", "").isdecimal() and "Content-Encoding" not in headers:
            total = int(headers["Content-Length"])
        etag = headers.get("ETag", "")
        stamp = f"{total}\n{'' if etag.startswith('W/') else etag}"

        if response.status_code == 416 and total == self._size:
            return
        # Some servers send a .tar.gz with "Content-Encoding: gzip". It must stay compressed.
        decode = not self._name.endswith((".gz", ".tgz"))
        chunks = iter(lambda: response.raw.read1(CHUNK, decode_content=decode), b"")
        if response.status_code in (206, 416):
            starts_here = span and span[1] and int(span[1]) == self._size
            known = self._stamp.read_text("utf-8").split("\n") if self._size else ("None", "")
            if (
                not starts_here
                or known[0] not in (str(total), "None")
                or known[1] not in (etag, "")
            ):
                self._restart(stamp)
                raise http.TransientError(
                    "the file has changed, or the server sent the wrong range"
                )
        else:
            first = next(chunks, b"")
            if _HTML.match(first):
                raise _bad_download(self._url, "it is a web page")
            self._restart(stamp)
            self._append([first], total)
        self._append(chunks, total)
        if total is not None and self._size < total:
            raise http.TransientError(f"it broke off after {self._size} of {total} bytes")

    def _restart(self, stamp: str) -> None:
        self.part.write_bytes(b"")
        self._stamp.write_text(stamp, "utf-8")
        self._size, self.resumed = 0, False
        self._digests = self._stack.enter_context(Digests(self._hash_names))

    def _append(self, chunks: Iterable[bytes], total: int | None) -> None:
        require_space(self.part, (total or 0) - self._size, self._name)
        with self.part.open("ab") as file:
            for chunk in chunks:
                file.write(chunk)
                file.flush()
                self._digests.add(chunk)
                self._size += len(chunk)
                if self._on_progress:
                    self._on_progress(self._name, self._size, total)

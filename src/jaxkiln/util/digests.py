"""Hashing a stream while it is still being written."""

import hashlib
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

CHUNK = 1 << 20
_BACKLOG = 32  # chunks that may wait, over all the hashes


class Digests:
    """Each hash has a thread of its own, so that two cost no more time than the slower one."""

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

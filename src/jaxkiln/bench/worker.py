"""Our end of benchmarks/worker.py: one process, which stays alive between its turns."""

import json
from contextlib import ExitStack, suppress
from subprocess import PIPE
from threading import Event, Timer
from typing import IO, Any, cast

from jaxkiln.bench.results import Status
from jaxkiln.model.common import Command
from jaxkiln.util import process


class WorkerError(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker:
    """It ends with `stack`. If we are killed, it ends because its input does."""

    def __init__(self, stack: ExitStack, command: Command, log: IO[bytes], patience: float) -> None:
        self._group = stack.enter_context(process.started(command, PIPE, PIPE, log))
        self._child = self._group.child
        self._requests = cast(IO[bytes], self._child.stdin)
        self._answers = cast(IO[bytes], self._child.stdout)
        self._patience = patience
        self._hung = Event()

    def send(self, do: str, **arguments: object) -> None:
        with suppress(OSError):  # `receive` will say how it died
            self._requests.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            self._requests.flush()

    def receive(self) -> dict[str, Any]:
        watchdog = Timer(self._patience, self._give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            line = self._answers.readline()
            code = None if line.endswith(b"\n") else self._child.wait()
        finally:
            watchdog.cancel()
        if self._hung.is_set():
            raise WorkerError("hung", f"stopped after {self._patience:g} s without an answer")
        if code is not None:
            raise WorkerError("crashed", process.describe_exit(code))
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise WorkerError("failed", answer["error"])
        return answer

    def _give_up(self) -> None:
        self._hung.set()
        self._group.kill()

"""The one place where programs are started. There is no shell here."""

import fnmatch
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import scratch_name
from jaxkiln.util.process_group import RUN_VARIABLE, Group, this_run
from jaxkiln.util.secrets import scrubbed

_GRACE_SECONDS = 20  # Bazel needs a while to stop its compilers
_KILL_SECONDS = 2  # a process that is stuck in a driver survives even SIGKILL
_POLL_SECONDS = 0.1
_NAP_SECONDS = 0.004
_CHUNK = 1 << 20
_WINDOWS_CRASH = 0xC0000000  # codes from here up are crashes, usually written in hexadecimal
_Stream = IO[bytes] | int | None


@dataclass(frozen=True)
class Result:
    """A finished command. `code` is None after a timeout, and minus N after signal N."""

    code: int | None
    stdout: bytes = b""
    stderr: bytes = b""

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        # os.fsdecode would raise on Windows, where programs print in the local code page.
        text = self.stdout.decode(sys.getfilesystemencoding(), "surrogateescape")
        return text.replace(os.linesep, "\n").strip()

    @property
    def stderr_text(self) -> str:
        return self.stderr.decode(errors="replace").strip()


def run(
    command: Command, *, stdin: bytes | IO[bytes] = b"", timeout: float | None = None
) -> Result:
    """Run a command and capture its output, which must fit in memory."""
    source, data = (subprocess.PIPE, stdin) if isinstance(stdin, bytes) else (stdin, None)
    with started(command, source, subprocess.PIPE, subprocess.PIPE) as group:
        try:
            stdout, stderr = group.communicate(data, timeout)
        except subprocess.TimeoutExpired:
            group.kill()
            return Result(None)
    return Result(group.child.returncode, stdout, stderr)


def output_of(*argv: str | Path, timeout: float = 20) -> str | None:
    """What a program prints, or None if it is missing, fails or hangs."""
    try:
        result = run(Command(tuple(map(str, argv)), Path.cwd()), timeout=timeout)
    except HostError:
        return None
    return result.text if result.ok else None


def run_logged(
    command: Command,
    log: Path,
    *,
    on_line: Callable[[str], None] | None = None,
    on_tick: Callable[[], None] | None = None,
    timeout: float | None = None,
    secrets: Sequence[str] = (),
) -> Result:
    """Run a command and append its output to `log`, without `secrets` and passwords in URLs.

    `on_line` gets each line as it comes, with nothing masked, and `on_tick` is called ten times a
    second. If either raises, the command is stopped as by Ctrl-C.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab", buffering=0) as sink, _spool(log) as (spool, tail):
        sink.write(os.fsencode(scrubbed(f"$ {shlex.join(command.argv)}\n", secrets)))
        partial = b""

        def copy_output(*, to_the_end: bool) -> None:
            nonlocal partial
            while (chunk := tail.read(_CHUNK)) or (to_the_end and partial):
                complete, newline, partial = (partial + chunk).rpartition(b"\n")
                if not chunk or len(partial) > _CHUNK:
                    # Flush an unfinished line at the end of the output, or when it gets too long.
                    complete += newline + partial
                    newline = b"" if chunk else b"\n"
                    partial = b""
                raw = complete + newline
                text = scrubbed(raw.decode(errors="surrogateescape"), secrets)
                sink.write(text.encode(errors="surrogateescape"))
                if on_line:
                    for line in raw.decode(errors="replace").splitlines():
                        on_line(line)

        try:
            with started(command, subprocess.DEVNULL, spool, spool) as group:
                while group.child.poll() is None:
                    copy_output(to_the_end=False)
                    if on_tick:
                        on_tick()
                    if deadline and time.monotonic() > deadline:
                        group.kill()
                        return Result(None)
                    wait(group, _POLL_SECONDS)
        except BaseException:
            with suppress(OSError):
                copy_output(to_the_end=True)
            raise
        copy_output(to_the_end=True)
    return Result(group.child.returncode)


def wait(group: Group, seconds: float) -> None:
    """Wait for the end, or for that long. Popen.wait may notice the end only 50 ms later."""
    deadline = time.monotonic() + seconds
    while group.child.poll() is None and time.monotonic() < deadline:
        time.sleep(_NAP_SECONDS)


def run_attached(command: Command, *, to_stderr: bool = False) -> Result:
    """Run a command that prints to our own terminal."""
    with started(command, subprocess.DEVNULL, 2 if to_stderr else None, None) as group:
        group.communicate(None, None)
    return Result(group.child.returncode)


def describe_exit(code: int) -> str:
    if code >= _WINDOWS_CRASH:
        return f"exit code 0x{code:X}"
    if code >= 0:
        return f"exit code {code}"
    with suppress(ValueError):
        return f"signal {signal.Signals(-code).name}"
    return f"signal {-code}"


@contextmanager
def started(command: Command, stdin: _Stream, stdout: _Stream, stderr: _Stream) -> Iterator[Group]:
    """Start a command. If the block is interrupted, stop the command and all its descendants."""
    unset, keep = _any_of(command.unset), _any_of(p.upper() for p in command.keep or ())
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not unset.match(name) and (command.keep is None or keep.match(name.upper()))
    }
    try:
        group = Group(
            command.argv,
            {**inherited, **command.env, RUN_VARIABLE: this_run()},
            command.needs_terminal,
            cwd=command.cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
        )
    except OSError as error:
        program = command.argv[0]
        raise HostError(
            "tool-missing",
            f"Cannot run {program}: {error.strerror}.",
            remedy=f"install {Path(program).name} and put it on PATH.",
        ) from error
    child = group.child
    try:
        yield group
    except BaseException as reason:
        try:
            if group.ask_to_stop(reason):
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
        finally:
            group.kill()
        raise
    finally:
        group.release()
        for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            child.wait(_KILL_SECONDS)


@contextmanager
def _spool(log: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield a writer and a reader of one anonymous file.

    A pipe would not do: any daemon that inherited it would hold it open.
    """
    file = scratch_name(log.parent)

    def opener(name: str, flags: int) -> int:
        # Windows cannot unlink an open file. O_TEMPORARY deletes it when the last handle closes.
        return os.open(name, flags | getattr(os, "O_TEMPORARY", 0), 0o600)

    with (
        open(file, "ab", buffering=0, opener=opener) as writer,
        open(file, "rb", buffering=0, opener=opener) as reader,
    ):
        with suppress(PermissionError):
            file.unlink()
        yield writer, reader


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """One expression for these shell patterns. Without any, it matches nothing."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")

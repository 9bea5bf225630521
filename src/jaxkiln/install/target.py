"""The system or chroot to install into, and the interface of its package manager."""

import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from jaxkiln.host.receipts import Ledger
from jaxkiln.install.packages import Package
from jaxkiln.util import process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError, KilnError

log = logging.getLogger(__name__)

# dpkg stops if it cannot find ldconfig, and `su` without a dash leaves sbin off PATH.
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_LOCK_HELD = re.compile(
    r"Could not get lock|locked by another process|can't create transaction lock.*temporarily"
)
_LOCK_SECONDS, _LOCK_POLL_SECONDS = 1800, 1


@dataclass(frozen=True)
class Step:
    """One line of the plan. `argv` is its main command, with capitals for what is not yet known."""

    what: str
    act: Callable[[], None]
    argv: tuple[str, ...] = ()
    as_root: bool = False


class Target:
    """`explain` makes the error for a failed command, from a summary and its place in the log."""

    def __init__(
        self, root: Path, log_file: Path, explain: Callable[[str, int], KilnError]
    ) -> None:
        self.root, self.log_file, self._explain = root, log_file, explain
        self.is_chroot = root != Path("/")
        self.needs_sudo = hasattr(os, "geteuid") and os.geteuid() != 0
        self._may_be_root = not self.needs_sudo

    def path(self, inner: str) -> Path:
        return self.root / inner.lstrip("/")

    def has_program(self, name: str) -> bool:
        if not self.is_chroot:
            return shutil.which(name, path=self._search_path) is not None
        return any(os.path.lexists(self.path(folder) / name) for folder in _SYSTEM_PATH.split(":"))

    def authorise(self) -> None:
        """Ask for the password now, and not after a download of gigabytes."""
        if not self._may_be_root:
            sudo = shutil.which("sudo")
            said = sudo and process.run(Command((sudo, "true"), Path("/"), needs_terminal=True))
            if not said or not said.ok:
                reason = f"sudo refused: {said.complaint}" if said else "there is no sudo"
                remedy = "run it as root, or use --method=redist, which needs no root."
                raise HostError("root-needed", f"This needs root, and {reason}.", remedy=remedy)
            self._may_be_root = True

    def shown(self, *argv: str) -> tuple[str, ...]:
        chroot = ("chroot", str(self.root)) if self.is_chroot else ()
        return (*(("sudo",) if self.needs_sudo else ()), *chroot, *argv)

    def ask(self, *argv: str) -> process.Result:
        """A command that changes nothing. It needs root only to enter a chroot."""
        if self.is_chroot and not self._may_be_root:
            return process.Result(1)
        return process.run(self._command(argv, as_root=self.is_chroot))

    def output(self, *argv: str) -> str:
        """What a command prints as root, however it ends."""
        return process.run(self._command(argv, as_root=True)).text

    def run(self, *argv: str, may_fail: bool = False) -> str | None:
        """As root, after waiting for whoever holds the packages' lock. Its output, if it worked."""
        deadline = None
        while True:
            start = self.log_file.stat().st_size if self.log_file.exists() else 0
            lines: list[str] = []
            command = self._command(argv, as_root=True)
            result = process.run_logged(command, self.log_file, on_line=lines.append)
            if result.ok:
                return "\n".join(lines)
            held = next(filter(_LOCK_HELD.search, lines), None)
            if held and deadline is None:
                log.info("Waiting for another package manager to finish (%s)", held.strip())
                deadline = time.monotonic() + _LOCK_SECONDS
            if not held or (deadline and time.monotonic() > deadline):
                if may_fail:
                    return None
                ending = process.describe_exit(result.code or 0)
                raise self._explain(f"`{argv[0]}` failed with {ending}.", start)
            time.sleep(_LOCK_POLL_SECONDS)

    def scratch_name(self, file: Path) -> str | None:
        """Where `visible` puts its copy, if it needs one."""
        return f"/var/tmp/jaxkiln-{file.name}" if self.is_chroot else None

    @contextmanager
    def visible(self, file: Path) -> Iterator[str]:
        """The name under which commands can read one of our files."""
        if (copy := self.scratch_name(file)) is None:
            yield str(file)
            return
        try:
            # Written from inside, so that no link in the chroot can lead to a file of the host.
            self.run("rm", "-f", copy)
            with file.open("rb") as content:
                argv = ("dd", f"of={copy}", "bs=1M", "conv=excl", "status=none")
                result = process.run(self._command(argv, as_root=True), stdin=content)
            if not result.ok:
                message = f"Cannot copy {file.name} into {self.root}: {result.complaint}"
                raise HostError("file-error", message, remedy="check the chroot's free space.")
            yield copy
        finally:
            self.run("rm", "-f", copy, may_fail=True)

    @property
    def _search_path(self) -> str:
        return _SYSTEM_PATH if self.is_chroot else f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}"

    def _command(self, argv: tuple[str, ...], *, as_root: bool) -> Command:
        # sudo drops our environment, so the variables go through env. Root never gets our PATH.
        with_sudo = as_root and self.needs_sudo
        path = _SYSTEM_PATH if with_sudo else self._search_path
        variables = (f"PATH={path}", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C")
        chroot = ("chroot", str(self.root)) if self.is_chroot else ()
        argv = ("/usr/bin/env", *variables, *chroot, *argv)
        if with_sudo:
            proxies = ",".join(name for name in _PROXIES if name in os.environ)
            argv = ("sudo", *([f"--preserve-env={proxies}"] if proxies else []), *argv)
        return Command(argv, Path("/"), unset=("TMPDIR",), needs_terminal=with_sudo)


@dataclass
class Repository:
    """One of NVIDIA's local repositories. The steps that add it fill in the rest."""

    name: str
    file: Callable[[], Path]  # known once it is fetched
    ledger: Ledger
    contents: list[str] = field(default_factory=list)
    offers: dict[str, str] = field(default_factory=dict)  # each package's version


@dataclass(frozen=True)
class Preview:
    new: tuple[str, ...]
    replaced: tuple[str, ...]


class Manager(Protocol):
    install_argv: ClassVar[tuple[str, ...]]
    remove_argv: ClassVar[tuple[str, ...]]

    def installed(self) -> Mapping[str, Package]:
        """Also those that are half installed. Empty if that cannot be read without root."""

    def repository_steps(self, repository: Repository) -> list[Step]:
        """Add the repository, trust its key, and learn what it offers."""

    def for_driver(self, package: str) -> list[str]:
        """Prepare for that package, and name the kernel headers that it needs."""

    def preview(self, wanted: Mapping[str, str | None]) -> Preview:
        """What `install` would do. `wanted` maps each package to its version, or None for any."""

    def install(self, wanted: Mapping[str, str | None]) -> None: ...

    def remove(self, packages: Sequence[str]) -> None:
        """Exactly those: this fails rather than take a package that depends on them."""

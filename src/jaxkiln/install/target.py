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
    """One step of the plan. `argv` is its main command, with CAPITALS for values not yet known."""

    what: str
    act: Callable[[], None]
    argv: tuple[str, ...] = ()
    as_root: bool = False


class Target:
    """Runs commands on this system or in a chroot.

    `explain` makes the error for a failed command, from a summary and its offset in the log.
    """

    def __init__(
        self, root: Path, log_file: Path, explain: Callable[[str, int], KilnError]
    ) -> None:
        self.root, self.log_file, self._explain = root, log_file, explain
        self.is_chroot = root != Path("/")
        self.needs_sudo = hasattr(os, "geteuid") and os.geteuid() != 0
        self._has_root = not self.needs_sudo

    def path(self, inner: str) -> Path:
        """The host's path for a path inside the target."""
        return self.root / inner.lstrip("/")

    def has_program(self, name: str) -> bool:
        if not self.is_chroot:
            return shutil.which(name, path=self._search_path) is not None
        return any(os.path.lexists(self.path(folder) / name) for folder in _SYSTEM_PATH.split(":"))

    def require_root(self) -> None:
        """Ask for the sudo password now, rather than after gigabytes of downloads."""
        if not self._has_root:
            sudo = shutil.which("sudo")
            result = sudo and process.run(Command((sudo, "true"), Path("/"), needs_terminal=True))
            if not result or not result.ok:
                reason = f"sudo refused: {result.stderr_text}" if result else "there is no sudo"
                remedy = "run it as root, or use --method=redist, which needs no root."
                raise HostError("root-needed", f"This needs root, and {reason}.", remedy=remedy)
            self._has_root = True

    def shown(self, *argv: str) -> tuple[str, ...]:
        """The command as the plan shows it, with sudo and chroot where they are needed."""
        chroot = ("chroot", str(self.root)) if self.is_chroot else ()
        return (*(("sudo",) if self.needs_sudo else ()), *chroot, *argv)

    def ask(self, *argv: str) -> process.Result:
        """Run a read-only command. It needs root only to enter a chroot."""
        if self.is_chroot and not self._has_root:
            return process.Result(1)
        return process.run(self._command(argv, as_root=self.is_chroot))

    def output(self, *argv: str) -> str:
        """Run a command as root and return its output, whatever its exit code."""
        return process.run(self._command(argv, as_root=True)).text

    def run(self, *argv: str, may_fail: bool = False) -> str | None:
        """Run a command as root and return its output, retrying while the package lock is held.

        A failure raises, or returns None with `may_fail`.
        """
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

    def scratch_files(self, file: Path) -> list[str]:
        """The temporary copy that `visible` makes, if any, to be recorded in a receipt."""
        name = self._scratch_name(file)
        return [name] if name else []

    @contextmanager
    def visible(self, file: Path) -> Iterator[str]:
        """Yield a path at which the target can read `file`. A chroot gets a temporary copy."""
        if (copy := self._scratch_name(file)) is None:
            yield str(file)
            return
        try:
            # Write from inside the chroot, so that its symlinks cannot reach the host's files.
            self.run("rm", "-f", copy)
            with file.open("rb") as content:
                argv = ("dd", f"of={copy}", "bs=1M", "conv=excl", "status=none")
                result = process.run(self._command(argv, as_root=True), stdin=content)
            if not result.ok:
                message = f"Cannot copy {file.name} into {self.root}: {result.stderr_text}"
                raise HostError("file-error", message, remedy="check the chroot's free space.")
            yield copy
        finally:
            self.run("rm", "-f", copy, may_fail=True)

    @property
    def _search_path(self) -> str:
        return _SYSTEM_PATH if self.is_chroot else f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}"

    def _scratch_name(self, file: Path) -> str | None:
        return f"/var/tmp/jaxkiln-{file.name}" if self.is_chroot else None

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
    """One of NVIDIA's local repositories. Adding it fills in `contents` and `versions`."""

    name: str
    file: Callable[[], Path]  # known once it is fetched
    ledger: Ledger
    contents: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # by package name


@dataclass(frozen=True)
class Preview:
    """The packages that an install would add, and those that it would replace."""

    new: tuple[str, ...]
    replaced: tuple[str, ...]


class Manager(Protocol):
    """A package manager: apt or dnf."""

    install_argv: ClassVar[tuple[str, ...]]
    remove_argv: ClassVar[tuple[str, ...]]

    def installed(self) -> Mapping[str, Package]:
        """The installed packages, even half-installed ones. Empty if unreadable without root."""

    def repository_steps(self, repository: Repository) -> list[Step]:
        """The steps that add the repository, trust its key, and read its index."""

    def for_driver(self, package: str) -> list[str]:
        """Prepare to install the driver package, and return the kernel header packages it needs."""

    def preview(self, wanted: Mapping[str, str | None]) -> Preview:
        """What `install` would do. `wanted` maps each package to its version, or None for any."""

    def install(self, wanted: Mapping[str, str | None]) -> None: ...

    def remove(self, packages: Sequence[str]) -> None:
        """Remove exactly these packages. Fail if another package depends on one."""

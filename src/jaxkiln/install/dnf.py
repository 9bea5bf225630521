"""NVIDIA's local .rpm repositories, through rpm and dnf."""

import platform
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar

from jaxkiln.install.packages import Package
from jaxkiln.install.target import Preview, Repository, Step, Target
from jaxkiln.util.errors import StepError

_ROW = "%{NAME}\t%{VERSION}-%{RELEASE}\t[%{REQUIRENAME} ]\t[%{PROVIDENAME} ]\n"
_KEY = "gpg-pubkey"  # rpm lists each trusted key as a package of this name
# The names of CodeReady Builder on RHEL's rebuilds. We enable it only for our own commands.
_BUILDER_REPOSITORIES = re.compile(r"^\[(crb|powertools)\]", re.MULTILINE)


class Dnf:
    install_argv: ClassVar[tuple[str, ...]] = (
        "dnf",
        "-y",
        "--setopt=install_weak_deps=0",
        "install",
    )
    remove_argv: ClassVar[tuple[str, ...]] = ("rpm", "--erase")

    def __init__(self, target: Target) -> None:
        self._target = target

    def installed(self) -> Mapping[str, Package]:
        found = {}
        for line in self._target.ask("rpm", "--query", "--all", "--qf", _ROW).text.splitlines():
            name, version, needs, provides = (*line.split("\t"), "", "", "")[:4]
            found[f"{name}-{version}" if name == _KEY else name] = Package(
                version, True, tuple((need,) for need in needs.split()), tuple(provides.split())
            )
        return found

    def repository_steps(self, repository: Repository) -> list[Step]:
        return [
            Step(what, partial(act, repository), self._target.shown(*argv), as_root=True)
            for what, act, argv in (
                ("Add its repository", self._add_repository, ("rpm", "--upgrade", repository.name)),
                ("Trust the key in it", self._trust_key, ("rpm", "--import", "KEY")),
                ("Read that repository's index", self._read_index, ("dnf", "repoquery")),
            )
        ]

    def for_driver(self, package: str) -> list[str]:
        # RHEL 8 and 9 hide the driver in a module stream; other systems have none to enable.
        stream = "open-dkms" if "open" in package else "latest-dkms"
        self._target.run("dnf", "-y", "module", "enable", f"nvidia-driver:{stream}", may_fail=True)
        return [] if self._target.is_chroot else [f"kernel-devel-{platform.release()}"]

    def preview(self, wanted: Mapping[str, str | None]) -> Preview:
        argv = [word for word in self._install_command(wanted) if word != "-y"]
        output = self._target.output(*argv, "--assumeno")  # this always exits with 1
        sections = re.findall(r"^(\w+)[\w /]*:\n((?: .*\n)+)", output + "\n", re.MULTILINE)

        def names(*kinds: str) -> tuple[str, ...]:
            rows = "".join(body for kind, body in sections if kind in kinds)
            return tuple(re.findall(r"^ (\S+)", rows, re.MULTILINE))

        return Preview(names("Installing"), names("Upgrading", "Downgrading", "Removing"))

    def install(self, wanted: Mapping[str, str | None]) -> None:
        self._target.run(*self._install_command(wanted))

    def remove(self, packages: Sequence[str]) -> None:
        self._target.run(*self.remove_argv, *packages)

    def _install_command(self, wanted: Mapping[str, str | None]) -> tuple[str, ...]:
        files = self._target.path("/etc/yum.repos.d").glob("*.repo")
        builders = _BUILDER_REPOSITORIES.findall("\n".join(file.read_text() for file in files))
        names = [f"{name}-{version}" if version else name for name, version in wanted.items()]
        return (*self.install_argv, *(f"--enablerepo={name}" for name in builders), *names)

    def _add_repository(self, repository: Repository) -> None:
        target, file = self._target, repository.file()
        repository.ledger.add(files=target.scratch_files(file))
        with target.visible(file) as name:
            package = target.ask("rpm", "--query", "--package", "--qf", "%{NAME}", name).text
            if package and package not in self.installed():
                repository.ledger.add(packages=[package])
            target.run("rpm", "--upgrade", "--replacepkgs", "--oldpackage", name)
        repository.contents = target.ask("rpm", "--query", "--list", package).text.splitlines()

    def _trust_key(self, repository: Repository) -> None:
        before = self.installed()
        try:
            for key in (name for name in repository.contents if name.endswith(".pub")):
                self._target.run("rpm", "--import", key)
        finally:
            new = [
                name for name in self.installed() if name.startswith(_KEY) and name not in before
            ]
            repository.ledger.add(packages=new)

    def _read_index(self, repository: Repository) -> None:
        files = (self._target.path(name) for name in repository.contents if name.endswith(".repo"))
        names = re.findall(r"^\[(.+)\]", "\n".join(f.read_text() for f in files), re.MULTILINE)
        if not names:
            remedy = "check that the mirror serves NVIDIA's own file; `purge` removes this one."
            raise StepError(
                "bad-download", f"{repository.name} holds no .repo file.", remedy=remedy
            )
        row = "offer %{name} %{version}-%{release}\n"
        output = self._target.run(
            "dnf", "--refresh", f"--repo={names[0]}", "repoquery", "--qf", row
        )
        repository.versions.update(re.findall(r"^offer (\S+) (\S+)$", output or "", re.MULTILINE))

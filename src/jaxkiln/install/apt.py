"""NVIDIA's local .deb repositories, through dpkg and apt."""

import logging
import platform
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import ClassVar

from jaxkiln.host.receipts import Ledger
from jaxkiln.install.packages import Package, contrib_source
from jaxkiln.install.target import Preview, Repository, Step, Target
from jaxkiln.util.errors import StepError

log = logging.getLogger(__name__)

_DATABASE = "var/lib/dpkg"
PIN_FILE = "/etc/apt/preferences.d/cuda-repository-pin-600"
_SOURCES = "/etc/apt/sources.list.d"
_KEYRINGS = "/usr/share/keyrings"
# confmiss brings back a source list that was deleted by hand.
_DPKG_INSTALL = ("dpkg", "--force-confmiss", "--force-confdef", "--force-confold", "-i")


class Apt:
    install_argv: ClassVar[tuple[str, ...]] = (
        "apt-get",
        "-y",
        "--no-remove",
        "--no-install-recommends",
        "install",
    )
    remove_argv: ClassVar[tuple[str, ...]] = ("dpkg", "--force-remove-reinstreq", "--purge")

    def __init__(self, target: Target) -> None:
        self._target = target
        self._is_updated = False

    def installed(self) -> Mapping[str, Package]:
        return installed(self._target.root)

    def repository_steps(self, repository: Repository) -> list[Step]:
        return [
            Step(what, partial(act, repository), self._target.shown(*argv), as_root=True)
            for what, act, argv in (
                ("Add its repository", self._add_repository, ("dpkg", "-i", repository.name)),
                (
                    "Trust the keyring in it",
                    self._trust_key,
                    ("install", "-m644", "KEYRING", _KEYRINGS),
                ),
                ("Read that repository's index", self._read_index, ("apt-get", "update")),
            )
        ]

    def pin_step(self, ledger: Ledger, file: Callable[[], Path]) -> list[Step]:
        """The step that installs NVIDIA's apt pin file, unless the user already has one."""
        if self._target.path(PIN_FILE).exists() and PIN_FILE not in ledger.receipt.files:
            return []
        shown = self._target.shown("install", "-m644", "PIN_FILE", PIN_FILE)
        what = "Rank NVIDIA's packages above Ubuntu's"
        return [
            Step(what, lambda: self._install_file(file(), PIN_FILE, ledger), shown, as_root=True)
        ]

    def contrib_step(self, ledger: Ledger, codename: str) -> list[Step]:
        """The step that enables Debian's contrib component, if it is needed."""
        folder = self._target.path(_SOURCES)
        files = [folder.with_name("sources.list"), *sorted(folder.glob("*.list"))]
        files += sorted(folder.glob("*.sources"))
        texts = {file.name: file.read_text(errors="replace") for file in files if file.is_file()}
        if (source := contrib_source(texts, codename)) is None:
            return []
        name, text = source

        def act() -> None:
            with tempfile.TemporaryDirectory(prefix="jaxkiln-") as scratch:
                (file := Path(scratch, name)).write_text(text)
                self._install_file(file, f"{_SOURCES}/{name}", ledger)

        shown = self._target.shown("install", "-m644", name, _SOURCES)
        return [Step("Enable Debian's contrib, in a file of its own", act, shown, as_root=True)]

    def for_driver(self, package: str) -> list[str]:
        self._update_all()
        headers = f"linux-headers-{platform.release()}"
        is_offered = (
            not self._target.is_chroot and self._target.ask("apt-cache", "show", headers).ok
        )
        return [headers] if is_offered else []

    def preview(self, wanted: Mapping[str, str | None]) -> Preview:
        tried = self._target.ask(*self._install_command(wanted, "--print-uris"))
        if not tried.ok or re.search(r"^'(?!file:)", tried.text, re.MULTILINE):
            self._update_all()  # only when needed, so that an offline host does not wait
        output = self._target.run(*self._install_command(wanted, "--simulate")) or ""
        changes = re.findall(r"^Inst ([\w.+-]+)\S* (\[?)", output, re.MULTILINE)
        return Preview(
            tuple(name for name, had in changes if not had),
            tuple(name for name, had in changes if had),
        )

    def install(self, wanted: Mapping[str, str | None]) -> None:
        self._target.run(*self._install_command(wanted))

    def remove(self, packages: Sequence[str]) -> None:
        self._target.run(*self.remove_argv, *packages)
        lists = self._target.path("/var/lib/apt/lists")
        stale = [
            f"/var/lib/apt/lists/{f.name}" for p in packages for f in lists.glob(f"_var_{p}_*")
        ]
        if stale:
            self._target.run("rm", "-f", *stale)

    def _install_command(self, wanted: Mapping[str, str | None], *options: str) -> tuple[str, ...]:
        names = [f"{name}={version}" if version else name for name, version in wanted.items()]
        fix_broken = ["--fix-broken"] if was_interrupted(self._target.root) else []
        return (*self.install_argv, "--allow-downgrades", *fix_broken, *options, *names)

    def _add_repository(self, repository: Repository) -> None:
        target, file = self._target, repository.file()
        if was_interrupted(target.root):
            log.info("Finishing the work of an interrupted dpkg")
            target.run("dpkg", "--configure", "-a", may_fail=True)
        repository.ledger.add(files=target.scratch_files(file))
        with target.visible(file) as name:
            package = target.ask("dpkg-deb", "--field", name, "Package").text
            if package and package not in self.installed():
                repository.ledger.add(packages=[package])
            target.run(*_DPKG_INSTALL, name)
        repository.contents = target.ask("dpkg-query", "--listfiles", package).text.splitlines()

    def _trust_key(self, repository: Repository) -> None:
        """Install the repository's key. It is searched for, since its name and folder vary."""
        source_list = self._target.path(self._source_list(repository)).read_text()
        signed_by = re.search(r"signed-by[=:] *(/[^\s\],]+)", source_list, re.IGNORECASE)
        keyrings = [name for name in repository.contents if name.endswith("keyring.gpg")]
        if keyrings:
            wanted = signed_by[1] if signed_by else f"{_KEYRINGS}/{_basename(keyrings[0])}"
            key = next(
                (name for name in keyrings if _basename(name) == _basename(wanted)), keyrings[0]
            )
        elif key := next((name for name in repository.contents if name.endswith(".pub")), ""):
            wanted = f"/etc/apt/trusted.gpg.d/cuda-{PurePosixPath(key).stem}.asc"  # up to CUDA 11.6
        else:
            raise _not_a_repository("apt-keyring", repository, "no signing key")
        if key != wanted:
            self._copy(key, wanted, repository.ledger)

    def _read_index(self, repository: Repository) -> None:
        only_this_source = (
            f"-oDir::Etc::sourcelist={self._source_list(repository)}",
            "-oDir::Etc::sourceparts=-",
            "-oAPT::Get::List-Cleanup=0",
            "-oDir::Cache::pkgcache=",
            "-oDir::Cache::srcpkgcache=",
        )
        self._target.run("apt-get", *only_this_source, "-oAPT::Update::Error-Mode=any", "update")
        # Ignore dpkg's status: a newer installed version would hide the repository's.
        no_status = "-oDir::State::status=/dev/null"
        index = self._target.ask("apt-cache", *only_this_source, no_status, "dumpavail").text
        for stanza in index.split("\n\n"):
            fields = dict(re.findall(r"^(Package|Version): *(.*)", stanza, re.MULTILINE))
            if len(fields) == 2:
                repository.versions[fields["Package"]] = fields["Version"]

    def _update_all(self) -> None:
        if not self._is_updated and self._target.run("apt-get", "update", may_fail=True) is None:
            log.warning("Some of apt's other sources cannot be read; going on without them.")
        self._is_updated = True

    def _source_list(self, repository: Repository) -> str:
        if name := next((n for n in repository.contents if n.startswith(f"{_SOURCES}/")), None):
            return name
        raise _not_a_repository("bad-download", repository, "no source list for apt")

    def _install_file(self, file: Path, name: str, ledger: Ledger) -> None:
        ledger.add(files=self._target.scratch_files(file))
        with self._target.visible(file) as source:
            self._copy(source, name, ledger)

    def _copy(self, source: str, name: str, ledger: Ledger) -> None:
        if not self._target.path(name).exists():
            ledger.add(files=[name])
        # apt reads keyrings as the user _apt, so the mode must not depend on the umask.
        self._target.run("install", "-D", "-m644", source, name)


def installed(root: Path) -> dict[str, Package]:
    """Read dpkg's database. The journal overrides the status file, rewritten only on success."""
    stanzas = {}
    for file in (root / _DATABASE / "status", *_journal(root)):
        for stanza in file.read_text(errors="replace").split("\n\n") if file.exists() else ():
            fields = dict(re.findall(r"^([\w-]+): *(.*)", stanza, re.MULTILINE))
            stanzas[fields.get("Package"), fields.get("Architecture")] = fields
    return {
        fields["Package"]: Package(
            version=fields.get("Version", ""),
            ready=state == "installed",
            needs=_relations(f"{fields.get('Depends', '')},{fields.get('Pre-Depends', '')}"),
            provides=tuple(names[0] for names in _relations(fields.get("Provides", ""))),
        )
        for fields in stanzas.values()
        if (state := fields.get("Status", "").rpartition(" ")[2]) not in ("", "not-installed")
    }


def was_interrupted(root: Path) -> bool:
    """True if an earlier dpkg run did not finish."""
    status = (root / _DATABASE / "status").read_text(errors="replace")
    half_done = r"^Status: .* (half-\w+|unpacked|triggers-\w+)$"
    return bool(_journal(root) or re.search(half_done, status, re.MULTILINE))


def _journal(root: Path) -> list[Path]:
    return sorted(file for file in (root / _DATABASE).glob("updates/*") if file.name.isdecimal())


def _relations(text: str) -> tuple[tuple[str, ...], ...]:
    clauses = (re.findall(r"(?:^|\|)\s*([\w.+-]+)", clause) for clause in text.split(","))
    return tuple(tuple(names) for names in clauses if names)


def _basename(name: str) -> str:
    return PurePosixPath(name).name


def _not_a_repository(cause: str, repository: Repository, lack: str) -> StepError:
    remedy = "check that the mirror serves NVIDIA's own file; `purge` removes this one."
    return StepError(cause, f"{repository.name} holds {lack}.", remedy=remedy)

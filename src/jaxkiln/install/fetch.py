"""fetch: downloading NVIDIA's installers into the cache, with the best available verification."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxkiln.config import locks, tables
from jaxkiln.host.system import is_jetson, l4t_version, os_release, read_system
from jaxkiln.install import cache, releases
from jaxkiln.install.cache import Fetched
from jaxkiln.install.releases import (
    InstallRequest,
    Item,
    Platform,
    Remote,
    check_item,
    choose_items,
    choose_platform,
)
from jaxkiln.model.findings import Finding, combined_error
from jaxkiln.model.machine import System
from jaxkiln.util.download import OnProgress
from jaxkiln.util.errors import HostError, StepError
from jaxkiln.util.files import locked, require_space
from jaxkiln.util.http import NotFoundError, read_page


@dataclass
class Fetcher:
    """Downloads the installers for one request, and collects `files` and `findings`."""

    install_request: InstallRequest
    platform: Platform
    items: list[Item]
    findings: list[Finding]
    on_progress: OnProgress | None = None
    files: list[Fetched] = field(default_factory=list)

    @classmethod
    def for_request(cls, install_request: InstallRequest, system: System) -> "Fetcher":
        """Choose the versions and the platform. Raise if they cannot be installed."""
        items, findings = choose_items(install_request, tables.nvidia())
        if error := combined_error(findings):
            raise error
        platform = choose_platform(install_request, system, tables.installers(), tables.jetsons())
        findings += [finding for item in items for finding in check_item(item, platform)]
        if error := combined_error(findings):
            raise error
        return cls(install_request, platform, items, findings)

    def planned(self, item: Item) -> list[Remote]:
        """The item's downloads, as far as they are known without the network."""
        if self.platform.method != "redist":
            remote = releases.repository(self._base, item, self.platform)
            if remote.is_guess:
                self._note(
                    "name-unknown",
                    f"A real run reads {item.title}'s driver version from md5sum.txt.",
                )
            return [remote]
        manifest = releases.manifest(self._base, item)
        if cached_manifest := cache.cached(manifest):
            return [manifest, *self._archives(manifest, cached_manifest, item)]
        self._note(
            "archives-unknown", f"A real run reads the archives' names from {manifest.name}."
        )
        return [manifest]

    def fetch(self, item: Item) -> list[Path]:
        """Download the item's repository package, or its archives, and return their paths."""
        if self.platform.method == "redist":
            return self._fetch_archives(item)
        return [self._fetch_repository(item)]

    def pin_file(self) -> Path:
        return self._cached_or_download(releases.pin_file(self._base, self.platform)).path

    @property
    def _base(self) -> str:
        return releases.base_url(
            tables.installers(), self.install_request.request.installers.mirror
        )

    def _fetch_repository(self, item: Item) -> Path:
        remote, profile = (
            releases.repository(self._base, item, self.platform),
            self.install_request.request.profile,
        )
        known = {} if self.install_request.request.bundle else locks.downloads(profile)
        with locked(cache.place(remote)):
            if (file := cache.cached(remote, known.get(remote.name))) is None:
                listing = releases.md5_list(self._base, item)
                page = read_page(listing) if listing else None
                entries = releases.md5_entries(page.text) if page else {}
                remote = releases.as_listed(remote, entries)
                file = self._download(
                    remote, known.get(remote.name), releases.distros_listed(entries)
                )
        self.files.append(file)
        is_new = remote.name not in known and not self.install_request.request.bundle
        if is_new and file.verified in ("structure", "lock"):
            lock = locks.save_download(profile, remote.name, file.sha256)
            self.findings.append(
                Finding(
                    "no-published-checksum",
                    "warning",
                    f"{remote.name} has no published checksum, so only its structure was checked. "
                    f"Its sha256 is now in {lock}.",
                    "commit the lock; later downloads must then match it.",
                )
            )
        return file.path

    def _download(self, remote: Remote, in_lock: str | None, distros: list[str]) -> Fetched:
        try:
            return cache.cached(remote, in_lock) or cache.store(remote, in_lock, self.on_progress)
        except NotFoundError as error:
            others = f" This release has installers for {', '.join(distros)}." if distros else ""
            remedy = "choose another version or --distro, or use --method=redist."
            raise HostError(error.cause, error.message + others, remedy=remedy) from error
        except StepError as error:
            if not in_lock or error.cause != "checksum-mismatch":
                raise
            lock = locks.file_of(self.install_request.request.profile)
            remedy = f"find out why the file changed. To accept it, delete its line from {lock}."
            raise StepError(error.cause, error.message, remedy=remedy) from error

    def _fetch_archives(self, item: Item) -> list[Path]:
        manifest = releases.manifest(self._base, item)
        file = self._cached_or_download(manifest)
        if item.release and item.release.manifest_sha256 not in (None, file.sha256):
            notice = f"{manifest.name} differs from the one that jaxkiln has on record."
            remedy = "check that the mirror serves NVIDIA's own file."
            self.findings.append(Finding("manifest-differs", "warning", notice, remedy))
        try:
            archives = self._archives(manifest, file, item)
            missing = sum(remote.size for remote in archives if not cache.place(remote).exists())
            require_space(file.path, missing, item.title)
            return [self._cached_or_download(remote).path for remote in archives]
        except (StepError, NotFoundError):
            cache.forget(manifest)  # the manifest itself may be wrong
            raise

    def _archives(self, manifest: Remote, file: Fetched, item: Item) -> list[Remote]:
        text = file.path.read_text("utf-8", errors="replace")
        return releases.archives(manifest, text, item, self.platform, tables.installers())

    def _cached_or_download(self, remote: Remote) -> Fetched:
        with locked(cache.place(remote)):
            file = cache.cached(remote) or cache.store(remote, None, self.on_progress)
        self.files.append(file)
        return file

    def _note(self, cause: str, notice: str) -> None:
        self.findings.append(Finding(cause, "note", notice, ""))


def target_system(root: Path | None) -> System:
    """This machine, with the distribution and JetPack of the chroot if there is one."""
    system = read_system()
    if root is None:
        return system
    return replace(
        system,
        os_release=os_release(root),
        jetson=system.jetson or is_jetson(root),
        l4t=l4t_version(root) or system.l4t,
    )

"""Collecting the repositories that Bazel fetches, and checking that they suffice offline."""

import logging
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path

from jaxkiln.bazel.rehearsal import Call, merge_by_options
from jaxkiln.build.bazel_session import bazel_command, bazel_session, no_build_started, rehearse
from jaxkiln.build.runner import CommandFailedError, Runner
from jaxkiln.bundle import archive
from jaxkiln.config import paths
from jaxkiln.config.request import UnpackedBundle
from jaxkiln.model.plan import Compile, Plan
from jaxkiln.model.workdir import Workdir
from jaxkiln.util.files import link_or_copy

log = logging.getLogger(__name__)

_FAILED_FETCH = re.compile(r"during the fetch of repository '([\w.+~-]+)'")


@dataclass(frozen=True)
class RepositoryCollector:
    """Copies Bazel's downloads into `packed`, in a bundle's layout."""

    plan: Plan
    steps: Compile
    work: Workdir
    runner: Runner
    packed: Path

    def collect(self) -> list[str]:
        """Collect everything, and return the names of the repositories packed as folders."""
        with bazel_session(self.plan, self.steps, self.work, self.runner):
            calls = merge_by_options(rehearse(self.plan, self.steps, self.work, self.runner))
            if not calls:
                raise no_build_started(self.runner)
            try:
                return self._check_offline(calls, self._fetch(calls))
            except CommandFailedError as failure:
                raise failure.explained() from None

    @property
    def _cache(self) -> Path:
        return (
            self.packed / archive.HOME / self.work.repository_cache.relative_to(paths.home().root)
        )

    def _fetch(self, calls: list[Call]) -> Path:
        """Make Bazel fetch, pack its downloads, and return the folder of its repositories.

        A new output base makes Bazel touch each cached file that it needs, so those can be found by
        their modification times.
        """
        log.info("Having Bazel fetch its repositories")
        base, start = self.work.stage / "fetched", time.time() - 1
        self._analyse(calls, base, self.runner, [])
        for file in self.work.repository_cache.glob("content_addressable/*/*/file"):
            for part in file.parent.iterdir() if file.stat().st_mtime >= start else ():
                link_or_copy(part, self._cache / part.relative_to(self.work.repository_cache))
        for wheel in base.glob("external/*/*.whl"):  # what pip has fetched for Bazel's Python rules
            link_or_copy(wheel.resolve(), self.packed / archive.WHEELS / wheel.name)
        return base / "external"

    def _check_offline(self, calls: list[Call], fetched: Path) -> list[str]:
        """Repeat the analysis with downloads disabled, and return the copied repositories.

        A repository that cannot be rebuilt from the cache, such as one without a checksum, is
        packed as a folder.
        """
        log.info("Checking that Bazel needs nothing else")
        offline = UnpackedBundle("", self.packed / archive.WHEELS, None, {})
        runner = replace(self.runner, request=replace(self.runner.request, bundle=offline))
        copied: list[str] = []
        while True:
            options = [
                f"--repository_cache={self._cache}",
                "--experimental_repository_disable_download",
            ]
            options += [f"--override_repository={name}={self._copy_of(name)}" for name in copied]
            lines: list[str] = []
            try:
                self._analyse(calls, self.work.stage / "proof", runner, lines, *options)
                return copied
            except CommandFailedError:
                failed = set(_FAILED_FETCH.findall("\n".join(lines))) - set(copied)
                if not failed or not all((fetched / name).is_dir() for name in failed):
                    raise
            for name in sorted(failed):
                for member, file in archive.files_under(
                    fetched / name, f"{archive.REPOSITORIES}/{name}"
                ):
                    link_or_copy(file.resolve(), self.packed / member)
                copied.append(name)

    def _copy_of(self, name: str) -> Path:
        return self.packed / archive.REPOSITORIES / name

    def _analyse(
        self, calls: list[Call], base: Path, runner: Runner, lines: list[str], *options: str
    ) -> None:
        for call in calls:
            batch_call = replace(call, startup=(*call.startup, f"--output_base={base}", "--batch"))
            command = bazel_command(
                self.steps, batch_call, "build", "--nobuild", *options, *call.targets
            )
            if runner.request.bundle:
                command = replace(command, env={**command.env, "GIT_ALLOW_PROTOCOL": "none"})
            runner.run(command, "Bazel", lines.append)

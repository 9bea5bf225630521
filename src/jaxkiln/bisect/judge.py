"""Whether a wheel set is good or bad: by a command, by the smoke checks, or by a benchmark."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.bench.run import BenchRequest, benchmark, select_workloads
from jaxkiln.bisect.strategy import Verdict
from jaxkiln.config import paths
from jaxkiln.config.formats import read_manifest
from jaxkiln.model.kinds import MainProject
from jaxkiln.smoke import proof, run
from jaxkiln.smoke.checks import Backend
from jaxkiln.smoke.install_set import VenvRequest, check_set, install_set
from jaxkiln.util.errors import HostError, InputError, StepError
from jaxkiln.util.files import locked, sha256_of

log = logging.getLogger(__name__)

EVERY_CHECK = "all"
_UNTESTABLE = 125  # as for `git bisect run`


@dataclass(frozen=True)
class Criterion:
    """How each commit is tested. One of `command`, `smoke` and `benchmark` is set."""

    backend: Backend
    command: str | None = None
    smoke: str | None = None
    benchmark: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    python: str | None = None
    system_cuda: bool = False
    timeout: int | None = None
    budget: int | None = None

    def workloads(self, project: MainProject) -> tuple[str, ...]:
        """The hashes of the files of the `benchmark` workloads. Raises for an unknown name."""
        chosen = select_workloads(self.benchmark, self.backend, project) if self.benchmark else []
        return tuple(workload.definition for workload in chosen)

    def scripts(self) -> list[str]:
        """The hashes of the files that the command names. Editing one starts a new bisection."""
        return [sha256_of(file) for file in self._named_files()]

    @property
    def needs_wheels(self) -> bool:
        """False for a command that uses only the venv, and never mentions JAXKILN_WHEELS."""
        texts = [os.fsencode(self.command or ""), *map(Path.read_bytes, self._named_files())]
        return not self.command or any(proof.WHEELS_VARIABLE.encode() in text for text in texts)

    def _named_files(self) -> Iterator[Path]:
        with suppress(ValueError):
            for word in shlex.split(self.command or "", posix=False):  # which keeps backslashes
                file = Path(word.strip("'\"").partition("::")[0])
                if os.path.isfile(file) and os.access(file, os.R_OK):  # noqa: PTH113 (never raises)
                    yield file


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    log: str | None = None


@dataclass(frozen=True)
class Judge:
    """Tests wheel sets. `baseline` is the good commit's set, and `tree` is JAX's work tree."""

    criterion: Criterion
    venv: Path
    baseline: Path
    tree: Path

    def judge(self, wheels: Path) -> Judgement:
        """Install and test the set. Raises a StepError if it cannot be tested."""
        if self.criterion.command:
            return self._by_command(wheels)
        return self._by_smoke(wheels) if self.criterion.smoke else self._by_benchmark(wheels)

    def _by_command(self, wheels: Path) -> Judgement:
        criterion, manifest = self.criterion, read_manifest(wheels)
        request = VenvRequest(
            wheels, criterion.backend, self.venv, criterion.python, criterion.system_cuda
        )
        check_set(request, manifest)
        log_file = _log_file(commit := manifest.commit or "")
        with locked(self.venv):
            install_set(request, manifest, log_file, criterion.packages)
        return self.run_command(commit, wheels, log_file)

    def run_command(
        self, commit: str, wheels: Path | None = None, log_file: Path | None = None
    ) -> Judgement:
        """Run the test command in the existing venv, without installing anything."""
        criterion, log_file = self.criterion, log_file or _log_file(commit)
        env = {
            "JAXKILN_BISECT_COMMIT": commit,
            "JAXKILN_BISECT_TREE": str(self.tree),
            **({proof.WHEELS_VARIABLE: str(wheels)} if wheels else {}),
        }
        with locked(self.venv):
            code, ending = proof.run(
                criterion.command or "", self.venv, env, log_file, criterion.timeout
            )
        verdict: Verdict = "good" if code == 0 else "skip" if code == _UNTESTABLE else "bad"
        return Judgement(verdict, ending, str(log_file))

    def _by_smoke(self, wheels: Path) -> Judgement:
        criterion = self.criterion
        request = run.SmokeRequest(
            wheels,
            criterion.backend,
            self.venv,
            criterion.python,
            criterion.system_cuda,
            timeout=criterion.timeout or run.SmokeRequest.timeout,
        )
        result = run.verify(request)
        # A full GPU or a failure before the checks says nothing about the commit.
        if result.error and (result.log is None or isinstance(result.error, HostError)):
            raise result.error
        wanted = [c for c in result.checks if criterion.smoke in (EVERY_CHECK, c.name)]
        if not wanted and result.error is None:
            names = ", ".join(check.name for check in result.checks)
            problem = f"There is no smoke check {criterion.smoke!r}."
            raise InputError("bad-setting", problem, remedy=f"give --smoke one of {names}.")
        worst = next((check for check in wanted if check.status != "passed"), None)
        if not wanted or (worst and worst.status == "not-run"):
            return Judgement("skip", f"the check {criterion.smoke} did not run", str(result.log))
        if worst is None:
            return Judgement("good", "passed", str(result.log))
        return Judgement("bad", f"{worst.name}: {worst.message}", str(result.log))

    def _by_benchmark(self, wheels: Path) -> Judgement:
        criterion = self.criterion
        measured = benchmark(
            BenchRequest(
                wheels,
                criterion.backend,
                against=self.baseline,
                only=criterion.benchmark,
                budget=criterion.budget,
                python=criterion.python,
                system_cuda=criterion.system_cuda,
            )
        )
        if measured.error or measured.comparison is None:
            raise measured.error or StepError("bench-failed", "Nothing was compared.", remedy="")
        found = measured.comparison.verdict
        return Judgement(
            "bad" if found == "regression" else "skip" if found == "inconclusive" else "good", found
        )


def _log_file(commit: str) -> Path:
    return paths.new_log(f"bisect-{commit:.9}")

"""nightly: re-pin, build, test, and compare with the baseline (the last good night's wheels)."""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from jaxkiln.audit import run
from jaxkiln.bazel.watch import Progress
from jaxkiln.bench.reports import write_and_record
from jaxkiln.bench.run import BenchRequest, BenchResult, benchmark, select_workloads
from jaxkiln.build.external import fetch
from jaxkiln.build.run import build
from jaxkiln.config import paths
from jaxkiln.config.formats import MANIFEST, read_manifest
from jaxkiln.config.loading import load_request, value_of
from jaxkiln.config.request import Request
from jaxkiln.config.settings import Flags
from jaxkiln.host import gpu
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import PatchState
from jaxkiln.model.plan import Plan
from jaxkiln.nightly.report import PAGE, RECORD, Change, Night, NightStep, Obsolete, summary
from jaxkiln.patches import patch_check, trees
from jaxkiln.publish.release import check_index, release
from jaxkiln.smoke import venv
from jaxkiln.smoke.checks import Backend
from jaxkiln.smoke.proof import Proof, private_copy, run_tests
from jaxkiln.smoke.reports import Reports
from jaxkiln.smoke.run import SmokeRequest, record_lock, verify
from jaxkiln.source import clone, contents, pinning
from jaxkiln.util.errors import InputError, KilnError, StepError, from_os_error
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.secrets import to_json
from jaxkiln.wheels.output_folder import check_output, mark_stale, publish_set

log = logging.getLogger(__name__)

_CHANGES_KEPT = 20


@dataclass(frozen=True)
class NightRequest:
    build: Request
    backend: Backend
    history: Path
    skip: Collection[str]
    index: Path | str | None = field(repr=False)  # a URL may hold a password
    reports: Path
    accept: bool
    system_cuda: bool
    timeout: int | None
    only: tuple[str, ...]
    budget: int | None

    @property
    def last_good(self) -> Path:
        return self.history / "last-good"

    @property
    def required_steps(self) -> tuple[str, ...]:
        """The steps that must pass before the wheels are published or kept as the baseline."""
        return ("smoke", "tests") if self.build.tests else ("smoke",)


def load_build(flags: Flags) -> Request:
    """Load the build request of a nightly run. The profile defaults to `nightly`."""
    return load_request({**flags, "profile": value_of("profile", flags) or "nightly"})


class _SkippedError(Exception):
    """A step has nothing to do, for the reason given."""


class Nightly:
    """One nightly run. After `run`, `night` is its record, and `error` is its failure, if any."""

    def __init__(
        self,
        request: NightRequest,
        on_plan: Callable[[Plan], None],
        on_progress: Callable[[Progress], None],
    ) -> None:
        if request.index and (skipped := [s for s in request.required_steps if s in request.skip]):
            problem = f"Wheels are published only after the step `{skipped[0]}` has passed."
            raise InputError("bad-setting", problem, remedy=f"drop --index or --skip={skipped[0]}.")
        request.build.require_one_python("nightly", "Give each its own --history and --out.")
        for folder in (request.build.out, request.last_good):
            check_output(folder)
        if request.index:
            check_index(request.index)
        select_workloads(request.only, request.backend, request.build.project)
        self._request, self._on_plan, self._on_progress = request, on_plan, on_progress
        self._build = request.build
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.night = Night(profile=request.build.profile, started=started)
        self.error: KilnError | None = None
        self.proof: Proof | None = None
        self.measured: BenchResult | None = None

    def run(self) -> None:
        """Run the steps up to the first failure. A good run's wheels become the baseline.

        After inconclusive benchmarks the old baseline stays, unless --accept is given.
        """
        steps: dict[str, Callable[[], str]] = {
            "pin": self._pin,
            "patch": self._patch,
            "build": self._build_wheels,
            "audit": self._audit,
            "smoke": self._smoke,
            **({"tests": self._tests} if self._build.tests else {}),
            "bench": self._bench,
            "compare": self._compare,
            "publish": self._publish,
        }
        with locked(self._request.history, "another nightly run"), ExitStack() as self._cleanup:
            mark_stale(self._build.out)
            self._baseline = self._read_baseline()
            done = [self._run_step(name, step) for name, step in steps.items()]
            passed = {step.name for step in done if step.status == "passed"}
            good = self.error is None and passed.issuperset(self._request.required_steps)
            is_baseline = good and (self.night.speed != "inconclusive" or self._request.accept)
            if is_baseline:
                venv.check_wheels(self._wheels, self._manifest)
                publish_set(self._request.last_good, self._manifest, self._files)
                assert self.proof
                record_lock(self._request.last_good, self.proof.verdict)
            self.night = replace(self.night, steps=tuple(done), good=good, is_baseline=is_baseline)

    @property
    def _files(self) -> dict[Path, str]:
        return {self._wheels / wheel.file: wheel.sha256 for wheel in self._manifest.wheels}

    def _run_step(self, name: str, step: Callable[[], str]) -> NightStep:
        if self.error:
            return NightStep(name, "not-run")
        if name in self._request.skip:
            return NightStep(name, "skipped", message="by --skip")
        log.info("== %s", name)
        start = time.monotonic()
        try:
            done = NightStep(name, "passed", message=step())
        except _SkippedError as reason:
            done = NightStep(name, "skipped", message=str(reason))
        except (KilnError, OSError) as error:
            self.error = error if isinstance(error, KilnError) else from_os_error(error)
            done = NightStep(name, "failed", message=self.error.cause)
        return replace(done, seconds=round(time.monotonic() - start, 1))

    def _read_baseline(self) -> Manifest | None:
        folder = self._request.last_good
        if not (folder / MANIFEST).exists():
            return None
        try:
            venv.check_wheels(folder, manifest := read_manifest(folder))
        except KilnError as error:
            log.warning("The baseline's wheels are ignored. %s", error.message)
            return None
        return manifest

    def _pin(self) -> str:
        lock = pinning.pin(self._build)[0]
        # From here on the commit is fixed, even if upstream moves.
        self._build = replace(
            self._build, sources=replace(self._build.sources, ref=None, repin=False)
        )
        previous = self._baseline.commit if self._baseline else None
        self.night = replace(
            self.night, commit=lock.commit, version=lock.version, previous=previous
        )
        git = clone.open_clone(self._build.project)
        ends = [commit for commit in (lock.commit, previous) if commit]
        if len(ends) == 2 and all(git.resolve(f"{commit}^{{commit}}") for commit in ends):
            line = contents.first_parents(git, *ends)[::-1]
            changes = tuple(Change(c.id, c.subject) for c in line[:_CHANGES_KEPT])
            self.night = replace(self.night, commits=len(line), changes=changes)
        return f"version {lock.version}" + (f" at {lock.commit:.9}" if lock.commit else "")

    def _patch(self) -> str:
        request = self._build
        series = trees.series_of(request)
        patched = trees.patch_trees(
            request, pinning.resolve_and_lock(request), series, fetch, keep_going=True
        )
        upstream = tuple(
            Obsolete(result.label, tuple(patch_check.users_of(patch, request)))
            for patch, result in zip(series, patched.results, strict=True)
            if result.state is PatchState.ALREADY_UPSTREAM
        )
        conflicts = tuple(p.label for p in patched.results if p.state is PatchState.CONFLICT)
        self.night = replace(
            self.night, patches=patched.results, upstream=upstream, conflicts=conflicts
        )
        if error := patch_check.conflict_error(
            [patch_check.ProfileResult(request.profile, None, patched.results)]
        ):
            raise error
        applied = sum(result.state is PatchState.APPLIED for result in patched.results)
        return f"{applied} of {len(series)} applied"

    def _build_wheels(self) -> str:
        will_test = not {"smoke", "bench"} <= set(self._request.skip)
        built = build(
            self._build, on_plan=self._on_plan, on_progress=self._on_progress, will_test=will_test
        )
        self._manifest = built.manifest
        self._wheels = self._cleanup.enter_context(private_copy(self._build.out, built.manifest))
        self.night = replace(self.night, wheels=built.manifest.wheels, findings=built.findings)
        base, origin = built.manifest.native_base, built.manifest.wheels[-1].origin
        return f"the native wheels are {origin}" + (f", from {base.release}" if base else "")

    def _audit(self) -> str:
        """Audit the set again, to add to the build's audit whether this host's GPUs can run it."""
        gpus = gpu.read_driver().capabilities if self._request.backend == "gpu" else ()
        found = run.audit_set(self._files, self._manifest, gpus, remember=True)
        findings = tuple(dict.fromkeys((*self.night.findings, *found.findings)))
        self.night = replace(self.night, findings=findings)
        if error := run.audit_failure(found):
            raise error
        return f"for {', '.join(gpus)}" if gpus else ""

    def _smoke(self) -> str:
        request = self._request
        smoke = verify(
            SmokeRequest(
                self._wheels,
                request.backend,
                paths.home().venvs / f"{request.backend}_smoke",
                system_cuda=request.system_cuda,
                timeout=request.timeout or SmokeRequest.timeout,
            ),
            for_lock=True,
        )
        self.proof = Proof(smoke)
        record_lock(self._build.out, smoke)
        if smoke.error:
            raise smoke.error
        return f"{len(smoke.checks)} checks on {smoke.devices}"

    def _tests(self) -> str:
        if self.proof is None:
            raise _SkippedError("the smoke test was skipped")
        source, smoke = pinning.wanted(self._build).source, self.proof.verdict
        tests = replace(self._build.tests, source=source, timeout=self._request.timeout)
        self.proof = run_tests(smoke, tests)
        record_lock(self._build.out, self.proof.verdict)
        self.night = replace(self.night, tests=self.proof.counts)
        if self.proof.verdict.error:
            raise self.proof.verdict.error
        checks = self.proof.verdict.checks[len(smoke.checks) :]
        return "; ".join(f"{check.name}: {check.message}" for check in checks)

    def _why_not_compared(self) -> str | None:
        old, new = self._baseline, self._manifest
        if old is None:
            return "there is no earlier good night"
        if {wheel.sha256 for wheel in old.wheels} == {wheel.sha256 for wheel in new.wheels}:
            return "the wheels are those of the last good night"
        if old.platform != new.platform or (
            self._request.backend == "gpu" and not (old.cuda or old.rocm)
        ):
            return "the last good night's wheels cannot run on this backend"
        return None

    def _bench(self) -> str:
        request = self._request
        self.measured = benchmark(
            BenchRequest(
                self._wheels,
                request.backend,
                against=None if self._why_not_compared() else request.last_good,
                only=request.only,
                budget=request.budget,
                origin=self._build.out,
                system_cuda=request.system_cuda,
            )
        )
        if self.measured.error:
            raise self.measured.error
        return ""

    def _compare(self) -> str:
        if not (comparison := self.measured and self.measured.comparison):
            raise _SkippedError(self._why_not_compared() or "nothing was measured")
        self.night = replace(self.night, speed=comparison.verdict)
        verdict = comparison.verdict
        if verdict not in ("regression", "inconclusive"):
            return verdict
        if self._request.accept:
            return f"{verdict}, accepted"
        if verdict == "regression":
            raise StepError(
                "regression",
                "These wheels are slower than the baseline.",
                remedy="find the commit with `bisect --benchmark=NAME`, or pass --accept.",
            )
        if slower := comparison.likely_slower():
            ratios = "; ".join(f"{name} took {r:.1f} times as long" for name, r in slower.items())
            raise StepError(
                "likely-regression",
                f"The benchmarks are inconclusive, but a large slowdown is likely: {ratios}.",
                remedy="run again with a larger --budget to settle it, or with --accept.",
            )
        return "inconclusive, so the baseline stays"

    def _publish(self) -> str:
        if (index := self._request.index) is None:
            raise _SkippedError("no --index")
        assert self.proof
        environment = self.proof.verdict.environment
        done = release(self._wheels, self._manifest, environment, index, self._request.reports)
        return f"to {index if isinstance(index, Path) else done.index_url}"


def write_reports(finished: Nightly, request: NightRequest) -> tuple[dict[str, object], str]:
    """Write a night's reports and its entry in the history. Returns its JSON and its summary."""
    night, speeds, folder = finished.night, "", request.reports
    if finished.proof:
        Reports(folder, f"{request.backend}_smoke").write(finished.proof)
    if finished.measured:
        speeds = write_and_record(
            finished.measured, folder, request.history / "benchmarks"
        ).markdown
    text, record = summary(night, finished.error, speeds), to_json(asdict(night)) + "\n"
    write_atomically(folder / PAGE, text)
    write_atomically(folder / RECORD, record)
    name = f"{night.started.replace(':', '')[:17]}.json"
    write_atomically(request.history / "nights" / name, record)
    return {**asdict(night), "summary": folder / PAGE}, text.rstrip()

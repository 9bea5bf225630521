"""The tasks that build, test and publish a wheel set, in that order."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from invoke.context import Context

from jaxkiln.cli import stale_results
from jaxkiln.cli.runner import Outcome, fail
from jaxkiln.cli.task import task
from jaxkiln.config.settings import BUILD_FLAGS, Flags, reworded
from jaxkiln.util.errors import InputError, KilnError

if TYPE_CHECKING:
    from jaxkiln.bench.reports import WrittenReports
    from jaxkiln.bench.run import BenchResult
    from jaxkiln.smoke.checks import Backend

log = logging.getLogger(__name__)

_PYTHON = reworded("python", "The Python for the venv: a version or a path.", "the wheels' version")
_TESTS_SOURCE = reworded(
    "source", "The git URL or local clone to get JAX's tests from.", "the one that was built"
)


@task((*BUILD_FLAGS, "bundle", "host"), before=stale_results.mark_set_stale)
def build(c: Context, *, flags: Flags, from_manifest: Path | None, dry_run: bool) -> Outcome:
    """Fetch JAX, apply your patches, and build matched wheels.

    Example: jaxkiln build --cuda=12.4.0 --cudnn=9.5.0
    """
    from jaxkiln.bundle.request import request_or_bundle
    from jaxkiln.cli import building

    with ExitStack() as stack:
        if from_manifest:
            from jaxkiln.build.from_manifest import read_original, request_from

            original = read_original(from_manifest)
            request = stack.enter_context(request_from(original, flags))
        else:
            original, request = None, request_or_bundle(flags)
        if dry_run:
            return building.plan(request, original)
        if request.host:
            problem = "Another machine's build can be planned here, but not run."
            raise InputError("usage", problem, remedy="add --dry-run, or drop --host.")
        return building.build(request, original)


@task([reworded("compute", "Check that the wheels have code for these GPUs, such as 8.6,H100.")])
def audit(c: Context, *, wheels: Path | None, compute: tuple[str, ...]) -> Outcome:
    """Inspect wheels for defects, without running them.

    Example: jaxkiln audit --wheels=dist --compute=8.6
    """
    from jaxkiln.audit.report import audit_text
    from jaxkiln.audit.run import audit_failure, audit_folder

    result = audit_folder(_wheel_set(wheels), compute)
    return Outcome(asdict(result), audit_text(result), audit_failure(result))


@task(("bundle", _PYTHON, _TESTS_SOURCE), before=stale_results.clear_smoke_reports)
def verify(
    c: Context,
    *,
    flags: Flags,
    wheels: Path | None,
    project: str | None,
    backend: Backend | None,
    python: str | None,
    system_cuda: bool,
    venv: Path | None,
    reports: Path,
    timeout: int | None,
    upstream_tests: tuple[str, ...],
    source: str | None,
    test: str | None,
    packages: tuple[str, ...],
) -> Outcome:
    """Smoke-test the wheels, and run JAX's tests or your own.

    Example: jaxkiln verify --backend=gpu
    """
    from jaxkiln.cli.progress import show_checks
    from jaxkiln.config import paths
    from jaxkiln.config.formats import REQUIREMENTS
    from jaxkiln.config.request import Tests
    from jaxkiln.smoke.proof import Proof, run_all_tests
    from jaxkiln.smoke.reports import Reports
    from jaxkiln.smoke.run import SmokeRequest, Verdict, record_lock
    from jaxkiln.wheels.install_hint import install_hint

    tests = Tests(upstream_tests, test, packages, source, timeout)
    if "packages" in flags and not tests:
        problem = "--packages is for tests beyond the smoke test, and none was asked for."
        raise InputError("usage", problem, remedy="add --test=COMMAND or --upstream-tests.")
    bundle, name = None, f"{backend or 'cpu'}_smoke"
    if "bundle" in flags:
        from jaxkiln.bundle.request import request_or_bundle

        bundle = request_or_bundle({"bundle": flags["bundle"]}).bundle
    request = SmokeRequest(
        wheels=Path(),
        backend=backend or "cpu",
        venv=venv or paths.home().venvs / name,
        python=python,
        timeout=timeout or SmokeRequest.timeout,
        system_cuda=system_cuda,
        wheelhouse=bundle.wheelhouse if bundle else None,
    )
    try:
        request = replace(request, wheels=_wheel_set(wheels, project))
    except KilnError as error:  # CI must get a failed report for this too
        proof = Proof(Verdict(request, ())).failed("setup", error)
    else:
        proof = run_all_tests(request, tests)
        record_lock(request.wheels, proof.verdict)
    files, verdict = Reports(reports, name), proof.verdict
    data = files.write(proof)
    show_checks(verdict)
    if verdict.error:
        verdict.error.details.update(data)
        raise verdict.error
    written = ", ".join(str(file) for file in files.files if file.exists())
    passed = f"{name} passed on {verdict.devices}. Reports: {written}"
    if not (request.wheels / REQUIREMENTS).exists():  # a single published wheel
        return Outcome(data, passed)
    return Outcome(data, f"{passed}\n{install_hint(request.wheels)}")


@task([_PYTHON], before=stale_results.clear_bench_reports)
def bench(
    c: Context,
    *,
    wheels: Path | None,
    project: str | None,
    backend: Backend | None,
    python: str | None,
    system_cuda: bool,
    against: Literal["pypi"] | Path | None,
    only: tuple[str, ...],
    budget: int | None,
    reports: Path,
    history: Path | None,
    json: bool,
) -> Outcome:
    """Benchmark the wheels, alone or against other wheels.

    Example: jaxkiln bench --against=pypi --only=matmul
    """
    from jaxkiln.bench.reports import write_and_record
    from jaxkiln.bench.run import BenchRequest, benchmark

    request = BenchRequest(
        wheels=_wheel_set(wheels, project),
        backend=backend or "cpu",
        against=against,
        only=only,
        budget=budget,
        python=python,
        system_cuda=system_cuda,
    )
    history = _bench_history(history)
    measured = benchmark(request)
    return _bench_outcome(measured, write_and_record(measured, reports, history), as_json=json)


@task()
def compare(
    c: Context,
    *,
    base: Path | None,
    new: Path | None,
    reports: Path,
    history: Path | None,
    json: bool,
) -> Outcome:
    """Compare two saved benchmark results.

    Example: jaxkiln compare --base=monday.json --new=reports/cpu_bench.json
    """
    from jaxkiln.bench import reports as report_files
    from jaxkiln.bench.results import read_history, read_run
    from jaxkiln.bench.run import judge_runs

    if not (base and new):
        remedy = "add --base=FILE and --new=FILE; `bench` writes such files into reports/."
        raise InputError("usage", "compare needs two benchmark results.", remedy=remedy)
    stale_results.require_folder("--reports", reports)
    history, files = _bench_history(history), report_files.compare_files_in(reports)
    if own := {base, new} & {*files.values()}:
        problem = f"{own.pop()} is where compare writes its own report."
        raise InputError("usage", problem, remedy="give a result of `bench`, or other --reports.")
    report_files.clear(files)
    base_run, new_run = read_run(base), read_run(new)
    measured = judge_runs(new_run, base_run)
    written = report_files.write(measured, files, read_history(history, new_run.backend))
    return _bench_outcome(measured, written, as_json=json)


@task(
    [
        _PYTHON,
        _TESTS_SOURCE,
        reworded("profile", "The profile whose tests must pass.", "the one that was built"),
    ],
    before=stale_results.clear_publish_reports,
)
def publish(
    c: Context,
    *,
    wheels: Path | None,
    index: Path | str | None,
    backend: Backend | None,
    python: str | None,
    system_cuda: bool,
    timeout: int | None,
    profile: str | None,
    source: str | None,
    reports: Path,
) -> Outcome:
    """Test the wheels, and upload them to a package index.

    Example: jaxkiln publish --wheels=dist --index=wheels
    """
    from jaxkiln.cli.progress import show_checks, show_findings
    from jaxkiln.config import paths
    from jaxkiln.config.formats import REQUIREMENTS, read_manifest
    from jaxkiln.publish import run
    from jaxkiln.smoke.proof import Proof
    from jaxkiln.smoke.reports import Reports
    from jaxkiln.smoke.run import SmokeRequest, Verdict
    from jaxkiln.wheels.install_hint import install_hint

    if index is None:
        remedy = "add --index=DIR or --index=URL."
        raise InputError("usage", "publish needs a package index.", remedy=remedy)
    manifest = read_manifest(wheels := _wheel_set(wheels))
    tests = replace(run.tests_for(manifest, profile), source=source, timeout=timeout)
    is_for_gpu = bool(manifest.cuda or manifest.rocm)
    request = SmokeRequest(
        wheels=wheels,
        backend=backend or ("gpu" if is_for_gpu else "cpu"),
        venv=paths.home().venvs / "publish",
        python=python,
        timeout=timeout or SmokeRequest.timeout,
        system_cuda=system_cuda,
    )
    if is_for_gpu and request.backend == "cpu":
        log.warning("These GPU wheels are tested on the CPU only.")
    proof = Proof(Verdict(request, (), manifest.wheels))

    def keep(found: Proof) -> None:
        nonlocal proof
        proof = found
        show_checks(found.verdict)

    def write_report(final: Proof) -> dict[str, object]:
        report = Reports(reports, "publish").write(final)
        return {k: report[k] for k in ("backend", "checks", "tests", "reports") if k in report}

    try:
        done = run.publish(
            request,
            manifest,
            tests,
            index,
            reports,
            # Its errors are raised, and printed then.
            on_audit=lambda audit: show_findings(
                f for f in audit.findings if f.severity != "error"
            ),
            on_proof=keep,
        )
    except KilnError as error:
        error.details |= write_report(
            proof if proof.verdict.error else proof.failed("publish", error)
        )
        raise
    release = done.release
    where = index if isinstance(index, Path) else release.index_url
    data = {
        "index": where,
        "set": release.id,
        "requirements": release.folder / REQUIREMENTS,
        "wheels": [asdict(wheel) for wheel in release.wheels],
        "findings": [asdict(finding) for finding in done.audit.findings],
        **write_report(proof),
    }
    hint = install_hint(release.folder, release.index_url)
    return Outcome(data, f"Published {release.id} in {where}\n{hint}")


def _wheel_set(named: Path | None, project: str | None = None) -> Path:
    """The set that is named, or else the last build's. It must be of `project`, if that is set."""
    from jaxkiln.config.loading import value_of
    from jaxkiln.wheels.output_folder import describe_set, require_not_stale
    from jaxkiln.wheels.set_folders import require_one_set

    if (folder := named) is None:
        require_not_stale(folder := value_of("out", {}))
    require_one_set(folder, "--wheels")
    if project and (found := describe_set(folder).project) != project:
        problem = f"--project is {project}, but {folder} holds a set of {found}."
        raise InputError("bad-setting", problem, remedy="drop --project, or give other --wheels.")
    return Path(folder)


def _bench_history(named: Path | None) -> Path:
    from jaxkiln.config import paths

    folder = named or paths.home().bench_history
    stale_results.require_folder("--history", folder)  # now, and not after minutes of measuring
    return folder


def _bench_outcome(measured: BenchResult, written: WrittenReports, *, as_json: bool) -> Outcome:
    from jaxkiln.bench.reports import regression_error

    error = measured.error or regression_error(measured)
    if error and not as_json:
        fail(error, as_json=False)  # the runner prints only the table
    return Outcome(written.data, written.text, error)

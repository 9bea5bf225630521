"""A test run's verdict as JSON and as JUnit XML, and the removal of earlier runs' reports."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

from jaxkiln.cli import options
from jaxkiln.cli.runner import Flags, to_json
from jaxkiln.config import values
from jaxkiln.config.loading import setting
from jaxkiln.smoke.proof import Proof
from jaxkiln.smoke.run import Verdict
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import existing_parent, write_atomically
from jaxkiln.wheels.output_folder import note_attempt

REPORT_FORMAT = 1
REPORTING_TASKS = ("verify", "bench", "nightly", "publish")
NIGHT_RECORD, NIGHT_PAGE = "nightly.json", "nightly.md"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Reports:
    folder: Path
    name: str

    @property
    def json(self) -> Path:
        return self.folder / f"{self.name}.json"

    @property
    def junit(self) -> Path:
        return self.folder / f"{self.name}.xml"

    @property
    def tests(self) -> Path:
        return self.folder / f"{self.name}.tests.xml"

    @property
    def files(self) -> tuple[Path, ...]:
        return self.json, self.junit, self.tests

    def write(self, proof: Proof) -> dict[str, object]:
        verdict, files = proof.verdict, {"json": self.json, "junit": self.junit}
        if proof.junit:
            write_atomically(files.setdefault("tests", self.tests), proof.junit)
        data = {
            "format": REPORT_FORMAT,
            "passed": verdict.error is None,
            "backend": verdict.request.backend,
            "venv": verdict.request.venv,
            "wheels": [asdict(wheel) for wheel in verdict.wheels],
            "checks": [asdict(check) for check in verdict.checks],
            **({"tests": proof.counts} if proof.counts else {}),
            **verdict.details,
            "log": verdict.log,
            "reports": files,
            **(verdict.error.as_json() if verdict.error else {}),
        }
        write_atomically(self.json, to_json(data) + "\n")
        write_atomically(self.junit, _junit(self.name, verdict))
        return data


def clear_earlier(task: str, flags: Flags, default_backend: str | None = "cpu") -> Path:
    """Delete the task's reports, and return their folder. It comes before all else in a run, so
    that one which is refused or killed leaves no earlier pass. If the backend is unknown, the
    reports of both go.
    """
    folder, backends = options.reports(flags), ["cpu", "gpu"]
    if not (found := existing_parent(folder)).is_dir():
        problem = f"--reports is {folder}, but {found} is a file."
        raise InputError("bad-setting", problem, remedy="give --reports a folder.")
    with suppress(InputError):
        named = setting("backend", flags.get("backend"), values.one_of(*backends))
        backends = [backend] if (backend := named or default_backend) else backends
    files = [*Reports(folder, task).files] if task == "publish" else []
    if task == "nightly":
        files += [folder / NIGHT_RECORD, folder / NIGHT_PAGE]
    for backend in backends:
        if task in ("verify", "nightly"):
            files += Reports(folder, f"{backend}_smoke").files
        if task in ("bench", "nightly"):
            from jaxkiln.bench.reports import bench_files_in  # `verify` starts sooner without

            files += bench_files_in(folder, backend).values()
    for file in files:
        file.unlink(missing_ok=True)
    return folder


def clear_after_usage_error(words: Sequence[str]) -> None:
    """The same for a command line that Invoke could not parse."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--reports", "--backend", "--out"):
        parser.add_argument(flag, nargs="?")
    flags, others = parser.parse_known_args(words)
    for task in {*others} & {*REPORTING_TASKS}:
        with suppress(InputError, OSError):  # the usage error is the one to show
            clear_earlier(task, vars(flags), None if task == "nightly" else "cpu")
    if {*others} & {"build", "nightly"} and "--dry-run" not in others:
        with suppress(InputError, OSError):
            note_attempt(options.out(vars(flags)))


def _junit(name: str, verdict: Verdict) -> bytes:
    """A check that did not run is an error here, never a skip: CI shows skips as green."""
    statuses = [check.status for check in verdict.checks]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(statuses)),
        failures=str(statuses.count("failed")),
        errors=str(len(statuses) - statuses.count("failed") - statuses.count("passed")),
        skipped="0",
        time=f"{sum(check.seconds for check in verdict.checks):.3f}",
    )
    for check in verdict.checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=check.name, time=f"{check.seconds:.3f}"
        )
        if check.status != "passed":
            tag = "failure" if check.status == "failed" else "error"
            message = _NOT_XML.sub("?", check.message)
            problem = ElementTree.SubElement(case, tag, type=check.status, message=message)
            problem.text = _NOT_XML.sub("?", str(verdict.error))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))

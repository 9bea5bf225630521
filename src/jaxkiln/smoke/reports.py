"""Writing a test run's verdict as JSON and as JUnit XML."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from xml.etree import ElementTree

from jaxkiln.smoke.proof import Proof
from jaxkiln.smoke.run import Verdict
from jaxkiln.util.files import write_atomically
from jaxkiln.util.secrets import to_json

REPORT_FORMAT = 1
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Reports:
    """The report files of one test run. `tests` is the JUnit report of JAX's own tests."""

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
        """Write the reports, and return the JSON report's data."""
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


def _junit(name: str, verdict: Verdict) -> bytes:
    """The checks as JUnit XML. One that did not run is an error, since CI shows skips as green."""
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

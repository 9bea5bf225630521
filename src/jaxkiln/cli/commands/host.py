"""The tasks that only look: doctor, versions and diagnose."""

from dataclasses import asdict

from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import values
from jaxkiln.config.loading import load_request, setting
from jaxkiln.util.errors import InputError


def doctor(flags: Flags) -> Outcome:
    from jaxkiln.doctor.examine import data, examine, text

    report = examine(load_request(flags))
    return Outcome(data(report), text(report), report.error)


def versions(flags: Flags) -> Outcome:
    from jaxkiln.doctor import versions as doctor_versions
    from jaxkiln.doctor.versions import list_versions

    request, gpu = load_request(flags), setting("gpu", flags.get("gpu"), values.text)
    listing = list_versions(request, gpu, every_release=request.ref is None)
    checkout, lists = listing.known.checkout, listing.known.lists
    data = {
        "commit": listing.known.commit,
        "version": checkout.version,
        "era": checkout.era,
        "bazel": checkout.bazel,
        "python_min": checkout.python_min,
        "pythons": checkout.pythons,
        "gpu": listing.gpus,
        "exact": bool(lists and lists.exact),
        **doctor_versions.ranges(listing.combinations),
        "combinations": [asdict(combination) for combination in listing.combinations],
        "releases": [
            {"version": version, **doctor_versions.ranges(combinations)}
            for version, combinations in listing.releases
        ],
    }
    return Outcome(data, doctor_versions.text(listing))


def diagnose(flags: Flags) -> Outcome:
    from jaxkiln.diagnose.examine import diagnose_log
    from jaxkiln.model.findings import finding_text

    if (source := setting("log", flags.get("log"), values.text)) is None:
        raise InputError(
            "usage", "No log was named.", remedy="add --log=FILE, or --log=- for stdin."
        )
    findings = diagnose_log(source)
    data = {"findings": [asdict(finding) for finding in findings]}
    return Outcome(data, "\n".join(map(finding_text, findings)))

"""The tasks that only look: doctor, versions and diagnose."""

from dataclasses import asdict

from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import values
from jaxkiln.config.loading import load_request, setting
from jaxkiln.util.errors import InputError


def doctor(flags: Flags) -> Outcome:
    from jaxkiln.doctor import render_doctor
    from jaxkiln.doctor.examine import examine

    report = examine(load_request(flags))
    return Outcome(render_doctor.data(report), render_doctor.text(report), report.error)


def versions(flags: Flags) -> Outcome:
    from jaxkiln.doctor import render_versions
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
        **render_versions.ranges(listing.combinations),
        "combinations": [asdict(combination) for combination in listing.combinations],
        "releases": [
            {"version": version, **render_versions.ranges(combinations)}
            for version, combinations in listing.releases
        ],
    }
    return Outcome(data, render_versions.text(listing))


def diagnose(flags: Flags) -> Outcome:
    from jaxkiln.cli.render import finding_text
    from jaxkiln.diagnose.diagnosis import diagnose_log

    if (source := setting("log", flags.get("log"), values.text)) is None:
        raise InputError(
            "usage", "No log was named.", remedy="add --log=FILE, or --log=- for stdin."
        )
    findings = diagnose_log(source)
    data = {"findings": [asdict(finding) for finding in findings]}
    return Outcome(data, "\n".join(map(finding_text, findings)))

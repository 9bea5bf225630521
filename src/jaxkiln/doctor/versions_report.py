"""The result of `versions`, as JSON and as text."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from itertools import groupby

from jaxkiln.compat import driver_rules
from jaxkiln.compat.combinations import Combination
from jaxkiln.config import tables
from jaxkiln.doctor.versions import Listing
from jaxkiln.model.kinds import TITLES
from jaxkiln.model.versions import dotted, is_older, numbers


def data(listing: Listing, today: date) -> dict[str, object]:
    """The listing as JSON data."""
    checkout, lists, driver = listing.known.checkout, listing.known.lists, listing.driver
    return {
        "recommended": listing.recommended and asdict(listing.recommended),
        "commit": listing.known.commit,
        "version": checkout.version,
        "era": checkout.era,
        "bazel": checkout.bazel,
        "python_min": checkout.python_min,
        "pythons": checkout.pythons,
        "gpu": listing.gpus,
        "host_driver": driver and driver.version,
        "exact": bool(lists and lists.exact),
        "published": listing.is_published,
        "tables": {
            "updated": listing.tables_updated.isoformat(),
            "age_days": max(0, (today - listing.tables_updated).days),
        },
        **_all_versions(listing.combinations),
        "combinations": [
            asdict(row) | ({"toolkit": None} if listing.is_published else {})
            for row in listing.combinations
        ],
        "releases": [
            {"version": release.version, **_all_versions(found)}
            for release, found in listing.releases
        ],
    }


def text(listing: Listing, today: date) -> str:
    """The listing as text for the terminal."""
    parts = (_recommendation(listing), _revision(listing), _releases(listing), _age(listing, today))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def as_ranges(versions: Sequence[str], candidates: Sequence[str]) -> str:
    """Write each run of three or more neighbours among the `candidates` as a range."""
    ordered = sorted({*candidates, *versions}, key=numbers)
    runs = (list(run) for is_in, run in groupby(ordered, key=versions.__contains__) if is_in)
    return ", ".join(_span(run) if len(run) > 2 else ", ".join(run) for run in runs)


def _recommendation(listing: Listing) -> list[str]:
    best, host = listing.recommended, listing.driver
    whom = f"capability {', '.join(map(dotted, listing.capabilities))}"
    if host and host.gpus:
        whom = f"this host's {', '.join(dict.fromkeys(gpu.name for gpu in host.gpus))} ({whom})"
    hidden = [f"  {f.evidence}" for f in driver_rules.note_hidden_gpus(host)] if host else []
    if best is None:
        if listing.is_for_jetson:
            advice = "JetPack decides: run `versions` alone on the Jetson, or give --host its file."
        else:
            advice = "Try another --ref, or --native=prebuilt --ref=latest for published wheels."
        return [f"Nothing to recommend for {whom}. {advice}", *hidden] if listing.gpus else hidden

    cudnn = f", cuDNN {best.cudnn}" if best.cudnn else ""
    needs = f", driver {best.driver} or newer" if best.driver else ""
    lines = [
        f"Recommended for {whom}:" if listing.gpus else "Recommended (name your GPU with --gpu):",
        f"  {TITLES[listing.known.checkout.project]} {best.jax}, CUDA {best.cuda}{cudnn}{needs}",
        f"  jaxkiln build {shlex.join(best.flags)}",
    ]
    usable = host and driver_rules.usable_version(host, tables.nvidia())
    if usable and best.driver and is_older(usable, best.driver):
        lines.append(f"  This host's driver, {usable}, is older than that.")
    return [*lines, *hidden]


def _revision(listing: Listing) -> list[str]:
    checkout, lists, nvidia = listing.known.checkout, listing.known.lists, tables.nvidia()
    pythons = ", ".join(checkout.pythons) or f"{checkout.python_min} or newer"
    origin = f" at {listing.known.commit}" if listing.known.commit else ""
    lines = [
        checkout.title + (", from its published wheels" if listing.is_published else origin),
        f"Python {pythons}" + (f"; Bazel {checkout.bazel}" if checkout.bazel else ""),
    ]
    cudas = lists.cuda if lists else [release.version for release in nvidia.cuda]
    cudnns = lists.cudnn if lists else [release.version for release in nvidia.cudnn]
    for (cudnn, driver, compute), group in groupby(
        listing.combinations, key=lambda c: (c.cudnn, c.driver, () if listing.gpus else c.compute)
    ):
        rows = list(group)
        toolkit = "" if listing.is_published else f" ({rows[0].toolkit})"
        lines += ["", f"CUDA     {as_ranges([row.cuda for row in rows], cudas)}{toolkit}"]
        lines += [f"cuDNN    {as_ranges(cudnn, cudnns)}"]
        lines += [f"driver   {driver} or newer"] if driver and not listing.is_for_jetson else []
        lines += [f"compute  {', '.join(map(dotted, compute))}"] if compute else []
    if not listing.combinations:
        problem = (
            "work with both this revision and that GPU" if listing.gpus else "are known for it"
        )
        lines += ["", f"No CUDA and cuDNN versions {problem}."]
    elif listing.combinations[0].toolkit == "hermetic":
        lines += ["", "A range holds only the versions that Bazel can download; --json lists them."]
        if not (lists and lists.exact):
            lines += ["This is an estimate: a build checks the version lists in the commit itself."]
    return lines


def _releases(listing: Listing) -> list[str]:
    lines = []
    for span, group in groupby(listing.releases, key=lambda release: _spans(release[1])):
        lines.append(f"  {_span([checkout.version for checkout, _ in group]):<18} {span}")
    return lines and ["JAX releases (`versions --ref=VERSION` has the details):", *lines]


def _age(listing: Listing, today: date) -> list[str]:
    days = (today - listing.tables_updated).days
    age = "today" if days < 1 else f"{days} day{'s' if days > 1 else ''} ago"
    newest = max((release.checkout.version for release in tables.releases()), key=numbers)
    return [
        f"The tables were updated on {listing.tables_updated} ({age}), and end at JAX {newest} and "
        f"CUDA {tables.nvidia().cuda[-1].version}.",
        "`tables.update` refreshes them.",
    ]


def _all_versions(combinations: Sequence[Combination]) -> dict[str, list[str]]:
    cudnn = {version for combination in combinations for version in combination.cudnn}
    return {"cuda": [c.cuda for c in combinations], "cudnn": sorted(cudnn, key=numbers)}


def _spans(combinations: Sequence[Combination]) -> str:
    found = _all_versions(combinations)
    return f"CUDA {_span(found['cuda']):<20} cuDNN {_span(found['cudnn'])}"


def _span(versions: Sequence[str]) -> str:
    return versions[0] if len(versions) == 1 else f"{versions[0]} to {versions[-1]}"

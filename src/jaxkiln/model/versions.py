"""NVIDIA's version numbers and compute capabilities: comparing them, and finding their releases."""

import re
from collections.abc import Sequence
from functools import cache

from jaxkiln.model.table_rows import NvidiaRelease

TEGRA = {32, 53, 62, 72, 87, 101, 110}  # the capabilities of Jetsons


@cache
def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def starts_with(version: str, prefix: str) -> bool:
    return f"{version}.".startswith(f"{prefix}.")


def is_older(version: str, other: str) -> bool:
    """Compare only the parts that both versions have, so 9.5 is not older than 9.5.1."""
    pairs = list(zip(numbers(version), numbers(other), strict=False))
    return [left for left, _ in pairs] < [right for _, right in pairs]


def find_release(releases: Sequence[NvidiaRelease], version: str) -> NvidiaRelease | None:
    """Find the release that `version` names. The version that its nvcc prints also matches.

    X.Y matches the first release that Bazel can download, if any. X alone matches the newest.
    """
    for release in releases:
        if version in (release.version, release.full, release.hermetic):
            return release
    by_nvcc = [r for r in releases if version == r.wheels.get("cuda-nvcc")]
    series = [r for r in releases if starts_with(r.version, version)]
    if "." not in version:
        series.reverse()
    return next(iter(by_nvcc or [r for r in series if r.hermetic] or series), None)


def release_or_same_series(releases: Sequence[NvidiaRelease], version: str) -> NvidiaRelease | None:
    """Find that release, or else another with the same X.Y, which has the same limits."""
    return find_release(releases, version) or find_release(releases, series_of(version))


def series_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def resolve(releases: Sequence[NvidiaRelease], typed: str, preferred: Sequence[str] = ()) -> str:
    """Expand `typed` to a full version. A short one becomes its first match in `preferred`."""
    if typed.count(".") < 2:
        typed = next((version for version in preferred if starts_with(version, typed)), typed)
    if release := find_release(releases, typed):
        return release.version
    return f"{typed}.0" if typed.count(".") == 1 else typed


def bazel_version_string(
    releases: Sequence[NvidiaRelease], version: str, listed: Sequence[str]
) -> str:
    """The version as Bazel's rules list it. They match exactly: 8.9.7 fails, 8.9.7.29 works."""
    release = find_release(releases, version)
    for entry in listed:
        if entry == version or (release and entry in (release.full, release.hermetic)):
            return entry
    return (release and release.hermetic) or version


def capability_number(capability: str) -> int:
    """86 for sm_86, compute_86 or 8.6."""
    return int("".join(filter(str.isdigit, capability)))


def dotted(number: int) -> str:
    """8.6 for 86."""
    return f"{number // 10}.{number % 10}"


def target_order(target: str) -> tuple[bool, int, str]:
    """A sort key: machine code before PTX, and then by capability number."""
    return target.startswith("compute_"), capability_number(target), target


def runs_on(target: str, gpu: int) -> bool:
    """Whether code that is compiled for `target` runs on a GPU of capability `gpu`.

    Machine code runs on later GPUs of the same major, and PTX on all later ones. An `a` target runs
    only on its exact capability, and an `f` target only within its major. NVIDIA gives no binary
    compatibility to, from or among Tegra GPUs.
    """
    number = capability_number(target)
    if target.endswith("a") or (target.startswith("sm_") and {number, gpu} & TEGRA):
        return number == gpu
    crosses_majors = target.startswith("compute_") and not target.endswith("f")
    return number <= gpu and (crosses_majors or number // 10 == gpu // 10)

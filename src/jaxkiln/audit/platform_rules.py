"""Audit rules: a wheel's binaries must match its platform tag."""

import re
from collections.abc import Iterator, Sequence

from jaxkiln.audit.inspection import InspectedWheel, printable, short_list
from jaxkiln.model.findings import Finding
from jaxkiln.model.table_rows import Manylinux
from jaxkiln.model.versions import numbers

_TAG = re.compile(r"((?:many|musl)?linux|macosx|win)(\d*(?:_\d+_\d+)?)_?(\w*)")
_SYSTEMS = {"macosx": "macos", "win": "windows"}
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "": "i686"}
_ANY_MACHINE = ("universal", "universal2", "intel", "fat", "fat3", "fat64")


def platform_of(tag: str) -> tuple[str, str | None] | None:
    """The tag's system, and its machine if it names just one. None for `any` and unknown tags."""
    if not (match := _TAG.fullmatch(tag)):
        return None
    machine = None if match[3] in _ANY_MACHINE else _MACHINES.get(match[3], match[3])
    return _SYSTEMS.get(match[1], "linux"), machine


def newest_required(wheel: InspectedWheel, library: str) -> tuple[str, str] | None:
    """The newest version of GLIBC, GLIBCXX or CXXABI that is needed, and a file that needs it."""
    binaries = [b for b in wheel.inspection.binaries if library in b.symbol_versions]
    needs = [(binary.symbol_versions[library], binary.path) for binary in binaries]
    return max(needs, key=lambda need: numbers(need[0]), default=None)


def check_machine(wheel: InspectedWheel) -> Iterator[Finding]:
    """Check that the binaries are for the system and the architecture in the tag."""
    binaries = [binary for binary in wheel.inspection.binaries if binary.system]
    for tag in sorted({tag.platform for tag in wheel.tags}):
        if (platform := platform_of(tag)) is None and tag != "any":
            continue
        system, machine = platform or (None, None)
        mismatched = [
            b
            for b in binaries
            if b.system != system or (machine and b.machine not in (machine, None))
        ]
        if mismatched:
            first, paths = mismatched[0], [binary.path for binary in mismatched]
            yield Finding(
                "wheel-platform-mismatch",
                "error",
                f"{wheel.file} is tagged {tag}, but has code for {first.system} on "
                f"{first.machine or 'short_list machine'}: {short_list(paths)}.",
                "build it on the platform that it is meant for, and do not rename it.",
            )
            break
    if unread := [binary.path for binary in wheel.inspection.binaries if not binary.is_read]:
        yield Finding(
            "binaries-not-read",
            "note",
            f"The system needs and the GPU code of {len(unread)} binaries in {wheel.file} are not "
            "known: audit reads those from the sections of Linux libraries.",
            "",
        )


def check_system_libraries(
    wheel: InspectedWheel, policies: Sequence[Manylinux], *, compiled_by_us: bool
) -> Iterator[Finding]:
    """Check that the wheel needs no newer glibc or libstdc++ than its tag allows.

    For a wheel that we compiled this is only a warning, because upstream's build gives every wheel
    the same fixed tag.
    """
    for tag in sorted({tag.platform for tag in wheel.tags}):
        excess = [
            f"{library}_{need[0]} (in {printable(need[1])}; the tag allows {limit or 'none'})"
            for library, limit in _allowed_versions(tag, policies).items()
            if (need := newest_required(wheel, library)) and numbers(need[0]) > numbers(limit)
        ]
        if excess:
            yield Finding(
                "system-libc-too-old",
                "warning" if compiled_by_us else "error",
                f"{wheel.file} needs {' and '.join(excess)}. pip will install it on systems where "
                "it cannot be imported.",
                "use it only on systems as new as the one that built it, or build it in a "
                "container of the oldest system that it must run on.",
            )
            return


def _allowed_versions(tag: str, policies: Sequence[Manylinux]) -> dict[str, str]:
    """The newest symbol version that the tag allows, for each library.

    A plain `linux` tag has no limits. An empty limit allows no version at all.
    """
    match = _TAG.fullmatch(tag)
    if match and match[1] == "musllinux":
        return {"GLIBC": ""}
    if not match or match[1] != "manylinux":
        return {}
    aliases = {policy.alias: policy.glibc for policy in policies}
    glibc = aliases.get(match[1] + match[2]) or ".".join(map(str, numbers(match[2])))
    earlier = [policy for policy in policies if numbers(policy.glibc) <= numbers(glibc)]
    if not earlier:
        return {}
    policy = earlier[-1]
    limits = {
        "GLIBC": max(glibc, policy.backports.get(match[3], glibc), key=numbers),
        "GLIBCXX": policy.glibcxx,
        "CXXABI": policy.cxxabi,
    }
    return {library: limit for library, limit in limits.items() if limit}

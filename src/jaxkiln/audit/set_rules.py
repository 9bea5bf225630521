"""Audit rules: each wheel is intact, and the wheels of a set go together."""

import re
from collections.abc import Collection, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxkiln.audit.inspection import InspectedWheel, printable, short_list
from jaxkiln.audit.platform_rules import platform_of
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Severity
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import numbers

_REBUILD_REMEDY = "build the set again, or copy the whole folder again."
_RENAMED_REMEDY = (
    "give the file the name that it was built with; renaming does not convert a wheel."
)
# For each role, the roles that it must be compatible with.
_PARTNERS = {
    "jax": ("jaxlib",),
    "jaxlib": ("jax",),
    "plugin": ("jaxlib", "pjrt"),
    "pjrt": ("jaxlib",),
}
_ONE_SET_REMEDY = "take all the wheels from one build or one release."
_EXTRA = re.compile(r'extra == "([^"]+)"')


def check_contents(wheel: InspectedWheel) -> Iterator[Finding]:
    """Check the wheel's files against its RECORD, and that its libraries are real ones."""
    record = wheel.inspection.record
    faults = [
        f"{what}: {short_list(paths)}"
        for what, paths in (
            ("changed", record.changed),
            ("missing", record.missing),
            ("not listed", record.extra),
        )
        if paths
    ]
    if faults:
        yield Finding(
            "record-mismatch",
            "error",
            f"{wheel.file} differs from its RECORD; {'; '.join(faults)}.",
            "get that wheel again. To change a file in it, use a patch and build.",
        )
    if paths := wheel.inspection.false_libraries:
        notice = f"{wheel.file} has files named like libraries that are not: {short_list(paths)}."
        yield Finding("not-a-library", "warning", notice, "get that wheel again, if they are used.")


def check_name(wheel: InspectedWheel) -> Iterator[Finding]:
    """Check the wheel's file name against its METADATA and WHEEL files."""
    metadata = wheel.inspection.metadata
    name, version = canonicalize_name(metadata.name), Version(metadata.version)
    if (name, version) != (wheel.name, wheel.version):
        only_label = (name, version.public) == (wheel.name, wheel.version.public)
        notice = (
            f"{wheel.file} holds {printable(metadata.name)} {version}, according to its METADATA."
        )
        yield Finding(
            "wheel-renamed", "warning" if only_label else "error", notice, _RENAMED_REMEDY
        )
    # Skip the platform: repair tools change it, and it is checked against the binaries instead.
    pythons = {tag.rpartition("-")[0] for tag in metadata.tags if "." not in tag}
    if pythons and pythons.isdisjoint(f"{tag.interpreter}-{tag.abi}" for tag in wheel.tags):
        notice = (
            f"{wheel.file} was built as {short_list(metadata.tags)}, according to its WHEEL file."
        )
        yield Finding("wheel-renamed", "error", notice, _RENAMED_REMEDY)


def check_listed(
    manifest: Manifest, wheels: Sequence[InspectedWheel], present: Collection[str]
) -> Iterator[Finding]:
    """Check the wheels against the manifest. `present` includes the unreadable files."""
    listed = {wheel.file: wheel.sha256 for wheel in manifest.wheels}
    for file in listed:
        if file not in present:
            notice = f"{file} is in the manifest, but not in the folder."
            yield Finding("wheel-missing", "error", notice, _REBUILD_REMEDY)
    for wheel in wheels:
        if (expected := listed.get(wheel.file, wheel.sha256)) != wheel.sha256:
            notice = (
                f"{wheel.file} has the sha256 hash {wheel.sha256}, but the manifest says "
                f"{expected}."
            )
            yield Finding("checksum-mismatch", "error", notice, _REBUILD_REMEDY)
    if unlisted := [file for file in present if file not in listed]:
        notice = f"The manifest does not list {short_list(unlisted)}."
        remedy = "move those away, or install the set by its requirements.txt and not by *.whl."
        yield Finding("wheel-unlisted", "warning", notice, remedy)


def check_set(wheels: Sequence[InspectedWheel]) -> Iterator[Finding]:
    """Check that the wheels work together. Of several partners, the best match counts."""
    for wheel in wheels:
        for role in _PARTNERS.get(wheel.role or "", ()):
            faults = [
                list(_check_pair(wheel, other, wheels)) for other in wheels if other.role == role
            ]
            yield from min(faults, key=_badness, default=())
    roles = {wheel.role for wheel in wheels}
    if "jaxlib" in roles and len(gpu_roles := roles & {"plugin", "pjrt"}) == 1:
        lacking = "PJRT" if "plugin" in gpu_roles else "plugin"
        notice = f"The {lacking} wheel is not here, and JAX needs both for a GPU."
        yield Finding("wheel-missing", "warning", notice, _ONE_SET_REMEDY)
    for name in sorted({wheel.name for wheel in wheels if wheel.role}):
        if len(versions := sorted({w.version for w in wheels if w.name == name})) > 1:
            notice = (
                f"There are several versions of {name}: {short_list(list(map(str, versions)))}."
            )
            remedy = "keep one set in a folder, or pin every version when you install."
            yield Finding("several-sets", "warning", notice, remedy)


def _badness(findings: Sequence[Finding]) -> tuple[int, int]:
    return sum(finding.severity == "error" for finding in findings), len(findings)


def _check_pair(
    wheel: InspectedWheel, other: InspectedWheel, wheels: Sequence[InspectedWheel]
) -> Iterator[Finding]:
    if other.role == "jax":
        wheel, other = other, wheel  # so that both orders give the same message
    if wheel.role == "jax":
        yield from _check_jax_and_jaxlib(wheel, other)
    else:
        yield from _check_native_pair(wheel, other, wheels)
    if not any(_same_python(tag, other_tag) for tag in wheel.tags for other_tag in other.tags):
        notice = f"{wheel.file} and {other.file} are for different Pythons."
        yield Finding("python-version-unsupported", "error", notice, _ONE_SET_REMEDY)
    elif (allowed := wheel.inspection.metadata.requires_python) and not _python_allowed(
        allowed, other
    ):
        notice = f"{wheel.title} needs Python {printable(allowed)}, which {other.file} is not for."
        yield Finding("python-version-unsupported", "error", notice, _ONE_SET_REMEDY)
    if not any(_same_platform(tag, other_tag) for tag in wheel.tags for other_tag in other.tags):
        notice = f"{wheel.file} and {other.file} are for different platforms."
        yield Finding("wheel-platform-mismatch", "error", notice, _ONE_SET_REMEDY)


def _check_jax_and_jaxlib(jax: InspectedWheel, jaxlib: InspectedWheel) -> Iterator[Finding]:
    """Compare the versions as `import jax` does, by their leading numbers, and then as pip does."""
    minimum = jax.inspection.min_jaxlib
    if jaxlib.version.release > jax.version.release:
        notice = f"{jaxlib.title} is newer than {jax.title}, which refuses to import with it."
    elif minimum and jaxlib.version.release < numbers(minimum):
        notice = f"{jax.title} needs jaxlib {minimum} or later, and this is {jaxlib.version}."
    elif unmet := _unmet_requirement(jax, jaxlib):
        notice = f"{jax.title} requires {unmet}, and this is {jaxlib.version}."
    else:
        return
    yield Finding("jax-jaxlib-version-mismatch", "error", notice, _ONE_SET_REMEDY)


def _check_native_pair(
    wheel: InspectedWheel, other: InspectedWheel, wheels: Sequence[InspectedWheel]
) -> Iterator[Finding]:
    severity: Severity = "error"
    same_family = wheel.name.removesuffix("plugin") == other.name.removesuffix("pjrt")
    if other.role == "pjrt" and not same_family:
        notice = f"{wheel.name} and {other.name} are for different CUDA versions."
    elif wheel.version.release != other.version.release:
        notice = f"{wheel.title} is not of the same version as {other.title}"
        if other.role == "jaxlib" and (jax := _jax_allowing_pair(wheel, other, wheels)):
            severity, notice = "warning", f"{notice}, though the extras of {jax.title} pair them."
        else:
            notice += "; such a pair is ignored or crashes when JAX starts."
    elif unmet := _unmet_requirement(wheel, other):
        notice = f"{wheel.title} requires {unmet}, and this is {other.version}."
    else:
        return
    yield Finding("jax-plugin-version-mismatch", severity, notice, _ONE_SET_REMEDY)


def _jax_allowing_pair(
    cuda: InspectedWheel, jaxlib: InspectedWheel, wheels: Sequence[InspectedWheel]
) -> InspectedWheel | None:
    """A jax wheel with an extra that allows both, as jax[cuda12] 0.4.35 does with jaxlib 0.4.34."""
    if jaxlib.inspection.checks_plugin:
        return None
    plugin = cuda.name.replace("-pjrt", "-plugin")
    for jax in (wheel for wheel in wheels if wheel.role == "jax"):
        extras = [
            {
                extra
                for need in _requirements(jax, name)
                if need.specifier.contains(wheel.version, prereleases=True)
                for extra in _EXTRA.findall(str(need.marker))
            }
            for name, wheel in ((plugin, cuda), ("jaxlib", jaxlib))
        ]
        if extras[0] & extras[1]:
            return jax
    return None


def _requirements(wheel: InspectedWheel, name: str) -> list[Requirement]:
    lines = wheel.inspection.metadata.requires
    return [need for need in map(Requirement, lines) if canonicalize_name(need.name) == name]


def _unmet_requirement(wheel: InspectedWheel, other: InspectedWheel) -> str | None:
    """The requirement of `wheel` that `other` fails, ignoring those with an extra or a marker."""
    for line in wheel.inspection.metadata.requires:
        if ";" not in line and canonicalize_name((need := Requirement(line)).name) == other.name:
            return (
                None
                if need.specifier.contains(other.version, prereleases=True)
                else printable(line)
            )
    return None


def _cpython_minor(tag: Tag) -> int | None:
    match = re.fullmatch(r"cp3(\d+)", tag.interpreter)
    return int(match[1]) if match else None


def _same_python(one: Tag, other: Tag) -> bool:
    first, second = _cpython_minor(one), _cpython_minor(other)
    if first is None or second is None:
        return True
    if first > second or (first == second and other.abi == "abi3"):
        one, other = other, one
    if one.abi == "abi3":
        return not other.abi.endswith("t")
    return first == second and (one.abi == other.abi or "none" in (one.abi, other.abi))


def _python_allowed(requires_python: str, wheel: InspectedWheel) -> bool:
    return any(
        minor is None or tag.abi == "abi3" or f"3.{minor}.99" in SpecifierSet(requires_python)
        for tag in wheel.tags
        for minor in [_cpython_minor(tag)]
    )


def _same_platform(one: Tag, other: Tag) -> bool:
    first, second = platform_of(one.platform), platform_of(other.platform)
    if first is None or second is None:
        return True
    return first[0] == second[0] and (first[1] == second[1] or None in (first[1], second[1]))

"""Audit rules: each wheel is intact, and the wheels of a set go together."""

import re
from collections.abc import Collection, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxkiln.audit.inspection import Subject, shown, some
from jaxkiln.audit.platform_rules import platform_of
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Severity
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import numbers

_AGAIN = "build the set again, or copy the whole folder again."
_RENAMED = "give the file the name that it was built with; renaming does not convert a wheel."
_PARTNERS = {
    "jax": ("jaxlib",),
    "jaxlib": ("jax",),
    "plugin": ("jaxlib", "pjrt"),
    "pjrt": ("jaxlib",),
}
_ONE_SET = "take all the wheels from one build or one release."
_EXTRA = re.compile(r'extra == "([^"]+)"')


def check_contents(wheel: Subject) -> Iterator[Finding]:
    record = wheel.inside.record
    faults = [
        f"{what}: {some(paths)}"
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
    if paths := wheel.inside.false_libraries:
        notice = f"{wheel.file} has files that are libraries only by name: {some(paths)}."
        yield Finding("not-a-library", "warning", notice, "get that wheel again, if they are used.")


def check_name(wheel: Subject) -> Iterator[Finding]:
    metadata = wheel.inside.metadata
    name, version = canonicalize_name(metadata.name), Version(metadata.version)
    if (name, version) != (wheel.name, wheel.version):
        only_label = (name, version.public) == (wheel.name, wheel.version.public)
        notice = f"{wheel.file} holds {shown(metadata.name)} {version}, by its METADATA."
        yield Finding("wheel-renamed", "warning" if only_label else "error", notice, _RENAMED)
    # Repair tools do change the platform, which is held against the binaries themselves.
    pythons = {tag.rpartition("-")[0] for tag in metadata.tags if "." not in tag}
    if pythons and pythons.isdisjoint(f"{tag.interpreter}-{tag.abi}" for tag in wheel.tags):
        notice = f"{wheel.file} was built as {some(metadata.tags)}, by its WHEEL file."
        yield Finding("wheel-renamed", "error", notice, _RENAMED)


def check_listed(
    manifest: Manifest, wheels: Sequence[Subject], present: Collection[str]
) -> Iterator[Finding]:
    """`present` also names the files that could not be read."""
    listed = {wheel.file: wheel.sha256 for wheel in manifest.wheels}
    for file in listed:
        if file not in present:
            notice = f"{file} is in the manifest, but not in the folder."
            yield Finding("wheel-missing", "error", notice, _AGAIN)
    for wheel in wheels:
        if (expected := listed.get(wheel.file, wheel.sha256)) != wheel.sha256:
            notice = (
                f"{wheel.file} has the sha256 hash {wheel.sha256}, but the manifest says "
                f"{expected}."
            )
            yield Finding("checksum-mismatch", "error", notice, _AGAIN)
    if strays := [file for file in present if file not in listed]:
        notice = f"The manifest does not list {some(strays)}."
        remedy = "move those away, or install the set by its requirements.txt and not by *.whl."
        yield Finding("wheel-unlisted", "warning", notice, remedy)


def check_set(wheels: Sequence[Subject]) -> Iterator[Finding]:
    for wheel in wheels:
        for role in _PARTNERS.get(wheel.role or "", ()):
            faults = [list(_faults(wheel, other, wheels)) for other in wheels if other.role == role]
            yield from min(faults, key=_weight, default=())
    roles = {wheel.role for wheel in wheels}
    if "jaxlib" in roles and len(half := roles & {"plugin", "pjrt"}) == 1:
        lacking = "PJRT" if "plugin" in half else "plugin"
        notice = f"The {lacking} wheel is not here, and JAX needs both for a GPU."
        yield Finding("wheel-missing", "warning", notice, _ONE_SET)
    for name in sorted({wheel.name for wheel in wheels if wheel.role}):
        if len(versions := sorted({w.version for w in wheels if w.name == name})) > 1:
            notice = f"There are several versions of {name}: {some(list(map(str, versions)))}."
            remedy = "keep one set in a folder, or pin every version when you install."
            yield Finding("several-sets", "warning", notice, remedy)


def _weight(findings: Sequence[Finding]) -> tuple[int, int]:
    return sum(finding.severity == "error" for finding in findings), len(findings)


def _faults(wheel: Subject, other: Subject, wheels: Sequence[Subject]) -> Iterator[Finding]:
    if other.role == "jax":
        wheel, other = other, wheel  # so that the pair gets the same words from either side
    if wheel.role == "jax":
        yield from _jax_and_jaxlib(wheel, other)
    else:
        yield from _native_pair(wheel, other, wheels)
    if not any(_same_python(ours, theirs) for ours in wheel.tags for theirs in other.tags):
        notice = f"{wheel.file} and {other.file} are for different Pythons."
        yield Finding("python-version-unsupported", "error", notice, _ONE_SET)
    elif (allowed := wheel.inside.metadata.requires_python) and not _admits(allowed, other):
        notice = f"{wheel.title} needs Python {shown(allowed)}, which {other.file} is not for."
        yield Finding("python-version-unsupported", "error", notice, _ONE_SET)
    if not any(_same_platform(ours, theirs) for ours in wheel.tags for theirs in other.tags):
        notice = f"{wheel.file} and {other.file} are for different platforms."
        yield Finding("wheel-platform-mismatch", "error", notice, _ONE_SET)


def _jax_and_jaxlib(jax: Subject, jaxlib: Subject) -> Iterator[Finding]:
    """First as `import jax` compares them, by the leading numbers, and then as pip does."""
    minimum = jax.inside.min_jaxlib
    if jaxlib.version.release > jax.version.release:
        notice = f"{jaxlib.title} is newer than {jax.title}, which refuses to import with it."
    elif minimum and jaxlib.version.release < numbers(minimum):
        notice = f"{jax.title} needs jaxlib {minimum} or later, and this is {jaxlib.version}."
    elif unmet := _unmet(jax, jaxlib):
        notice = f"{jax.title} requires {unmet}, and this is {jaxlib.version}."
    else:
        return
    yield Finding("jax-jaxlib-version-mismatch", "error", notice, _ONE_SET)


def _native_pair(wheel: Subject, other: Subject, wheels: Sequence[Subject]) -> Iterator[Finding]:
    severity: Severity = "error"
    if other.role == "pjrt" and wheel.name.removesuffix("plugin") != other.name.removesuffix(
        "pjrt"
    ):
        notice = f"{wheel.name} and {other.name} are for different CUDA versions."
    elif wheel.version.release != other.version.release:
        notice = f"{wheel.title} is not of the same version as {other.title}"
        if other.role == "jaxlib" and (jax := _pairs_them(wheel, other, wheels)):
            severity, notice = "warning", f"{notice}, though the extras of {jax.title} pair them."
        else:
            notice += "; such a pair is ignored or crashes when JAX starts."
    elif unmet := _unmet(wheel, other):
        notice = f"{wheel.title} requires {unmet}, and this is {other.version}."
    else:
        return
    yield Finding("jax-plugin-version-mismatch", severity, notice, _ONE_SET)


def _pairs_them(cuda: Subject, jaxlib: Subject, wheels: Sequence[Subject]) -> Subject | None:
    """A jax with an extra that admits both, as jax[cuda12] 0.4.35 does with jaxlib 0.4.34."""
    if jaxlib.inside.checks_plugin:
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


def _requirements(wheel: Subject, name: str) -> list[Requirement]:
    lines = wheel.inside.metadata.requires
    return [need for need in map(Requirement, lines) if canonicalize_name(need.name) == name]


def _unmet(wheel: Subject, other: Subject) -> str | None:
    """Of the requirements that hold with no extra and on every platform."""
    for line in wheel.inside.metadata.requires:
        if ";" not in line and canonicalize_name((need := Requirement(line)).name) == other.name:
            return None if need.specifier.contains(other.version, prereleases=True) else shown(line)
    return None


def _cpython(tag: Tag) -> int | None:
    match = re.fullmatch(r"cp3(\d+)", tag.interpreter)
    return int(match[1]) if match else None


def _same_python(one: Tag, other: Tag) -> bool:
    first, second = _cpython(one), _cpython(other)
    if first is None or second is None:
        return True
    if first > second or (first == second and other.abi == "abi3"):
        one, other = other, one
    if one.abi == "abi3":
        return not other.abi.endswith("t")
    return first == second and (one.abi == other.abi or "none" in (one.abi, other.abi))


def _admits(requires_python: str, wheel: Subject) -> bool:
    return any(
        minor is None or tag.abi == "abi3" or f"3.{minor}.99" in SpecifierSet(requires_python)
        for tag in wheel.tags
        for minor in [_cpython(tag)]
    )


def _same_platform(one: Tag, other: Tag) -> bool:
    first, second = platform_of(one.platform), platform_of(other.platform)
    if first is None or second is None:
        return True
    return first[0] == second[0] and (first[1] == second[1] or None in (first[1], second[1]))

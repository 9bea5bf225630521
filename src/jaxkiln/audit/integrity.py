"""Whether a wheel is what its name, its RECORD and the manifest say that it is."""

from collections.abc import Collection, Iterator, Sequence

from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxkiln.audit.subject import Subject, shown, some
from jaxkiln.model.common import Finding
from jaxkiln.model.manifest import Manifest

_AGAIN = "build the set again, or copy the whole folder again."
_RENAMED = "give the file the name that it was built with; renaming does not convert a wheel."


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

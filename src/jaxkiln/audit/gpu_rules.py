"""The CUDA and cuDNN that a wheel was built against, and those that the manifest names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxkiln.audit.subject import Subject, shown
from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.model.common import Finding
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.versions import numbers, series_of, starts_with


@dataclass(frozen=True)
class Reading:
    """`is_proof` is false for the cubins' compiler, which need not be of the headers' release."""

    version: str
    how: str
    is_proof: bool = True


def cuda_of(wheel: Subject) -> Reading | None:
    """By the best evidence that there is; the later kinds give only the major version."""
    binaries = wheel.inside.binaries
    readings = [
        Reading(b.cuda, f"cuda_runtime_build_version in {shown(b.path)}")
        for b in binaries
        if b.cuda
    ]
    compilers = {release for binary in binaries for release in binary.device.compilers}
    if len(compilers) == 1:
        readings.append(Reading(min(compilers), "the compiler named in its cubins", is_proof=False))
    readings += _linked(wheel, "cudart")
    if match := re.match(r"cuda(\d\d)(\d?)\b", wheel.version.local or ""):
        readings.append(Reading(".".join(filter(None, match.groups())), "its version's label"))
    if match := re.match(r"jax-cuda(\d+)-", wheel.name):
        readings.append(Reading(match[1], "its name"))
    return next(iter(readings), None)


def cudnn_of(wheel: Subject) -> Reading | None:
    readings = [
        Reading(binary.cudnn, f"cudnn_build_version in {shown(binary.path)}")
        for binary in wheel.inside.binaries
        if binary.cudnn
    ]
    if match := re.search(r"\bcudnn(\d)(\d)", wheel.version.local or ""):
        readings.append(Reading(f"{match[1]}.{match[2]}", "its version's label"))
    return next(iter([*readings, *_linked(wheel, "cudnn")]), None)


def check_compiled(manifest: Manifest, wheel: Subject) -> Iterator[Finding]:
    """A build from source must have used the versions that it was told."""
    asked = manifest.cuda
    for product, wanted, found in (
        ("CUDA", asked and asked.series, cuda_of(wheel)),
        ("cuDNN", asked and asked.cudnn, cudnn_of(wheel)),
    ):
        if not (wanted and found):
            continue
        if not (starts_with(wanted, found.version) or starts_with(found.version, wanted)):
            yield Finding(
                "built-against-another",
                "error" if found.is_proof else "warning",
                f"The manifest names {product} {wanted}, but {wheel.file} was built with "
                f"{found.version}, by {found.how}.",
                "look for a patch, a .bazelrc or an installed toolkit that overrides the version.",
            )


def check_runtime(manifest: Manifest, wheels: Sequence[Subject]) -> Iterator[Finding]:
    """For published wheels, the manifest names the packages that they will run with."""
    pins = (re.fullmatch(r"nvidia-cudnn-cu\d+==(\d+\.\d+).*", x) for x in manifest.cuda_runtime)
    cudnn = next((pin[1] for pin in pins if pin), None)
    for wheel in wheels:
        built = cuda_of(wheel)
        if manifest.cuda and built and numbers(built.version)[0] != manifest.cuda.major:
            yield Finding(
                "built-against-another",
                "error",
                f"The manifest names CUDA {manifest.cuda.version}, but {wheel.file} was built "
                f"with {built.version}, by {built.how}.",
                "build the set again with a --cuda of that major version.",
            )
        built = cudnn_of(wheel)
        if cudnn and built and not cudnn_serves(series_of(built.version), cudnn):
            yield Finding(
                "cudnn-runtime-mismatch",
                "warning",
                f"{wheel.file} was built against cuDNN {built.version}, and the set's "
                f"requirements pin {cudnn}, which JAX will refuse on a GPU.",
                f"build the set again with --cudnn={built.version}, or a later one of that major.",
            )


def _linked(wheel: Subject, library: str) -> list[Reading]:
    return [
        Reading(match[1], f"the link of {shown(binary.path)} to {match[0]}")
        for binary in wheel.inside.binaries
        for soname in binary.needed
        if (match := re.fullmatch(rf"lib{library}\.so\.(\d{{1,3}})[\d.]*", soname))
    ]

"""The compatibility rules for JAX revision, CUDA, cuDNN and compute capability."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from jaxkiln.model.checkout import Checkout, Era, Feature, HermeticLists
from jaxkiln.model.findings import Finding, errors
from jaxkiln.model.kinds import Severity
from jaxkiln.model.known_conflicts import KnownConflicts, specifiers
from jaxkiln.model.machine import Cuda
from jaxkiln.model.table_rows import Nvidia, NvidiaRelease, Support
from jaxkiln.model.versions import (
    capability_number,
    dotted,
    find_release,
    is_older,
    numbers,
    release_or_same_series,
)
from jaxkiln.upstream.checkout import has_hermetic_cuda

Product = Literal["cuda", "cudnn"]
NAMES: dict[Product, str] = {"cuda": "CUDA", "cudnn": "cuDNN"}
_OLDEST_MAJOR = {"cuda": 7, "cudnn": 4}
_TABLE_HAS_EVERY_SERIES_FROM = {"cuda": 8, "cudnn": 9}
_FIRST_WITH_SUFFIX = 90
_MISMATCH = "cudnn-cuda-mismatch"


@dataclass(frozen=True)
class CompatContext:
    """The inputs of the rules. With no `checkout`, revision-specific rules are skipped."""

    nvidia: Nvidia
    support: tuple[Support, ...] = ()
    known: KnownConflicts = field(default_factory=KnownConflicts)
    checkout: Checkout | None = None
    lists: HermeticLists | None = None
    gpus: tuple[str, ...] = ()  # the capabilities that the wheels must run on
    gpus_from_host: bool = False  # `gpus` were detected on this host
    has_jetpack_toolkit: bool = False  # the host has JetPack's toolkit, which becomes the default

    @property
    def capabilities(self) -> list[int]:
        return sorted(set(map(capability_number, self.gpus)))

    def floor(self, major: int | None = None) -> Support | None:
        """Upstream's oldest supported versions for this revision, with that CUDA major."""
        if self.checkout is None or self.checkout.project != "jax":
            return None
        version = numbers(self.checkout.version)
        rows = [r for r in self.support if numbers(r.since) <= version and r.major in (None, major)]
        return max(rows, key=lambda row: (row.major or 0, numbers(row.since)), default=None)


def check_cuda(cuda: Cuda, context: CompatContext) -> list[Finding]:
    """Check CUDA and cuDNN. A remedy here holds no version, as compat/remedies.py finds those."""
    found = check_product("cuda", cuda, context)
    of_cudnn = check_product("cudnn", cuda, context)
    if errors(found):  # do not blame cuDNN too for a wrong CUDA
        of_cudnn = [finding for finding in of_cudnn if finding.cause != _MISMATCH]
    return [*found, *of_cudnn, *_note_unchecked_lists(cuda, context)]


def check_product(product: Product, cuda: Cuda, context: CompatContext) -> list[Finding]:
    """Run the rules for `product`: first on its version alone, then with the other settings."""
    if product == "cudnn" and not cuda.cudnn:
        return []
    found: list[Finding] = []
    for rule in _VERSION_RULES[product]:
        found += rule(cuda, context)
        if errors(found):
            break  # later rules would only repeat the error
    found += [finding for rule in _COMBINATION_RULES[product] for finding in rule(cuda, context)]
    return [f for f in found if f.cause != "version-unknown"] if errors(found) else found


def unsupported_cause(product: Product) -> str:
    return f"hermetic-{product}-version-unsupported"


def _title(checkout: Checkout | None) -> str:
    return checkout.title if checkout else "This revision"


def _exists(product: Product, version: str, table: Sequence[NvidiaRelease]) -> Iterator[Finding]:
    parts, name = numbers(version), NAMES[product]
    is_sampled = parts[0] < _TABLE_HAS_EVERY_SERIES_FROM[product]
    if find_release(table, version) or (is_sampled and release_or_same_series(table, version)):
        return
    series = {numbers(release.version)[:2] for release in table}
    is_gap = (
        not is_sampled
        and parts[:2] not in series
        and any(other[0] == parts[0] and other > parts for other in series)
    )
    if parts[0] < _OLDEST_MAJOR[product] or is_gap:
        text = f"There is no {name} {version}."
        yield Finding(unsupported_cause(product), "error", text, "")
    else:
        text = f"{name} {version} is not in jaxkiln's tables, so its limits were not checked."
        advice = "if it is a real release, go on; `tables.update` may add it."
        yield Finding("version-unknown", "warning", text, advice)


def _listed(
    product: Product, version: str, cuda: Cuda, context: CompatContext
) -> Iterator[Finding]:
    if cuda.toolkit != "hermetic" or not context.checkout:
        return
    lists, name, jax = context.lists, NAMES[product], _title(context.checkout)
    if lists and version not in getattr(lists, product):
        verb = "cannot" if lists.exact else "probably cannot"
        text = f"This commit of {jax} {verb} download {name} {version}."
        severity: Severity = "error" if lists.exact else "warning"
        yield Finding(unsupported_cause(product), severity, text, "")


def _cuda_exists(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    return _exists("cuda", cuda.version, context.nvidia.cuda)


def _cuda_major(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    checkout, floor = context.checkout, context.floor()
    if checkout is None or checkout.project != "jax":
        return
    lowest = numbers(floor.cuda)[0] if floor else 0
    highest = None if checkout.era is None or Feature.CUDA13 in checkout.features else 12
    if checkout.era is Era.PLUGIN_FLAGS:
        lowest = max(lowest, 11)
    elif checkout.era and has_hermetic_cuda(checkout.era):
        lowest = max(lowest, 12)
    if highest and cuda.major > highest:
        text = f"{_title(checkout)} builds with CUDA up to {highest}, not {cuda.major}."
        yield Finding(unsupported_cause("cuda"), "error", text, "")
    elif (
        note := floor
        and is_older(cuda.version, floor.cuda)
        and _known_to_work("cuda", cuda, context)
    ):
        yield note
    elif cuda.major < lowest:
        text = f"{_title(checkout)} needs CUDA {lowest} or later, not {cuda.major}."
        yield Finding(unsupported_cause("cuda"), "error", text, "")
    elif floor and is_older(cuda.version, floor.cuda):
        text = f"{_title(checkout)} supports CUDA from {floor.cuda}; {cuda.version} may not work."
        yield Finding("older-than-supported", "warning", text, "")


def _cuda_listed(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    return _listed("cuda", cuda.version, cuda, context)


def _cudnn_exists(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    return _exists("cudnn", cuda.cudnn or "", context.nvidia.cudnn)


def _cudnn_listed(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    return _listed("cudnn", cuda.cudnn or "", cuda, context)


def _cudnn_supported(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    floor, jax = context.floor(cuda.major), _title(context.checkout)
    if not floor or not cuda.cudnn:
        return
    if is_older(cuda.cudnn, floor.cudnn):
        text = f"{jax} supports cuDNN from {floor.cudnn}; {cuda.cudnn} may not work."
        warning = Finding("older-than-supported", "warning", text, "")
        yield _known_to_work("cudnn", cuda, context) or warning
    elif numbers(floor.cudnn)[0] < 9 <= numbers(cuda.cudnn)[0]:
        text = f"{jax} is from before cuDNN 9, and may not compile against {cuda.cudnn}."
        yield Finding("newer-than-supported", "warning", text, "")


def _known_to_work(product: Product, cuda: Cuda, context: CompatContext) -> Finding | None:
    """A note if a packager compiles this JAX against this version, which upstream does not."""
    version = cuda.version if product == "cuda" else cuda.cudnn
    if not (cuda.toolkit and version and (checkout := context.checkout)):
        return None
    for row in context.known.works:
        versions = getattr(row, product)
        if (
            versions
            and checkout.jaxlib_version in specifiers(row.jax)
            and version in specifiers(versions)
        ):
            text = (
                f"{NAMES[product]} {version} is older than upstream supports, but {row.packager} "
                f"builds {checkout.title} with one as old."
            )
            return Finding("known-to-work", "note", text, "")
    return None


def _toolkit_kind(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    if (
        cuda.toolkit == "hermetic"
        and context.checkout
        and not has_hermetic_cuda(context.checkout.era)
    ):
        text = f"{_title(context.checkout)} is from before hermetic CUDA."
        yield Finding("bad-setting", "error", text, "")


def _targets(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    cause, release = (
        "unsupported-gpu-architecture",
        release_or_same_series(context.nvidia.cuda, cuda.version),
    )
    if release is None:
        return
    severity: Severity = "warning" if "compute" in release.unconfirmed else "error"
    known = ", ".join(map(dotted, release.compute))
    whose = ", which is this host's GPU" if context.gpus_from_host else ""
    for number in (n for n in context.capabilities if n not in release.compute):
        text = f"CUDA {cuda.version} cannot compile for sm_{number}{whose}."
        yield Finding(cause, severity, text, f"give --compute only some of {known}.")


def _target_suffixes(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    cause = "unsupported-gpu-architecture"
    for gpu in context.gpus:
        plain, suffix = gpu[:-1], gpu[-1]
        if suffix.isdigit():
            continue
        instead = f"put {plain} in --compute instead"
        if capability_number(gpu) < _FIRST_WITH_SUFFIX:
            text = f"There is no {gpu}: suffixes start at sm_{_FIRST_WITH_SUFFIX}."
            yield Finding(cause, "error", text, f"{instead}.")
        elif suffix == "f":
            text = f"Upstream's Bazel rules reject {gpu}: the only suffix that they take is `a`."
            yield Finding(cause, "error", text, f"{instead}, or {plain}a for that GPU alone.")
        elif is_older(cuda.version, "12.0"):
            text = f"{gpu} needs CUDA 12.0 or later."
            yield Finding(cause, "error", text, f"{instead}.")


def _cudnn_fits_cuda(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    release = cuda.cudnn and release_or_same_series(context.nvidia.cudnn, cuda.cudnn)
    if not release or cuda.major in release.cuda_majors:
        return
    if any(cuda.major in other.cuda_majors for other in context.nvidia.cudnn):
        majors = " and ".join(map(str, release.cuda_majors))
        text = f"cuDNN {cuda.cudnn} is made for CUDA {majors}, not {cuda.major}."
        yield Finding(_MISMATCH, "error", text, "")


def _cudnn_fits_gpus(cuda: Cuda, context: CompatContext) -> Iterator[Finding]:
    if not cuda.cudnn or not context.gpus:
        return
    cause, release = (
        "cudnn-gpu-unsupported",
        release_or_same_series(context.nvidia.cudnn, cuda.cudnn),
    )
    oldest = (release and release.min_compute) or 0
    if is_inherited := release and "min_compute" in release.unread:  # support is never restored
        earlier = (r for r in context.nvidia.cudnn if is_older(r.version, cuda.cudnn))
        oldest = max((r.min_compute or 0 for r in earlier), default=0)
    if too_old := [number for number in context.capabilities if number < oldest]:
        needed, found = dotted(oldest), dotted(too_old[0])
        text = f"cuDNN {cuda.cudnn} needs compute capability {needed}, not {found}."
        # A list that also has newer GPUs still gives wheels that work on those.
        is_certain = too_old == context.capabilities and not is_inherited
        yield Finding(cause, "error" if is_certain else "warning", text, "")
    for row in filter(None, map(context.nvidia.capabilities.get, context.capabilities)):
        if row.first_cudnn and is_older(cuda.cudnn, row.first_cudnn):
            text = f"{row.architecture} GPUs probably need cuDNN {row.first_cudnn} or later."
            yield Finding(cause, "warning", text, "")
            return


def _note_unchecked_lists(cuda: Cuda, context: CompatContext) -> list[Finding]:
    checkout, lists = context.checkout, context.lists
    if cuda.toolkit != "hermetic" or checkout is None or (lists and lists.exact):
        return []
    if (cuda.version, cuda.cudnn) in [(d.cuda, d.cudnn) for d in checkout.defaults]:
        return []
    notice = "This commit's lists of downloadable CUDA and cuDNN versions are not available."
    remedy = "if Bazel rejects a version, it lists the valid ones."
    return [Finding("hermetic-lists-not-checked", "note", notice, remedy)]


_Rule = Callable[[Cuda, CompatContext], Iterator[Finding]]

_VERSION_RULES: dict[Product, tuple[_Rule, ...]] = {
    "cuda": (_cuda_exists, _cuda_major, _cuda_listed),
    "cudnn": (_cudnn_exists, _cudnn_listed, _cudnn_supported),
}

_COMBINATION_RULES: dict[Product, tuple[_Rule, ...]] = {
    "cuda": (_toolkit_kind, _targets, _target_suffixes),
    "cudnn": (_cudnn_fits_cuda, _cudnn_fits_gpus),
}

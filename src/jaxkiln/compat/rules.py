"""The compatibility rules for JAX revision, CUDA, cuDNN and compute capability."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from jaxkiln.model.checkout import Checkout, Era, Feature, HermeticLists
from jaxkiln.model.kinds import Severity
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
NAMES = {"cuda": "CUDA", "cudnn": "cuDNN"}
_OLDEST_MAJOR = {"cuda": 7, "cudnn": 4}
_TABLE_HAS_EVERY_SERIES_FROM = {"cuda": 8, "cudnn": 9}
_FIRST_WITH_SUFFIX = 90
_OR_LOCAL = "or build against an installed one with --toolkit=local"


@dataclass(frozen=True)
class CompatContext:
    """The inputs of the rules. With no `checkout`, revision-specific rules are skipped."""

    nvidia: Nvidia
    support: tuple[Support, ...] = ()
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


@dataclass(frozen=True)
class Objection:
    """A broken rule. `change` is the product whose version to change; `advice` is another fix."""

    cause: str
    severity: Severity
    text: str
    change: Product | None
    advice: str = ""
    lists_choices: bool = False


def objections(product: Product, cuda: Cuda, context: CompatContext) -> list[Objection]:
    """Run the rules for `product`: first on its version alone, then with the other settings."""
    if product == "cudnn" and not cuda.cudnn:
        return []
    found: list[Objection] = []
    for rule in _VERSION_RULES[product]:
        found += rule(cuda, context)
        if any(objection.severity == "error" for objection in found):
            break  # later rules would only repeat the error
    return found + [
        objection for rule in _COMBINATION_RULES[product] for objection in rule(cuda, context)
    ]


def _unsupported_cause(product: Product) -> str:
    return f"hermetic-{product}-version-unsupported"


def _title(checkout: Checkout | None) -> str:
    return checkout.title if checkout else "This revision"


def _exists(product: Product, version: str, table: Sequence[NvidiaRelease]) -> Iterator[Objection]:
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
        yield Objection(_unsupported_cause(product), "error", text, product, lists_choices=True)
    else:
        text = f"{name} {version} is not in jaxkiln's tables, so its limits were not checked."
        advice = "if it is a real release, go on; a newer jaxkiln may know it"
        yield Objection("version-unknown", "warning", text, None, advice)


def _listed(
    product: Product, version: str, cuda: Cuda, context: CompatContext
) -> Iterator[Objection]:
    if cuda.toolkit != "hermetic" or not context.checkout:
        return
    lists, name, jax = context.lists, NAMES[product], _title(context.checkout)
    if lists and version not in getattr(lists, product):
        verb = "cannot" if lists.exact else "probably cannot"
        text = f"This commit of {jax} {verb} download {name} {version}."
        severity: Severity = "error" if lists.exact else "warning"
        yield Objection(_unsupported_cause(product), severity, text, product, _OR_LOCAL, True)


def _cuda_exists(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    return _exists("cuda", cuda.version, context.nvidia.cuda)


def _cuda_major(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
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
        advice = "or choose JAX 0.7.2 or later with --ref"
        yield Objection(_unsupported_cause("cuda"), "error", text, "cuda", advice, True)
    elif cuda.major < lowest:
        text = f"{_title(checkout)} needs CUDA {lowest} or later, not {cuda.major}."
        yield Objection(
            _unsupported_cause("cuda"), "error", text, "cuda", "or choose an older --ref"
        )
    elif floor and is_older(cuda.version, floor.cuda):
        text = f"{_title(checkout)} supports CUDA from {floor.cuda}; {cuda.version} may not work."
        yield Objection("older-than-supported", "warning", text, "cuda")


def _cuda_listed(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    return _listed("cuda", cuda.version, cuda, context)


def _cudnn_exists(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    return _exists("cudnn", cuda.cudnn or "", context.nvidia.cudnn)


def _cudnn_listed(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    return _listed("cudnn", cuda.cudnn or "", cuda, context)


def _cudnn_supported(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    floor, jax = context.floor(cuda.major), _title(context.checkout)
    if not floor or not cuda.cudnn:
        return
    if is_older(cuda.cudnn, floor.cudnn):
        text = f"{jax} supports cuDNN from {floor.cudnn}; {cuda.cudnn} may not work."
        yield Objection("older-than-supported", "warning", text, "cudnn")
    elif numbers(floor.cudnn)[0] < 9 <= numbers(cuda.cudnn)[0]:
        text = f"{jax} is from before cuDNN 9, and may not compile against {cuda.cudnn}."
        yield Objection("newer-than-supported", "warning", text, "cudnn")


def _toolkit_kind(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    if (
        cuda.toolkit == "hermetic"
        and context.checkout
        and not has_hermetic_cuda(context.checkout.era)
    ):
        text = f"{_title(context.checkout)} is from before hermetic CUDA."
        advice = "run `install` and pass --toolkit=local, or choose a newer --ref"
        yield Objection("bad-setting", "error", text, None, advice)


def _targets(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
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
        yield Objection(cause, severity, text, "cuda", f"or a --compute among {known}")


def _target_suffixes(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    cause = "unsupported-gpu-architecture"
    for gpu in context.gpus:
        plain, suffix = gpu[:-1], gpu[-1]
        if suffix.isdigit():
            continue
        instead = f"put {plain} in --compute instead"
        if capability_number(gpu) < _FIRST_WITH_SUFFIX:
            text = f"There is no {gpu}: suffixes start at sm_{_FIRST_WITH_SUFFIX}."
            yield Objection(cause, "error", text, None, instead)
        elif suffix == "f":
            text = f"Upstream's Bazel rules reject {gpu}: the only suffix that they take is `a`."
            yield Objection(
                cause, "error", text, None, f"{instead}, or {plain}a for that GPU alone"
            )
        elif is_older(cuda.version, "12.0"):
            text = f"{gpu} needs CUDA 12.0 or later."
            yield Objection(cause, "error", text, "cuda", "or drop the final `a`")


def _cudnn_fits_cuda(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    release = cuda.cudnn and release_or_same_series(context.nvidia.cudnn, cuda.cudnn)
    if not release or cuda.major in release.cuda_majors:
        return
    if any(cuda.major in other.cuda_majors for other in context.nvidia.cudnn):
        majors = " and ".join(map(str, release.cuda_majors))
        text = f"cuDNN {cuda.cudnn} is made for CUDA {majors}, not {cuda.major}."
        yield Objection("cudnn-cuda-mismatch", "error", text, "cudnn")


def _cudnn_fits_gpus(cuda: Cuda, context: CompatContext) -> Iterator[Objection]:
    if not cuda.cudnn or not context.gpus:
        return
    cause, release = (
        "cudnn-gpu-unsupported",
        release_or_same_series(context.nvidia.cudnn, cuda.cudnn),
    )
    oldest = (release and release.min_compute) or 0
    if too_old := [number for number in context.capabilities if number < oldest]:
        needed, found = dotted(oldest), dotted(too_old[0])
        text = f"cuDNN {cuda.cudnn} needs compute capability {needed}, not {found}."
        # A list that also has newer GPUs still gives wheels that work on those.
        yield Objection(
            cause, "error" if too_old == context.capabilities else "warning", text, "cudnn"
        )
    for row in filter(None, map(context.nvidia.capabilities.get, context.capabilities)):
        if row.first_cudnn and is_older(cuda.cudnn, row.first_cudnn):
            text = f"{row.architecture} GPUs probably need cuDNN {row.first_cudnn} or later."
            yield Objection(cause, "warning", text, "cudnn")
            return


_Rule = Callable[[Cuda, CompatContext], Iterator[Objection]]

_VERSION_RULES: dict[Product, tuple[_Rule, ...]] = {
    "cuda": (_cuda_exists, _cuda_major, _cuda_listed),
    "cudnn": (_cudnn_exists, _cudnn_listed, _cudnn_supported),
}

_COMBINATION_RULES: dict[Product, tuple[_Rule, ...]] = {
    "cuda": (_toolkit_kind, _targets, _target_suffixes),
    "cudnn": (_cudnn_fits_cuda, _cudnn_fits_gpus),
}

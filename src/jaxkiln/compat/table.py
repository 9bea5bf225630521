"""The valid combinations, for `versions`."""

import re
from dataclasses import dataclass, replace
from functools import cache

from jaxkiln.compat.combinations import valid
from jaxkiln.compat.ground import Ground
from jaxkiln.config.values import compute
from jaxkiln.model.common import Cuda, ToolkitKind
from jaxkiln.model.knowledge import Nvidia
from jaxkiln.model.versions import like
from jaxkiln.upstream.checkout import has_hermetic_cuda
from jaxkiln.util.errors import InputError


@dataclass(frozen=True)
class Combination:
    cuda: str
    cudnn: tuple[str, ...]
    toolkit: ToolkitKind
    driver: str | None  # the oldest that runs it
    compute: tuple[int, ...]


def combinations(ground: Ground) -> list[Combination]:
    """Those that draw no warning, with the toolkit that the revision uses by default."""
    checkout, found = ground.checkout, []
    toolkit: ToolkitKind = "hermetic" if checkout and has_hermetic_cuda(checkout.era) else "local"
    blank = Cuda("0", toolkit=toolkit)
    for_major = cache(
        lambda x: valid("cudnn", replace(blank, version=str(x)), ground, strictly=True)
    )
    for version in valid("cuda", blank, ground, strictly=True):
        cuda, release = replace(blank, version=version), like(ground.nvidia.cuda, version)
        if cudnn := for_major(cuda.major):
            branch = str(release.branch) if release else None
            driver = ground.nvidia.driver_floors.get(cuda.major, branch)
            targets = release.compute if release else ()
            found.append(Combination(version, tuple(cudnn), toolkit, driver, targets))
    return found


def capabilities_of(gpu: str, nvidia: Nvidia) -> tuple[str, ...]:
    """For capabilities as --compute takes them, or for a product such as `RTX 3060` or `h100`."""
    try:
        return compute(gpu)
    except ValueError:
        words = _words(gpu)
    products = [(_words(name), c.number) for c in nvidia.capabilities.values() for name in c.gpus]
    # nvidia-smi adds to a name, as in `A100-SXM4-80GB`, and people leave parts out.
    matches = {number for name, number in products if name <= words}
    matches = matches or {number for name, number in products if words and words <= name}
    if len(matches) != 1:
        raise InputError(
            "bad-setting",
            f"--gpu is {gpu!r}, which is neither a compute capability nor one GPU in our tables.",
            remedy="give its capability, such as 8.6; `nvidia-smi --query-gpu=compute_cap "
            "--format=csv` prints it.",
        )
    return (f"sm_{matches.pop()}",)


def _words(name: str) -> frozenset[str]:
    spaced = re.sub(r"\b([rg]tx)(?=\d)", r"\1 ", name.lower())
    return frozenset(re.findall(r"[a-z0-9]+", spaced)) - {"nvidia", "geforce", "tesla", "jetson"}

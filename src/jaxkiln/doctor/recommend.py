"""Choosing one of the valid combinations of CUDA and cuDNN to recommend. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxkiln.compat.combinations import Combination
from jaxkiln.model.checkout import CudaDefaults
from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import is_older, numbers
from jaxkiln.wheels.runtime_faults import is_refused_at_start, may_corrupt_data


@dataclass(frozen=True)
class Recommendation:
    jax: str
    cuda: str
    cudnn: str | None  # None for published wheels, which set their own limits
    driver: str | None  # the oldest that will do; None on a Jetson, where JetPack has the driver
    flags: tuple[str, ...]


def best_pair(
    combinations: Sequence[Combination],
    preferred: Sequence[CudaDefaults],
    gpus: Sequence[int],
    driver: str | None,
    nvidia: Nvidia,
) -> tuple[Combination, str]:
    """The combination and the cuDNN nearest to the first of `preferred` that is usable.

    Running on the host's `driver` counts most, and then avoiding faults in NVIDIA's libraries.
    """

    def rank(pair: tuple[Combination, str]) -> tuple[object, ...]:
        row, cudnn = pair
        same_major = (
            (place, each)
            for place, each in enumerate(preferred)
            if each.cuda and numbers(each.cuda)[0] == numbers(row.cuda)[0]
        )
        place, wanted = next(same_major, (len(preferred), CudaDefaults()))
        return (
            bool(driver and row.driver and is_older(driver, row.driver)),
            bool(gpus) and may_corrupt_data(row.cuda, gpus, nvidia),
            is_refused_at_start(row.cuda, cudnn, nvidia),
            place,
            _distance(row.cuda, wanted.cuda),
            _distance(cudnn, wanted.cudnn),
        )

    return min(((row, cudnn) for row in combinations for cudnn in row.cudnn), key=rank)


def _distance(version: str, wanted: str | None) -> tuple[int, ...]:
    """A sort key: the wanted version, then later ones upwards, then the rest from the newest."""
    if wanted and not is_older(version, wanted):
        return (0, *numbers(version))
    return (1, *(-part for part in numbers(version)))

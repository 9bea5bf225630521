"""Faults in NVIDIA's libraries that JAX's CUDA plugin checks for when it starts.

jaxkiln avoids them where it chooses a version for the user.
"""

from collections.abc import Collection

from jaxkiln.model.table_rows import Nvidia
from jaxkiln.model.versions import find_release, is_older, numbers, starts_with


def may_corrupt_data(cuda: str, gpus: Collection[int], nvidia: Nvidia) -> bool:
    """cuBLAS 12.8 to 13.1 frees tensor memory twice on capabilities 10 and 11.

    With no `gpus`, the set may be used on any GPU.
    """
    is_exposed = not gpus or any(100 <= gpu < 120 for gpu in gpus)
    return is_exposed and (12, 8) <= _cublas(cuda, nvidia) < (13, 2)


def is_refused_at_start(cuda: str, cudnn: str, nvidia: Nvidia) -> bool:
    """cuDNN 9.10.0 broke its ABI; older ones are wrong on several GPUs with cuBLAS 12.9."""
    return starts_with(cudnn, "9.10.0") or (
        is_older(cudnn, "9.10.1") and _cublas(cuda, nvidia) >= (12, 9)
    )


def _cublas(cuda: str, nvidia: Nvidia) -> tuple[int, ...]:
    """The cuBLAS that a set gets. Without a pin in the tables, that is the major's newest."""
    release = find_release(nvidia.cuda, cuda)
    pin = release.wheels.get("cublas") if release else None
    return numbers(pin) if pin else (numbers(cuda)[0], 999)

"""From a GPU's name, such as `RTX 3060` or `h100`, to its compute capability."""

import re
from collections.abc import Callable, Iterable

from jaxkiln.model.table_rows import Nvidia

_BRANDS = {"nvidia", "geforce", "tesla", "jetson"}


def as_capabilities(gpus: Iterable[str], nvidia: Callable[[], Nvidia]) -> tuple[str, ...]:
    """Replace the names in what `values.compute` returned. Raises a ValueError, as a parser does.

    `nvidia` reads the tables, and is called only for a name.
    """
    found = (
        gpu if gpu.startswith(("sm_", "compute_")) else f"sm_{_capability_of(gpu, nvidia())}"
        for gpu in gpus
    )
    return tuple(dict.fromkeys(found))


def _capability_of(gpu: str, nvidia: Nvidia) -> int:
    words, rows = _words(gpu), nvidia.capabilities.values()
    products = [(_words(name), row.number) for row in rows for name in row.gpus]
    # Allow extra words, as in nvidia-smi's `A100-SXM4-80GB`. The fuller name wins, so that an
    # Orin Nano is not also a Nano.
    within = [(name, number) for name, number in products if name <= words]
    matches = {number for name, number in within if not any(name < other for other, _ in within)}
    if not matches:  # then allow missing words
        matches = {number for name, number in products if words and words <= name}
        matches |= {row.number for row in rows if words == _words(row.architecture)}
    if len(matches) != 1:
        problem = "fits GPUs of several capabilities" if matches else "is not a GPU in our tables"
        raise ValueError(
            f"{gpu!r} {problem}; `nvidia-smi --query-gpu=compute_cap --format=csv` prints a GPU's "
            "capability, such as 8.6"
        )
    return matches.pop()


def _words(name: str) -> frozenset[str]:
    spaced = re.sub(r"\b([rg]tx)(?=\d)", r"\1 ", name.lower())
    return frozenset(re.findall(r"[a-z0-9]+", spaced)) - _BRANDS

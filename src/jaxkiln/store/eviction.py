"""What to evict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Item:
    """Something that can be made or fetched again. Its `paths` are removed in order."""

    area: str
    paths: tuple[Path, ...]
    size: int
    used: float
    guards: tuple[Path, ...] = ()  # the locks of whatever may be using it
    took_hours: bool = False


def choose(
    items: Sequence[Item], *, total: int, now: float, max_age: float | None, max_size: int | None
) -> list[Item]:
    """What is too old; then the least recently used until `total` fits, the wheel sets last."""

    def is_old(item: Item) -> bool:
        return max_age is not None and now - item.used >= max_age

    chosen = list(filter(is_old, items))
    total -= sum(item.size for item in chosen)
    for item in sorted(items, key=lambda item: (item.took_hours, item.used)):
        if max_size is not None and total > max_size and not is_old(item):
            chosen.append(item)
            total -= item.size
    return chosen

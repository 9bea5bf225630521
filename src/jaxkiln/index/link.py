"""A file that a package index offers. Apart from remote.py, which is slow to import."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Link:
    name: str
    url: str = field(repr=False)
    sha256: str | None = None
    requires_python: str | None = None
    yanked: bool = False
    other_hashes: dict[str, str] = field(default_factory=dict, hash=False)

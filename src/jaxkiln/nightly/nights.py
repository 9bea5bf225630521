"""The record of one nightly run. docs/formats.md describes it."""

from dataclasses import dataclass
from typing import Literal

from jaxkiln.model.common import Finding, PatchResult
from jaxkiln.model.kinds import CommitId
from jaxkiln.model.manifest import Wheel

NIGHT_FORMAT = 1
Status = Literal["passed", "failed", "skipped", "not-run"]


@dataclass(frozen=True)
class NightStep:
    name: str
    status: Status
    seconds: float = 0.0
    message: str = ""


@dataclass(frozen=True)
class Obsolete:
    """A patch that has gone upstream. `needed_by` are the profiles that pin a commit without it."""

    name: str
    needed_by: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    commit: CommitId
    subject: str


@dataclass(frozen=True, kw_only=True)
class Night:
    """`changes` are the newest of the `commits` since `previous`, the baseline's commit."""

    format: int = NIGHT_FORMAT
    profile: str
    started: str
    good: bool = False
    commit: CommitId | None = None
    version: str | None = None
    previous: CommitId | None = None
    commits: int = 0
    changes: tuple[Change, ...] = ()
    steps: tuple[NightStep, ...] = ()
    patches: tuple[PatchResult, ...] = ()
    upstream: tuple[Obsolete, ...] = ()
    conflicts: tuple[str, ...] = ()
    wheels: tuple[Wheel, ...] = ()
    findings: tuple[Finding, ...] = ()
    speed: str | None = None  # the verdict against the baseline
    tests: dict[str, int] | None = None  # how many of JAX's own passed, failed and were skipped
    is_baseline: bool = False  # whether later nights are compared with this set

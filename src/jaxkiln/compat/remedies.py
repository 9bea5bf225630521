"""Searching for the smallest change of settings that removes a finding.

The rules depend on each other: a newer CUDA may need a newer JAX, and that a newer cuDNN. So no
rule names a version in its remedy. Each candidate is tried against all the rules instead.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations, count

from jaxkiln.model.findings import Finding
from jaxkiln.model.known_conflicts import CAUSE, ConflictFinding
from jaxkiln.model.versions import numbers, series_of

Changes = Mapping[str, str]  # new values, by setting
Key = tuple[str, str]  # what identifies a finding while the versions in its text change

# The settings that may remove a finding, by its cause.
SETTINGS: Mapping[str, tuple[str, ...]] = {
    "hermetic-cuda-version-unsupported": ("cuda", "toolkit", "ref"),
    "hermetic-cudnn-version-unsupported": ("cudnn", "toolkit", "ref"),
    "older-than-supported": ("cudnn", "cuda", "ref"),
    "newer-than-supported": ("cudnn", "ref"),
    "unsupported-gpu-architecture": ("cuda",),
    "cudnn-cuda-mismatch": ("cudnn", "cuda"),
    "cudnn-gpu-unsupported": ("cudnn",),
    "bad-setting": ("toolkit", "ref"),
    "python-version-unsupported": ("python", "ref"),
    "driver-too-old": ("cuda",),
    "compiler-too-old": ("compiler",),
    "host-compiler-too-new": ("compiler", "cuda"),
    "clang-missing": ("compiler",),
    "glibc-too-new": ("cuda",),
    "no-kernel-image": ("native",),
    "jetpack-cuda-mismatch": ("cuda",),
    "jetpack-too-old": ("ref",),
    "cuda-files-not-found": ("cuda", "toolkit"),
    "cudnn-runtime-mismatch": ("cudnn", "toolkit"),
}
# How much a user minds each change. The flags of a remedy are in this order.
_COSTS = {
    "native": 1.0,
    "ref": 2.5,
    "toolkit": 1.4,
    "cuda": 1.1,
    "cudnn": 1.0,
    "compiler": 1.2,
    "python": 1.0,
}
_COST_OF_INSTALLING = 1.8
_COST_OF_WARNING = 3.0
_COST_OF_OTHER_MAJOR = 0.6  # of CUDA, which needs other packages and maybe another driver
_COST_OF_STEP = 0.01  # for each version between the one asked for and the one suggested
_COST_OF_BLOCKER = 2.5  # a high guess at removing one more, so that the search goes deep first
_ALTERNATIVES = 3
_ALTERNATIVE_MARGIN = 1.6
_MOST_TRIALS = 1200
_NO_FIX = "no other JAX, CUDA or cuDNN in jaxkiln's tables avoids this with the other settings."


@dataclass(frozen=True)
class Verdict:
    """What the rules say of a request. `to_install` names what the host lacks, by its error."""

    findings: Sequence[Finding]
    values: Mapping[str, str]  # as resolved, by setting
    to_install: Mapping[Key, str] = field(default_factory=dict)

    @cached_property
    def problems(self) -> dict[Key, Finding]:
        return {key_of(f): f for f in self.findings if f.severity != "note"}


@dataclass(frozen=True)
class Fix:
    changes: Changes
    to_install: tuple[str, ...] = ()

    def __str__(self) -> str:
        flags = " ".join(
            f"--{name}={self.changes[name]}" for name in _COSTS if name in self.changes
        )
        install = f"install {' and '.join(self.to_install)} and " if self.to_install else ""
        return f"{install}pass {flags}"


def key_of(finding: Finding) -> Key:
    name = finding.conflict if isinstance(finding, ConflictFinding) else finding.cause
    return name, finding.severity


def ladders(current: str, choices: Iterable[str]) -> list[list[str]]:
    """The versions above `current` and those below it, each list with the nearest first."""
    ordered, here = sorted(set(choices), key=numbers), numbers(current)
    below = [choice for choice in reversed(ordered) if numbers(choice) < here]
    return [below, [choice for choice in ordered if numbers(choice) > here]]


class Remedies:
    """The remedies for one request.

    `judge` applies the rules to the changed request. `candidates` gives the values to try for a
    setting, as lists that each lead away from its value. `conflicts` has the settings that may
    remove each known conflict.
    """

    def __init__(
        self,
        judge: Callable[[Changes], Verdict],
        candidates: Callable[[str, Changes, Verdict], Iterable[Sequence[str]]],
        conflicts: Mapping[str, tuple[str, ...]],
    ) -> None:
        self._judge, self._candidates = judge, candidates
        self._settings = {**SETTINGS, **conflicts}
        self._verdicts: dict[frozenset[tuple[str, str]], Verdict] = {}
        self._fixes: dict[frozenset[Key], list[Fix]] = {}

    def settings_of(self, finding: Finding) -> tuple[str, ...]:
        return self._settings.get(key_of(finding)[0], ()) if finding.severity != "note" else ()

    def fixes(self, finding: Finding) -> list[Fix]:
        """The ways to remove the finding, the cheapest first.

        If there are several errors, each gets its share of one fix, so that they can be followed
        together.
        """
        start, key = self._verdict({}), key_of(finding)
        if not self.settings_of(finding) or key not in start.problems:
            return []
        refusals = [k for k in start.problems if k[1] == "error" and k not in start.to_install]
        refusals = [k for k in refusals if k[0] in self._settings]
        if len(refusals) > 1 and not self._search(frozenset(refusals)):
            refusals = [k for k in refusals if self._search(frozenset([k]))]
        if refusals in ([], [key]):
            found = self._search(frozenset([key]))
            # Installing something else is no better than installing what is missing.
            return [fix for fix in found if not (fix.to_install and key in start.to_install)]
        if not (joint := self._search(frozenset(refusals))):
            return []  # the fixes of the single errors would contradict each other
        whole = joint[0]
        if key not in refusals:
            is_reached = whole.changes.keys() & self.settings_of(finding)
            is_gone = key in start.to_install or not self._blockers(whole.changes, [key])
            return [whole] if is_reached and is_gone else []
        shares = [self._share(whole, k) for k in refusals]
        is_complete = {name for share in shares for name in share.changes} == whole.changes.keys()
        share = shares[refusals.index(key)] if is_complete or key != refusals[0] else whole
        # The user may prefer to remove the other errors in another way, as with a new driver.
        alone = self._search(frozenset([key]))[:1] if len(share.changes) > 1 else []
        return [share, *(fix for fix in alone if not fix.changes.items() <= share.changes.items())]

    def completed(self, finding: Finding) -> Finding:
        """The finding with its fixes in front of the rule's own advice."""
        if not (fixes := self.fixes(finding)):
            is_empty = finding.severity == "error" and not finding.remedy
            return replace(finding, remedy=_NO_FIX) if is_empty else finding
        advice = f" Or {finding.remedy}" if finding.remedy else ""
        return replace(finding, remedy=f"{', or '.join(map(str, fixes))}.{advice}")

    def _verdict(self, changes: Changes) -> Verdict:
        if (key := frozenset(changes.items())) not in self._verdicts:
            self._verdicts[key] = self._judge(changes)
        return self._verdicts[key]

    def _fix(self, changes: Changes) -> Fix:
        lacked = self._verdict({}).to_install.values()
        needed = self._verdict(changes).to_install.values()
        return Fix(changes, tuple(name for name in needed if name not in lacked))

    def _share(self, whole: Fix, key: Key) -> Fix:
        """The fewest of a fix's changes that remove this one error."""
        subsets = (
            dict(subset)
            for size in range(1, len(whole.changes) + 1)
            for subset in combinations(whole.changes.items(), size)
        )
        return self._fix(next(s for s in subsets if not self._blockers(s, [key])))

    def _blockers(self, changes: Changes, targets: Collection[Key]) -> list[Key]:
        """What keeps the changes from being a fix: a target, a new error, or a new conflict."""
        before, after = self._verdict({}).problems, self._verdict(changes)
        # An error that has only become a warning is not yet removed.
        names = {name for name, _ in targets}
        return [
            key
            for key, finding in after.problems.items()
            if key in targets
            or (
                key not in before
                and key not in after.to_install
                and (key[1] == "error" or finding.cause == CAUSE or key[0] in names)
            )
        ]

    def _blemishes(self, changes: Changes) -> dict[Key, float]:
        """What a fix had better not leave, with its cost."""
        before, after = self._verdict({}), self._verdict(changes)
        is_moved = "ref" in changes or "cuda" in changes  # then cuDNN should follow
        costs = {}
        for key in after.problems:
            if key in after.to_install:
                is_new = after.to_install[key] not in before.to_install.values()
                costs[key] = _COST_OF_INSTALLING if is_new else 0.0
            elif key[0] in self._settings and key[1] == "warning":
                is_new = key not in before.problems
                costs[key] = _COST_OF_WARNING if is_new else _COST_OF_WARNING / 2 * is_moved
            elif key not in before.problems:
                costs[key] = _COST_OF_WARNING / 3
        return {key: cost for key, cost in costs.items() if cost}

    def _search(self, targets: frozenset[Key]) -> list[Fix]:
        """A best-first search, in which each step removes one finding."""
        if targets in self._fixes:
            return self._fixes[targets]
        order, limit = count(), len(self._verdicts) + _MOST_TRIALS
        # The estimate of a whole fix's cost, a tie-breaker, the cost so far, and the changes.
        queue: list[tuple[float, int, float, Changes]] = [(0.0, next(order), 0.0, {})]
        seen: list[Changes] = []
        found: list[tuple[float, int, Changes]] = []
        while queue and len(self._verdicts) < limit:
            _, _, cost, changes = heapq.heappop(queue)
            keys = [*self._blockers(changes, targets), *self._blemishes(changes)]
            if found and cost + len(keys) * min(_COSTS.values()) >= min(found)[0]:
                continue
            steps = (self._steps(changes, key) for key in (keys[:1] if changes else keys))
            for step, changed in chain.from_iterable(steps):
                if changed in seen:
                    continue
                seen.append(changed)
                blockers, blemishes = self._blockers(changed, targets), self._blemishes(changed)
                if not blockers:
                    found.append((cost + step + sum(blemishes.values()), next(order), changed))
                if blockers or blemishes:
                    estimate = cost + step + len(blockers) * _COST_OF_BLOCKER + len(blemishes)
                    heapq.heappush(queue, (estimate, next(order), cost + step, changed))
        best = _distinct([(cost, n, self._pruned(c, targets)) for cost, n, c in sorted(found)])
        self._fixes[targets] = [self._fix(changes) for changes in best]
        return self._fixes[targets]

    def _pruned(self, changes: Changes, targets: Collection[Key]) -> Changes:
        """The fix without any change that a later one has made needless."""
        for name in list(changes)[:-1]:
            fewer = {other: value for other, value in changes.items() if other != name}
            is_no_worse = self._blemishes(fewer).keys() <= self._blemishes(changes).keys()
            if is_no_worse and not self._blockers(fewer, targets):
                changes = fewer
        return changes

    def _steps(self, changes: Changes, key: Key) -> Iterable[tuple[float, Changes]]:
        """In each direction: the nearest value without the finding, and the nearest clean one."""
        verdict, original = self._verdict(changes), self._verdict({}).values
        others = verdict.problems.keys() - {key}
        for name in self._settings.get(key[0], ()):
            base = 0.0 if name in changes else _COSTS[name]
            for ladder in self._candidates(name, changes, verdict):
                fewest = None
                for distance, value in enumerate(ladder):
                    tried = self._verdict(changed := {**changes, name: value})
                    if key in tried.problems or value == original.get(name):
                        continue
                    new = tried.problems.keys() - others - tried.to_install.keys()
                    if fewest is None or len(new) < fewest:
                        fewest = len(new)
                        distance += series_of(value) != series_of(original.get(name, value))
                        cost = base + distance * _COST_OF_STEP * _COSTS[name] ** 2
                        if name == "cuda" and numbers(value)[0] != numbers(original[name])[0]:
                            cost += _COST_OF_OTHER_MAJOR
                        yield cost, changed
                    if not new:
                        break


def _distinct(found: Sequence[tuple[float, int, Changes]]) -> list[Changes]:
    """The best fixes, less those that only add to a better one or vary it."""
    kept: list[Changes] = []
    for cost, _, changes in found:
        is_other_side = (
            len(changes) == 1
            and [k.keys() for k in kept] == [changes.keys()]
            and changes not in kept
        )
        is_variant = any(k.keys() <= changes.keys() or k.keys() >= changes.keys() for k in kept)
        if cost <= found[0][0] + _ALTERNATIVE_MARGIN and (is_other_side or not is_variant):
            kept.append(changes)
    return kept[:_ALTERNATIVES]

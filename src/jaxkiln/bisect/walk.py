"""Narrowing a range of commits down to one: along first parents, then into a merge."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from jaxkiln.bisect.journal import Journal, Point, Step
from jaxkiln.bisect.strategy import Search, Trial
from jaxkiln.bisect.trials import Trials
from jaxkiln.model.findings import Finding
from jaxkiln.source import clone, contents
from jaxkiln.source.contents import Commit
from jaxkiln.store.folder import native_store
from jaxkiln.upstream import native
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)


class WrongEndError(Exception):
    """The good end of the range tested bad, or the bad end tested good."""

    def __init__(self, step: Step) -> None:
        self.step = step


@dataclass(frozen=True)
class Walk:
    """A search in JAX's history, or in XLA's history with JAX fixed at `jax_commit`."""

    git: Git
    trials: Trials
    journal: Journal
    jax_commit: str | None = None
    findings: list[Finding] = field(default_factory=list)

    def first_bad(self, good: str, bad: str) -> list[Commit]:
        """The first bad commit, or all the candidates for it, oldest first."""
        suspects = self._bisect_line(bad, [good])
        while len(suspects) == 1 and len(suspects[0].parents) > 1:
            first, *others = suspects[0].parents
            merged = (p for p in others if not clone.is_ancestor(self.git, p, first))
            if not (branch := next((p for p in merged if self.step(p).verdict == "bad"), None)):
                break
            try:
                suspects = self._bisect_line(branch, [good, first])
            except WrongEndError:  # the branch began bad, so the merge undid a fix
                break
        return suspects

    def step(self, commit: str, lender: str | None = None) -> Step:
        """Test a commit, unless the journal already has its result."""
        point = self._at(commit)
        if done := self.journal.find(point, lender):
            return done
        borrowing = f" on the native wheels of {lender:.9}" if lender else ""
        subject = contents.describe(self.git, commit).subject
        log.info("Trying %s%.9s%s: %s", "XLA " if point.xla else "", commit, borrowing, subject)
        self.journal.add(step := self.trials.run(point, lender))
        log_step(step)
        return step

    def _at(self, commit: str) -> Point:
        return Point(self.jax_commit, commit) if self.jax_commit else Point(commit)

    def _bisect_line(self, bad: str, goods: Sequence[str]) -> list[Commit]:
        """Bisect the first-parent line from `goods` to `bad`, and return the remaining suspects."""
        line = contents.first_parents(self.git, bad, *goods)
        line.insert(0, contents.describe(self.git, (line[0].parents or goods)[0]))
        is_native = self._native_predicate(line[0])
        groups = list(accumulate((int(is_native(commit)) for commit in line[1:]), initial=0))
        log.info("%d commits, %d of them with native changes", len(line) - 1, groups[-1])
        if not (compiles := self.trials.request.may_compile):
            groups = list(range(len(line)))  # every trial costs the same, so the range is halved

        group_of = {commit.id: group for commit, group in zip(line, groups, strict=True)}
        positions = {self._at(commit.id): position for position, commit in enumerate(line)}
        holders: dict[int, str] = {}  # for each built group, a commit whose wheels are stored

        def look_in_store(commit: str) -> None:
            needs_lookup = compiles and group_of[commit] not in holders
            if needs_lookup and self.trials.stored_wheels(self._at(commit)):
                holders[group_of[commit]] = commit

        compiled_at = {entry.commit for _, entry in native_store().entries()}
        for commit in (line[0].id, bad, *(c for c in group_of if c in compiled_at)):
            look_in_store(commit)
        may_borrow = compiles and self.trials.request.project == "jax" and not self.jax_commit
        while True:
            steps = {
                Trial(positions[step.point], group_of[step.lender] if step.lender else None): step
                for step in self.journal.steps
                if step.point in positions and (step.lender is None or step.lender in group_of)
            }
            search = Search(groups, {trial: s.verdict for trial, s in steps.items()}, holders)
            if (trial := search.next_trial(may_borrow=may_borrow)) is None:
                break
            commit = line[trial.position].id
            self.step(commit, None if trial.lender is None else holders[trial.lender])
            if trial.lender is None:
                look_in_store(commit)

        if search.wrong_end is not None:
            raise WrongEndError(steps[Trial(search.wrong_end)])
        for position, verdict in zip(search.bounds, ("good", "bad"), strict=True):
            if search.known.get(Trial(position)) != verdict:
                notice = (
                    f"{line[position].id:.9} could not be tested, and is taken to be {verdict}."
                )
                self.findings.append(Finding("end-not-tested", "warning", notice, ""))
        last_good, first_bad = search.bounds
        return line[last_good + 1 : first_bad + 1]

    def _native_predicate(self, oldest: Commit) -> Callable[[Commit], bool]:
        """A predicate for whether a commit changes the native inputs. Every XLA commit does."""
        if self.jax_commit:
            return lambda _: True
        checkout = contents.read_checkout(self.git, oldest.id, self.trials.request.project)
        return lambda commit: any(native.is_native(file, checkout) for file in commit.files)


def log_step(step: Step) -> None:
    wheels = f", on the published {step.release}" if step.release else ""
    log.info("  %s (%s)%s", step.verdict, step.reason, wheels)

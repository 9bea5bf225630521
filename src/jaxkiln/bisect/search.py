"""bisect: find the first bad JAX commit between two refs, and search XLA if it moves the pin."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from jaxkiln.bazel.watch import Progress
from jaxkiln.bisect.journal import Journal, Point, Step
from jaxkiln.bisect.judge import Criterion
from jaxkiln.bisect.trials import Trials
from jaxkiln.bisect.walk import Walk, WrongEndError, log_step
from jaxkiln.compat.choose import choose_python
from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.config.settings import Effect
from jaxkiln.host.python import running_python
from jaxkiln.model.checkout import XlaPin
from jaxkiln.model.findings import Finding
from jaxkiln.patches import trees, xla
from jaxkiln.source import clone, contents, pinning, revision
from jaxkiln.source.contents import Commit
from jaxkiln.upstream import native
from jaxkiln.util.errors import HostError, InputError
from jaxkiln.util.files import locked, remove
from jaxkiln.util.git import Git

log = logging.getLogger(__name__)

# A journal's file is named by a hash that starts with these values, in this order (format 1).
_HASHED_FIRST = (
    *("python", "cuda", "cudnn", "compute", "toolkit"),
    *("compiler", "bazel_options", "rocm", "enable_xla"),
)
# Left out of that hash: a bisection sets the first two itself, and hashes the patches' contents.
_NOT_HASHED = ("ref", "xla_commit", "patches")


@dataclass(frozen=True)
class NativeChange:
    """The two releases whose published wheels give the good and the bad result."""

    good: str
    bad: str


@dataclass(frozen=True)
class Found:
    """A bisection's result. `jax` and `xla` hold the first bad commit, or all the candidates."""

    jax: Sequence[Commit]
    xla: Sequence[Commit]
    steps: Sequence[Step]
    native_builds: int
    findings: Sequence[Finding]
    native_change: NativeChange | None = None  # if set, no commit is to blame


def bisect(
    request: Request,
    criterion: Criterion,
    good_ref: str,
    bad_ref: str,
    *,
    restart: bool,
    on_progress: Callable[[Progress], None],
) -> Found:
    """Run the bisection, resuming an unfinished one unless `restart` is set."""
    request.require_one_python("bisect")
    request = replace(
        request,
        sources=replace(request.sources, xla_commit=None),
        caches=replace(request.caches, rebuild=False),
    )
    if request.native == "partial":
        log.info("Commits differ in more than patches, so the native wheels are built from source")
        request = replace(request, native="source")
    trees.series_of(request)  # fail early on a malformed patch
    workloads = criterion.workloads(request.project)
    ends = [
        pinning.resolve_without_lock(
            replace(request, native="source", sources=replace(request.sources, ref=r))
        )
        for r in (good_ref, bad_ref)
    ]
    good, bad, git = ends[0].base, ends[1].base, ends[1].git
    if not request.may_compile:
        request = _for_published_wheels(request, ends[1])
    if not _is_forward_range(git, good, bad):
        raise InputError(
            "bad-range",
            f"No commits lead from {good_ref} to {bad_ref}.",
            remedy="give --good the earlier commit, and use a source that has the history between "
            "them. To find a fix, invert the test so that it fails once the fix is in.",
        )

    folder = paths.make_workdir(request).root / "bisect"
    file = folder / f"{_journal_name(request, criterion, good)}.json"
    with locked(folder, f"a bisection of the profile {request.profile}"):
        if restart:
            file.unlink(missing_ok=True)
        trials = Trials(request, criterion, folder / "scratch", on_progress)
        walk = Walk(git, trials, Journal(file, workloads))
        if walk.journal.steps:
            log.info("Carrying on after %d steps; --restart forgets them", len(walk.journal.steps))
        try:
            for_baseline = bool(criterion.benchmark) and trials.make_baseline(Point(good))
            in_jax = walk.first_bad(good, bad)
            in_xla, steps = list[Commit](), list[Step]()
            change = None
            if not request.may_compile:
                change, steps = _native_change(walk, in_jax)
            elif len(in_jax) == 1:
                in_xla = _bisect_xla(walk, in_jax[0])
        except WrongEndError as wrong:
            file.unlink()  # drop the results: the user will most likely correct the test
            raise _wrong_end_error(wrong.step) from None
        finally:
            remove(trials.folder)
        file.unlink(missing_ok=True)
    builds = for_baseline + sum(step.compiled for step in walk.journal.steps)
    steps = [*walk.journal.steps, *steps]
    return Found([] if change else in_jax, in_xla, steps, builds, walk.findings, change)


def _for_published_wheels(request: Request, newest: pinning.Pinned) -> Request:
    """Take every commit from git and run all on one Python, so that only JAX differs."""
    checkout = revision.as_built(request, contents.read_checkout(newest.git, newest.base, "jax"))
    python = request.tools.python or choose_python(None, running_python(), checkout)[0].version
    return replace(
        request,
        sources=replace(request.sources, source=newest.source),
        tools=replace(request.tools, python=python),
    )


def _native_change(
    walk: Walk, suspects: Sequence[Commit]
) -> tuple[NativeChange | None, list[Step]]:
    """Check whether a change of published wheels, and not a commit, explains the failure.

    If the last good and the first bad commit ran on different wheels, retry them on the same
    wheels. The commit is blamed only if their results still differ. Returns the change, if it is to
    blame, and the extra steps.
    """
    ends = (suspects[0].parents or (suspects[0].id,))[0], suspects[-1].id
    good, bad = (walk.step(commit) for commit in ends)
    if not (good.release and bad.release) or good.release == bad.release:
        return None, []
    steps = []
    for step, release in ((bad, good.release), (good, bad.release)):
        log.info("Trying %.9s on the published %s", step.commit, release)
        steps.append(crossed := walk.trials.run(step.point, release=release))
        log_step(crossed)
        if crossed.verdict == step.verdict:
            return None, steps
        if crossed.verdict != "skip":
            break
    else:
        notice = "The commits on either side could not be tested on the same wheels."
        remedy = "the fault may also be in the Python there, which the source bisection covers."
        walk.findings.append(Finding("wheels-not-compared", "warning", notice, remedy))
    return NativeChange(good.release, bad.release), steps


def _is_forward_range(git: Git, good: str, bad: str) -> bool:
    """Whether the commits share history, and `bad` is not an ancestor of `good`."""
    return git.attempt("merge-base", good, bad).ok and not clone.is_ancestor(git, bad, good)


def _journal_name(request: Request, criterion: Criterion, good: str) -> str:
    """A hash of all that the verdicts depend on. It omits the range, so that can be changed."""
    test = [asdict(replace(criterion, budget=None)), criterion.scripts()]
    values = {**vars(request.gpu), **vars(request.tools)}
    settings = [str(values[name]) for name in _HASHED_FIRST]
    settings += [] if request.may_compile else [request.native]
    changed = request.changed_settings(Effect.AS_GIVEN, Effect.RESOLVED, Effect.LOCAL)
    settings += [f"{n}={v}" for n, v in changed.items() if n not in (*_HASHED_FIRST, *_NOT_HASHED)]
    series = [patch.content.hex() for patch in trees.series_of(request)]
    return native.digest([test, criterion.benchmark and good, settings, series])[:16]


def _bisect_xla(in_jax: Walk, culprit: Commit) -> list[Commit]:
    """If `culprit` moves the XLA pin, bisect XLA between the two pins."""

    def give_up(problem: str, remedy: str = "") -> list[Commit]:
        notice = f"{culprit.id:.9} moves the XLA pin, but {problem}"
        in_jax.findings.append(Finding("xla-not-searched", "warning", notice, remedy))
        return []

    project = in_jax.trials.request.project
    commits = (culprit.parents or (culprit.id,))[0], culprit.id
    before, after = (contents.read_checkout(in_jax.git, c, project).xla for c in commits)
    if not (before and after) or (old := before.pin).commit == (new := after.pin).commit:
        return []
    log.info("%.9s is JAX's first bad commit, and moves the XLA pin", culprit.id)
    git = clone.open_clone("xla")
    source = in_jax.trials.request.sources.xla_source or xla.repository_url(new)
    try:
        for pin in (new, old):
            xla.fetch_pinned_commit(git, replace(after, pin=pin), source, offline=False)
    except (HostError, InputError) as error:
        remedy = "run the same command with --xla-source=CLONE; what was compiled is kept."
        return give_up(f"XLA's history is not available. {error.message}", remedy)
    if not _is_forward_range(git, old.commit, new.commit):
        return give_up(f"not forward: from {old.commit:.9} to {new.commit:.9}.")

    walk, journal = replace(in_jax, git=git, jax_commit=culprit.id), in_jax.journal
    journal.infer(Point(culprit.id, new.commit), like=Point(culprit.id))
    if _moves_only_the_pin(in_jax.git, culprit, old, new):
        journal.infer(Point(culprit.id, old.commit), like=Point(commits[0]))
    try:
        if walk.step(old.commit).verdict != "bad":
            return walk.first_bad(old.commit, new.commit)
    except WrongEndError:
        pass
    return give_up("it is bad with the earlier XLA too: the cause is among its other changes.")


def _moves_only_the_pin(git: Git, commit: Commit, old: XlaPin, new: XlaPin) -> bool:
    def moved(text: str) -> str:
        return text.replace(old.commit, new.commit).replace(old.sha256 or "", new.sha256 or "")

    return all(
        moved(contents.read_text(git, commit.parents[0], file))
        == contents.read_text(git, commit.id, file)
        for file in commit.files
    )


def _wrong_end_error(step: Step) -> InputError:
    was = "good" if step.verdict == "bad" else "bad"
    remedy = f"read {step.log or 'the results above'}, and correct the test or --{was}."
    if step.release:
        remedy += f" It ran on the published {step.release}; --native=source builds its own wheels."
    return InputError(
        "bad-range",
        f"{step.commit:.9} was taken to be {was}, but it is {step.verdict} ({step.reason}).",
        remedy=remedy,
    )

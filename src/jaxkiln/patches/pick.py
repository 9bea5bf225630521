"""`patch.pick`: a commit or a pull request as a new patch, merged onto the pinned tree."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.model.patch import PATCH_FORMAT, Conflict, Patch, escape_controls
from jaxkiln.patches import trees
from jaxkiln.patches.apply import apply_series
from jaxkiln.patches.folder import add_patch
from jaxkiln.patches.merge import merge_trees
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.rewrite import writable_folder
from jaxkiln.patches.unpackaged import changes_no_wheel
from jaxkiln.source import clone, contents, pinning, prebuilt
from jaxkiln.source.pinning import Pinned
from jaxkiln.util.errors import InputError, StepError, list_files
from jaxkiln.util.git import Git
from jaxkiln.util.secrets import public_source

log = logging.getLogger(__name__)

_MOST_SUGGESTED = 5
_LONGEST_NAME = 50


@dataclass(frozen=True)
class Picked:
    file: Path | None  # None if the tree has the change already
    commit: str
    subject: str
    left_out: tuple[str, ...]  # files that no wheel holds, whose changes do not fit the tree


@dataclass(frozen=True)
class _Wanted:
    """The change from `base` to `head`. `title` is the commit whose message describes it."""

    base: str
    head: str
    title: str
    origin: str


def pick(request: Request, *, commit: str | None, pr: int | None, name: str | None) -> Picked:
    """Write the commit, or else the pull request, as the last patch of the series."""
    source = pinning.wanted(request).source
    pinned, series = _pinned(request), trees.series_of(request)
    git, version = pinned.git, pinned.lock.version
    wanted = _commit(git, source, commit) if commit else _pull_request(git, source, pr or 0)
    subject = escape_controls(contents.describe(git, wanted.title).subject)

    built_from = trees.patch_trees(request, pinned, series, quiet=True).main.record.tree
    start, onto, unpacked = pinned.base, built_from, set[str]()
    if pinned.lock.archive:
        # Merge onto the release's own commit, so that the hunks for its tests fit too.
        if release := prebuilt.release_commit(
            replace(pinned, source=source), version, offline=False
        ):
            start, onto = release, _with_series(git, release, series, version)
            unpacked = git.entries(onto).keys() - git.entries(built_from).keys()
        else:
            log.warning(
                "The source has no tag jax-v%s, so the change's tests are left out.", version
            )

    def is_optional(path: str) -> bool:
        if path.startswith("jax/") and path in unpacked:
            return True
        return request.project == "jax" and changes_no_wheel(path, version)

    merged = merge_trees(git, wanted.base, wanted.head, onto, is_optional=is_optional)
    if merged.conflicts:
        raise _conflict_error(git, wanted, start, merged.conflicts, pinned)
    # Upstream leaves a few modules out of its archives, and a build could not apply their hunks.
    changed = git.names("diff-tree", "-r", "--name-only", "--no-renames", onto, merged.tree)
    modules = [
        path
        for path in changed
        if path.startswith("jax/") and path in unpacked and not changes_no_wheel(path, version)
    ]
    tree, left_out = _with_files_of(git, merged.tree, onto, modules), (*merged.left_out, *modules)
    if left_out:
        log.warning("Left out, as no wheel has them and they do not fit: %s", list_files(left_out))
    if git.resolve(f"{tree}^{{tree}}") == git.resolve(f"{onto}^{{tree}}"):
        return Picked(None, wanted.head, subject, left_out)

    content = _preamble(git, wanted, subject) + git.diff(onto, tree)
    name = name or _name_from(subject, wanted.head)
    patch = parse_patch(Path(f"{name}.patch"), request.project, content)
    trees.patch_trees(request, pinned, [*series, patch], quiet=True)  # refuse what no build takes
    with paths.locked_workdir(request, "an edit of the patches"):
        folder = writable_folder(trees.patches_folder(request))
        file = add_patch(folder, request.project, name, series, content)
    return Picked(file, wanted.head, subject, left_out)


def _pinned(request: Request) -> Pinned:
    """The profile's sources. --source names where the change is, and may lack the pinned commit."""
    if request.sources.source and not pinning.takes_archive(request, pinning.wanted(request)):
        with suppress(InputError):
            return pinning.resolve_without_lock(request)
    return pinning.resolve_without_lock(
        replace(request, sources=replace(request.sources, source=None))
    )


def _fetch(git: Git, source: str, ref: str, remedy: str) -> str:
    try:
        commit = clone.fetch(git, source, ref)
    except InputError as error:
        if error.cause != "unknown-ref":
            raise
        raise InputError(error.cause, error.message, remedy=remedy) from error
    clone.download_missing(git, source, commit)
    return commit


def _commit(git: Git, source: str, ref: str) -> _Wanted:
    head = _fetch(git, source, ref, "check --commit, or give --source the fork that has it.")
    return _Wanted(_parent(git, source, head), head, head, _origin(source, "commit", head))


def _pull_request(git: Git, source: str, number: int) -> _Wanted:
    """All its commits as one change, from where it branched off the source's main branch."""
    remedy = "check --pr. A plain clone has no pull requests: give --source the URL, or a mirror."
    head, origin = _fetch(git, source, f"refs/pull/{number}/head", remedy), f"{number}"
    try:
        main = clone.fetch(git, source, "main")
    except InputError:
        main = _fetch(git, source, "HEAD", "give --commit in place of --pr.")
    if clone.is_ancestor(git, head, main):  # it was merged, so look at main as it was before
        since = git.text("rev-list", "--first-parent", main, "--not", f"{head}^@").split()
        holding = {head, *git.text("rev-list", "--ancestry-path", f"{head}..{main}").split()}
        main = _parent(git, source, [commit for commit in since if commit in holding][-1])
    if not (base := git.attempt("merge-base", main, head).text):
        problem = f"Pull request {number} shares no history with the source's main branch."
        raise InputError("bad-range", problem, remedy="give --source a clone that is not shallow.")
    clone.download_missing(git, source, base)
    own = git.text("rev-list", "--no-merges", f"{base}..{head}").split()
    return _Wanted(base, head, own[-1] if own else head, _origin(source, "pull", origin))


def _parent(git: Git, source: str, commit: str) -> str:
    if not (parent := git.resolve(f"{commit}^1")):
        raise InputError(
            "bad-range",
            f"The source has no parent of {commit:.9}, so what that commit changes is unknown.",
            remedy="give --source a clone that is not shallow, or pick a later commit.",
        )
    clone.download_missing(git, source, parent)
    return parent


def _origin(source: str, kind: str, name: str) -> str:
    """A link on a public forge. A private address stays out of the patch, which may be shared."""
    if (public := public_source(source)) and public.startswith("https://"):
        return f"{public.removesuffix('.git')}/{kind}/{name}"
    return f"{'pull request' if kind == 'pull' else kind} {name}"


def _with_series(git: Git, commit: str, series: Sequence[Patch], version: str) -> str:
    """The commit with the series on it. Hunks that no wheel needs are left out on a conflict."""
    context, tree = trees.patch_context(git, commit, version, prebuilt=False), commit
    for patch in (patch for patch in series if patch.project == "jax"):
        done = apply_series(git, tree, [patch], context, keep_going=True)
        if done.results[0].conflicts:
            needed = patch.only(lambda path: not changes_no_wheel(path, version))
            done = apply_series(git, tree, [needed], context, keep_going=True)
        tree = done.tree
    return tree


def _with_files_of(git: Git, tree: str, other: str, files: Collection[str]) -> str:
    entries = git.entries(other)
    with git.staging(tree) as index:
        index.update_index([f"{entries[path]}\t{path}" for path in files], "--index-info")
        return index.write_tree()


def _preamble(git: Git, wanted: _Wanted, subject: str) -> bytes:
    about = git.output("log", "-1", "--format=%an%n%ad%n%b", "--date=short", wanted.title)
    author, date, *body = map(escape_controls, about.decode(errors="replace").rstrip().splitlines())
    headers = {"Subject": subject, "Author": author, "Date": date, "Origin": wanted.origin}
    headers |= {"Upstream": wanted.head, "Patch-Format": str(PATCH_FORMAT)}
    lines = [f"{name}: {value}" for name, value in headers.items()]
    if body:  # quoted, so that no line of it is read as a header or as a part of the diff
        lines += ["", *(f"> {line}".rstrip() for line in body)]
    return "\n".join([*lines, "", ""]).encode()


def _name_from(subject: str, commit: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", subject.lower())).lstrip("0123456789-")
    if len(words) > _LONGEST_NAME:
        words = words[: _LONGEST_NAME + 1].rpartition("-")[0]
    return f"{words}-{commit:.7}" if words else f"commit-{commit:.7}"


def _conflict_error(
    git: Git, wanted: _Wanted, start: str, conflicts: Sequence[Conflict], pinned: Pinned
) -> StepError:
    earlier = _earlier_commits(git, wanted, start, [conflict.file for conflict in conflicts])
    message = f"Conflict: {wanted.origin} does not fit {pinning.describe(pinned.lock)}."
    message += "".join(f"\n  {conflict}" for conflict in conflicts)
    remedy = "your own patches or a newer pin differ there. Make the change by hand: see `patch`."
    if earlier:
        message += "\nIt probably needs these earlier commits, which changed the same lines:"
        message += "".join(f"\n  {c.id:.9} {escape_controls(c.subject)}" for c in earlier)
        remedy = (
            f"pick those first, starting with `patch.pick --commit={earlier[0].id:.12}`; or move "
            "to a newer release with `upgrade`."
        )
    details = {
        "conflicts": [asdict(conflict) for conflict in conflicts],
        "needs": [{"commit": commit.id, "subject": commit.subject} for commit in earlier],
    }
    return StepError("patch-conflict", message, remedy=remedy, details=details)


def _earlier_commits(
    git: Git, wanted: _Wanted, start: str, files: Sequence[str]
) -> list[contents.Commit]:
    """The commits after `start` that last changed the lines around the change, oldest first."""
    since = ("--no-merges", wanted.base, "--not", start, "--", *files)
    candidates = git.attempt("rev-list", "--reverse", *since).text.split()
    blamed = Counter[str]()
    for file in files:
        diff = git.attempt("diff-tree", "-r", "-U1", wanted.base, wanted.head, "--", file).text
        ranges = re.findall(r"^@@ -([1-9]\d*)(?:,(\d+))?", diff, re.MULTILINE)
        lines = [f"-L{first},+{count or 1}" for first, count in ranges if count != "0"]
        blame = git.attempt("blame", "-ls", *lines, f"{start}..{wanted.base}", "--", file)
        blamed.update(line[:40] for line in blame.text.splitlines() if line[:40] in candidates)
    likely = [commit for commit, _ in blamed.most_common(_MOST_SUGGESTED)]
    likely = likely or candidates[-_MOST_SUGGESTED:]  # blame cannot see lines that were deleted
    return [contents.describe(git, commit) for commit in candidates if commit in likely]

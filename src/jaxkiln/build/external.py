"""Having Bazel fetch the external repositories that patches are for.

Only Bazel can say what a repository holds, so it analyses the build in a scratch folder, without
those patches. The repositories are kept as commits, and are fetched again only when something that
may declare them has changed. The profile's own work trees and output base are not touched.
"""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from jaxkiln.bazel import queries, rehearsal
from jaxkiln.bazel.leftovers import stop_all, stopping_leftovers
from jaxkiln.build import commands
from jaxkiln.build.bazel_session import bazel_command, bazel_session, no_build_started, rehearse
from jaxkiln.build.compilation import secrets_of
from jaxkiln.build.facts import Facts
from jaxkiln.build.gather import gather_facts, sources_of
from jaxkiln.build.plan import plan_build
from jaxkiln.build.runner import CommandFailedError, Runner
from jaxkiln.build.tools import provide_tools
from jaxkiln.config import paths, tables
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe, probe_for
from jaxkiln.model.checkout import Sources
from jaxkiln.model.findings import combined_error
from jaxkiln.model.kinds import EXTERNAL, Project, repository_of
from jaxkiln.model.plan import Plan
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches import external, trees
from jaxkiln.patches.external import Snapshot
from jaxkiln.patches.trees import Patched
from jaxkiln.source.contents import list_entries
from jaxkiln.source.worktree import WorkTree
from jaxkiln.upstream import native, repositories
from jaxkiln.upstream.xla_pin import MODULE_FILE
from jaxkiln.util.command import Command
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import empty_folder, locked, remove
from jaxkiln.util.text import did_you_mean

log = logging.getLogger(__name__)

_USER_RC = ".bazelrc.user"


def fetch(
    request: Request, patched: Patched, projects: Sequence[Project]
) -> Mapping[Project, Snapshot]:
    """The snapshots of those repositories. Bazel runs unless all of them are remembered."""
    if not request.may_compile:
        problem = f"{repository_of(projects[0])} is not used when the native wheels are prebuilt."
        raise InputError("native-patch-needs-source", problem, remedy="add --native=source.")
    probe = probe_for(request, dry_run=False)
    facts = _facts_for_fetching(request, sources_of(request, patched), probe, dry_run=False)
    if found := _remembered(facts, patched, projects):
        return found
    plan, work = _plan(facts, probe, dry_run=False), facts.work
    if error := combined_error(plan.findings):
        raise error
    with _scratch_trees(facts, patched) as runner:
        names = ", ".join(map(repository_of, projects))
        log.info("Having Bazel fetch %s. Log: %s", names, runner.log_file)
        failure = _analyse(facts, plan, runner)
        folders = _find(projects, facts, failure)
        declarations = _declarations(facts, patched)
        return {
            project: external.take_snapshot(project, declarations, folder, work.output_base)
            for project, folder in folders.items()
        }


def with_remembered(request: Request, patched: Patched, probe: Probe, *, dry_run: bool) -> Patched:
    """Try the external patches, if that needs no Bazel."""
    if not (projects := patched.unfetched):
        return patched
    sources = sources_of(request, patched, offline=dry_run)
    facts = _facts_for_fetching(request, sources, probe, dry_run=dry_run)
    return trees.with_external(request, patched, _remembered(facts, patched, projects))


def planned_commands(facts: Facts, probe: Probe) -> tuple[Command, ...]:
    """What `fetch` would run, for a dry run."""
    facts = _facts_for_fetching(facts.request, facts.sources, probe, dry_run=True)
    steps = _plan(facts, probe, dry_run=True).compile
    assert steps
    return (*steps.prepare, *steps.configure, steps.rehearsal, commands.fetch_repositories(steps))


def _facts_for_fetching(
    request: Request, sources: Sources, probe: Probe, *, dry_run: bool
) -> Facts:
    """The facts of a full, local build without the external patches, in the scratch folder."""
    caches = replace(request.caches, remote_cache=None, remote_executor=None)
    # Fetching compiles nothing, and it is how a user gets the files to fix a known conflict.
    allowed = (*request.tools.allow_conflicts, *tables.conflicts().refusing_ids)
    tools = replace(request.tools, allow_conflicts=allowed)
    request = replace(request, native="source", caches=caches, tools=tools)
    others = tuple(patch for patch in sources.patches if not repository_of(patch.project))
    facts = gather_facts(request, replace(sources, patches=others), probe, dry_run=dry_run)
    return replace(facts, work=replace(facts.work, root=facts.work.fetching))


def _plan(facts: Facts, probe: Probe, *, dry_run: bool) -> Plan:
    toolchain = provide_tools(facts, probe, compiles=True, dry_run=dry_run)[0]
    return plan_build(facts, toolchain, has_jax_wheel=True)


def _declarations(facts: Facts, patched: Patched) -> str:
    """A digest of all that decides what the repositories hold: the key, without plain source."""
    entries = list_entries(patched.main.git, patched.main.record.tree)
    files = {path: e for path, e in entries.items() if not repositories.is_only_compiled(path)}
    to_xla = [
        patch
        for patch in native.applied(patched.results)
        if patch.project == "xla" and not all(map(repositories.is_only_compiled, patch.files))
    ]
    narrowed = {
        "sources": native.tree_digest(files, patched.checkout),
        "xla_patches": native.series_digest(to_xla),
    }
    return native.digest({**facts.key_inputs, **narrowed})


def _remembered(
    facts: Facts, patched: Patched, projects: Sequence[Project]
) -> dict[Project, Snapshot]:
    """The snapshots of all those repositories, or of none."""
    if not facts.is_cacheable:  # Bazel reads a folder that may have changed
        return {}
    declarations = _declarations(facts, patched)
    found = {p: known for p in projects if (known := external.remembered(p, declarations))}
    return found if len(found) == len(projects) else {}


@contextmanager
def _scratch_trees(facts: Facts, patched: Patched) -> Iterator[Runner]:
    """Check out the patched trees in the scratch folder, and remove it afterwards."""
    work, own = facts.work, paths.make_workdir(facts.request)
    with locked(work.root, "a fetch of Bazel's repositories"):
        try:
            if work.root.exists():  # an earlier fetch was killed
                stop_all(work.root)
            remove(work.output_base)  # a new one holds exactly the repositories of this build
            empty_folder(work.root)
            work.stage.mkdir()
            for project, tree in patched.trees.items():
                WorkTree(work.tree(project)).check_out(tree.git, tree.record)
            with suppress(FileNotFoundError):
                shutil.copyfile(own.source / _USER_RC, work.source / _USER_RC)
            log_file = paths.new_log(f"{facts.request.profile}-fetch")
            log_file.parent.mkdir(exist_ok=True)
            with stopping_leftovers(work.root):
                yield Runner(facts.request, work.root, log_file)
        finally:
            remove(work.output_base)
            remove(work.root)


def _analyse(facts: Facts, plan: Plan, runner: Runner) -> CommandFailedError | None:
    """Have Bazel analyse the build. A failure is returned, since a patch may be the cure for it."""
    steps, failure = plan.compile, None
    assert steps
    runner = replace(runner, secrets=secrets_of(facts, steps))
    with bazel_session(plan, steps, facts.work, runner):
        try:
            for command in steps.configure:
                runner.run(command, "configure")
        except CommandFailedError as error:
            raise error.explained() from None
        if not (calls := rehearsal.merge_by_options(rehearse(plan, steps, facts.work, runner))):
            raise no_build_started(runner)
        for call in calls:
            try:
                runner.run(bazel_command(steps, call, *queries.fetch_all(call.targets)), "Bazel")
            except CommandFailedError as error:
                failure = failure or error
    return failure


def _find(
    projects: Sequence[Project], facts: Facts, failure: CommandFailedError | None
) -> dict[Project, Path]:
    """The folder that Bazel has fetched each repository into."""
    fetched, xla = _fetched(facts.work), facts.sources.checkout.xla
    module_files = (folder / MODULE_FILE for folder in (facts.work.source, *fetched.values()))
    texts = [file.read_text("utf-8", "replace") for file in module_files if file.is_file()]
    uses_bzlmod = any(repositories.short_name(name) != name for name in fetched)
    names = repositories.names_of(fetched, texts if uses_bzlmod else [])
    found: dict[Project, Path] = {}
    for project in projects:
        name = repository_of(project)
        if name not in names:
            raise failure.explained() if failure else _unknown_repository(name, names)
        canonical, *others = names[name]
        if others:
            problem = f"Several of Bazel's repositories are called {name}."
            raise _wrong_folder(problem, f"rename {project} to one of {', '.join(names[name])}.")
        if xla and repositories.short_name(canonical) == xla.bazel_name:
            raise _wrong_folder(f"{name} is XLA itself.", "use patches/xla/ and `patch --xla`.")
        found[project] = fetched[canonical]
    return found


def _fetched(work: Workdir) -> dict[str, Path]:
    """The complete repositories. Bazel writes a marker for each that is not just a link."""
    return {
        folder.name: folder
        for folder in sorted(work.output_base.glob("external/*"))
        if folder.is_dir()
        and (folder.is_symlink() or folder.with_name(f"@{folder.name}.marker").exists())
    }


def _unknown_repository(name: str, names: Mapping[str, Sequence[str]]) -> InputError:
    known = sorted(each for each in names if repositories.short_name(each) == each)
    containing = [each for each in known if name.lower() in each.lower()]
    hint = f" Did you mean {' or '.join(containing[:3])}?" if containing else ""
    return InputError(
        "unknown-repository",
        f"This build uses no Bazel repository called {name}.{hint or did_you_mean(name, known)}",
        remedy=f"name the folder in patches/{EXTERNAL}/ like the repository. If the patches are "
        "for other versions, give them an Applies-To header; if for other settings, such as a "
        "GPU's, keep them in a folder that only that profile names as `patches`.",
        details={"repositories": known},
    )


def _wrong_folder(problem: str, remedy: str) -> InputError:
    return InputError("misplaced-patch", problem, remedy=remedy)

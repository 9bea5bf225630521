"""The stages up to the plan, which a real build, a dry run and a bundle all share."""

from dataclasses import dataclass, replace

from jaxkiln.bazel.watch import require_disk
from jaxkiln.build import external
from jaxkiln.build.bases import facts_with_base
from jaxkiln.build.checks import check_missing_files
from jaxkiln.build.facts import Facts
from jaxkiln.build.gather import refuse_early, sources_of
from jaxkiln.build.plan import plan_build
from jaxkiln.build.tools import provide_tools
from jaxkiln.build.wheel_cache import Cached
from jaxkiln.config import paths
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe, probe_for
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.model.plan import Plan
from jaxkiln.patches import trees
from jaxkiln.patches.trees import Patched
from jaxkiln.source import pinning


@dataclass(frozen=True)
class Prepared:
    patched: Patched
    facts: Facts
    probe: Probe


def prepare(request: Request) -> Prepared:
    """Pin, patch and run preflight. No work tree changes yet."""
    return Preparation(request).for_python(request)


class Preparation:
    """The stages that do not depend on the Python. They run once, so all sets have one commit."""

    def __init__(self, request: Request) -> None:
        self._series = trees.series_of(request)
        self._probe = probe_for(request, dry_run=False)
        refuse_early(request, self._series, self._probe, dry_run=False)
        require_disk(paths.home().root)
        self._pinned = pinning.resolve_and_lock(request)
        self._patched: Patched | None = None
        if not request.may_compile:  # while the patches are applied
            names = ("jaxlib", "jax_cuda*") if request.gpu.cuda else ("jaxlib",)
            wheels = (f"{name}-{self._pinned.lock.version}-*.whl" for name in names)
            Index(index_settings(request)).hash_ahead(*wheels)

    def for_python(self, request: Request) -> Prepared:
        """Patch, and run preflight. `request` may differ from the first only in its Python."""
        # With prebuilt wheels, a patch may be applied to a file from this Python's jaxlib.
        if self._patched is None or not request.may_compile:
            self._patched = trees.patch_trees(request, self._pinned, self._series)
        patched = external.with_remembered(request, self._patched, self._probe, dry_run=False)
        return _prepared(request, patched, self._probe)


def with_external_trees(prepared: Prepared) -> Prepared:
    """Try the external patches that are still untried. Bazel fetches their repositories."""
    request, patched = prepared.facts.request, prepared.patched
    if not patched.unfetched:
        return prepared
    snapshots = external.fetch(request, patched, patched.unfetched)
    return _prepared(request, trees.with_external(request, patched, snapshots), prepared.probe)


def as_applied(prepared: Prepared) -> Prepared | None:
    """Count the untried external patches as applied, as a stored set with this key has them.

    A key lists only patches that did apply. But it does not hash Applies-If, so a patch with that
    header must be tried, and the result is None.
    """
    patched, facts = prepared.patched, prepared.facts
    untried, pairs = patched.untried, zip(patched.series, patched.results, strict=True)
    if any(patch.headers.applies_if for patch, result in pairs if result in untried):
        return None
    results = tuple(replace(r, reason="") if r in untried else r for r in patched.results)
    trees.report_states([result for result in results if result.project in patched.unfetched])
    facts = replace(facts, sources=replace(facts.sources, patches=results))
    return Prepared(replace(patched, results=results), facts, prepared.probe)


def _prepared(request: Request, patched: Patched, probe: Probe) -> Prepared:
    facts = facts_with_base(request, sources_of(request, patched), patched, probe, dry_run=False)
    return Prepared(patched, facts, probe)


def make_plan(
    facts: Facts, patched: Patched | None, probe: Probe, cached: Cached, *, dry_run: bool
) -> Plan:
    """Plan the work that is not `cached`. `patched` is None in a dry run without the source."""
    compiles = facts.needs_bazel and cached.native is None
    source_findings = check_missing_files(patched, compiles=compiles) if patched else ()
    toolchain, tool_findings = provide_tools(facts, probe, compiles=compiles, dry_run=dry_run)
    return plan_build(
        facts.with_findings([*cached.findings, *source_findings, *tool_findings]),
        toolchain,
        stored=cached.native.entry if cached.native else None,
        has_jax_wheel=bool(cached.jax or cached.similar_jax),
    )

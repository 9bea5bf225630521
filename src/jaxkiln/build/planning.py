"""The stages up to the plan, which a real build, a dry run and a bundle all share."""

from dataclasses import dataclass

from jaxkiln.bazel.watch import require_disk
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
        refuse_early(request, self._series, self._probe)
        require_disk(paths.home().root)
        self._pinned = pinning.resolve_and_lock(request)
        self._patched: Patched | None = None

    def for_python(self, request: Request) -> Prepared:
        """Patch, and run preflight. `request` may differ from the first only in its Python."""
        # With prebuilt wheels, a patch may be applied to a file from this Python's jaxlib.
        if self._patched is None or not request.may_compile:
            self._patched = trees.patch_trees(request, self._pinned, self._series)
        patched, probe = self._patched, self._probe
        sources = sources_of(request, patched)
        facts = facts_with_base(request, sources, patched, probe, dry_run=False)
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
        has_jax_wheel=cached.jax is not None,
    )

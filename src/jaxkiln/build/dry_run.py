"""Planning a build without using the network or touching a work tree."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from jaxkiln.build import external, wheel_cache
from jaxkiln.build.bases import facts_with_base
from jaxkiln.build.facts import Facts
from jaxkiln.build.gather import refuse_early, sources_of
from jaxkiln.build.planning import make_plan
from jaxkiln.build.remedies import published_wheels_fit
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe, probe_for
from jaxkiln.model.checkout import Checkout, Feature, Sources
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Project
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import Patch
from jaxkiln.model.plan import Plan
from jaxkiln.patches import trees, xla
from jaxkiln.patches.on_prebuilt import WheelsNotDownloadedError
from jaxkiln.patches.states import PatchContext, expected_state, fits_partial_build
from jaxkiln.source import pinning, revision
from jaxkiln.store.misses import check_repeat
from jaxkiln.upstream import native, releases
from jaxkiln.util.errors import InputError
from jaxkiln.util.git import git_problem


def dry_run(request: Request, original: Manifest | None = None) -> Plan:
    """Plan the build. `original` is the manifest of a build to repeat."""
    series = trees.series_of(request)
    asked = pinning.wanted(request)
    probe = probe_for(request, dry_run=True)
    refuse_early(request, series, probe, dry_run=True)
    no_git = git_problem()
    patched = None
    if not no_git and (pinned := pinning.pinned_offline(request, asked)):
        with suppress(WheelsNotDownloadedError):
            patched = trees.patch_trees(request, pinned, series, offline=True)
    if patched:
        patched = external.with_remembered(request, patched, probe, dry_run=True)
        trees.report_states(patched.untried)
        sources = sources_of(request, patched, offline=True)
    else:
        sources = _sources_from_tables(request, asked, series, probe)

    findings = [
        *sources.findings,
        *_dry_run_notes(request, sources, patched.trees if patched else ()),
    ]
    if no_git:
        findings.insert(0, Finding.of(no_git))
    if not probe.is_live:
        notice = f"This plan is for the host file {request.host or request.profile_host}."
        remedy = "for another machine, give --host what `doctor --json` prints there."
        findings.append(Finding("other-host", "note", notice, remedy))
    sources = replace(sources, findings=tuple(findings))
    facts = facts_with_base(request, sources, patched, probe, dry_run=True)
    facts = facts.with_findings(_faster_ways(facts, series, probe))
    if sources.tree:
        facts = facts.with_findings(check_repeat(original, facts.key_inputs))
    cached = wheel_cache.look_up(facts, offline=True, this_host=probe.is_live)
    plan = make_plan(facts, patched, probe, cached, dry_run=True)
    untried = patched.untried if patched else native.external_patches(sources.patches)
    if plan.compile and untried:
        return replace(plan, fetch_commands=external.planned_commands(facts, probe))
    return plan


def _sources_from_tables(
    request: Request, asked: pinning.Wanted, series: Sequence[Patch], probe: Probe
) -> Sources:
    """Describe sources that have not been fetched, from the table of known releases."""
    prebuilt, is_archive = request.native == "prebuilt", pinning.takes_archive(request, asked)
    ref = pinning.release_version(asked) if is_archive else asked.ref
    known = pinning.known_release(request, replace(asked, ref=ref))
    if known is None and not is_archive:
        raise InputError(
            "unknown-ref",
            f"A dry run uses no network, and {ref!r} is neither fetched nor a known release.",
            remedy="run `pin` or `patch` first, or give --source a local clone.",
        )
    checkout = revision.as_built(request, known.checkout if known else Checkout(ref, ref, ref))
    if request.sources.xla_commit:
        checkout = xla.with_xla_commit(checkout, request.sources.xla_commit)
    is_release = is_archive or bool(known and known.tag)
    given = PatchContext(
        checkout.version,
        prebuilt,
        partial(releases.contains, known),
        from_archive=is_archive,
        partial_would_do=is_release
        and fits_partial_build(series, checkout.version)
        and not request.gpu.rocm
        and not (request.gpu.cuda and probe.system.jetson),
    )
    results = tuple(expected_state(patch, given) for patch in series)
    trees.report_states(results)
    patches = native.series_digest(native.native_patches(results, checkout.version))
    notice = "The source is not fetched yet, so this plan comes from jaxkiln's table of releases."
    finding = Finding(
        "planned-from-tables",
        "note",
        notice,
        "for the exact plan and native key, run the task `patch` first.",
    )
    if request.may_compile and (unread := checkout.unread):
        notice = (
            f"The tables lack the build files of {checkout.title}, so this plan assumes that it "
            f"builds like {unread.stand_in}."
        )
        finding = replace(finding, severity="warning", evidence=notice)
    commit = known.commit if known else asked.locked and asked.locked.commit
    touched = [path for patch in native.applied(results) for path in patch.files]
    lists = revision.hermetic_lists_for(request, checkout, touched=touched)
    inputs = f"{commit or ref} {patches}"
    return Sources(commit or None, checkout, results, inputs, None, lists, (finding,), is_archive)


def _dry_run_notes(
    request: Request,
    sources: Sources,
    available_trees: Collection[Project],
) -> list[Finding]:
    """Notes on what the dry run could not check."""
    notes = []
    expected = native.applied(sources.patches)
    if untried := [patch.name for patch in expected if patch.project not in available_trees]:
        notice = f"These patches could not be tried: {', '.join(untried)}."
        notes.append(
            Finding(
                "patches-not-checked",
                "note",
                notice,
                "the task `patch` fetches their source and tries them.",
            )
        )
    if request.sources.repin and not request.sources.ref:
        notice = f"A real run pins {request.profile_ref.ref} again; this plan is for the last pin."
        notes.append(Finding("will-repin", "note", notice, ""))
    if request.native == "partial":
        notice = (
            "The Bazel commands that follow build.py depend on which libraries the patches affect."
        )
        notes.append(Finding("targets-not-planned", "note", notice, ""))
    return notes


def _faster_ways(facts: Facts, series: Sequence[Patch], probe: Probe) -> list[Finding]:
    """Say that a prebuilt or a partial build would do, if it would also be accepted."""
    request, sources = facts.request, facts.sources
    version = releases.published_version(tables.releases(), sources.commit or "")
    is_special = request.profile_host or request.as_given or request.gpu.rocm
    if request.native != "source" or not version or is_special:
        return []
    if not published_wheels_fit(request, version, facts.checked.python, probe):
        return []
    if not _needs_compiling(request, sources):
        notice = f"No patch changes what the native wheels do, and {version} is a release."
        remedy = f"the published wheels would do: --native=prebuilt --ref={version} takes seconds."
        return [Finding("prebuilt-would-do", "note", notice, remedy)]
    if _suits_partial(request, sources, series):
        notice = f"The patches change only some native libraries, and {version} is a release."
        remedy = "--native=partial would compile only those, with the published wheels' CUDA."
        return [Finding("partial-would-do", "note", notice, remedy)]
    return []


def _suits_partial(request: Request, sources: Sources, series: Sequence[Patch]) -> bool:
    has_own_settings = (
        request.tools.bazel_options or request.sources.xla_commit or request.gpu.compute
    )
    has_wheels = not request.gpu.cuda or Feature.PLUGIN_PAIR in sources.checkout.features
    return (
        has_wheels and not has_own_settings and fits_partial_build(series, sources.checkout.version)
    )


def _needs_compiling(request: Request, sources: Sources) -> bool:
    changing = native.native_patches(sources.patches, sources.checkout.version)
    is_altered = bool(request.tools.bazel_options or request.sources.xla_commit)
    return is_altered or not all(patch.build_fix for patch in changing)

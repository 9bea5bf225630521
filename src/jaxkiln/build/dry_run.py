"""The Plan of a build, without the network and without touching a work tree."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from jaxkiln.build import bases, checks, planning
from jaxkiln.build.wheel_cache import Reuse
from jaxkiln.config import tables
from jaxkiln.host.probes import probe_for
from jaxkiln.model.checkout import Checkout, Feature, Sources
from jaxkiln.model.findings import Finding
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.patch import Patch
from jaxkiln.model.plan import Plan
from jaxkiln.model.request import Request
from jaxkiln.patches import trees, xla
from jaxkiln.patches.on_prebuilt import WheelsNotAtHandError
from jaxkiln.patches.states import NOT_TRIED, Circumstances, expected_state, suit_partial
from jaxkiln.source import pinning, revision
from jaxkiln.store.misses import check_repeat
from jaxkiln.upstream import native, releases
from jaxkiln.util.errors import InputError


def dry_run(request: Request, original: Manifest | None = None) -> Plan:
    series = trees.series_of(request)
    asked = pinning.wanted(request)
    probe = probe_for(request, dry_run=True)
    planning.refuse_early(request, series, probe)
    has_git = shutil.which("git") is not None
    patched = None
    if has_git and (pinned := pinning.pinned_offline(request, asked)):
        with suppress(WheelsNotAtHandError):
            patched = trees.patch_trees(request, pinned, series, offline=True)
    if patched:
        sources = planning.sources_of(request, patched, offline=True)
    else:
        sources = _from_tables(request, asked, series)

    findings = [*sources.findings, *_remarks(request, sources, series)]
    if not has_git:
        findings.insert(0, Finding("tool-missing", "error", "git is not on PATH.", "install git."))
    if not probe.is_live:
        notice = f"This plan is for the host file {request.host or request.meant_for}."
        remedy = "for another machine, give --host what `doctor --json` prints there."
        findings.append(Finding("other-host", "note", notice, remedy))
    sources = replace(sources, findings=tuple(findings))
    planner = bases.planner_for(request, sources, patched, probe, dry_run=True)
    planner.findings += check_repeat(original, planner.inputs) if sources.tree else ()
    reuse = Reuse(planner)
    stored = reuse.native_wheels(offline=True)
    if patched:
        compiles = planner.facts.needs_bazel and stored is None
        planner.findings += checks.check(patched, compiles=compiles)
    return planner.plan(stored.entry if stored else None, has_jax_wheel=bool(reuse.jax_wheel()))


def _from_tables(request: Request, asked: pinning.Wanted, series: Sequence[Patch]) -> Sources:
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
    if request.xla_commit:
        checkout = xla.moved_to(checkout, request.xla_commit)
    is_release = is_archive or bool(known and known.tag)
    given = Circumstances(
        checkout.version,
        prebuilt,
        partial(releases.contains, known),
        partial_would_do=is_release and suit_partial(series, checkout.version) and not request.rocm,
    )
    results = tuple(expected_state(patch, given) for patch in series)
    trees.report_states(results)
    patches = native.series_digest(native.native_patches(results, checkout.version))
    notice = (
        "The source is not at hand, so this plan comes from our tables; its key is provisional."
    )
    finding = Finding("planned-from-tables", "note", notice, "run `patch` first for an exact one.")
    commit = known.commit if known else asked.locked and asked.locked.commit
    touched = [path for patch in native.applied(results) for path in patch.files]
    lists = revision.lists_for(request, checkout, touched=touched)
    inputs = f"{commit or ref} {patches}"
    return Sources(commit or None, checkout, results, inputs, None, lists, (finding,), is_archive)


def _remarks(request: Request, sources: Sources, series: Sequence[Patch]) -> list[Finding]:
    remarks = []
    if untried := [patch.name for patch in sources.patches if patch.reason == NOT_TRIED]:
        notice = f"These patches could not be tried: {', '.join(untried)}."
        remarks.append(Finding("patches-not-checked", "note", notice, "run `patch` to try them."))
    if request.repin and not request.ref:
        notice = f"A real run pins {request.target.ref} again; this plan is for the last pin."
        remarks.append(Finding("will-repin", "note", notice, ""))
    version = releases.published_version(tables.releases(), sources.commit or "")
    is_published = version and not (request.meant_for or request.target_platform or request.rocm)
    if request.native == "source" and is_published and not _needs_compiling(request, sources):
        notice = f"No patch changes what the native wheels do, and {version} is a release."
        remedy = f"the published wheels would do: --native=prebuilt --ref={version} takes seconds."
        remarks.append(Finding("prebuilt-would-do", "note", notice, remedy))
    elif request.native == "source" and is_published and _suits_partial(request, sources, series):
        notice = (
            f"The patches change only some of the native libraries, and {version} is a release."
        )
        remedy = "--native=partial would compile only those, with the published wheels' CUDA."
        remarks.append(Finding("partial-would-do", "note", notice, remedy))
    if request.native == "partial":
        notice = (
            "The Bazel commands that follow build.py depend on what Bazel says the patches reach."
        )
        remarks.append(Finding("targets-not-planned", "note", notice, ""))
    return remarks


def _suits_partial(request: Request, sources: Sources, series: Sequence[Patch]) -> bool:
    has_own_settings = request.bazel_options or request.xla_commit or request.compute
    has_wheels = not request.cuda or Feature.PLUGIN_PAIR in sources.checkout.features
    return has_wheels and not has_own_settings and suit_partial(series, sources.checkout.version)


def _needs_compiling(request: Request, sources: Sources) -> bool:
    changing = native.native_patches(sources.patches, sources.checkout.version)
    is_altered = bool(request.bazel_options or request.xla_commit)
    return is_altered or not all(patch.build_fix for patch in changing)

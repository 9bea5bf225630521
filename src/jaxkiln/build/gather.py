"""Gathering the Facts of a build from its sources and its host."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from jaxkiln.build.facts import Facts, is_cacheable, is_tuned_to_cpu, key_inputs
from jaxkiln.build.preflight import all_problems, apply_rules
from jaxkiln.build.published_cuda import with_published_cuda
from jaxkiln.build.remedies import preflight, touched_by
from jaxkiln.config import paths, tables
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe, check_machine_kind
from jaxkiln.model.checkout import Sources
from jaxkiln.model.findings import Finding, Problems, errors
from jaxkiln.model.patch import Patch
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches.trees import Patched
from jaxkiln.source import revision
from jaxkiln.source.contents import list_entries
from jaxkiln.upstream import checkout, native
from jaxkiln.upstream.user_settings import UserSettings
from jaxkiln.util.secrets import is_masked


def refuse_early(request: Request, series: Sequence[Patch], probe: Probe, *, dry_run: bool) -> None:
    """Refuse a request that the data tables show to be invalid, before fetching the source."""
    Problems.in_host(*check_machine_kind(request, probe)).raise_errors()
    gpu, sources = request.gpu, request.sources
    if request.native == "partial":  # it takes its CUDA settings from the base
        return
    if not (request.may_compile or gpu.cuda or gpu.rocm):
        return
    if sources.xla_commit or revision.locate(request):
        return
    may_differ = (sources.repin and not sources.ref) or any(
        path in checkout.FILES for patch in series for path in patch.files
    )
    known = None if may_differ else revision.look_up(request, series)
    request, _ = with_published_cuda(request, known.checkout if known else None, probe)
    touched = touched_by(series, known)
    problems = apply_rules(request, known, probe, touched).problems
    # The tree decides which tools a host needs, except that published wheels need none.
    of_host = not (dry_run or request.may_compile)
    if errors(problems.all if of_host else problems.of_request):
        checked = preflight(request, known, probe, touched)
        all_problems(request, checked, probe).raise_errors(of_host=of_host)


def sources_of(request: Request, patched: Patched, *, offline: bool = False) -> Sources:
    """Describe the patched trees, including the digest of their native inputs."""
    main, lock, lists = patched.main, patched.pinned.lock, None
    if request.gpu.cuda:
        lists = revision.hermetic_lists_for(
            request,
            patched.checkout,
            trees={name: (tree.git, tree.record.tree) for name, tree in patched.trees.items()},
            touched=[path for patch in native.applied(patched.results) for path in patch.files],
            may_download=not offline,
        )
    return Sources(
        lock.commit,
        patched.checkout,
        patched.results,
        native.tree_digest(list_entries(main.git, main.record.tree), patched.checkout),
        main.record.tree,
        lists,
        patched.findings,
        from_archive=lock.archive is not None,
        canonical_names=patched.canonical_names,
    )


def gather_facts(
    request: Request, sources: Sources, probe: Probe, *, dry_run: bool, series: Sequence[Patch] = ()
) -> Facts:
    """Run preflight and compute the native key.

    An error in the request always raises. An error in the host raises in a real run, and is a
    finding in a dry run.
    """
    request, findings = _without_masked_options(request)
    if request.tools.target == probe.host.platform:
        request = replace(request, tools=replace(request.tools, target=None))
    known = revision.Revision(sources.commit, sources.checkout, sources.hermetic)
    touched = [path for patch in native.applied(sources.patches) for path in patch.files]
    checked = preflight(request, known, probe, touched)
    if errors(checked.problems.all):
        all_problems(request, checked, probe).raise_errors(of_host=not dry_run)

    sources = replace(sources, checkout=checked.checkout or sources.checkout)
    own = probe.user_settings(request) if request.may_compile else UserSettings()
    if request.may_compile and is_tuned_to_cpu(request, own, sources, series):
        checked = replace(checked, host=replace(checked.host, cpu=probe.cpu()))
    return Facts(
        request=request,
        sources=sources,
        checked=checked,
        user_settings=own,
        work=_workdir(request, probe),
        packages=tables.packages(),
        key_inputs=key_inputs(request, sources, checked, own),
        is_cacheable=is_cacheable(request, checked, own),
        findings=findings,
    )


def _workdir(request: Request, probe: Probe) -> Workdir:
    os = probe.host.os
    return replace(
        paths.workdir(request, probe.home),
        output_root=request.tools.output_root or (Path(os.output_root) if os.output_root else None),
        script_suffix=os.script_suffix,
    )


def _without_masked_options(request: Request) -> tuple[Request, tuple[Finding, ...]]:
    """Drop the options whose values a manifest or a bundle has masked, and warn about them."""
    options, startup = request.tools.bazel_options, request.tools.bazel_startup_options
    flags = [
        f"{flag}={option}"
        for flag, given in (("--bazel-options", options), ("--bazel-startup-options", startup))
        for option in filter(is_masked, given)
    ]
    if not flags:
        return request, ()
    tools = replace(
        request.tools,
        bazel_options=tuple(filterfalse(is_masked, options)),
        bazel_startup_options=tuple(filterfalse(is_masked, startup)),
    )
    notice = "This build lacks options of the original, whose values were not recorded."
    finding = Finding(
        "options-not-recorded", "warning", notice, f"give them again: {' '.join(flags)}"
    )
    return replace(request, tools=tools), (finding,)

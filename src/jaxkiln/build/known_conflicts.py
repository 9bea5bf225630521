"""Describing a build for the table of known conflicts, and checking it against that table."""

from collections.abc import Collection
from dataclasses import replace

from jaxkiln.build.facts import Checked
from jaxkiln.compat import conflicts
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe
from jaxkiln.model.findings import Problems
from jaxkiln.model.machine import Compiler
from jaxkiln.model.versions import is_older, numbers
from jaxkiln.source.revision import Revision
from jaxkiln.upstream.releases import release_number
from jaxkiln.util.errors import InputError
from jaxkiln.util.text import did_you_mean

_APPLES_FOLDERS = ("/usr/bin/", "/Library/Developer/", "/Applications/")


def with_known_conflicts(
    request: Request, checked: Checked, revision: Revision, probe: Probe, touched: Collection[str]
) -> Checked:
    """Add the conflicts' findings, and the options that cure some. `touched` has patched paths."""
    known, allowed = tables.conflicts().conflict, request.tools.allow_conflicts
    ids = [row.id for row in known]
    if unknown := min(set(allowed).difference(ids), default=None):
        problem = f"There is no known conflict {unknown!r}.{did_you_mean(unknown, ids)}"
        remedy = "give --allow-conflicts the id that the refusal names, or drop it."
        raise InputError("bad-setting", problem, remedy=remedy)
    if not (request.may_compile and request.project == "jax"):
        return checked

    setup = _setup(request, checked, revision, probe)
    rows = conflicts.matching(known, setup)
    mitigations = conflicts.Mitigations(
        allowed=allowed,
        patched_files=touched,
        other_xla=bool(request.sources.xla_commit)
        or any(option.startswith("--override_") for option in request.tools.bazel_options),
        is_partial=request.native == "partial",
    )
    problems = checked.problems
    for row in rows:
        finding = conflicts.finding_for(row, setup, mitigations)
        problems += Problems.in_host(finding) if row.missing_tool else Problems.in_request(finding)
    return replace(checked, problems=problems, cures=conflicts.cures(rows, allowed))


def _setup(request: Request, checked: Checked, revision: Revision, probe: Probe) -> conflicts.Setup:
    rocm = checked.rocm.version if checked.rocm else None
    versions = {
        "python": checked.python.version.removesuffix("-ft"),
        # A major alone is a ROCm that is not installed yet, so take its newest.
        "rocm": rocm and (rocm if "." in rocm else f"{rocm}.99"),
    }
    # Bazel's own clang brings its own headers, C library and assembler.
    compiler = checked.compiler if checked.has_compiler else None
    if compiler:
        versions |= {"glibc": probe.host.glibc, **probe.compiler_parts(compiler)}
    known = next((row for row in tables.releases() if row.commit == revision.commit), None)
    is_release = (known and known.tag) or release_number(
        request.sources.ref or request.profile_ref.ref
    )
    version = revision.checkout.jaxlib_version
    return conflicts.Setup(
        # A commit carries the next release's number, so it may have the faults of either.
        jax=(version,) if is_release else (_release_before(version), version),
        is_newer_than_tables=is_older(tables.releases()[-1].checkout.jaxlib_version, version),
        commits=known.contains if known else (),
        cuda=checked.cuda,
        platform=checked.platform,
        compiler=_named(compiler, probe.host.platform) if compiler else None,
        versions=versions,
        missing_tools=str(probe.traits().get("missing_tools") or "").split(),
    )


def _named(compiler: Compiler, platform: str) -> tuple[str, str]:
    """Apple's clang has version numbers of its own."""
    is_apples = platform.startswith("darwin") and compiler.path.as_posix().startswith(
        _APPLES_FOLDERS
    )
    return "apple-clang" if is_apples else compiler.family, compiler.version


def _release_before(version: str) -> str:
    released = (row.checkout.jaxlib_version for row in tables.releases() if row.tag)
    return max((v for v in released if numbers(v) < numbers(version)), key=numbers, default=version)

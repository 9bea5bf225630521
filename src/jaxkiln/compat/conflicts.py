"""Matching a build against the known conflicts."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import Severity
from jaxkiln.model.known_conflicts import CAUSE, ConflictFinding, KnownConflict, specifiers
from jaxkiln.model.machine import Cuda
from jaxkiln.model.versions import numbers


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a build compiles, and with what. A fact that is not known matches no condition."""

    # A release has one version. Any other commit also has that of the release before it.
    jax: tuple[str, ...]
    is_newer_than_tables: bool = False
    commits: Collection[str] = ()  # some that it is known to contain
    cuda: Cuda | None = None
    platform: str | None = None
    compiler: tuple[str, str] | None = None  # its name and version; None for Bazel's own clang
    versions: Mapping[str, str | None] = field(default_factory=dict)  # of glibc and the like
    missing_tools: Collection[str] = ()

    def version_of(self, name: str) -> str | None:
        if self.cuda and name in ("cuda", "cudnn"):
            return self.cuda.version if name == "cuda" else self.cuda.cudnn
        return self.versions.get(name)


@dataclass(frozen=True)
class Mitigations:
    """What the user has done that may avoid a conflict."""

    allowed: Collection[str] = ()
    patched_files: Collection[str] = ()
    other_xla: bool = False  # XLA or a dependency is not the one that this JAX pins
    is_partial: bool = False


def matching(conflicts: Iterable[KnownConflict], setup: Setup) -> list[KnownConflict]:
    return [row for row in conflicts if _applies(row, setup)]


def finding_for(row: KnownConflict, setup: Setup, mitigations: Mitigations) -> Finding:
    """The finding for a row that matches. Only a certain failure is an error."""
    cause, severity, text, remedy = _outcome(row, setup, mitigations)
    evidence = " ".join(filter(None, (row.problem, text, f"(Source: {row.source[0]})")))
    return ConflictFinding(cause, severity, evidence, remedy, row.id)


def cures(rows: Iterable[KnownConflict], allowed: Collection[str]) -> tuple[str, ...]:
    """The Bazel options that get round these conflicts."""
    return tuple(dict.fromkeys(f for row in rows if row.id not in allowed for f in row.flags))


def settings_of(row: KnownConflict) -> tuple[str, ...]:
    """The settings that can take a build out of the conflict."""
    own = (name for name in ("cuda", "cudnn", "python", "toolkit") if getattr(row, name))
    on_host = any((row.compiler, row.libstdcxx, row.binutils))
    return (*own, *(["compiler"] if on_host else []), "ref")


def _outcome(
    row: KnownConflict, setup: Setup, mitigations: Mitigations
) -> tuple[str, Severity, str, str]:
    """The cause, the severity, what to add to the row's text, and the remedy."""
    if row.id in mitigations.allowed:
        return "conflict-allowed", "note", "You have allowed it.", ""
    if row.flags:
        return "conflict-avoided", "note", f"So the build adds {' '.join(row.flags)}.", ""
    if patched := next((p for p in mitigations.patched_files if _is_among(p, row.files)), None):
        return "conflict-patched", "note", f"Your patch to {patched} may fix it.", ""

    doubt = None
    if not row.confirmed:
        doubt = "This is not confirmed."
    elif row.only_if:
        doubt = f"That happens only {row.only_if}."
    elif not all(_within(version, row.jax) for version in setup.jax):
        doubt = "This commit lies between a release that has the fault and one that does not."
    elif setup.is_newer_than_tables:
        doubt = "This JAX is newer than jaxkiln's tables, and may have a fix."
    elif mitigations.is_partial:
        doubt = "A partial build may not compile that code."
    elif mitigations.other_xla and row.repository:
        doubt = "Your XLA may not have the fault."
    if row.missing_tool:
        remedy = f"install {row.missing_tool}, and put it on PATH."
    elif row.files:
        remedy = f"fix {row.files[0]} with a patch in {_patch_folder(row.repository)}."
    else:
        remedy = ""
    if doubt:
        return CAUSE, "warning", doubt, remedy
    override = f"to try it as it is, pass --allow-conflicts={row.id}."
    return (
        CAUSE,
        "error",
        "",
        f"{remedy} {override[0].upper()}{override[1:]}" if remedy else override,
    )


def _patch_folder(repository: str | None) -> str:
    if repository in (None, "xla"):
        return f"patches/{repository or 'jax'}/"
    return f"patches/external/{repository}/"


def _is_among(path: str, files: Iterable[str]) -> bool:
    return any(f"/{path}".endswith(f"/{file}") for file in files)


def _applies(row: KnownConflict, setup: Setup) -> bool:
    cuda, (name, version) = setup.cuda, setup.compiler or ("", "")
    targets = cuda.compute if cuda else ()
    return (
        _any_within(setup.jax, row.jax)
        and all(_within(setup.version_of(each), versions) for each, versions in row.ranges)
        and (not row.platform or setup.platform in row.platform)
        and (not row.compiler or any(n == name and _within(version, v) for n, v in row.compilers))
        and (not row.gpu or (row.gpu == "any") == bool(cuda or setup.version_of("rocm")))
        and (not row.toolkit or row.toolkit == (cuda and cuda.toolkit))
        and (not row.missing_tool or row.missing_tool in setup.missing_tools)
        and (not row.capability or _any_within(targets, row.capability))
        and not (row.fixed_by and row.fixed_by in setup.commits)
    )


@cache
def _any_within(found: tuple[str, ...], versions: str) -> bool:
    return any(_within(version, versions) for version in found)


@cache
def _within(version: str | None, versions: str) -> bool:
    """Whether the version is known and in the range. That of sm_86 is 86."""
    parts = numbers(version or "")
    return bool(parts) and specifiers(versions).contains(".".join(map(str, parts)))

"""Preflight with remedies: each one is a change of the request that preflight then accepts."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from packaging.specifiers import SpecifierSet

from jaxkiln.build.facts import Checked
from jaxkiln.build.preflight import apply_rules, context_for
from jaxkiln.compat import conflicts
from jaxkiln.compat.combinations import choices, with_valid_choices
from jaxkiln.compat.remedies import Changes, Key, Remedies, Verdict, key_of, ladders
from jaxkiln.compat.rules import NAMES
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe
from jaxkiln.model.findings import Finding, Problems, errors
from jaxkiln.model.kinds import CompilerFamily
from jaxkiln.model.known_conflicts import CAUSE
from jaxkiln.model.machine import Compiler, Python
from jaxkiln.model.patch import Patch
from jaxkiln.model.versions import numbers
from jaxkiln.patches.states import is_for
from jaxkiln.source import revision
from jaxkiln.source.revision import Revision
from jaxkiln.upstream.releases import known_release, release_number
from jaxkiln.util.errors import HostError

# The compilers that a remedy may ask to install, by the names that Linux distributions give them.
_INSTALLABLE: dict[CompilerFamily, range] = {"clang": range(15, 22), "gcc": range(9, 15)}
_PYTHONS = tuple(f"3.{minor}" for minor in range(7, 16))


def preflight(
    request: Request, known: Revision | None, probe: Probe, touched: Collection[str] = ()
) -> Checked:
    """Check a request against the rules and a host. `touched` has the paths that patches change."""
    checked = apply_rules(request, known, probe, touched)
    remedies = _Trials(request, known, probe, touched).remedies()

    def completed(finding: Finding) -> Finding:
        if not (settings := remedies.settings_of(finding)):
            return finding
        changed = [name for fix in remedies.fixes(finding)[:1] for name in fix.changes]
        at_fault = [name for name in settings if name != "ref" or name in changed]
        finding = remedies.completed(finding)
        if origins := request.where_set([*at_fault, *["compute"] * ("gpu" in finding.cause)]):
            finding = replace(finding, evidence=f"{finding.evidence} {origins}")
        if checked.cuda:
            context = context_for(request, known, checked.driver)
            finding = with_valid_choices(finding, checked.cuda, context)
        return finding

    of_request, of_host = checked.problems.of_request, checked.problems.of_host
    problems = Problems(tuple(map(completed, of_request)), tuple(map(completed, of_host)))
    return replace(checked, problems=problems)


def without_conflicts(request: Request, changes: Changes, probe: Probe) -> Changes | None:
    """The changes to the request, with those that avoid this host's known conflicts, if any do."""
    request, known = _Trials(request, revision.look_up(request), probe, ()).changed(changes)
    trials = _Trials(request, known, probe, ())
    found = [finding for finding in trials.judge({}).findings if finding.cause == CAUSE]
    if not (refusals := errors(found)):
        return changes
    remedies = trials.remedies()
    fixes = [remedies.fixes(finding)[:1] for finding in refusals]
    more = {name: value for fix in fixes for each in fix for name, value in each.changes.items()}
    return {**changes, **more} if all(fixes) else None


def touched_by(series: Sequence[Patch], known: Revision | None) -> list[str]:
    """The paths that the patches would change, judged by their headers."""
    patches = (patch for patch in series if known and is_for(patch, known.checkout.version))
    return [path for patch in patches for path in patch.files]


def published_wheels_fit(request: Request, version: str, python: Python, probe: Probe) -> bool:
    """Whether this request would be accepted on the published wheels of that release."""
    trials = _Trials(request, None, probe, ())
    major = numbers(request.gpu.cuda)[0] if request.gpu.cuda else None
    platform = request.tools.target or probe.host.platform
    release = known_release(tables.releases(), version)
    rows = (row for row in tables.platforms().published if row.cuda == major)
    return (
        release is not None
        and python.version in (release.checkout.pythons or [python.version])
        and any(platform in row.platforms and version in SpecifierSet(row.versions) for row in rows)
        and not errors(trials.judge({"native": "prebuilt", "ref": version}).findings)
    )


class _Trials:
    """Changed copies of one request, and what the rules say of them."""

    def __init__(
        self, request: Request, known: Revision | None, probe: Probe, touched: Collection[str]
    ) -> None:
        self._request, self._known, self._touched = request, known, touched
        self._host = _TrialHost(probe)
        self._probe = cast(Probe, self._host)
        self._revision = cache(self._revision_at)

    def remedies(self) -> Remedies:
        by_conflict = {row.id: conflicts.settings_of(row) for row in tables.conflicts().conflict}
        return Remedies(self.judge, self.candidates, by_conflict)

    def judge(self, changes: Changes) -> Verdict:
        request, known = self.changed(changes)
        touched = () if "ref" in changes else self._touched  # a patch may not fit another JAX
        checked = apply_rules(request, known, self._probe, touched)
        cuda, compiler, findings = checked.cuda, checked.compiler, list(checked.problems.all)
        values = {
            "native": request.native,
            "ref": request.sources.ref or request.profile_ref.ref,
            "python": checked.python.version,
        }
        if cuda:
            values |= {
                "cuda": cuda.version,
                "cudnn": cuda.cudnn or "",
                "toolkit": cuda.toolkit or "",
            }
        if compiler:
            values["compiler"] = f"{compiler.family}-{compiler.version.partition('.')[0]}"
        lacking = {
            "cuda-files-not-found": f"CUDA {values.get('cuda')}",
            "cudnn-runtime-mismatch": f"cuDNN {values.get('cudnn')}",
            "python-missing": f"Python {values['python']}",
            "clang-missing": "clang",
            "tool-missing": compiler.family if compiler else "a compiler",
        }
        to_install: dict[Key, str] = {
            key_of(finding): lacking[finding.cause]
            for finding in errors(checked.problems.of_host)
            if finding.cause in lacking
        }
        if (name := changes.get("compiler")) and not self._host.has_compiler(name):
            findings.append(absent := Finding("compiler-missing", "error", name, ""))
            to_install[key_of(absent)] = name
        return Verdict(findings, values, to_install)

    def candidates(self, name: str, changes: Changes, verdict: Verdict) -> Iterable[Sequence[str]]:
        request, known = self.changed(changes)
        gpu, current = request.gpu, verdict.values.get(name)
        if not current:
            return []
        if product := next((product for product in NAMES if product == name), None):
            context = context_for(request, known)
            if verdict.values["toolkit"] != "hermetic":
                return ladders(current, [*choices(product, None, context), *self._installed(name)])
            # One that this JAX cannot download may still do, with another JAX.
            anywhere = choices(product, "hermetic", replace(context, lists=None))
            return ladders(current, [*choices(product, "hermetic", context), *anywhere])
        if name == "python":
            return ladders(current, _PYTHONS)
        if name == "native":
            return [["source"]] if current == "prebuilt" else []
        if name == "compiler":
            return self._compilers(current)
        if name == "toolkit":
            is_fixed = gpu.cuda_path or gpu.cudnn_path or self._probe.system.jetson
            return [] if is_fixed else [["local" if current == "hermetic" else "hermetic"]]
        is_jax_source = request.project == "jax" and request.native == "source"
        return _releases_from(known) if known and is_jax_source else []

    def changed(self, changes: Changes) -> tuple[Request, Revision | None]:
        def among(*names: str) -> dict[str, Any]:
            return {name: changes[name] for name in names if name in changes}

        old = self._request
        request = replace(
            old,
            **among("native"),
            sources=replace(old.sources, **among("ref")),
            gpu=replace(old.gpu, **among("cuda", "cudnn", "toolkit")),
            tools=replace(old.tools, **among("python", "compiler")),
        )
        if "ref" in changes or "native" in changes:
            return request, self._revision(request.sources.ref, request.native)
        return request, self._known

    def _revision_at(self, ref: str | None, native: Any) -> Revision | None:
        request = replace(self._request, native=native)
        if release := known_release(tables.releases(), ref or request.profile_ref.ref):
            checkout = revision.as_built(request, release.checkout)
            return Revision(
                release.commit, checkout, revision.hermetic_lists_for(request, checkout)
            )
        return revision.look_up(request)

    def _installed(self, product: str) -> Iterator[str]:
        """The host's own versions, which the tables may lack."""
        toolkits = list(self._probe.toolkits(self._request.gpu.cuda_path))
        if product == "cuda":
            known = {numbers(release.version)[:2] for release in tables.nvidia().cuda}
            yield from (t.series for t in toolkits if numbers(t.series) not in known)
        else:
            folders = [toolkit.path for toolkit in toolkits]
            copies = self._probe.cudnns(self._request.gpu.cudnn_path, folders, None)
            yield from (copy.version for copy in copies if copy.version and copy.has_headers)

    def _compilers(self, current: str) -> Iterator[Sequence[str]]:
        """The host's own compilers, and then those that it could install."""
        for family, majors in _INSTALLABLE.items():
            with suppress(HostError):
                yield [self._probe.compiler(family, None).path.as_posix()]
            if self._probe.host.platform.startswith("linux"):
                names = [f"{family}-{major}" for major in majors]
                usual = {"clang": "clang-18", "gcc": "gcc-12"}[family]  # upstream's and Debian's
                start = current if current in names else usual
                yield from ([start], *ladders(start, names))


def _releases_from(known: Revision) -> list[list[str]]:
    """The refs of the older releases and of the newer ones, each list with the nearest first."""
    older, newer = list[str](), list[str]()
    for row in tables.releases():
        is_read = row.checkout.era and not row.checkout.unread
        if row.tag and is_read and row.commit != known.commit:
            is_older = numbers(row.checkout.version) < numbers(known.checkout.version)
            (older if is_older else newer).append(release_number(row.tag) or row.tag)
    return [older[::-1], newer]


class _TrialHost:
    """A probe that asks its host each question once, and on which any compiler can be installed."""

    is_live = False

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._answers: dict[str, object] = {}

    def __getattr__(self, name: str) -> object:
        found = getattr(self._probe, name)
        return (lambda *args: self._ask(found, *args)) if callable(found) else found

    def has_compiler(self, name: str) -> bool:
        try:
            self._ask(self._probe.compiler, "clang", name)
        except HostError:
            return False
        return True

    def compiler(self, family: CompilerFamily, named: str | None) -> Compiler:
        for kind, majors in _INSTALLABLE.items():
            if named and named in (f"{kind}-{n}" for n in majors) and not self.has_compiler(named):
                return Compiler(kind, Path(named), f"{numbers(named)[0]}.1")
        return cast(Compiler, self._ask(self._probe.compiler, family, named))

    def _ask(self, question: Callable[..., object], *args: object) -> object:
        if (key := f"{question.__name__}{args}") not in self._answers:
            try:
                answer = question(*args)
                self._answers[key] = list(answer) if isinstance(answer, Iterator) else answer
            except HostError as error:
                self._answers[key] = error
        if isinstance(answer := self._answers[key], HostError):
            raise answer.with_traceback(None)
        return answer

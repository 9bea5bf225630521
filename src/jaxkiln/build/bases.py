"""Choosing the wheels that a prebuilt or a partial build starts from, and planning for them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.utils import parse_wheel_filename

from jaxkiln.audit.inspection import WheelReport
from jaxkiln.audit.run import audit_set
from jaxkiln.build.planning import Planner
from jaxkiln.host.probes import Probe
from jaxkiln.model.checkout import Sources
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import NativeBase
from jaxkiln.model.request import Request
from jaxkiln.model.versions import capability_number, numbers, serves, starts_with
from jaxkiln.patches.trees import Patched
from jaxkiln.source import prebuilt, revision
from jaxkiln.source.contents import list_entries
from jaxkiln.store.entry import BaseSet, Entry
from jaxkiln.store.folder import native_store
from jaxkiln.store.misses import describe_changes
from jaxkiln.store.shared import SharedStore
from jaxkiln.upstream import members, native
from jaxkiln.util.errors import InputError
from jaxkiln.wheels import label

# Options that say where Bazel finds things or what it warns of, and may be needed to build at all.
_HARMLESS_OPTION = re.compile(
    r"--(override_(repository|module)|registry|(host_)?(repo|action)_env)=|--(host_)?c\w*opt=-[Ww][^,]*$"
)


class _MisfitError(Exception):
    """Why some wheels cannot be the base."""


def planner_for(
    request: Request, sources: Sources, patched: Patched | None, probe: Probe, *, dry_run: bool
) -> Planner:
    """`patched` is None in a dry run that does not have the source."""
    if request.native == "partial":
        return _Partial(request, sources, patched, probe, dry_run).planner()
    series = patched.series if patched else ()
    planner = Planner(request, sources, probe, dry_run=dry_run, series=series)
    if request.native == "prebuilt" and patched:
        names, record = planner.facts.native_names, patched.main.record
        base = prebuilt.published_base(
            request, patched.pinned, names, planner.facts.python, offline=dry_run
        )
        changed = patched.native_changes(record.tree, since=record.start)
        try:
            planner.start_from(_with_changes(base, names, changed, patched, record.start))
        except _MisfitError as misfit:
            problem = f"The prebuilt native wheels cannot take these patches: {misfit}."
            remedy = "build with --native=source."
            raise InputError("native-patch-needs-source", problem, remedy=remedy) from None
        if not sources.from_archive or base.record.lacking_commits != 0:
            planner.findings.append(prebuilt.describe(base.record))
    return planner


def _with_changes(
    base: BaseSet, names: Sequence[str], changed: Sequence[str], patched: Patched | None, tree: str
) -> BaseSet:
    """`changed` are the native inputs in which the patched tree differs from the base's `tree`."""
    compiled = tuple(filter(members.is_compiled, changed))
    copied = [path for path in changed if path not in compiled]
    if other := next((path for path in copied if not members.is_packed_python(path)), None):
        raise _MisfitError(f"{other} is changed, and it may affect all of the wheels")
    packed = prebuilt.packed_files(copied, names, base.files)
    if patched and base.files:
        git, wheels = patched.main.git, dict(zip(names, base.files, strict=True))
        present = list_entries(git, patched.main.record.tree)
        unedited = {
            file.path
            for file in packed
            if label.read_member(wheels[file.wheel], file.member) == git.read(tree, file.path)
        }
        for path in copied:
            if path not in unedited or path not in present:
                raise _MisfitError(f"{path} is added or deleted, or is not packed as it is")
    return replace(base, packed=packed, compiled=compiled)


class _Partial:
    """A stored set comes before the published wheels, as it has the user's own settings."""

    def __init__(
        self, request: Request, sources: Sources, patched: Patched | None, probe: Probe, dry: bool
    ) -> None:
        self._request, self._sources, self._patched = request, sources, patched
        self._probe, self._dry_run = probe, dry
        self._notes: list[Finding] = []

    def planner(self) -> Planner:
        if self._request.rocm:
            problem = "ROCm's libraries are altered as they are packed, so none can be put in."
            raise InputError("partial-needs-source", problem, remedy="build with --native=source.")
        misfits = []
        for entry, changed in self._stored_sets():
            try:
                return self._on_stored(entry, changed)
            except _MisfitError as misfit:
                misfits.append(f"The stored set k{entry.key[:10]} does not fit: {misfit}.")
        try:
            return self._on_published()
        except _MisfitError as misfit:
            stored = misfits[0] if misfits else "The store has no set of these native sources."
            raise InputError(
                "partial-needs-source",
                f"A partial build has no base. The published wheels do not fit: {misfit}. {stored}",
                remedy="build with --native=source. That set then serves later partial builds.",
            ) from None

    def _plan(self, request: Request) -> Planner:
        series = self._patched.series if self._patched else ()
        return Planner(request, self._sources, self._probe, dry_run=self._dry_run, series=series)

    def _stored_sets(self) -> Iterator[tuple[Entry, list[str]]]:
        """The full builds that differ from the patched tree by patches alone, the nearest first."""
        if not (patched := self._patched) or not self._probe.is_live:
            return
        self._bring_shared(patched)
        git, record = patched.main.git, patched.main.record
        touched = {path for patch in native.applied(patched.results) for path in patch.files}
        found = []
        for _, entry in native_store().entries():
            if native.BASE_INPUT in entry.inputs or not git.resolve(f"{entry.tree}^{{tree}}"):
                continue
            changed = patched.native_changes(record.tree, since=str(entry.tree))
            if touched.issuperset(changed) or (
                git.resolve(f"{entry.commit}^{{commit}}")
                and not patched.native_changes(record.base, since=str(entry.commit))
            ):
                found.append((entry, changed))
        yield from sorted(found, key=lambda pair: len(pair[1]))

    def _bring_shared(self, patched: Patched) -> None:
        """A shared store cannot be listed, so it is asked for this tree's set and the unpatched."""
        if not self._request.store or self._dry_run:
            return
        try:
            planner = self._plan(self._request)
        except InputError:  # no set can have been built with these settings
            return
        shared, main = SharedStore(self._request.store, self._notes), patched.main
        for tree in dict.fromkeys((main.record.tree, main.record.base)):
            digest = native.tree_digest(list_entries(main.git, tree), patched.checkout)
            key, names = (
                native.digest({**planner.inputs, "sources": digest}),
                planner.facts.native_names,
            )
            stored = native_store().get(key, names) or shared.bring(key, names, native_store())
            if stored:
                # It names a tree of the clone that built it, and ours has the same native inputs.
                if not main.git.resolve(f"{stored.entry.tree}^{{tree}}"):
                    ours = main.git.resolve(f"{tree}^{{tree}}")
                    native_store().put_entry(replace(stored.entry, tree=ours))
                return

    def _on_stored(self, entry: Entry, changed: Sequence[str]) -> Planner:
        """Settings that the request leaves open are the set's; all others must equal the set's."""
        request, has = self._request, entry.inputs
        if request.cuda and starts_with(has.get("cuda", ""), request.cuda):
            fits_cudnn = not request.cudnn or starts_with(has.get("cudnn", ""), request.cudnn)
            request = replace(
                request,
                cuda=has["cuda"],
                cudnn=has.get("cudnn") if fits_cudnn else request.cudnn,
                compute=request.compute or tuple(filter(None, has.get("compute", "").split(","))),
            )
        try:
            planner = self._plan(request)
        except InputError as error:
            raise _MisfitError(error.message.rstrip(".")) from None
        if changes := describe_changes(has, {**planner.inputs, "sources": has["sources"]}):
            raise _MisfitError(f"this build changes {changes}")
        if not planner.key_is_whole:
            raise _MisfitError("an option points Bazel at files that the set was not built from")
        names = planner.facts.native_names
        if (stored := native_store().get(entry.key, names)) is None:
            raise _MisfitError("it is damaged")
        release = parse_wheel_filename(entry.wheels[0].file)[1].base_version
        record = NativeBase(release=release, commit=entry.commit, key=entry.key, lacking_commits=0)
        base = BaseSet(record, stored.files)
        planner.start_from(_with_changes(base, names, changed, self._patched, str(entry.tree)))
        planner.findings += self._notes
        if not self._dry_run:
            native_store().mark_used(entry.key)
        return planner

    def _on_published(self) -> Planner:
        request, sources = self._request, self._sources
        self._check_published_settings()
        base, names = self._published()
        changed = [
            path
            for patch in native.native_patches(sources.patches, sources.checkout.version)
            for path in native.native_files(patch, sources.checkout.version)
        ]
        tree = ""
        if patched := self._patched:
            tree = patched.main.record.base
            changed = patched.native_changes(patched.main.record.tree, since=tree)
        base = _with_changes(base, names, changed, patched, tree)
        cuda = self._published_cuda(base)
        if cuda:
            request = replace(request, cuda=cuda.version, cudnn=cuda.cudnn, compute=cuda.compute)
        planner = self._plan(request)
        planner.start_from(base)
        planner.findings += self._notes
        if cuda and (used := planner.facts.cuda):
            if cuda.cudnn and not starts_with(used.cudnn or "", cuda.cudnn):
                raise _MisfitError(f"they have cuDNN {cuda.cudnn}, and {used.cudnn} is installed")
            notice = (
                f"The base's CUDA {used.version}, cuDNN {used.cudnn} and capabilities are used."
            )
            if not base.files:
                notice = "A real run takes CUDA, cuDNN and the capabilities from the base's wheels."
            planner.findings.append(Finding("base-cuda-used", "note", notice, ""))
        if planner.inputs.keys() & {"options", *planner.own.inputs}:
            notice = "Your Bazel options and variables reach only the libraries that are rebuilt."
            remedy = "--native=source builds everything with them."
            planner.findings.append(Finding("options-reach-part", "warning", notice, remedy))
        return planner

    def _check_published_settings(self) -> None:
        request = self._request
        if patch := next(
            (p for p in native.applied(self._sources.patches) if p.project == "xla"), None
        ):
            raise _MisfitError(f"{patch.name} changes XLA")
        if request.xla_commit:
            raise _MisfitError("--xla-commit changes XLA")
        if request.target_platform not in (None, self._probe.host.platform):
            raise _MisfitError("they are taken only for this host's platform")
        for option in filter(native.changes_code, request.bazel_options):
            if not _HARMLESS_OPTION.match(option):
                raise _MisfitError(f"they were not built with your {option.partition('=')[0]}")

    def _published(self) -> tuple[BaseSet, list[str]]:
        """The wheels of the release whose native inputs are those of the unpatched tree."""
        major = self._request.cuda and str(numbers(self._request.cuda)[0])
        request = replace(self._request, native="prebuilt", cuda=major, cudnn=None)
        checkout = revision.as_built(request, self._sources.checkout)
        sources = replace(self._sources, checkout=checkout, hermetic=None)
        try:
            facts = Planner(request, sources, self._probe, dry_run=self._dry_run).facts
            if not (patched := self._patched):
                record = NativeBase(release=checkout.jaxlib_version, commit=sources.commit)
                return BaseSet(record, {}), facts.native_names
            base = prebuilt.published_base(
                request, patched.pinned, facts.native_names, facts.python, offline=self._dry_run
            )
        except InputError as error:
            raise _MisfitError(error.message.rstrip(".")) from None
        release, commit = base.record.release, base.record.commit
        if not (commit and patched.main.git.resolve(f"{commit}^{{commit}}")):
            raise _MisfitError(f"the source has no tag jax-v{release} to compare this commit with")
        differing = patched.native_changes(patched.pinned.base, since=commit)
        if others := [path for path in differing if path != prebuilt.VERSION_FILE]:
            more = f" and {len(others) - 1:,} more native inputs" if others[1:] else ""
            raise _MisfitError(
                f"this commit is not release {release}: they differ in {others[0]}{more}"
            )
        return base, facts.native_names

    def _published_cuda(self, base: BaseSet) -> Cuda | None:
        """As the wheels themselves show it. What they do not show is upstream's default."""
        if not self._request.cuda:
            return None
        major = numbers(self._request.cuda)[0]
        wheels = audit_set(base.files, None, remember=True).wheels if base.files else ()
        plugin = next((w for w in wheels if "-plugin" in (w.name or "")), WheelReport(""))
        # Upstream's compute_N stands for sm_N with its PTX.
        compute = tuple(
            target
            for target in plugin.targets
            if target.startswith("compute_")
            or target.replace("sm_", "compute_") not in plugin.targets
        )
        for asked in self._request.compute:
            if compute and not any(serves(has, capability_number(asked)) for has in compute):
                raise _MisfitError(f"they have no code for {asked}, only for {', '.join(compute)}")
        return Cuda(plugin.cuda or str(major), plugin.cudnn, compute)

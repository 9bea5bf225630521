"""Choosing the base: the existing wheels that a prebuilt or a partial build starts from."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import parse_wheel_filename

from jaxkiln.audit.inspection import WheelReport
from jaxkiln.audit.run import audit_set
from jaxkiln.build.facts import Facts
from jaxkiln.build.gather import gather_facts
from jaxkiln.build.published_cuda import Plugin, read_plugin, with_published_cuda
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe
from jaxkiln.model.checkout import Sources
from jaxkiln.model.findings import Finding
from jaxkiln.model.kinds import repository_of
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import NativeBase
from jaxkiln.model.versions import capability_number, numbers, runs_on, starts_with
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

# Options that are allowed with a published base. They only tell Bazel where to find things or what
# to warn about, and may be needed to build at all.
_HARMLESS_OPTION = re.compile(
    r"--(override_(repository|module)|registry|(host_)?(repo|action)_env)=|--(host_)?c\w*opt=-[Ww][^,]*$"
)


class _UnusableBaseError(Exception):
    """These wheels cannot be the base. The message says why."""


def facts_with_base(
    request: Request, sources: Sources, patched: Patched | None, probe: Probe, *, dry_run: bool
) -> Facts:
    """Gather the facts, and choose the base if the build is prebuilt or partial.

    `patched` is None in a dry run that does not have the source.
    """
    if request.native == "partial":
        return _BaseSearch(request, sources, patched, probe, dry_run).choose()
    series = patched.series if patched else ()

    def gather(plugin: Plugin | None) -> Facts:
        completed, findings = with_published_cuda(request, sources.checkout, probe, plugin)
        found = gather_facts(completed, sources, probe, dry_run=dry_run, series=series)
        return found.with_findings(findings)

    facts = gather(None)
    if request.may_compile or not patched:
        return facts
    names, record = facts.native_names, patched.main.record
    base = prebuilt.published_base(
        request, patched.pinned, names, facts.checked.python, offline=dry_run
    )
    if plugin := read_plugin(base.files):
        facts = gather(plugin)
    changed = patched.native_changes(record.tree, since=record.start)
    # Patching has refused any change to the version file that jaxlib's copy would need.
    changed = [path for path in changed if path != prebuilt.VERSION_FILE]
    try:
        facts = facts.with_base(_with_changed_files(base, names, changed, patched, record.start))
    except _UnusableBaseError as reason:
        problem = f"The prebuilt native wheels cannot take these patches: {reason}."
        remedy = "build with --native=source."
        raise InputError("native-patch-needs-source", problem, remedy=remedy) from None
    if sources.from_archive and base.record.lacking_commits == 0:
        return facts
    return facts.with_findings([prebuilt.describe(base.record)])


def _with_changed_files(
    base: BaseSet, names: Sequence[str], changed: Sequence[str], patched: Patched | None, tree: str
) -> BaseSet:
    """Record in the base which changed files must be compiled and which are only copied in.

    `changed` lists the native inputs that differ between the patched tree and the base's `tree`.
    """
    compiled = tuple(filter(members.is_compiled, changed))
    copied = [path for path in changed if path not in compiled]
    if other := next((path for path in copied if not members.is_packed_python(path)), None):
        raise _UnusableBaseError(f"{other} is changed, and it may affect all of the wheels")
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
                raise _UnusableBaseError(f"{path} is added or deleted, or is not packed as it is")
    return replace(base, packed=packed, compiled=compiled)


@dataclass(frozen=True)
class _BaseSearch:
    """The search for a partial build's base."""

    request: Request
    sources: Sources
    patched: Patched | None
    probe: Probe
    dry_run: bool

    def choose(self) -> Facts:
        """Try stored sets first, as they have the user's settings, then the published wheels."""
        if self.request.gpu.rocm:
            problem = "A partial build cannot replace ROCm's libraries, which packing modifies."
            raise InputError("partial-needs-source", problem, remedy="build with --native=source.")
        rejections, store_findings = [], self._download_shared()
        for entry, changed in self._stored_sets():
            try:
                return self._facts_with_stored_base(entry, changed).with_findings(store_findings)
            except _UnusableBaseError as reason:
                rejections.append(f"The stored set k{entry.key[:10]} does not fit: {reason}.")
        try:
            return self._facts_with_published_base().with_findings(store_findings)
        except _UnusableBaseError as reason:
            stored = (
                rejections[0] if rejections else "The store has no set of these native sources."
            )
            raise InputError(
                "partial-needs-source",
                f"A partial build has no base. The published wheels do not fit: {reason}. {stored}",
                remedy="build with --native=source. Later partial builds can start from that set.",
            ) from None

    def _gather(self, request: Request) -> Facts:
        series = self.patched.series if self.patched else ()
        return gather_facts(request, self.sources, self.probe, dry_run=self.dry_run, series=series)

    def _stored_sets(self) -> Iterator[tuple[Entry, list[str]]]:
        """Stored full builds that differ from the patched tree only by patches, closest first."""
        if not (patched := self.patched) or not self.probe.is_live:
            return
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

    def _download_shared(self) -> list[Finding]:
        """Download the patched set, or else the unpatched one, from the shared store.

        That store cannot be listed, so each set is requested by its key.
        """
        location, patched = self.request.caches.store, self.patched
        if not (location and patched) or self.dry_run:
            return []
        try:
            facts = self._gather(self.request)
        except InputError:  # no set can have been built with these settings
            return []
        main, names, findings = patched.main, facts.native_names, list[Finding]()
        for tree in dict.fromkeys((main.record.tree, main.record.base)):
            digest = native.tree_digest(list_entries(main.git, tree), patched.checkout)
            key = native.digest({**facts.key_inputs, "sources": digest})
            if (stored := native_store().get(key, names)) is None:
                lookup = SharedStore(location).download(key, names, native_store())
                stored = lookup.stored
                findings += lookup.findings
            if stored:
                # The entry's tree may exist only in the clone that built it. Record our tree
                # instead, which has the same native inputs.
                if not main.git.resolve(f"{stored.entry.tree}^{{tree}}"):
                    local_tree = main.git.resolve(f"{tree}^{{tree}}")
                    native_store().put_entry(replace(stored.entry, tree=local_tree))
                break
        return findings

    def _facts_with_stored_base(self, entry: Entry, changed: Sequence[str]) -> Facts:
        """Use a stored set as the base. It fills in unset CUDA settings; all others must match."""
        request, inputs = self.request, entry.inputs
        if request.gpu.cuda and starts_with(inputs.get("cuda", ""), request.gpu.cuda):
            fits_cudnn = not request.gpu.cudnn or starts_with(
                inputs.get("cudnn", ""), request.gpu.cudnn
            )
            request = replace(
                request,
                gpu=replace(
                    request.gpu,
                    cuda=inputs["cuda"],
                    cudnn=inputs.get("cudnn") if fits_cudnn else request.gpu.cudnn,
                    compute=request.gpu.compute
                    or tuple(filter(None, inputs.get("compute", "").split(","))),
                ),
            )
        try:
            facts = self._gather(request)
        except InputError as error:
            raise _UnusableBaseError(error.message.rstrip(".")) from None
        if changes := describe_changes(inputs, {**facts.key_inputs, "sources": inputs["sources"]}):
            raise _UnusableBaseError(f"this build changes {changes}")
        if not facts.is_cacheable:
            raise _UnusableBaseError(
                "an option points Bazel at files that the set was not built from"
            )
        names = facts.native_names
        if (stored := native_store().get(entry.key, names)) is None:
            raise _UnusableBaseError("it is damaged")
        release = parse_wheel_filename(entry.wheels[0].file)[1].base_version
        record = NativeBase(release=release, commit=entry.commit, key=entry.key, lacking_commits=0)
        base = BaseSet(record, stored.files)
        facts = facts.with_base(
            _with_changed_files(base, names, changed, self.patched, str(entry.tree))
        )
        if not self.dry_run:
            native_store().mark_used(entry.key)
        return facts

    def _facts_with_published_base(self) -> Facts:
        request, sources = self.request, self.sources
        self._check_published_settings()
        base, names = self._published_base()
        changed = [
            path
            for patch in native.native_patches(sources.patches, sources.checkout.version)
            for path in native.native_files(patch, sources.checkout.version)
        ]
        tree = ""
        if patched := self.patched:
            tree = patched.main.record.base
            changed = patched.native_changes(patched.main.record.tree, since=tree)
        base = _with_changed_files(base, names, changed, patched, tree)
        cuda = self._published_cuda(base)
        if cuda:
            request = replace(
                request,
                gpu=replace(request.gpu, cuda=cuda.version, cudnn=cuda.cudnn, compute=cuda.compute),
            )
        facts, findings = self._gather(request).with_base(base), []
        if cuda and (used := facts.checked.cuda):
            if cuda.cudnn and not starts_with(used.cudnn or "", cuda.cudnn):
                raise _UnusableBaseError(
                    f"they have cuDNN {cuda.cudnn}, and {used.cudnn} is installed"
                )
            notice = (
                f"The base's CUDA {used.version}, cuDNN {used.cudnn} and capabilities are used."
            )
            if not base.files:
                notice = "A real run takes CUDA, cuDNN and the capabilities from the base's wheels."
            findings.append(Finding("base-cuda-used", "note", notice, ""))
        if facts.key_inputs.keys() & {"options", *facts.user_settings.inputs}:
            notice = (
                "Your Bazel options and variables apply only to the libraries that are rebuilt."
            )
            remedy = "--native=source builds everything with them."
            findings.append(Finding("options-reach-part", "warning", notice, remedy))
        return facts.with_findings(findings)

    def _check_published_settings(self) -> None:
        """Reject the published wheels if the request asks for something that they lack."""
        request = self.request
        if patch := next(
            (p for p in native.applied(self.sources.patches) if p.project == "xla"), None
        ):
            raise _UnusableBaseError(f"{patch.name} changes XLA")
        if patch := next(iter(native.external_patches(self.sources.patches)), None):
            raise _UnusableBaseError(f"{patch.name} changes {repository_of(patch.project)}")
        if request.sources.xla_commit:
            raise _UnusableBaseError("--xla-commit changes XLA")
        if request.tools.target not in (None, self.probe.host.platform):
            raise _UnusableBaseError("they can be used only for this host's platform")
        if other := next((name for name in request.as_given if name != "target"), None):
            raise _UnusableBaseError(f"they were not built with your `{other}`")
        for option in filter(native.changes_code, request.tools.bazel_options):
            if not _HARMLESS_OPTION.match(option):
                raise _UnusableBaseError(
                    f"they were not built with your {option.partition('=')[0]}"
                )

    def _published_base(self) -> tuple[BaseSet, list[str]]:
        """The published wheels and their names. Their native inputs must match the tree's.

        The comparison is with the unpatched tree.
        """
        major = self.request.gpu.cuda and str(numbers(self.request.gpu.cuda)[0])
        request = replace(
            self.request, native="prebuilt", gpu=replace(self.request.gpu, cuda=major, cudnn=None)
        )
        checkout = revision.as_built(request, self.sources.checkout)
        sources = replace(self.sources, checkout=checkout, hermetic=None)
        try:
            request, _ = with_published_cuda(request, checkout, self.probe)
            facts = gather_facts(request, sources, self.probe, dry_run=self.dry_run)
            if not (patched := self.patched):
                record = NativeBase(release=checkout.jaxlib_version, commit=sources.commit)
                return BaseSet(record, {}), facts.native_names
            base = prebuilt.published_base(
                request,
                patched.pinned,
                facts.native_names,
                facts.checked.python,
                offline=self.dry_run,
            )
        except InputError as error:
            raise _UnusableBaseError(error.message.rstrip(".")) from None
        release, commit = base.record.release, base.record.commit
        if not (commit and patched.main.git.resolve(f"{commit}^{{commit}}")):
            raise _UnusableBaseError(
                f"the source has no tag jax-v{release} to compare this commit with"
            )
        differing = patched.native_changes(patched.pinned.base, since=commit)
        if others := [path for path in differing if path != prebuilt.VERSION_FILE]:
            more = f" and {len(others) - 1:,} more native inputs" if others[1:] else ""
            raise _UnusableBaseError(
                f"this commit is not release {release}: they differ in {others[0]}{more}"
            )
        return base, facts.native_names

    def _published_cuda(self, base: BaseSet) -> Cuda | None:
        """Read the CUDA settings from the wheels. Any that they omit is upstream's default."""
        if not self.request.gpu.cuda:
            return None
        major = numbers(self.request.gpu.cuda)[0]
        wheels = audit_set(base.files, None, remember=True).wheels if base.files else ()
        plugin = next((w for w in wheels if "-plugin" in (w.name or "")), WheelReport(""))
        # Upstream's compute_N stands for sm_N with its PTX.
        compute = tuple(
            target
            for target in plugin.targets
            if target.startswith("compute_")
            or target.replace("sm_", "compute_") not in plugin.targets
        )
        for asked in self.request.gpu.compute:
            if compute and not any(runs_on(built, capability_number(asked)) for built in compute):
                raise _UnusableBaseError(
                    f"they have no code for {asked}, only for {', '.join(compute)}"
                )
        return Cuda(plugin.cuda or str(major), plugin.cudnn, compute)

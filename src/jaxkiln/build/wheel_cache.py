"""Looking for a build's wheels in the stores, and putting new ones there."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jaxkiln
from jaxkiln.build import similar_wheel
from jaxkiln.build.facts import Facts
from jaxkiln.build.similar_wheel import SimilarWheel
from jaxkiln.model.findings import Finding
from jaxkiln.source.clone import clone_folder
from jaxkiln.store.entry import Entry, NewWheel, Stored, StoredWheel
from jaxkiln.store.folder import FolderStore, jax_store, native_store
from jaxkiln.store.misses import explain_miss
from jaxkiln.store.shared import Lookup, SharedStore
from jaxkiln.upstream import native
from jaxkiln.util.files import sha256_of
from jaxkiln.util.git import Git
from jaxkiln.wheels import provenance


@dataclass(frozen=True)
class Cached:
    """What the stores have for a build. The findings say why they have no native wheels."""

    native: Stored | None = None
    jax: Stored | None = None
    findings: tuple[Finding, ...] = ()
    shared: Lookup | None = None  # the shared store's answer, if it was asked
    similar_jax: SimilarWheel | None = None  # only if `jax` is None


def look_up(
    facts: Facts, *, offline: bool = False, this_host: bool = True, borrowed: Stored | None = None
) -> Cached:
    """Look up the build's native wheels and its jax wheel in the stores.

    A plan for another host does not use the stores. `borrowed` replaces the native lookup.
    """
    is_usable = this_host and facts.sources.tree is not None and not facts.request.caches.rebuild
    if borrowed:
        cached = Cached(borrowed)
    elif facts.base and facts.base.is_unchanged:  # a partial build then takes its base as it is
        key = facts.base.record.key
        cached = Cached(native_store().get(key, facts.native_names) if key else None)
    elif not facts.is_cacheable:
        notice = "Wheel cache disabled: an option names a folder or a CPU that is not hashed."
        remedy = "use patches/xla/, patches/external/ or --toolkit=local, which keep it in use."
        cached = Cached(findings=(Finding("store-not-used", "note", notice, remedy),))
    elif is_usable and facts.request.may_compile:
        cached = _look_up_native(facts, offline=offline)
    else:
        cached = Cached()
    if is_usable and facts.jax_wheel:
        if jax := jax_store().get(_jax_key(facts), ["jax"]):
            return replace(cached, jax=jax)
        clone, tree = Git(clone_folder(facts.request.project)), facts.sources.tree
        assert tree
        return replace(cached, similar_jax=similar_wheel.find(clone, tree, _jax_inputs(facts)))
    return cached


def built_meanwhile(facts: Facts) -> Stored | None:
    """The native wheels, if another run has stored them since `look_up`."""
    if facts.request.caches.rebuild or not facts.is_cacheable:
        return None
    return native_store().get(facts.key, facts.native_names)


def store_native_wheels(facts: Facts, wheels: Sequence[NewWheel]) -> Stored:
    """Put the wheels into the store, or into a temporary one if they cannot be cached."""
    entry = _entry(facts, facts.key, facts.key_inputs, facts.native_names, wheels)
    store = native_store() if facts.is_cacheable else FolderStore(facts.work.stage / "store")
    return store.put(entry, [wheel.file for wheel in wheels])


def store_jax_wheel(facts: Facts, file: Path) -> Stored:
    entry = _entry(facts, _jax_key(facts), _jax_inputs(facts), ["jax"], [NewWheel(file)])
    return jax_store().put(entry, [file])


def patched_prebuilt(facts: Facts, make: Callable[[], Sequence[NewWheel]]) -> Stored:
    """Get the published wheels with patched Python files, calling `make` if they are not cached.

    They are quick to make, so they share the jax wheels' store.
    """
    assert facts.base
    patches = native.native_patches(facts.sources.patches, facts.sources.checkout.version)
    made_from = [*facts.base.files.values(), native.series_digest(patches)]
    key = native.digest([made_from, facts.sources.native_inputs, jaxkiln.__version__])
    store, names = jax_store(), facts.native_names
    if facts.request.caches.rebuild or not (stored := store.get(key, names)):
        wheels = make()
        stored = store.put(_entry(facts, key, {}, names, wheels), [wheel.file for wheel in wheels])
    store.mark_used(key)
    return stored


def share(facts: Facts, stored: Stored, earlier: Lookup | None) -> tuple[Finding, ...]:
    """Mark the wheel set as recently used, and upload it to the shared store."""
    native_store().mark_used(stored.entry.key)
    settings = facts.request.caches
    if not settings.store or settings.store_read_only or not facts.is_cacheable:
        return ()
    return SharedStore(settings.store).upload(stored, earlier)


def _look_up_native(facts: Facts, *, offline: bool) -> Cached:
    key, names, location = facts.key, facts.native_names, facts.request.caches.store
    stored = native_store().get(key, names) or _under_older_key(facts, keep=not offline)
    shared, findings = None, list[Finding]()
    if stored is None and location and not offline:
        shared = SharedStore(location).download(key, names, native_store())
        stored, findings = shared.stored, [*shared.findings]
    elif stored is None and location and (folder := SharedStore(location).folder):
        stored = FolderStore(folder).get(key, names)
    if stored is None and facts.base is None:
        entries = [entry for _, entry in native_store().entries()]
        findings.append(
            explain_miss(
                facts.key_inputs, entries, lambda entry: _changed_native_files(facts, entry) or []
            )
        )
    return Cached(stored, findings=tuple(findings), shared=shared)


def _under_older_key(facts: Facts, *, keep: bool) -> Stored | None:
    """Find a set whose key differs only because an older jaxkiln counted more files as native.

    With `keep`, also store it under the current key.
    """
    inputs = dict(facts.key_inputs)
    for _, entry in native_store().entries():
        is_alike = {**entry.inputs, "sources": inputs["sources"]} == inputs
        if is_alike and _changed_native_files(facts, entry) == []:
            stored = native_store().get(entry.key, facts.native_names)
            if stored and keep:
                return native_store().put_entry(replace(entry, key=facts.key, inputs=inputs))
            if stored:
                return stored
    return None


def _changed_native_files(facts: Facts, entry: Entry) -> list[str] | None:
    """The native files that differ from the entry's tree. None if that is not in our clone."""
    git, sources = Git(clone_folder(facts.request.project)), facts.sources
    if not (entry.tree and sources.tree):
        return None
    listing = git.attempt("diff-tree", "-r", "-z", "--name-only", entry.tree, sources.tree)
    files = filter(None, os.fsdecode(listing.stdout).split("\0"))
    return [f for f in files if native.is_native(f, sources.checkout)] if listing.ok else None


def _jax_inputs(facts: Facts) -> dict[str, str]:
    """What shapes the jax wheel, apart from its tree, its label and its list of patches."""
    made_by = [jaxkiln.__version__, *facts.packages.wheel_builders]
    return {"packing": native.digest([facts.sources.commit, facts.from_git, made_by])}


def _jax_key(facts: Facts) -> str:
    made_by = [jaxkiln.__version__, *facts.packages.wheel_builders]
    label = facts.jax_wheel and facts.jax_wheel.label
    record = provenance.info_files(facts.sources.commit, facts.sources.patches)
    return native.digest([facts.sources.tree, facts.from_git, label, made_by, record])


def _entry(
    facts: Facts,
    key: str,
    inputs: Mapping[str, str],
    names: Sequence[str],
    made: Sequence[NewWheel],
) -> Entry:
    wheels = tuple(
        StoredWheel(wheel.file.name, sha256_of(wheel.file), name, wheel.replaced)
        for name, wheel in zip(names, made, strict=True)
    )
    commit, tree = facts.sources.commit, facts.sources.tree
    return Entry(key=key, commit=commit, tree=tree, inputs=dict(inputs), wheels=wheels)

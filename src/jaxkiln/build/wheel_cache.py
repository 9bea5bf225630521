"""Taking a build's wheels from the stores, and putting new ones there."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import jaxkiln
from jaxkiln.build.planning import Planner
from jaxkiln.model.findings import Finding
from jaxkiln.source.clone import clone_folder
from jaxkiln.store.entry import Entry, NewWheel, Stored, StoredWheel
from jaxkiln.store.folder import FolderStore, jax_store, native_store
from jaxkiln.store.misses import explain_miss
from jaxkiln.store.shared import SharedStore
from jaxkiln.upstream import native
from jaxkiln.util.files import sha256_of
from jaxkiln.util.git import Git


class Reuse:
    """What goes wrong with a store, and why it has no set, is added to the planner's findings."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._facts = planner, planner.facts
        request = self._facts.request
        self._shared = SharedStore(request.store, planner.findings) if request.store else None
        self._key_is_whole = planner.key_is_whole
        is_usable = self._key_is_whole and planner.probe.is_live and not request.rebuild
        self._may_take = request.may_compile and is_usable
        # A partial build with nothing to change takes its base as it is.
        self._is_base = (base := self._facts.base) is not None and not (
            base.packed or base.compiled
        )

    def native_wheels(self, *, offline: bool = False) -> Stored | None:
        facts, shared = self._facts, self._shared
        if facts.request.may_compile and not self._key_is_whole:
            notice = "An option makes the build depend on a folder or a CPU that is not hashed."
            remedy = "the store is not used; patches/xla/ and --toolkit=local keep it in use."
            self._planner.findings.append(Finding("store-not-used", "note", notice, remedy))
        if facts.base and self._is_base:
            key = facts.base.record.key
            return native_store().get(key, facts.native_names) if key else None
        if not self._may_take or facts.sources.tree is None:
            return None
        stored = self.local_native_wheels() or self._with_same_sources(keep=not offline)
        if stored is None and shared and not offline:
            stored = shared.bring(facts.key, facts.native_names, native_store())
        elif stored is None and shared and shared.folder:
            stored = FolderStore(shared.folder).get(facts.key, facts.native_names)
        if stored is None and facts.base is None:
            entries = [entry for _, entry in native_store().entries()]
            self._planner.findings.append(
                explain_miss(
                    self._planner.inputs, entries, lambda entry: self._changed(entry) or []
                )
            )
        return stored

    def local_native_wheels(self) -> Stored | None:
        facts = self._facts
        return native_store().get(facts.key, facts.native_names) if self._may_take else None

    def keep_native_wheels(self, wheels: Sequence[NewWheel]) -> Stored:
        facts = self._facts
        entry = self._entry(facts.key, self._planner.inputs, facts.native_names, wheels)
        store = native_store() if self._key_is_whole else FolderStore(facts.work.stage / "store")
        return store.put(entry, [wheel.file for wheel in wheels])

    def patched_prebuilt(self, make: Callable[[], Sequence[NewWheel]]) -> Stored:
        """Published wheels with patched Python files. They take seconds, as a jax wheel does."""
        facts, store = self._facts, jax_store()
        assert facts.base
        patches = native.native_patches(facts.sources.patches, facts.sources.checkout.version)
        made_from = [*facts.base.files.values(), native.series_digest(patches)]
        key = native.digest([made_from, facts.sources.native_inputs, jaxkiln.__version__])
        if facts.request.rebuild or not (stored := store.get(key, facts.native_names)):
            wheels = make()
            entry = self._entry(key, {}, facts.native_names, wheels)
            stored = store.put(entry, [wheel.file for wheel in wheels])
        store.mark_used(key)
        return stored

    def share(self, stored: Stored) -> None:
        """The set has been used."""
        native_store().mark_used(stored.entry.key)
        if self._shared and self._key_is_whole and not self._facts.request.store_read_only:
            self._shared.offer(stored)

    def jax_wheel(self) -> Stored | None:
        facts = self._facts
        if (
            not (facts.sources.tree and facts.jax_wheel and self._planner.probe.is_live)
            or facts.request.rebuild
        ):
            return None
        return jax_store().get(self._jax_key, ["jax"])

    def keep_jax_wheel(self, file: Path) -> Stored:
        return jax_store().put(self._entry(self._jax_key, {}, ["jax"], [NewWheel(file)]), [file])

    @property
    def _jax_key(self) -> str:
        facts = self._facts
        made_by = [jaxkiln.__version__, *facts.packages.wheel_builders]
        label = facts.jax_wheel and facts.jax_wheel.label
        return native.digest([facts.sources.tree, facts.from_git, label, made_by])

    def _entry(
        self, key: str, inputs: dict[str, str], names: Sequence[str], made: Sequence[NewWheel]
    ) -> Entry:
        wheels = (
            StoredWheel(wheel.file.name, sha256_of(wheel.file), name, wheel.replaced)
            for name, wheel in zip(names, made, strict=True)
        )
        commit, tree = self._facts.sources.commit, self._facts.sources.tree
        return Entry(key=key, commit=commit, tree=tree, inputs=inputs, wheels=tuple(wheels))

    def _with_same_sources(self, *, keep: bool) -> Stored | None:
        """A set whose key differs only because an earlier release counted more files as native."""
        facts, inputs = self._facts, self._planner.inputs
        for _, entry in native_store().entries():
            is_alike = {**entry.inputs, "sources": inputs["sources"]} == inputs
            if is_alike and self._changed(entry) == []:
                stored = native_store().get(entry.key, facts.native_names)
                if stored and keep:
                    return native_store().put_entry(replace(entry, key=facts.key, inputs=inputs))
                if stored:
                    return stored
        return None

    def _changed(self, entry: Entry) -> list[str] | None:
        """None if the entry's tree is not in our clone."""
        git, sources = Git(clone_folder(self._facts.request.project)), self._facts.sources
        if not (entry.tree and sources.tree):
            return None
        listing = git.attempt("diff-tree", "-r", "-z", "--name-only", entry.tree, sources.tree)
        files = filter(None, os.fsdecode(listing.stdout).split("\0"))
        return [f for f in files if native.is_native(f, sources.checkout)] if listing.ok else None

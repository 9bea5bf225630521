"""Explaining why a native key differs from a stored set's, or from that of a build to repeat."""

from collections.abc import Callable, Mapping, Sequence

from jaxkiln.model.findings import Finding
from jaxkiln.model.manifest import Manifest
from jaxkiln.store.entry import Entry
from jaxkiln.upstream.native import BASE_INPUT, digest

_INPUT_LABELS = {
    "xla": "the XLA pin",
    "python": "Python",
    "platform": "the platform",
    "compiler": "the compiler",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "compute": "the compute capabilities",
    "toolkit": "the toolkit",
    "rocm": "ROCm",
    "target": "the target platform",
    "left_out": "what is left out",
}
# These inputs are hashes, so their old and new values are not shown.
_HASHED_INPUT_LABELS = {
    "xla_patches": "the XLA patches",
    "external_patches": "the patches to external repositories",
    "options": "Bazel's options",
    "bazelrc": "your .bazelrc files",
    "variables": "the environment variables that reach the build",
    "cpu": "the CPU that the code is tuned to",
    BASE_INPUT: "the base wheels",
}
_FILES_SHOWN = 5


def explain_miss(
    inputs: Mapping[str, str],
    entries: Sequence[Entry],
    changed_files: Callable[[Entry], Sequence[str]],
) -> Finding:
    """Say what changed since the most similar stored set. In a tie, the first entry is used."""
    others = [entry for entry in entries if entry.inputs != inputs]
    if not others:
        return Finding("cache-miss", "note", "The store has no earlier set to reuse.", "")
    nearest = min(others, key=lambda entry: len(_differing(entry.inputs, inputs)))
    changes = describe_changes(nearest.inputs, inputs, lambda: changed_files(nearest))
    notice = f"Changed since the nearest stored set, k{nearest.key[:10]}: {changes}."
    return Finding("cache-miss", "note", notice, "")


def check_repeat(original: Manifest | None, inputs: Mapping[str, str]) -> list[Finding]:
    """Warn if the native inputs differ from those of the build that is being repeated."""
    if original is None or digest(inputs) == original.native_key:
        return []
    # Ignore the sources, which the manifest pins. Their digest differs only if this version of
    # jaxkiln counts other files as native.
    recorded = {**original.native_inputs, "sources": inputs["sources"]}
    changes = describe_changes(recorded, inputs) if original.native_inputs else "the native key"
    if not changes:
        return []
    notice = f"This build is not identical to the manifest's. What differs: {changes}."
    remedy = "match the original with --compiler, --python, --cuda-path and --bazel-options."
    return [Finding("not-the-same-build", "warning", notice, remedy)]


def describe_changes(
    before: Mapping[str, str],
    after: Mapping[str, str],
    changed_files: Callable[[], Sequence[str]] = tuple,
) -> str:
    changes = []
    for name in _differing(before, after):
        if name == "sources":
            files = changed_files()
            more = f" and {len(files) - _FILES_SHOWN} more" if len(files) > _FILES_SHOWN else ""
            listed = f" ({', '.join(files[:_FILES_SHOWN])}{more})" if files else ""
            changes.append(f"the native sources{listed}")
        elif name in _HASHED_INPUT_LABELS:
            changes.append(_HASHED_INPUT_LABELS[name])
        else:
            old, new = (values.get(name, "none") for values in (before, after))
            changes.append(f"{_INPUT_LABELS.get(name, name)} ({old} to {new})")
    return "; ".join(changes)


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [name for name in {**after, **before} if before.get(name) != after.get(name)]

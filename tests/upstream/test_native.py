"""The native key changes with every native input, and with nothing else."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxkiln.model.checkout import Checkout, Sources, XlaArchive, XlaPin
from jaxkiln.model.machine import Compiler, Cuda, Host, LocalToolkit, Python
from jaxkiln.model.patch import PatchResult, PatchState
from jaxkiln.upstream import native
from jaxkiln.upstream.native import is_native_in_jax as is_native

WORD = st.text("abcdefgh_", min_size=1, max_size=6)
FILE = st.builds("{}.{}".format, WORD, st.sampled_from(["py", "cc", "md", "bzl"]))


def paths(folders, *whole):
    below = st.builds(
        "{}/{}".format,
        st.sampled_from(folders),
        st.lists(FILE, min_size=1, max_size=2).map("/".join),
    )
    return below | st.sampled_from(whole)


NATIVE = paths(
    ["jaxlib", "jax_plugins", "third_party", "build", "unheard_of", "jax2", "docs.bzl"],
    *("WORKSPACE", "MODULE.bazel", "BUILD.bazel", ".bazelrc", ".bazelversion", "jax/version.py"),
    "jax_plugins/cuda/pyproject.toml",
)
PLAIN = paths(
    ["jax", "tests", "docs", "examples", "benchmarks", "ci", ".github", "cloud_tpu_colabs"],
    *("setup.py", "README.md", "pyproject.toml", ".pre-commit-config.yaml", "jaxlib/a_test.py"),
)
ENTRY = st.builds("{} blob {}".format, st.sampled_from(["100644", "100755"]), WORD)
TREES = st.dictionaries(NATIVE | PLAIN, ENTRY, max_size=12)
CHECKOUT = Checkout("0.6.0", "0.6.0", "0.6.0", xla=XlaArchive(XlaPin("openxla/xla", "a1"), "xla"))
BASE = {
    "host": Host("linux-x86_64", Python("3.11"), Path("/uv"), "/bin", "2.36"),
    "python": Python("3.11"),
    "cuda": Cuda("12.4.0", "9.5.0", ("sm_80", "sm_86"), toolkit="local"),
    "compiler": Compiler("clang", Path("/clang"), "18.1.0"),
    "toolkit": LocalToolkit(Path("/cuda"), None, "12.4.99"),
    "options": ["--copt=-O2"],
}


def key(tree, checkout=CHECKOUT, patches=(), **changes):
    sources = Sources("commit", checkout, patches, native.tree_digest(tree, checkout))
    return native.digest(native.key_inputs(sources, **BASE | changes))


def edited(tree, path, entry):
    """With that file added or changed; removed, if it has that content already."""
    return (
        {k: v for k, v in tree.items() if k != path}
        if tree.get(path) == entry
        else tree | {path: entry}
    )


@given(TREES, NATIVE, ENTRY)
def test_any_change_to_a_native_file_alters_the_key(tree, path, entry):
    assert key(edited(tree, path, entry)) != key(tree)
    assert key(edited(tree | {path: entry}, path, entry)) != key(tree | {path: entry})


@given(TREES, st.lists(st.tuples(PLAIN, ENTRY), min_size=1, max_size=5))
def test_changes_to_python_or_docs_keep_the_key(tree, edits):
    changed = tree
    for path, entry in edits:
        changed = edited(changed, path, entry)
    assert key(changed) == key(tree)


@given(TREES, WORD, st.integers(1, 500))
def test_jobs_paths_and_servers_keep_the_key(tree, word, jobs):
    folder = Path("/", word)
    neutral = [f"--jobs={jobs}", f"--disk_cache={folder}", f"--remote_cache=grpc://{word}"]
    neutral += [f"--remote_header=Authorization={word}", "--noremote_upload_local_results"]
    assert key(tree) == key(
        tree,
        host=replace(BASE["host"], uv=folder, search_path=str(folder), python_folder=folder),
        python=Python("3.11", folder),
        cuda=replace(BASE["cuda"], compute=("sm_86", "sm_80")),
        compiler=replace(BASE["compiler"], path=folder),
        toolkit=replace(BASE["toolkit"], cuda=folder, cudnn=folder),
        options=[*neutral, *BASE["options"]],
    )


@pytest.mark.slow
@settings(max_examples=10)  # an unknown option may be a secret, and is hashed slowly on purpose
@given(TREES, WORD)
def test_every_other_native_input_alters_the_key(tree, word):
    fields = {
        "host": ("platform", "glibc"),
        "cuda": ("version", "cudnn", "toolkit"),
        "compiler": ("family", "version"),
        "toolkit": ("nvcc",),
    }
    changes = [{name: replace(BASE[name], **{f: word})} for name in fields for f in fields[name]]
    changes += [{"python": Python(version)} for version in ("3.13", "3.13-ft")]
    changes += [{"cuda": replace(BASE["cuda"], compute=("sm_80", "compute_86"))}, {"cuda": None}]
    changes += [
        {"options": [*BASE["options"], f"--{name}={word}"]}
        for name in ("copt", "config", "unheard_of")
    ]
    changes.append(
        {"checkout": replace(CHECKOUT, xla=XlaArchive(XlaPin("openxla/xla", word), "xla"))}
    )
    changes.append(
        {"patches": (PatchResult("p", PatchState.APPLIED, "xla", "", word, ("docs/a",)),)}
    )
    keys = [key(tree), *(key(tree, **change) for change in changes)]
    assert len(set(keys)) == len(keys)


def test_native_inputs():
    native = ["jaxlib/lapack.py", "jax_plugins/x.py", ".bazelrc", "jax/version.py", "unheard/of"]
    plain = ["jax/_src/api.py", "tests/api_test.py", "docs/index.md", "setup.py"]
    assert [path for path in native + plain if is_native(path, "0.6.0")] == native
    packer = "jax/tools/build_utils.py"
    assert (is_native(packer, "0.4.35"), is_native(packer, "0.6.0")) == (True, False)

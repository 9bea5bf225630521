"""Matching wheel members to source files and Bazel's outputs. The names are those of JAX 0.10.2."""

import pytest

from jaxkiln.bazel import queries
from jaxkiln.upstream import members
from jaxkiln.util.errors import InputError

OUTPUTS = [
    *("jaxlib/cpu/_sparse.so", "jaxlib/cuda/_sparse.so", "jaxlib/_mlir.so"),
    *("jaxlib/_mosaic_gpu_ext.so", "jaxlib/mosaic/gpu/_mosaic_gpu_ext.so"),
    "jax_plugins/cuda/pjrt_c_api_gpu_plugin.so",
]


@pytest.mark.parametrize(
    ("member", "output"),
    [
        ("jaxlib/cpu/_sparse.so", "jaxlib/cpu/_sparse.so"),
        ("jax_cuda12_plugin/_sparse.so", "jaxlib/cuda/_sparse.so"),
        ("jaxlib/mlir/_mlir_libs/_mlir.so", "jaxlib/_mlir.so"),
        ("jaxlib/mlir/_mlir_libs/_mosaic_gpu_ext.so", "jaxlib/_mosaic_gpu_ext.so"),
        ("jax_cuda12_plugin/_mosaic_gpu_ext.so", "jaxlib/mosaic/gpu/_mosaic_gpu_ext.so"),
        ("jax_plugins/xla_cuda12/xla_cuda_plugin.so", OUTPUTS[-1]),
    ],
)
def test_a_member_is_replaced_only_if_its_own_output_is_reached(member, output):
    assert members.replacements([member], OUTPUTS, [output]) == {member: output}
    assert members.replacements([member], OUTPUTS, set(OUTPUTS) - {output}) == {}


@pytest.mark.parametrize(
    ("member", "outputs", "reason"),
    [
        ("jaxlib/_x.so", ["jaxlib/a/_x.so", "jaxlib/b/_x.so"], "could be any of"),
        ("jaxlib/mosaic/_ops_gen.py", ["jaxlib/mosaic/_ops_gen.py"], "generated"),
        ("jaxlib/renamed.so", ["jaxlib/original.so"], "may be jaxlib/original.so renamed"),
    ],
)
def test_an_uncertain_match_is_refused(member, outputs, reason):
    with pytest.raises(InputError, match=reason):
        members.replacements([member], outputs, outputs[:1])


def test_a_copy_made_for_the_builds_tools_counts_only_if_there_is_no_other():
    def action(target, configuration, output):
        fields = {"Mnemonic": "X", "Target": target}
        fields["Outputs"] = f"[bazel-out/{configuration}/bin/{output}]"
        return [f"  {name}: {value}" for name, value in fields.items()]

    answer = [
        *action("//:stubs", "k8-opt-exec-ST-1", "jaxlib/mlir/_mlir_libs/_mlir.so"),
        *action("//:all", "k8-opt", "jaxlib/_mlir.so"),
        *action("//:link", "k8-opt", "_solib_k8/x/_mlir.so"),
        *action("//:tool", "k8-opt-exec-ST-1", "jaxlib/_only.so"),
    ]
    assert queries.targets_by_output(queries.read_actions(answer), members.LIBRARY_NAME) == {
        "jaxlib/_mlir.so": "//:all",
        "jaxlib/_only.so": "//:tool",
    }


@pytest.mark.parametrize(
    ("path", "member"),
    [
        ("jaxlib/init.py", "jaxlib/__init__.py"),
        ("jaxlib/xla/xla_client.py", "jaxlib/xla_client.py"),
        ("jax_plugins/cuda/__init__.py", "jax_plugins/xla_cuda13/__init__.py"),
    ],
)
def test_packed_python_that_is_renamed(path, member):
    assert members.is_packed_python(path)
    assert members.member_for(path, ["jaxlib/lapack.py", member]) == member


def test_packing_scripts_count_as_neither_packed_nor_compiled():
    for path in ("jaxlib/setup.py", "jaxlib/tools/BUILD.bazel", "jax_plugins/cuda/plugin_setup.py"):
        assert not members.is_packed_python(path) and not members.is_compiled(path)

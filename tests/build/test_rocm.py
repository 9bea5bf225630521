"""ROCm from source: the miniature through real Bazel, and each era's options from the tables."""

import zipfile

import pytest

from jaxkiln.config import tables
from jaxkiln.model.machine import Rocm
from jaxkiln.upstream.releases import known_release
from tests.doctor.test_examine import lay_out
from tests.miniature.history import HERE

CLANG = "/usr/lib/llvm-18/bin/clang"
RELEASE = "--config=rocm_release_wheel"
OUR_CLANG = f"--action_env=CLANG_COMPILER_PATH={CLANG}"
RPATH = "--@local_config_rocm//rocm:rocm_path_type=link_only"


def test_the_wheels_are_built_with_upstreams_toolchain_for_our_targets(project, fork, tools):
    targets, packer = "jaxlib/tools/BUILD.bazel", "jaxlib/tools/pack.py"
    added = (HERE / "rocm/wheels.BUILD").read_text()
    fork.commit(
        {
            "build/rocm/rocm.bazelrc": (HERE / "rocm/rocm.bazelrc").read_text(),
            targets: (fork.path / targets).read_text() + added,
            packer: (fork.path / packer).read_text().replace("cuda12", "rocm6"),
        }
    )
    rocm = lay_out(project.folder / "rocm", {".info/version": "6.4.1-66\n"})
    flags = ("--rocm=6", f"--rocm-path={rocm}", "--amdgpu-targets=gfx942,gfx1100")
    result = project.invoke("build", f"--source={fork.path}", "--ref=main", *flags)
    plugin, pjrt = result["wheels"][2:]
    assert (plugin["name"], pjrt["name"]) == ("jax-rocm6-plugin", "jax-rocm6-pjrt")
    with zipfile.ZipFile(project.dist / pjrt["file"]) as wheel:
        assert wheel.read("jax_rocm6_pjrt/settings.txt") == b"hermetic gfx942,gfx1100\n"


@pytest.mark.parametrize(
    ("ref", "flags", "configs"),
    [
        ("0.9.1", [f"--compiler={CLANG}"], []),
        ("0.9.2", [], [RELEASE, OUR_CLANG]),
        ("0.10.2", [], [RELEASE]),
        ("0.10.2", [f"--compiler={CLANG}"], ["--config=rocm_clang_local", RPATH, OUR_CLANG]),
    ],
)
def test_our_settings_follow_each_eras_configs(project, ref, flags, configs):
    plan = project.invoke(
        "build", "--dry-run", "--profile=rocm", "--host=rocm", f"--ref={ref}", *flags
    )
    (argv,) = (c["argv"] for c in plan["commands"] if "build/build.py" in c["argv"])
    options = [word.partition("=")[2] for word in argv if word.startswith("--bazel_options=")]
    assert [o for o in options if "rocm" in o.lower() or "CLANG_COMPILER" in o] == [
        *configs,
        "--repo_env=ROCM_PATH=/opt/rocm",
        "--repo_env=TF_ROCM_AMDGPU_TARGETS=gfx942",
    ]


@pytest.mark.parametrize(
    ("ref", "for_6", "for_7"),
    [("0.4.35", "60", "60"), ("0.6.2", "60", "7"), ("0.9.1", "60", "60"), ("0.9.2", "6", "7")],
)
def test_the_number_in_the_wheels_names(ref, for_6, for_7):
    checkout = known_release(tables.releases(), ref).checkout
    tags = [checkout.rocm_wheel_tag(Rocm(version, "/opt/rocm")) for version in ("6.4.1", "7.0.2")]
    assert tags == [for_6, for_7]

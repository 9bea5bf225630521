"""The compatibility rules, as tables."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkiln.build.recipes import RECIPES
from jaxkiln.compat import driver_rules, host_rules
from jaxkiln.compat.choose import choose_cuda, choose_python
from jaxkiln.compat.combinations import capabilities_of, check_versions, combinations
from jaxkiln.compat.rules import CompatContext
from jaxkiln.config import tables
from jaxkiln.config.loading import load_request
from jaxkiln.model.machine import Compiler, Cuda, Driver, Gpu, InstalledCudnn, Python
from jaxkiln.upstream.checkout import read_lists
from jaxkiln.upstream.releases import known_release
from jaxkiln.util.errors import InputError

DEFAULT = "1471702adc"
CUDA_LISTED, CUDNN_LISTED = (f"hermetic-{name}-version-unsupported" for name in ("cuda", "cudnn"))
BASE = load_request({"profile": "cpu"})


def context_of(ref, gpus=()):
    context = CompatContext(tables.nvidia(), tables.support(), tables.conflicts(), gpus=tuple(gpus))
    if ref is None:
        return context
    checkout = known_release(tables.releases(), ref).checkout
    lists = checkout.cuda_rules and tables.hermetic_lists().get(checkout.cuda_rules.pin.commit)
    return replace(context, checkout=checkout, lists=lists)


def judge(ref, cuda, cudnn=None, gpus=(), **settings):
    context = context_of(ref, gpus)
    chosen, notes = choose_cuda(
        replace(BASE, gpu=replace(BASE.gpu, cuda=cuda, cudnn=cudnn, **settings)), context
    )
    return chosen, [*notes, *check_versions(chosen, context)]


def of(severity, findings):
    return {finding.cause: finding for finding in findings if finding.severity == severity}


@pytest.mark.parametrize("release", tables.releases(), ids=lambda release: release.tag)
def test_each_release_passes_with_its_own_defaults(release):
    checkout, context = release.checkout, context_of(release.commit)
    for defaults in checkout.defaults:
        floor = context.floor(defaults.major)
        # Before hermetic CUDA there is no default version: use the oldest supported one.
        asked = (defaults.cuda or floor.cuda, defaults.cudnn or floor.cudnn)
        for gpus in ((), defaults.compute):
            cuda, findings = judge(release.commit, *asked, gpus)
            assert of("error", findings) == {}
            assert of("warning", findings) == {} or not defaults.cuda
        # Upstream's clang, which is newer than nvcc's limit at the time.
        if RECIPES[checkout.era].default_compiler == "clang":
            assert (
                list(host_rules.check_compiler(Compiler("clang", Path(), "18.1"), cuda, context))
                == []
            )
    for version in (checkout.python_min, *checkout.pythons):
        assert choose_python(Python(version), Python("3.11"), checkout)[1] == ()


@pytest.mark.parametrize(
    ("ref", "cuda", "cudnn", "gpus"),
    [
        (DEFAULT, "12.4.0", "9.5.0", ["sm_86"]),
        ("jaxlib-v0.1.71", "11.0", "8.0.1", []),
        (None, "10.1.243", "7.6.5.32", ["sm_35", "sm_75"]),
        (None, "10.1.243", "7.6.5.32", ["sm_35", "sm_61"]),
        (None, "8.0", "5.1", ["sm_30"]),
    ],
    ids=["debian", "windows-jaxlib", "tensorflow-turing", "tensorflow-pascal", "macos"],
)
def test_each_field_case_that_built_passes(ref, cuda, cudnn, gpus):
    assert of("error", judge(ref, cuda, cudnn, gpus)[1]) == {}


def test_the_debian_cases_host_passes_too():
    cuda, context = judge(DEFAULT, "12.4.0", "9.5.0", ["sm_86"])[0], context_of(DEFAULT)
    driver = Driver("550.127.05", (Gpu("RTX 3060", 86, 12288),))
    assert [
        *driver_rules.check_driver(cuda, context, driver),
        *driver_rules.check_gpus_served(cuda, driver),
        *host_rules.check_compiler(Compiler("clang", Path(), "14.0.6"), cuda, context),
        *host_rules.check_glibc(cuda, "2.36", context.nvidia),
        *host_rules.check_runtime_cudnn("9.5.0", [InstalledCudnn(Path(), "9.5.1", True)]),
    ] == []


@pytest.mark.parametrize(
    ("ref", "typed", "resolved"),
    [
        (DEFAULT, ("12.6", "9.5"), ("12.6.0", "9.5.0")),
        (DEFAULT, ("12.1", "8.9.7"), ("12.1.1", "8.9.7.29")),
        (DEFAULT, ("12.4.131", "9.5.0.50"), ("12.4.1", "9.5.0")),
        (DEFAULT, ("12", "9"), ("12.3.2", "9.1.1")),
        ("0.10.2", ("13", "9.13"), ("13.0.0", "9.13.0")),
        ("0.6.0", ("12.99", "9.99"), ("12.99.0", "9.99.0")),
        ("0.4.13", ("11.8", "8.6"), ("11.8.0", "8.6.0")),
    ],
)
def test_a_short_version_is_resolved_and_the_user_is_told(ref, typed, resolved):
    chosen, findings = judge(ref, *typed)
    assert (chosen.version, chosen.cudnn) == resolved
    assert all(version in note.evidence for version, note in zip(resolved, findings, strict=False))


def test_upstreams_capabilities_are_cut_to_what_this_cuda_knows():
    old, new, newest = (judge("0.10.2", v)[0] for v in ("12.4.0", "12.9.1", "13.0.0"))
    assert old.compute == ("sm_50", "sm_60", "sm_70", "sm_80", "compute_90")
    assert (old.compute_is_default, new.compute_is_default) == (False, True)
    assert (newest.compute[0], newest.cudnn) == ("sm_75", "9.12.0")


@pytest.mark.parametrize(
    ("asked", "cause", "remedy"),
    [
        ((DEFAULT, "12.4.0", "9.5.1"), CUDNN_LISTED, "pass --cudnn=9.5.0."),
        ((DEFAULT, "12.3.0"), CUDA_LISTED, "--cuda=12.3.1, or pass --cuda=12.2.0"),
        ((DEFAULT, "12.99"), CUDA_LISTED, "--cuda=12.6.2"),
        (("0.6.2", "12.7"), CUDA_LISTED, "--cuda=12.6.3, or pass --cuda=12.8.0"),
        ((None, "0"), CUDA_LISTED, "--cuda="),
        (("0.7.1", "13.0.0"), CUDA_LISTED, "--cuda=12.9.1"),
        (("0.4.27", "11.8"), CUDA_LISTED, "--cuda=12.1.0"),
        (("0.8.0", "13.0.0", "9.8.0"), "cudnn-cuda-mismatch", "--cudnn=9.12.0"),
        (("0.8.0", "12.9.1", "9.12.0", ["sm_61"]), "cudnn-gpu-unsupported", "--cudnn=9.10.2"),
        (("0.8.0", "13.0.0", None, ["sm_70"]), "unsupported-gpu-architecture", "--cuda=12.9.1"),
        (("0.8.0", "12.4.0", None, ["sm_120"]), "unsupported-gpu-architecture", "--cuda=12.8.0"),
        (("0.4.23", "11.8", None, ["sm_90a"]), "unsupported-gpu-architecture", "--cuda=12.0.0"),
        (("0.10.2", "12.9", None, ["sm_100f"]), "unsupported-gpu-architecture", "or sm_100a"),
        (("0.10.2", "13", None, ["compute_120f"]), "unsupported-gpu-architecture", "compute_120 "),
        (("0.10.2", "12.9", None, ["sm_86a"]), "unsupported-gpu-architecture", "put sm_86 "),
    ],
    ids=str,
)
def test_what_is_known_to_be_wrong_is_refused_with_the_nearest_choice(asked, cause, remedy):
    assert remedy in of("error", judge(*asked)[1])[cause].remedy


@pytest.mark.parametrize(
    ("asked", "settings", "cause"),
    [
        (("0.11.0", "14.0", "10.0"), {"toolkit": "local"}, "version-unknown"),
        ((None, "13.9", "9.40", ["sm_130"]), {}, "version-unknown"),
        (("0.4.33", "12.4.0", "9.5.0"), {}, CUDNN_LISTED),
        (("0.10.2", "12.4.0", "9.5.0"), {}, "older-than-supported"),
        (("0.4.13", "12.4.0", "9.5.0"), {}, "newer-than-supported"),
        (("0.8.0", "12.9.1", "9.12.0", ["sm_61", "sm_80"]), {}, "cudnn-gpu-unsupported"),
        ((None, "11.4.0", None, ["sm_89"]), {"toolkit": "local"}, "unsupported-gpu-architecture"),
    ],
    ids=str,
)
def test_what_is_only_unknown_or_unconfirmed_gets_a_warning(asked, settings, cause):
    findings = judge(*asked, **settings)[1]
    assert of("error", findings) == {} and cause in of("warning", findings)


def test_a_suffix_stops_only_a_source_build_that_upstream_would_reject():
    assert of("error", judge("0.10.2", "12.9", None, ["sm_90a", "sm_100a"])[1]) == {}
    family, plain = (combinations(context_of("0.10.2", [gpu])) for gpu in ("sm_100f", "sm_100"))
    assert family == plain != []


def test_a_cudnn_that_bazel_cannot_download_can_be_an_installed_one():
    assert judge(DEFAULT, "12.4.0", "9.5.1", toolkit="local")[1] == []
    assert "bad-setting" in of("error", judge("0.4.30", "12.4.0", toolkit="hermetic")[1])


VERSIONS = st.lists(st.integers(0, 15).map(str), min_size=1, max_size=4).map(".".join)


@given(st.sampled_from(tables.releases()), VERSIONS, VERSIONS)
def test_every_suggestion_is_itself_accepted(release, cuda, cudnn):
    for finding in of("error", judge(release.commit, cuda, cudnn)[1]).values():
        if finding.remedy.startswith("pass --cuda="):
            better = finding.remedy.split("=")[1].split()[0].rstrip(".,")
            assert CUDA_LISTED not in of("error", judge(release.commit, better)[1])


@pytest.mark.parametrize(
    ("ref", "gpu"), [(DEFAULT, "sm_86"), ("0.11.0", "sm_61"), ("0.4.13", "sm_90")]
)
def test_every_listed_combination_passes_the_rules(ref, gpu):
    listed = combinations(context_of(ref, [gpu]))
    assert listed
    for row in listed:
        for cudnn in row.cudnn:
            findings = judge(ref, row.cuda, cudnn, [gpu])[1]
            assert {finding.severity for finding in findings} <= {"note"}


@pytest.mark.parametrize(
    ("cuda", "driver", "for_host", "expected"),
    [
        ("12.4.0", "550.54.14", True, []),
        ("12.4.0", "615.71.09", True, []),
        ("12.4.0", "535.183.01", True, [("driver-older-than-toolkit", "warning")]),
        ("12.4.0", "525.60.11", True, [("driver-too-old", "error")]),
        ("12.4.0", "470.256.02", False, [("driver-too-old", "warning")]),
        ("13.0.0", "575.57.08", True, [("driver-too-old", "error")]),
    ],
)
def test_the_driver_version_is_checked(cuda, driver, for_host, expected):
    context = replace(context_of("0.8.0"), gpus_from_host=for_host)
    found = list(driver_rules.check_driver(Cuda(cuda, toolkit="hermetic"), context, Driver(driver)))
    assert [(finding.cause, finding.severity) for finding in found] == expected


@pytest.mark.parametrize(
    ("compute", "gpu", "runs"),
    [("sm_80", 86, True), ("sm_86", 80, False), ("sm_80", 90, False), ("compute_80", 90, True)],
)
def test_whether_the_wheels_serve_this_hosts_gpu(compute, gpu, runs):
    driver = Driver("550", (Gpu("", gpu, None),))
    assert (
        not list(driver_rules.check_gpus_served(Cuda("12.4.0", compute=(compute,)), driver))
    ) == runs


@pytest.mark.parametrize(
    ("ref", "cuda", "family", "version", "severity"),
    [
        ("0.4.13", "11.8.0", "gcc", "11.4", None),
        ("0.4.13", "11.8.0", "gcc", "12.2", "error"),
        ("0.4.7", "11.4.4", "gcc", "12.2", "warning"),  # that limit is unconfirmed
        ("0.4.35", "12.4.0", "clang", "20.1", "warning"),
        ("0.4.13", "11.8.0", "gcc", "5.4", "error"),
    ],
)
def test_the_host_compiler_version_is_checked(ref, cuda, family, version, severity):
    found = host_rules.check_compiler(
        Compiler(family, Path(), version), Cuda(cuda), context_of(ref)
    )
    assert [finding.severity for finding in found] == [severity] * bool(severity)


@pytest.mark.parametrize(
    ("installed", "serves"),
    [("9.5.0", True), ("9.5.1", True), ("9.10.2", True), ("9.4.0", False), ("10.0.0", False)],
)
def test_a_newer_cudnn_of_the_same_major_serves_at_run_time(installed, serves):
    copies = [InstalledCudnn(Path(), installed, True)]
    assert (list(host_rules.check_runtime_cudnn("9.5.0", copies)) == []) == serves


def test_an_old_cudnn_on_the_loaders_path_hides_a_good_one():
    copies = [InstalledCudnn(Path(), "9.1.0", False, True), InstalledCudnn(Path(), "9.5.1", True)]
    assert [finding.severity for finding in host_rules.check_runtime_cudnn("9.5.0", copies)] == [
        "error"
    ]


@pytest.mark.parametrize(
    ("gpu", "capability"),
    [
        *(("86", 86), ("rtx3060", 86), ("h100", 90), ("NVIDIA A100-SXM4-80GB", 80), ("Orin", 87)),
        *(("Jetson Orin Nano", 87), ("Jetson Nano", 53), ("GTX 980", 52), ("A100 80 GB", 80)),
        *(("Thor", 110), ("Jetson AGX Thor", 110), ("RTX 4080 SUPER", 89), ("RTX 3070 Ti", 86)),
        *(("Quadro RTX 4000", 75), ("NVIDIA RTX 4000 Ada Generation", 89), ("RTX PRO 4000", 120)),
    ],
)
def test_a_gpu_by_its_name(gpu, capability):
    assert capabilities_of(gpu, tables.nvidia()) == (f"sm_{capability}",)


@pytest.mark.parametrize(
    "gpu", ["Radeon", "RTX", "Jetson", "Blackwell", "RTX 4000", "H100 A100", "H100 8.6", "H100 86"]
)
def test_a_name_that_is_not_one_gpu(gpu):
    with pytest.raises(InputError):
        capabilities_of(gpu, tables.nvidia())


def test_computed_version_lists_are_treated_as_unknown():
    cudnn = 'CUDNN_REDIST_JSON_DICT = {"9.1.1": []}\nMIRRORED_CUDA_REDIST_JSON_DICT = {"1": []}\n'
    assert read_lists([cudnn + 'CUDA_REDIST_JSON_DICT = {"12.4.0": []}']).cuda == ("12.4.0",)
    assert read_lists([cudnn + 'CUDA_REDIST_JSON_DICT = {"12.4.0": []} | MORE']) is None
    assert read_lists(["not Starlark"]) is None


def test_a_value_that_was_not_read_never_refuses_or_drops_a_capability():
    context = context_of("0.11.0", ["sm_61"])
    nvidia = context.nvidia
    cudnn = replace(nvidia.cudnn[-1], version="9.99.0", min_compute=None, unread=("min_compute",))
    cuda = replace(nvidia.cuda[-1], version="13.9.0", compute=(75, 80), unread=("compute",))
    nvidia = replace(nvidia, cuda=(*nvidia.cuda, cuda), cudnn=(*nvidia.cudnn, cudnn))
    findings = check_versions(Cuda("12.9.1", "9.99.0"), replace(context, nvidia=nvidia))
    assert [(f.cause, f.severity) for f in findings] == [("cudnn-gpu-unsupported", "warning")]
    request = replace(BASE, gpu=replace(BASE.gpu, cuda="13.9.0"))
    assert choose_cuda(request, replace(context, nvidia=nvidia, gpus=()))[0].compute_is_default

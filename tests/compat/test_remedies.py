"""Following a remedy must lead to a request that passes."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from jaxkiln.model.findings import errors
from jaxkiln.model.known_conflicts import CAUSE
from jaxkiln.model.machine import Compiler, InstalledCuda, InstalledCudnn
from tests.compat.hosts import RELEASES, check, check_without_remedies, host, with_software

FIX = re.compile(r"(?:install ([^,]*?) and )?pass ((?:--\w+=\S+? ?)+?)(?:, or |\.$|\. Or )")
# What the host lacks. Whoever follows a remedy installs it, and the request stays as it is.
LACKS = {"cuda-files-not-found", "cudnn-runtime-mismatch", "python-missing"}

CUDA_13 = {"ref": "0.8.0", "cuda": "13", "cudnn": "9.12"}
ORIN = {"ref": "0.5.3", "cuda": "12.6", "cudnn": "9.3"}
BLACKWELL = host(capability=120, driver="580.95.05")
HOSTS = st.one_of(
    st.builds(
        host,
        platform=st.sampled_from(["linux-x86_64", "linux-x86_64", "linux-aarch64"]),
        capability=st.sampled_from([None, 61, 70, 80, 86, 90, 100, 120]),
        driver=st.sampled_from(["470.256.02", "535.183.01", "570.133.20", "580.95.05"]),
        clang=st.sampled_from(["14.0.6", "17.0.6", "18.1.8", "19.1.7", "21.1.0"]),
        gcc=st.sampled_from(["9.4.0", "11.4.0", "13.2.0", "14.2.0", "15.1.0"]),
        glibc=st.sampled_from(["2.31", "2.36", "2.41"]),
        toolkit=st.sampled_from([None, "11.8.89", "12.2.140", "12.6.20", "12.8.61"]),
        cudnn=st.sampled_from([None, "8.9.7", "9.2.0", "9.8.0"]),
    ),
    st.sampled_from(["jetson-orin", "jetson-xavier"]).map(lambda name: host(name=name)),
)
REQUESTS = st.fixed_dictionaries(
    {
        "ref": st.sampled_from(RELEASES),
        "cuda": st.sampled_from(["11.8", "12.1.1", "12.4.0", "12.6", "12.7", "12.8.0", "13.0.0"]),
    },
    optional={
        "cudnn": st.sampled_from(["8.9.7", "9.1.1", "9.5.1", "9.8.0", "9.12.0"]),
        "compute": st.sampled_from(["6.1", "8.0", "9.0", "12.0"]),
        "python": st.sampled_from(["3.9", "3.11", "3.13"]),
        "toolkit": st.sampled_from(["local", "hermetic"]),
        "compiler": st.sampled_from(["gcc", "clang"]),
        "native": st.sampled_from(["source", "source", "prebuilt"]),
    },
)


def fixes_in(remedy):
    """Each way that a remedy gives, read from its words: what to install, and the flags."""
    return [
        (what.split(" and ") if what else [], dict(f[2:].split("=") for f in flags.split()))
        for what, flags in FIX.findall(remedy.partition("--allow-conflicts")[0])
    ]


def installed(machine, programs):
    software = machine.software
    for program in programs:
        name, _, version = re.sub("[ -]", " ", program).partition(" ")
        if name == "CUDA":
            toolkit = InstalledCuda(Path("/opt", version), f"{version.rpartition('.')[0]}.1", False)
            software = replace(software, toolkits=(toolkit, *software.toolkits))
        elif name == "cuDNN":
            software = replace(software, cudnn=(InstalledCudnn(Path("/opt"), version, True),))
        elif name in ("clang", "gcc"):
            compiler = Compiler(name, Path("/opt", program), f"{version or 18}.1.0")
            software = replace(software, compilers=(*software.compilers, compiler))
    return replace(machine, software=software)


def name_of(finding):
    return getattr(finding, "conflict", finding.cause)


def refusals(findings):
    return {name_of(f) for f in errors(findings) if f.cause not in LACKS}


def conflicts(findings):
    return {name_of(f) for f in findings if f.cause == CAUSE}


@settings(max_examples=60, phases=[Phase.generate])  # shrinking would take minutes
@given(REQUESTS, HOSTS)
def test_each_remedy_removes_its_error_and_brings_no_known_conflict(flags, machine):
    before = check(flags, machine)
    all_flags, all_programs, are_all_fixable = {}, [], True
    for error in errors(before):
        assert error.remedy
        fixes = fixes_in(error.remedy)
        # No flag hides in the rest of the remedy, where this test would not follow it.
        rest = re.sub(r"`install [^`]*`|--method=redist|--allow-conflicts=\S+", "", error.remedy)
        assert len(re.findall(r"--[\w-]+=", rest)) == sum(len(changes) for _, changes in fixes)
        for programs, changes in fixes:
            after = check_without_remedies(flags | changes, installed(machine, programs))
            if error.cause not in LACKS or not refusals(before):
                assert name_of(error) not in map(name_of, errors(after))
            assert refusals(after) <= refusals(before)
            assert conflicts(after) <= conflicts(before)
        if error.cause not in LACKS:
            are_all_fixable &= bool(fixes)
            all_programs += fixes[0][0] if fixes else []
            all_flags |= fixes[0][1] if fixes else {}
    if are_all_fixable:
        after = check_without_remedies(flags | all_flags, installed(machine, all_programs))
        assert refusals(after) == set()


@pytest.mark.parametrize(
    ("flags", "machine", "cause", "changed"),
    [
        ({"cudnn": "9.5.1"}, host(), "hermetic-cudnn-version-unsupported", {"cudnn"}),
        (CUDA_13 | {"ref": "0.7.1"}, host(), "hermetic-cuda-version-unsupported", {"cuda"}),
        ({"ref": "0.4.30", "toolkit": "hermetic"}, host(), "bad-setting", {"toolkit"}),
        (CUDA_13, host(driver="575.57.08"), "driver-too-old", {"cuda"}),
        ({"ref": "0.4.35"}, BLACKWELL, "unsupported-gpu-architecture", {"ref", "cuda", "cudnn"}),
        (ORIN | {"native": "prebuilt"}, host(name="jetson-orin"), "no-kernel-image", {"native"}),
    ],
)
def test_the_first_remedy_changes_only_what_it_must(flags, machine, cause, changed):
    error = next(f for f in errors(check(flags, machine)) if f.cause == cause)
    programs, changes = fixes_in(error.remedy)[0]
    assert changes.keys() == changed
    assert errors(check(flags | changes, installed(machine, programs))) == []


def test_a_warning_that_needs_a_newer_cudnn_never_suggests_an_older_one():
    flags = {"ref": "0.5.3", "cuda": "12.8.0", "cudnn": "9.5.0", "compute": "12.0"}
    warning = next(f for f in check(flags, host()) if f.cause == "cudnn-gpu-unsupported")
    assert [changes for _, changes in fixes_in(warning.remedy)] == [{"cudnn": "9.7.0"}]


def test_an_installed_toolkit_is_not_suggested_if_it_conflicts():
    flags = {"ref": "0.4.31", "cuda": "12.4.0", "cudnn": "9.2", "compiler": "gcc"}
    for nvcc, fixes in (("12.6.20", [([], {"cuda": "12.6.0"})]), ("12.8.61", [])):
        (error,) = errors(check(flags, host(toolkit=nvcc, cudnn="9.2.0", driver="580.95.05")))
        assert [fix for fix in fixes_in(error.remedy) if fix[1].keys() == {"cuda"}] == fixes


def test_an_error_says_which_values_come_from_the_profile_or_a_variable(monkeypatch):
    def evidence(flags):
        return errors(check({"compute": "12.0"} | flags, host()))[0].evidence

    assert evidence({}).endswith("The profile default sets `cuda`.")
    assert "sets" not in evidence({"cuda": "12.4.0"})
    monkeypatch.setenv("JAXKILN_CUDA", "12.4.1")
    assert evidence({}).endswith("JAXKILN_CUDA sets `cuda`.")


def test_a_compiler_that_the_host_lacks_is_to_be_installed():
    machine = with_software(host(), compilers=(Compiler("gcc", Path("/usr/bin/gcc"), "12.2.0"),))
    error = errors(check({"compiler": "gcc"}, machine))[0]
    assert fixes_in(error.remedy)[0] == (["clang-18"], {"compiler": "clang-18"})


def test_fetch_says_which_value_is_the_profiles_and_keeps_the_cuda_major(project):
    project.env["JAXKILN_CUDNN"] = "9.5.0"
    error = project.invoke("fetch", "--dry-run", "--cuda=13.0.0", code=2)["error"]
    assert error["message"].endswith("JAXKILN_CUDNN sets `cudnn`.")
    assert fixes_in(error["remedy"])[0] == ([], {"cudnn": "9.12.0"})


def test_a_missing_compiler_is_not_answered_with_others_to_install():
    (error,) = errors(check({}, with_software(host(), compilers=())))
    assert error.remedy.startswith("install") and fixes_in(error.remedy) == []


def test_two_small_changes_are_preferred_to_another_jax():
    first, second = errors(check({"cudnn": "9.5.1", "python": "3.9"}, host()))
    assert (first.remedy, second.remedy) == ("pass --cudnn=9.5.0.", "pass --python=3.10.")

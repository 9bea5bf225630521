"""The audit's rules, on small wheels. Their libraries come from a real compiler."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from jaxkiln.audit.run import audit_failure, audit_folder, audit_set
from jaxkiln.config import paths
from jaxkiln.model.machine import Cuda
from jaxkiln.util.files import sha256_of
from tests import rig
from tests.support.made_wheels import (
    NATIVE,
    causes,
    make_fatbin,
    make_wheel,
    record_hash,
    write_manifest,
)
from tests.support.project import findings

pytestmark = pytest.mark.xdist_group("audit")

PLUGIN, PJRT = "jax-cuda12-plugin", "jax-cuda12-pjrt"
ASKED = ("sm_70", "sm_80", "compute_80")
# As in the published jax 0.4.35.
REQUIRES = (
    "jaxlib<=0.4.35,>=0.4.34",
    'jaxlib==0.4.34; extra == "cuda12"',
    'jax-cuda12-plugin[with_cuda]<=0.4.35,>=0.4.34; extra == "cuda12"',
)


def make_jax(folder, version="0.4.35", requires=REQUIRES):
    headers = ["Requires-Python: >=3.10", *(f"Requires-Dist: {line}" for line in requires)]
    files = {"jax/version.py": b'_minimum_jaxlib_version = "0.4.34"\n'}
    return make_wheel(folder, "jax", version, files=files, headers=headers)


def make_set(folder, jaxlib="0.4.35", plugin="0.4.35", pjrt=None, targets=ASKED, tag=NATIVE):
    kernels = {"k.fatbin": make_fatbin(*targets)}
    pin = [f"Requires-Dist: {PJRT}=={plugin}"]
    return [
        make_jax(folder),
        make_wheel(folder, "jaxlib", jaxlib, NATIVE),
        make_wheel(folder, PLUGIN, plugin, tag, kernels, pin),
        make_wheel(folder, PJRT, pjrt or plugin, "py3-none-linux_x86_64", kernels),
    ]


@pytest.fixture
def library(tools, tmp_path):
    """Links a library against a stub that define the given symbol versions."""

    def link(name, source, *options):
        command = [rig.COMPILERS / "bin/gcc", "-shared", "-fPIC", "-nostdlib", "-O2", "-xc", "-"]
        command += ["-xnone", *options, "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    def make(*versions, soname="libsystem.so.1", source=""):
        script = "".join(f"{v} {{ global: f{n}; }};" for n, v in enumerate(versions))
        (tmp_path / "map").write_text(script or "{ global: *; };")
        names = [f"f{n}" for n in range(len(versions) or 1)]
        options = (f"-Wl,--version-script={tmp_path / 'map'}", f"-Wl,-soname,{soname}")
        system = link("system.so", "".join(f"void {f}() {{}}" for f in names), *options)
        calls = "".join(f"void {f}(); {f}();" for f in names)
        return link("own.so", f"{source}\nvoid use() {{ {calls} }}", system).read_bytes()

    return make


def test_the_task_reports_every_wheel_and_gpu(project):
    make_set(project.dist)
    write_manifest(project.dist)
    result = project.invoke("audit", "--compute=7.5,sm_86")
    assert [(w["sm"], w["ptx"]) for w in result["wheels"] if "cuda" in w["file"]] == [
        ([70, 80], [80])
    ] * 2
    assert result["findings"] == []
    assert [(gpu["runs"], gpu["targets"]) for gpu in result["gpus"]] == [
        ("native", ["sm_70"]),
        ("native", ["sm_80"]),
    ]

    failed = project.invoke("audit", "--compute=6.1", code=1)
    assert failed["error"]["cause"] == "no-kernel-image" and len(failed["wheels"]) == 4
    assert findings(failed)["no-kernel-image"]["severity"] == "error"
    done = project.execute(*project.command("audit", "--compute=6.1,9.0"))
    assert done.returncode == 1
    assert "6.1: does not run" in done.stdout and "9.0: runs, compiled from PTX" in done.stdout


def test_bad_input_is_exit_2(project):
    project.refused(2, "no-wheels", "audit")
    project.refused(2, "no-wheels", "audit", f"--wheels={project.patches}")
    make_set(project.dist)
    project.refused(2, "bad-setting", "audit", "--compute=fast")
    (project.dist / "manifest.json").write_text('{"format": 1, "jaxk')
    project.refused(2, "bad-manifest", "audit")


def test_the_manifest_of_another_tool_is_ignored(tmp_path):
    make_set(tmp_path)
    (tmp_path / "manifest.json").write_text('{"files": []}')
    assert causes(audit_folder(tmp_path)) == []


@pytest.mark.parametrize(
    ("targets", "gpu", "runs", "uses"),
    [
        ("sm_70 sm_80 compute_70", "8.9", "native", "sm_80"),
        ("sm_80 sm_86", "8.9", "native", "sm_86"),
        ("sm_86 compute_86", "8.0", "no", None),
        ("sm_80", "9.0", "no", None),
        ("sm_90 compute_80 compute_90", "12.0", "ptx", "compute_90"),
        ("sm_90 compute_120", "10.0", "no", None),
        ("sm_90a", "9.0", "native", "sm_90a"),
        ("sm_100a compute_100a", "10.3", "no", None),
        ("sm_100f", "10.3", "native", "sm_100f"),
        ("compute_100f", "10.3", "ptx", "compute_100f"),
        ("sm_100f compute_100f", "12.0", "no", None),
    ],
)
def test_which_target_a_gpu_runs(tmp_path, targets, gpu, runs, uses):
    make_set(tmp_path, targets=targets.split())
    audit = audit_folder(tmp_path, [gpu])
    assert [(g.runs, g.targets) for g in audit.gpus] == [(runs, (uses,) if uses else ())]
    assert bool(audit_failure(audit)) == (runs == "no")


def test_each_wheel_and_each_fatbin_must_serve_the_gpu(tmp_path):
    make_set(tmp_path)
    kernels = {"k.fatbin": make_fatbin("sm_80") + make_fatbin("sm_80", "sm_90a", "sm_90")}
    make_wheel(tmp_path, PJRT, "0.4.35", "py3-none-linux_x86_64", kernels)
    assert causes(audit_folder(tmp_path, ["8.0"])) == []
    assert causes(audit_folder(tmp_path, ["7.0"])) == [("error", "no-kernel-image")]
    assert ("warning", "no-kernel-image") in causes(audit_folder(tmp_path, ["9.0"]))


def test_no_gpu_runs_a_cpu_set(tmp_path):
    wheel = make_wheel(tmp_path, "jaxlib", "0.4.35", NATIVE)
    assert causes(audit_folder(wheel, ["8.6"])) == [("error", "cpu-only-install")]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"jaxlib": "0.4.35+k123", "plugin": "0.4.35+k123.p45"}, set()),
        ({"jaxlib": "0.4.34", "plugin": "0.4.34"}, set()),
        ({"jaxlib": "0.4.34"}, {("warning", "jax-plugin-version-mismatch")}),
        ({"plugin": "0.4.34"}, {("error", "jax-plugin-version-mismatch")}),
        ({"pjrt": "0.4.33"}, {("error", "jax-plugin-version-mismatch")}),
        ({"plugin": "0.4.35+k1", "pjrt": "0.4.35+k2"}, {("error", "jax-plugin-version-mismatch")}),
        ({"jaxlib": "0.4.33", "plugin": "0.4.33"}, {("error", "jax-jaxlib-version-mismatch")}),
        ({"jaxlib": "0.4.36", "plugin": "0.4.36"}, {("error", "jax-jaxlib-version-mismatch")}),
        (
            {"jaxlib": "0.4.35.0"},
            {("error", "jax-jaxlib-version-mismatch"), ("error", "jax-plugin-version-mismatch")},
        ),
        ({"tag": "cp312-cp312-linux_x86_64"}, {("error", "python-version-unsupported")}),
        ({"tag": "cp311-cp311t-linux_x86_64"}, {("error", "python-version-unsupported")}),
        ({"tag": "cp310-abi3-manylinux2014_x86_64"}, set()),
        ({"tag": "cp312-abi3-linux_x86_64"}, {("error", "python-version-unsupported")}),
        ({"tag": "cp311-cp311-linux_aarch64"}, {("error", "wheel-platform-mismatch")}),
    ],
)
def test_whether_a_set_matches(tmp_path, versions, expected):
    make_set(tmp_path, **versions)
    assert set(causes(audit_folder(tmp_path))) == expected


@pytest.mark.parametrize(
    ("version", "tag", "cause"),
    [
        ("0.4.34+cuda11.cudnn86", NATIVE, None),
        ("0.4.33+cuda11.cudnn86", NATIVE, "jax-jaxlib-version-mismatch"),
        ("0.4.35", "cp39-cp39-linux_x86_64", "python-version-unsupported"),
    ],
)
def test_an_old_jax_declares_its_limits_only_in_its_code(tmp_path, version, tag, cause):
    make_jax(tmp_path, requires=["jaxlib ==0.4.35+cuda11.cudnn86 ; extra == 'cuda'"])
    make_wheel(tmp_path, "jaxlib", version, tag)
    assert causes(audit_folder(tmp_path)) == ([("error", cause)] if cause else [])


def test_a_folder_may_hold_several_pythons_and_sets(tmp_path):
    make_set(tmp_path)
    make_wheel(tmp_path, "jaxlib", "0.4.35", "cp312-cp312-linux_x86_64")
    make_wheel(tmp_path, "numpy", "2.0", NATIVE)
    (tmp_path / "._numpy-2.0-py3-none-any.whl").touch()
    assert causes(audit_folder(tmp_path)) == []
    make_set(tmp_path, jaxlib="0.4.34", plugin="0.4.34")
    assert set(causes(audit_folder(tmp_path))) == {("warning", "several-sets")}


def test_a_pjrt_wheel_that_is_missing_or_for_another_cuda_is_reported(tmp_path):
    make_set(tmp_path)[-1].unlink()
    assert causes(audit_folder(tmp_path)) == [("warning", "wheel-missing")]
    make_wheel(tmp_path, "jax-cuda13-pjrt", "0.4.35", "py3-none-linux_x86_64")
    assert causes(audit_folder(tmp_path)) == [("error", "jax-plugin-version-mismatch")]


@pytest.mark.parametrize(
    "name", [f"jaxlib-0.4.36-{NATIVE}", "jaxlib-0.4.35-cp312-cp312-linux_x86_64"]
)
def test_a_renamed_wheel_is_an_error(tmp_path, name):
    make_wheel(tmp_path, "jaxlib", "0.4.35", NATIVE).rename(tmp_path / f"{name}.whl")
    assert causes(audit_folder(tmp_path)) == [("error", "wheel-renamed")]


def rehash(algorithm):
    def tamper(members):
        record = "jax-1.dist-info/RECORD"
        old, new = record_hash(b"a"), record_hash(b"a", algorithm) if algorithm else ""
        members[record] = members[record].replace(old.encode(), new.encode())

    return tamper


@pytest.mark.parametrize(
    ("tamper", "says"),
    [
        (lambda members: members.update({"a.py": b"b"}), "changed: a.py"),
        (lambda members: members.pop("a.py"), "missing: a.py"),
        (lambda members: members.update({"\x1b[2J.pth": b""}), r"not listed: '\x1b[2J.pth'"),
        (rehash("md5"), "changed: a.py"),
        (rehash(None), "changed: a.py"),
        (rehash("sha512"), None),
        (lambda members: members.update({"folder/": b""}), None),
    ],
)
def test_files_are_checked_against_record(tmp_path, tamper, says):
    audit = audit_folder(make_wheel(tmp_path, "jax", "1", files={"a.py": b"a"}, tamper=tamper))
    assert causes(audit) == ([("error", "record-mismatch")] if says else [])
    assert all(says in finding.evidence for finding in audit.findings)


def test_the_folder_is_checked_against_the_manifest(tmp_path):
    jax, jaxlib, *_ = make_set(tmp_path)
    write_manifest(tmp_path)
    jaxlib.write_bytes(jaxlib.read_bytes() + b"\0")
    jax.unlink()
    make_wheel(tmp_path, "numpy", "2.0")
    assert causes(audit_folder(tmp_path)) == [
        ("error", "wheel-missing"),
        ("error", "checksum-mismatch"),
        ("warning", "wheel-unlisted"),
    ]


@pytest.mark.parametrize("targets", [("sm_70", "sm_80"), ("sm_80", "compute_80")])
def test_a_source_build_must_have_what_it_was_asked_for(tmp_path, targets):
    make_set(tmp_path, targets=targets)
    write_manifest(tmp_path)
    assert causes(audit_folder(tmp_path)) == [("error", "capability-missing")] * 2
    write_manifest(tmp_path, origin="prebuilt")
    assert causes(audit_folder(tmp_path)) == []


def test_a_cuda_build_without_cuda_code_is_a_warning(tmp_path):
    make_wheel(tmp_path, "jaxlib", "0.4.13", NATIVE)
    write_manifest(tmp_path, origin="cached")
    assert causes(audit_folder(tmp_path)) == [("warning", "gpu-code-unknown")]


@pytest.mark.parametrize(
    ("needs", "fits", "too_old"),
    [
        (("GLIBC_2.2.5", "GLIBC_2.17"), "manylinux2014", "manylinux2010"),
        (("GLIBC_2.34", "GLIBC_2.4"), "manylinux_2_34", "manylinux_2_28"),
        (("GLIBC_ABI_DT_RELR",), "linux", "manylinux_2_35"),
        (("GLIBCXX_3.4.20",), "manylinux_2_27", "manylinux_2_28_x86_64.manylinux2014"),
        (("CXXABI_1.3.13",), "manylinux_2_99", "manylinux_2_31"),
        (("GLIBC_2.2.5",), "manylinux1", "musllinux_1_2"),
    ],
)
def test_symbol_versions_are_checked_against_the_tag(tmp_path, library, needs, fits, too_old):
    files = {"jaxlib/x.so": library(*needs)}
    good, bad = (
        make_wheel(tmp_path / tag, "jaxlib", "1", f"cp311-cp311-{tag}_x86_64", files)
        for tag in (fits, too_old)
    )
    assert causes(audit_folder(good)) == []
    assert causes(audit_folder(bad)) == [("error", "system-libc-too-old")]
    write_manifest(bad.parent, cuda=None)
    assert causes(audit_folder(bad.parent)) == [("warning", "system-libc-too-old")]


def test_the_machine_is_checked_against_the_tag(tmp_path, library):
    mach_o = b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01"
    pe = b"MZ".ljust(0x3C, b"\0") + b"\x40\0\0\0PE\0\0\x64\x86"
    for content, fits, others in (
        (library(), "linux_x86_64", ("manylinux2014_aarch64", "any", "macosx_11_0_x86_64")),
        (mach_o, "macosx_11_0_arm64", ("macosx_10_14_x86_64", "linux_aarch64")),
        (pe, "win_amd64", ("win32", "win_arm64")),
    ):
        for tag in (fits, *others):
            wheel = make_wheel(tmp_path, "jaxlib", "1", f"cp311-none-{tag}", {"x.so": content})
            assert causes(audit_folder(wheel)) == [
                *([("error", "wheel-platform-mismatch")] if tag != fits else []),
                *([("note", "binaries-not-read")] if content in (mach_o, pe) else []),
            ]
    assert audit_folder(wheel, ["8.6"]).gpus[0].runs == "unknown"


def test_a_so_file_that_is_not_a_library_is_a_warning(tmp_path):
    wheel = make_wheel(tmp_path, "jaxlib", "1", NATIVE, {"x.so": b"version https://git-lfs"})
    assert causes(audit_folder(wheel)) == [("warning", "not-a-library")]


def versions_module(cuda, cudnn):
    """Two functions with the names that GCC gives to nanobind's wrappers in JAX's `_versions`."""
    symbol = (
        "_ZZN8nanobind6detail11func_createILb0ELb1EZN3jax4cuda12_GLOBAL__N_1L23nanobind_init__"
        "versionsERNS_7module_EEUlvE{}_iJEJEJNS_5scopeENS_4nameEEEEP7_object4_FUNESP_"
    )
    return "long PyLong_FromLong(long);" + "".join(
        f'long g{n}() asm("{symbol.format(n)}"); long g{n}() {{ return PyLong_FromLong({value}); }}'
        for n, value in (("", cuda), ("0", cudnn))
    )


@pytest.mark.parametrize(
    ("constants", "read", "expected"),
    [
        ((12040, 90500), ("12.4", "9.5.0"), []),
        ((12030, 90500), ("12.3", "9.5.0"), [("error", "built-against-another")]),
        ((12040, 8907), ("12.4", "8.9.7"), [("error", "built-against-another")]),
        ((12030, 120402), (None, None), []),  # cuBLAS in cuDNN's place: some other order
    ],
)
def test_build_versions_are_checked_against_the_manifest(
    tmp_path, library, constants, read, expected
):
    files = {
        "jaxlib/cuda/_versions.so": library(source=versions_module(*constants)),
        "k.fatbin": make_fatbin(*ASKED),
    }
    make_wheel(tmp_path, "jaxlib", "0.4.20", NATIVE, files)
    write_manifest(tmp_path)
    audit = audit_folder(tmp_path)
    assert ((audit.wheels[0].cuda, audit.wheels[0].cudnn), causes(audit)) == (read, expected)


def test_published_wheels_need_a_runtime_that_serves_them(tmp_path, library):
    files = {"jax_cuda12_plugin/_versions.so": library(source=versions_module(12030, 90101))}
    make_wheel(tmp_path, PLUGIN, "0.4.35", NATIVE, files)
    for cuda, cudnn, expected in (
        ("12.1.0", "9.1.0.70", []),
        ("12.4.0", "9.0.0.312", [("warning", "cudnn-runtime-mismatch")]),
        ("13.0.0", "9.12.0.46", [("error", "built-against-another")]),
    ):
        runtime = (f"nvidia-cudnn-cu12=={cudnn}",)
        write_manifest(tmp_path, "prebuilt", cuda=Cuda(cuda), cuda_runtime=runtime)
        assert causes(audit_folder(tmp_path)) == expected


def test_weaker_evidence_is_named_as_such(tmp_path, library):
    files = {"jaxlib/x.so": library(soname="libcudart.so.11.0")}
    wheel = audit_folder(
        make_wheel(tmp_path, "jaxlib", "0.4.7+cuda11.cudnn86", NATIVE, files)
    ).wheels[0]
    assert (wheel.cuda, wheel.cuda_from) == ("11", "the link of jaxlib/x.so to libcudart.so.11.0")
    assert (wheel.cudnn, wheel.cudnn_from) == ("8.6", "its version's label")


def test_cached_inspections_are_audited_without_opening_the_wheels(tmp_path, library):
    make_set(tmp_path)
    make_wheel(tmp_path, "jaxlib", "0.4.35", NATIVE, {"x.so": library("GLIBC_2.17")})
    manifest = write_manifest(tmp_path)
    files = {file: sha256_of(file) for file in tmp_path.glob("*.whl")}
    first = audit_set(files, manifest)
    assert not list(paths.home().caches.rglob("*.json"))
    assert audit_set(files, manifest, remember=True) == first
    next(paths.home().caches.rglob("*.json")).write_text("{")
    assert audit_set(files, manifest, remember=True) == first

    for file in files:
        file.unlink()
    assert audit_set(files, manifest, remember=True) == first
    other = replace(manifest, cuda=replace(manifest.cuda, compute=("sm_90",)))
    assert audit_failure(audit_set(files, other, remember=True)).exit_code == 1
    script = (
        "import json, sys, pathlib; from jaxkiln.audit.run import audit_set\n"
        "files = {pathlib.Path(f): sha for f, sha in json.loads(sys.argv[1]).items()}\n"
        "print(audit_set(files, None, remember=True).findings, 'elftools' in sys.modules)"
    )
    given = json.dumps({str(file): sha256 for file, sha256 in files.items()})
    assert subprocess.check_output([sys.executable, "-c", script, given], text=True) == "() False\n"


@pytest.mark.parametrize(
    ("targets", "gpu", "runs"),
    [
        (("sm_80", "compute_90"), "8.7", "no"),
        (("sm_87",), "8.9", "no"),
        (("sm_80", "sm_87"), "8.7", "native"),
        (("compute_80",), "8.7", "ptx"),
    ],
)
def test_a_tegra_runs_only_machine_code_for_its_exact_capability(project, targets, gpu, runs):
    make_set(project.dist, targets=targets)
    result = project.invoke("audit", f"--compute={gpu}", code=int(runs == "no"))
    assert result["gpus"][0]["runs"] == runs

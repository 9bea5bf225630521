"""What reaches a build from rc files, variables and the CPU is in its native key."""

import json
import sys
from dataclasses import replace

import pytest

from jaxkiln.build.dry_run import dry_run
from jaxkiln.config.loading import load_request
from jaxkiln.doctor import examine
from jaxkiln.upstream import native
from jaxkiln.util import process
from tests.support.project import REPOSITORY, new_file

HOST = REPOSITORY / "configs/hosts/debian-rtx3060.json"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "patches").mkdir()

    def make(rc="", options=(), flags=None, **variables):
        (tmp_path / ".bazelrc").write_text(rc)
        with monkeypatch.context() as patched:
            for name, value in variables.items():
                patched.setenv(name, value)
            settings = {"profile": "cpu", "bazel_options": list(options), **(flags or {})}
            planned = dry_run(load_request({**settings, "patches": str(tmp_path / "patches")}))
            show = (sys.executable, "-Ic", "import os, json; print(json.dumps(dict(os.environ)))")
            if variables:
                command = replace(planned.compile.build, argv=show, cwd=tmp_path)
                make.environment = json.loads(process.run(command).text)
        return planned

    return make


def test_rc_files_count_with_their_commands_configs_and_order(plan, tmp_path):
    (tmp_path / "more").write_text(f"build --copt \\\n -O3\ntry-import {tmp_path}/more")
    files = [
        "",
        "build --copt=-O1",
        "common --copt=-O1",
        "build:mine --copt=-O1",
        "build:a --copt=-O1\nbuild:b --copt=-O2",
        "build:b --copt=-O1\nbuild:a --copt=-O2",
        f"import {tmp_path}/more # why\nbuild --copt=-O1",
        f"build --copt=-O1\nimport '{tmp_path}/more'",
        "build --remote_default_exec_properties=container-image=a",
    ]
    keys = [plan(rc).native_key for rc in files]
    keys.append(plan(files[1], flags={"bazel_startup_options": ["--nohome_rc"]}).native_key)
    assert len(set(keys)) == len(keys)
    neutral = "startup --batch\nbuild --jobs 3 # --copt=no\ntest --copt=-g\nbuild:c --disk_cache=/c"
    assert plan(neutral).native_key == keys[0]


@pytest.mark.parametrize(
    ("name", "rc", "options"),
    [
        ("MINE", "build --action_env MINE", []),
        ("MINE", "common:c --repo_env=MINE", []),
        ("MINE", "", ["--host_action_env=MINE"]),
        *((name, "", []) for name in ("LLVM_VERSION", "SYSROOT_DIST", "HERMETIC_NCCL_VERSION")),
        *((name, "", []) for name in ("TF_SYSTEM_LIBS", "BAZEL_CXXOPTS", "SDKROOT")),
    ],
)
def test_a_variable_that_is_read_reaches_the_build_and_the_key(plan, name, rc, options):
    keys = {plan(rc, options, **{name: value}).native_key for value in "12"}
    assert plan.environment[name] == "2"
    assert len(keys | {plan(rc, options).native_key}) == 3


def test_any_other_variable_is_withheld_or_changes_no_code(plan):
    unknown = ("UNHEARD_OF", "CFLAGS", "CPATH", "TF_NEED_ROCM", "USE_PYWRAP_RULES", "VIRTUAL_ENV")
    needed = ("no_proxy", "GIT_SSL_CAINFO", "LC_TIME", "TEMP", "JAVA_HOME", "AWS_PROFILE", "TERM")
    assert plan(**dict.fromkeys((*unknown, *needed), "C")).native_key == plan().native_key
    assert plan.environment.keys() & {*unknown, *needed} == set(needed)


def test_the_key_of_a_plain_build_is_that_of_stored_sets(plan):
    flags = {"host": str(HOST)}
    assert plan(flags=flags).native_key[:16] == "1a2bdd148eac3ab1"
    assert plan("", ["--copt=-O1"], flags).native_key[:16] == "701ad4eefa063d3e"


@pytest.mark.parametrize(
    ("rc", "options", "variables"),
    [
        ("build --copt -march=native", [], {}),
        ("", ["--config=native_arch_posix"], {}),
        ("", [], {"BAZEL_COPTS": "-O2:-mcpu=native"}),
        ("", ["--copt=-march=haswell"], {}),
    ],
)
def test_cpu_tuning_puts_the_cpu_in_the_key(plan, monkeypatch, rc, options, variables):
    plans = []
    for cpu in ("avx2", "avx512"):
        monkeypatch.setattr("jaxkiln.host.probes.describe_cpu", [cpu].copy)
        plans.append(plan(rc, options, **variables))
    is_tuned = "haswell" not in str(options)
    assert (plans[0].native_key != plans[1].native_key) == is_tuned
    assert (plans[0].compile.build.argv != plans[1].compile.build.argv) == is_tuned


def test_a_patch_that_tunes_to_the_cpu_puts_the_cpu_in_the_key(mini):
    mini.add_patch("tune.patch", new_file("jaxlib/tune.bzl", 'COPTS = ["-march=native"]'))
    host, keys = json.loads(HOST.read_text()), set()
    for cpu in "ab":
        host["host"]["cpu"] = cpu
        (mini.root / "host.json").write_text(json.dumps(host))
        flags = ("--dry-run", "--cpu", "--ref=0.4.38", "--host=host.json")
        keys.add(mini.invoke("build", *flags)["native_key"])
    assert len(keys) == 2


def test_a_host_file_gives_its_machines_key_without_its_values(plan, tmp_path):
    key = plan("build --define=DB=hunter2 --copt=-march=native").native_key
    host = examine.examine(load_request({"profile": "cpu"})).host.as_json()
    (file := tmp_path / "host.json").write_text(json.dumps(host, default=str))
    assert host["host"]["bazelrc"] == ("build --define=***", "build --copt=-march=native")
    assert plan(flags={"host": str(file)}).native_key == key


def test_options_that_may_hold_a_password_do_not_get_the_fast_hash():
    for options in (["--define=DB=abc"], ["build:c --define=DB=abc"]):
        assert native.options_digest(options) != native.digest(options)

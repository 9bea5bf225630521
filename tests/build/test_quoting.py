"""Text from users, trees and host files stays text."""

import json
import shlex
from dataclasses import replace

import pytest

from jaxkiln.build.bazel_options import as_rc_file
from jaxkiln.build.dry_run import dry_run
from jaxkiln.config.loading import load_request
from jaxkiln.upstream.xla_pin import read_xla
from jaxkiln.util.errors import InputError
from tests.support.project import REPOSITORY

ODD = "a b;c&d|e'f"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plans for a shipped host file, after `edit` has changed it."""
    monkeypatch.chdir(tmp_path)

    def make(profile, host, edit=lambda _: None, **flags):
        data = json.loads((REPOSITORY / f"configs/hosts/{host}.json").read_text())
        edit(data["host"])
        (tmp_path / "host.json").write_text(json.dumps(data))
        request = load_request({"profile": profile, "host": "host.json", **flags})
        return dry_run(
            replace(request, sources=replace(request.sources, patches=tmp_path / "patches"))
        )

    (tmp_path / "patches").mkdir()
    return make


@pytest.mark.parametrize(("profile", "host"), [("rocm", "rocm"), ("tensorflow", "debian-rtx3060")])
def test_an_option_is_one_word_in_an_rc_file_and_is_selected_last(plan, profile, host):
    option = f"--action_env=X={ODD}$(g)`h`"
    steps = plan(profile, host, bazel_options=[option]).compile
    assert shlex.split(as_rc_file(steps.private)) == ["build:private1_action_env", option]
    assert steps.build.argv[-2].endswith("--config=private1_action_env")


def test_an_interpreter_path_with_an_accent_is_not_passed_to_bazel(plan):
    ours = "/home/zoë/.venv/bin/python"
    steps = plan(
        "cpu", "debian-rtx3060", lambda host: host["python"].update(executable=ours)
    ).compile
    (venv,) = steps.prepare
    assert f"--python={ours}" in venv.argv and steps.build.argv[0] == f"{venv.argv[-1]}/bin/python"


@pytest.mark.parametrize("option", ['--copt=a"&b', "--copt=%PATH%"])
def test_an_option_that_cannot_be_quoted_never_reaches_cmd_exe(plan, option):
    steps = plan("windows-cpu", "windows-11", bazel_options=[option]).compile
    assert "--copt" not in str(steps.build.argv)
    assert shlex.split(as_rc_file(steps.private))[1:] == [option]


@pytest.mark.parametrize("path", ['/a" --config="b', "/a$(b)"])
@pytest.mark.parametrize(
    ("profile", "host", "flags"),
    [
        ("rocm", "rocm", {}),
        ("rocm", "rocm", {"ref": "0.4.35"}),
        ("jetson-xavier", "jetson-xavier", {"cuda_path": None}),
        ("tensorflow", "debian-rtx3060", {"cuda_path": None}),
    ],
)
def test_a_path_cannot_close_upstreams_quotes(plan, profile, host, flags, path):
    def edit(machine):
        (machine.get("rocm") or {}).update(path=path)

    with pytest.raises(InputError) as caught:
        plan(profile, host, edit, **{key: value or path for key, value in flags.items()})
    assert caught.value.cause == "unsafe-path" and path in caught.value.message


@pytest.mark.parametrize(
    "edit",
    [
        lambda host: host.update(driver=""),
        lambda host: host.update(home="--option"),
        lambda host: host["python"].update(version=ODD),
        lambda host: host["rocm"].update(gpus=[ODD]),
        lambda host: host.update(cudnn=[{"path": "/c", "version": ODD, "has_headers": True}]),
    ],
    ids=["driver", "home", "python", "rocm", "cudnn"],
)
def test_a_host_file_with_a_bad_value_is_refused(plan, edit):
    with pytest.raises(InputError) as caught:
        plan("rocm", "rocm", edit)
    assert caught.value.cause == "bad-host-file"


@pytest.mark.parametrize("commit", ["../../x", "--upload-pack=x", "abc"])
def test_a_patched_xla_pin_is_neither_a_path_nor_an_option(commit):
    found = read_xla({"third_party/xla/revision.bzl": f"XLA_COMMIT = {commit!r}"})
    assert (found is None) == (commit != "abc")

"""Real Windows Python, under Wine. There is no git, and uv does not start, so nothing is built."""

import json
import os
import shutil
import signal
import socket
import zipfile
from pathlib import Path, PureWindowsPath

import pytest

from jaxkiln.index.settings import read_settings
from tests import rig
from tests.cli.test_front_ends import copy_of_repository
from tests.ports.foreign import finish
from tests.support.project import findings

pytestmark = pytest.mark.xdist_group("windows")

PROBES = "jaxkiln.host.windows"
FILE_SYSTEM = r"HKLM\SYSTEM\CurrentControlSet\Control\FileSystem"
DEVELOPER_MODE = r"HKLM\SOFTWARE\Microsoft\Windows\CurrentVersion\AppModelUnlock"


def lay_out(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def write_program(windows, file, code):
    """An .exe that runs Python code, made as pip makes one: a launcher, a #! line and a zip."""
    launcher = rig.WINDOWS_PYTHON.parent / "Lib/site-packages/distlib/t64.exe"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(launcher.read_bytes() + f'#!"{windows.name(rig.WINDOWS_PYTHON)}"\n'.encode())
    with zipfile.ZipFile(file.with_suffix(".zip"), "w") as archive:
        archive.writestr("__main__.py", code)
    file.write_bytes(file.read_bytes() + file.with_suffix(".zip").read_bytes())


def test_what_must_hold_anywhere(windows):
    file = Path(shutil.copy(Path(__file__).with_name("test_portable.py"), windows.folder))
    said = windows.run(*windows.python, "-m", "pytest", "-q", "-rs", "--tb=short", file.name)
    assert " passed in " in said and "skipped" not in said


@pytest.mark.parametrize("profile", ["cpu", "quick"])
def test_a_dry_run_plans_with_windows_paths(windows, profile):
    plan = windows.task("build", f"--profile={profile}", "--dry-run")
    assert len(plan["commit"]) == 40 and plan["commands"]
    home = windows.env["JAXKILN_HOME"]
    assert all(PureWindowsPath(c["cwd"]).is_relative_to(home) for c in plan["commands"])
    assert not (windows.folder / "home/work").exists()


def test_doctor_names_what_a_bare_windows_lacks(windows):
    report = windows.task("doctor", "--profile=windows-jaxlib", code=3)
    assert report["host"]["platform"] == "windows-amd64"
    assert {"msvc-missing", "msys2-missing", "windows-long-path"} < set(findings(report))


def test_a_windows_profile_is_planned_for_the_live_host(windows):
    plan = windows.task("build", "--profile=windows-jaxlib", "--dry-run")
    assert all(windows.folder.name in command["cwd"] for command in plan["commands"])
    assert {"msvc-missing", "msys2-missing"} < set(findings(plan))  # its host file has both


def test_a_plan_for_a_jetson_is_the_same_as_on_linux(windows, project):
    words = ("build", "--profile=jetson-orin", "--dry-run")
    there, here = windows.task(*words), project.invoke(*words)
    assert [c["argv"] for c in there["commands"]] == [c["argv"] for c in here["commands"]] != []
    assert there["native_key"] == here["native_key"]


def test_a_bare_windows_lacks_everything(windows):
    assert windows.evaluate(PROBES, "[facts(), msvc()]") == [
        {
            "msys2": False,
            "msys2_lacks_for_jax": "patch,realpath",
            "msys2_lacks_for_tensorflow": "git,patch,unzip,zip,rsync,ed",
            "long_paths": False,
            "symlinks": False,
            "short_names": True,
            "zlibwapi": False,
            "bazel_variables": "",
            "code_page": "1252",
        },
        None,
    ]


@pytest.mark.parametrize(
    ("fact", "key", "name"),
    [
        ("long_paths", FILE_SYSTEM, "LongPathsEnabled"),
        ("symlinks", DEVELOPER_MODE, "AllowDevelopmentWithoutDevLicense"),
    ],
)
def test_switches_are_read_from_the_registry(windows, fact, key, name):
    for value in (1, 0):
        windows.reg("add", key, "/v", name, "/t", "REG_DWORD", "/d", value)
        assert windows.evaluate(PROBES, "facts()")[fact] is bool(value)


def test_msys2_is_found_where_bazel_looks(windows, request):
    def msys2(**env):
        found = windows.evaluate(PROBES, "facts()", **env)
        return found["msys2"], found["msys2_lacks_for_jax"], found["msys2_lacks_for_tensorflow"]

    wsl, usual = windows.drive_c / "windows/system32/bash.exe", windows.drive_c / "msys64"
    request.addfinalizer(lambda: (wsl.unlink(), shutil.rmtree(usual, ignore_errors=True)))
    wsl.touch()
    assert not msys2()[0]
    lay_out(elsewhere := windows.folder / "my tools", "bash.exe", "patch.exe", "git.exe")
    expected = (True, "realpath", "unzip,zip,rsync,ed")
    assert msys2(WINEPATH=windows.name(elsewhere)) == expected
    lay_out(usual / "usr/bin", "bash.exe", "patch.exe", "realpath.exe", "zip.exe")
    assert msys2() == (True, "", "git,unzip,rsync,ed")
    assert msys2(BAZEL_SH=windows.name(elsewhere / "bash.exe")) == expected
    assert not msys2(BAZEL_SH=r"C:\gone\bash.exe")[0]


def test_zlibwapi_and_bazels_variables_are_noticed(windows):
    lay_out(windows.folder, "zlibwapi.dll")
    env = {"WINEPATH": windows.name(windows.folder), "BAZEL_VS": "a", "BAZEL_VC_FULL_VERSION": "b"}
    found = windows.evaluate(PROBES, "facts()", **env)
    assert found["zlibwapi"] and found["bazel_variables"] == "BAZEL_VS,BAZEL_VC_FULL_VERSION"


def test_msvc_is_found_where_bazel_looks(windows, request):
    old, tools, listed = (windows.folder / name for name in ("VS 2015", "Tools", "Zo\u00eb's VS"))
    lay_out(old, "VC/bin/amd64/cl.exe", "Common7/Tools/vsvars32.bat")
    lay_out(tools / "VC/Tools/MSVC", "14.16.27023/cl.exe", "14.25.28610/cl.exe")
    windows.env["VS140COMNTOOLS"] = windows.name(old) + "\\Common7\\Tools\\"
    assert windows.evaluate(PROBES, "msvc()") == [windows.name(old), "14.0"]

    studio = windows.drive_c / "Program Files (x86)/Microsoft Visual Studio"
    request.addfinalizer(lambda: shutil.rmtree(studio))
    entry = {
        "installationPath": windows.name(listed),
        "installationVersion": "16.11.31729.503",
        "catalog": {"productDisplayVersion": "16.11.5"},
    }
    answer = json.dumps([entry], ensure_ascii=False).encode()
    write_program(windows, studio / "Installer/vswhere.exe", f"import os; os.write(1, {answer})")
    assert windows.evaluate(PROBES, "msvc()") == [windows.name(listed), "16.11.5"]
    named = windows.evaluate(PROBES, "msvc()", BAZEL_VC=windows.name(tools / "VC"))
    assert named == [windows.name(tools), "16.5"]
    assert windows.evaluate(PROBES, "msvc()", BAZEL_VS=r"C:\gone") is None


def test_the_index_is_read_from_pips_and_uvs_windows_files(windows):
    (folder := windows.folder / "uv").mkdir()
    (folder / "uv.toml").write_text('extra-index-url = ["http://127.0.0.1:1/uv"]')
    (links := windows.folder / "Zo\u00eb").mkdir()
    (ini := windows.folder / "pip.ini").write_text(
        f"[global]\nfind-links = {windows.name(links)}\n", "cp1252"
    )
    call = "[os.environ.update(APPDATA=os.getcwd()), vars(read_settings())][1]"
    found = windows.evaluate("jaxkiln.index.settings", call, PIP_CONFIG_FILE=windows.name(ini))
    assert found["indexes"][1:] == ["http://127.0.0.1:1/uv"]
    assert found["find_links"] == [f"file:///C:/{windows.folder.name}/Zo%C3%AB"]


def test_kiln_sets_up_once_and_passes_on_exit_codes_and_ctrl_c(windows):
    clone = copy_of_repository(windows.drive_c / "Zo\u00eb Q/jaxkiln")
    # With pip and the libraries in sight already, only jaxkiln is left to build and install.
    (site := clone / ".venv/Lib/site-packages").mkdir(parents=True)
    (site / "rig.pth").write_text(windows.name(rig.WINDOWS_PYTHON.parent / "Lib/site-packages"))
    index = read_settings()
    windows.env |= {
        "PIP_INDEX_URL": index.indexes[0] if index.indexes else "",
        "PIP_FIND_LINKS": " ".join(index.find_links),
        "PIP_CERT": index.cert or "",
        "PIP_NO_COMPILE": "0",  # pip reads this as "compile: no"
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "WINEPATH": f"{windows.name(rig.WINDOWS_PYTHON.parent)};{windows.name(windows.folder)}",
    }
    kiln = (*windows.python, windows.name(clone / "kiln"))
    both = [finish(child) for child in [windows.start(*kiln, "--list") for _ in range(2)]]
    assert all("patch.new" in out for out, _ in both)
    assert sorted("Setting up" in err for _, err in both) == [False, True]

    wrong = ("build", "--profile=no such", "--json")
    batch = (rig.WINE, "cmd", "/c", "kiln.cmd")
    foreign_invoke = (*windows.python, "-m", "invoke")
    for front_end in (batch, foreign_invoke):
        said = windows.run(*front_end, *wrong, code=2, cwd=clone, PYTHONPATH="")
        assert "no such" in json.loads(said)["error"]["message"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(300)
        stay = f"import socket; socket.create_connection({listener.getsockname()}).recv(1)"
        write_program(windows, windows.folder / "nvidia-smi.exe", stay)
        doctor = windows.start(*kiln, "doctor", "--json")
        with listener.accept()[0]:
            os.killpg(doctor.pid, signal.SIGINT)  # which Wine turns into a console's Ctrl-C
            assert json.loads(finish(doctor, 130)[0])["error"]["cause"] == "interrupted"

import sys

import psutil

from jaxkiln.util import process
from jaxkiln.util.command import Command


def test_a_long_log_is_kept_whole_and_passed_on_by_line(tmp_path):
    code = "import sys\nfor i in range(200_000): print(i)\nsys.stdout.flush(); sys.exit('last')"
    lines = []
    command = Command((sys.executable, "-c", code), tmp_path)
    assert process.run_logged(command, tmp_path / "log", on_line=lines.append).code == 1
    assert lines == [*map(str, range(200_000)), "last"]
    assert (tmp_path / "log").read_text().endswith("199999\nlast\n")


def test_a_timeout_ends_the_grandchildren_too(tmp_path):
    command = Command(("sh", "-c", "sleep 300 & echo $! > pid; wait"), tmp_path)
    assert process.run_logged(command, tmp_path / "log", timeout=2).code is None
    pid = int((tmp_path / "pid").read_text())
    if psutil.pid_exists(pid):
        _, alive = psutil.wait_procs([psutil.Process(pid)], timeout=5)
        assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []


def test_variables_are_taken_out_by_pattern(tmp_path, monkeypatch):
    monkeypatch.setenv("ML_WHEEL_TYPE", "custom")
    monkeypatch.setenv("KEPT", "kept")
    argv = ("sh", "-c", "echo $ML_WHEEL_TYPE $KEPT $ADDED")
    assert process.run(Command(argv, tmp_path, {"ADDED": "added"}, ("ML_*",))).text == "kept added"

"""Recovering from the locks, programs and scratch files that a killed process leaves."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from jaxkiln.host import receipts
from jaxkiln.util import files, process_group

PRELUDE = """\
import sys, time
from pathlib import Path
from jaxkiln.host import receipts
from jaxkiln.util import files, process
from jaxkiln.util.command import Command
folder = Path(sys.argv[1])
def start_a_daemon():
    print(process.output_of("sh", "-c", "sleep 100 > /dev/null 2>&1 & echo $!"), flush=True)
"""


@pytest.fixture
def start(tmp_path):
    """Starts a script, and returns it with the process whose id it prints."""
    started = []

    def start(script):
        argv = [sys.executable, "-c", PRELUDE + script, tmp_path]
        child = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)
        with child.stdout:
            started.extend(
                [psutil.Process(child.pid), psutil.Process(int(child.stdout.readline()))]
            )
        return child, started[-1].pid

    yield start
    for process in started:
        with suppress(psutil.Error):
            process.kill()


def test_the_next_holder_stops_the_orphans_of_that_run_alone_and_then_repairs(tmp_path, start):
    ended, bystander = start("with files.locked(folder / 'a'): start_a_daemon()")
    assert ended.wait() == 0
    killed, orphan = start("with files.locked(folder / 'a'): start_a_daemon(); time.sleep(100)")
    with pytest.raises(files.BusyError), files.locked(tmp_path / "a", wait=False):
        pass
    shutil.copy(tmp_path / "a.busy-by", tmp_path / "copy.busy-by")
    with files.locked(tmp_path / "copy"):
        assert process_group.is_running(orphan)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL and process_group.is_running(orphan)
    seen = []
    for _ in range(2):
        with files.locked(
            tmp_path / "a", repair=lambda: seen.append(process_group.is_running(orphan))
        ):
            assert files.has_holder(tmp_path / "a")
    assert seen == [False] and process_group.is_running(bystander)


def test_a_repair_that_is_cut_short_is_made_again(tmp_path):
    (tmp_path / "a.busy-by").touch()
    with pytest.raises(ZeroDivisionError), files.locked(tmp_path / "a", repair=lambda: 1 / 0):
        pass
    with files.locked(tmp_path / "a", wait=False, repair=(tmp_path / "repaired").touch):
        assert (tmp_path / "repaired").exists()


def test_a_package_manager_is_left_to_finish(start):
    killed, manager = start("with receipts.exclusive(): start_a_daemon(); time.sleep(100)")
    killed.kill()
    killed.wait()
    with receipts.exclusive():
        assert process_group.is_running(manager)


def test_only_a_dead_runs_scratch_is_swept(tmp_path, start):
    writer, _ = start(
        "with files.replacing(folder / 'a') as part, files.scratch_folder(folder) as inner:\n"
        "    part.touch(); (inner / 'file').touch(); start_a_daemon(); time.sleep(100)"
    )
    theirs = {tmp_path / name for name in (".a.part", f".jaxkiln-00000000-{writer.pid}-0.part")}
    for file in theirs:
        file.touch()
    files.sweep(tmp_path)
    assert len(list(tmp_path.iterdir())) == 4
    writer.kill()
    writer.wait()
    files.write_atomically(tmp_path / "b", "")
    assert set(tmp_path.iterdir()) == {tmp_path / "b", *theirs}


def test_a_dead_holders_scratch_is_swept_even_if_nothing_is_written(tmp_path, start):
    (work := tmp_path / "work").mkdir()
    writer, _ = start(
        "with files.locked(folder / 'work', stop_orphans=False):\n"
        "    files.scratch_name(folder / 'work').touch(); start_a_daemon(); time.sleep(100)"
    )
    writer.kill()
    writer.wait()
    assert len(list(work.iterdir())) == 1
    with files.locked(work, stop_orphans=False):
        assert list(work.iterdir()) == []


def test_another_hosts_scratch_is_swept_after_a_week(tmp_path, monkeypatch):
    (file := tmp_path / f".jaxkiln-00000000-{os.getpid()}-0.part").touch()
    now = time.time()
    for days, expected in ((6, []), (8, [file])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 24 * 3600)
        assert files.abandoned_in(tmp_path) == expected


def test_a_folder_is_never_seen_half_removed(tmp_path, monkeypatch):
    files.write_atomically(tmp_path / "venv/file", "")
    seen, rmtree = [], shutil.rmtree
    monkeypatch.setattr(shutil, "rmtree", lambda path: (seen.append(path.name), rmtree(path)))
    files.remove(tmp_path / "venv")
    assert len(seen) == 1 and seen != ["venv"] and list(tmp_path.iterdir()) == []

"""What must hold on every platform. test_windows.py runs this file under Wine as well.

It imports nothing from tests/, and starts no program but Python.
"""

import importlib
import os
import pkgutil
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import jaxkiln
from jaxkiln.bazel import leftovers, rehearsal
from jaxkiln.util import files, process
from jaxkiln.util.command import Command
from jaxkiln.util.errors import HostError
from jaxkiln.util.http import local_path

WINDOWS = sys.platform == "win32"
PATIENCE = 120  # seconds; only a failure waits this long
START = "import subprocess, sys, time; subprocess.Popen([sys.executable, '-c', *sys.argv[1:]])"
STAY = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(1)"


def python(folder, code, *args, **options):
    return Command((sys.executable, "-c", code, *map(str, args)), folder, **options)


class Descendant:
    """A process whose parent has gone. It lives for as long as its connection to us does."""

    def __init__(self, folder, listener):
        self._listener, self._connection = listener, None
        port = listener.getsockname()[1]
        self.command = python(folder, f"{START}; time.sleep({PATIENCE * 2})", START, STAY, port)
        self.daemon = python(folder, START, STAY, port)

    def has_started(self, wait=PATIENCE):
        if not self._connection and select.select([self._listener], [], [], wait)[0]:
            self._connection = self._listener.accept()[0]
        return bool(self._connection)

    def has_ended(self, wait=PATIENCE):
        return bool(select.select([self._connection], [], [], wait)[0])


@pytest.fixture
def descendant(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield Descendant(tmp_path, listener)


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(jaxkiln.__path__, "jaxkiln.")]
    names.remove("jaxkiln.__main__")
    assert len([importlib.import_module(name) for name in names]) > 150


def test_a_timeout_ends_all_that_a_logged_command_started(descendant, tmp_path):
    options = {"on_tick": descendant.has_started, "timeout": 0.01}
    assert process.run_logged(descendant.command, tmp_path / "log", **options).code is None
    assert descendant.has_ended()


def test_a_timeout_ends_all_that_a_captured_command_started(descendant):
    for timeout in (1, 3, 10, 60):  # until it is long enough for this machine to start three
        assert process.run(descendant.command, timeout=timeout).code is None
        if descendant.has_started(wait=0):
            break
    assert descendant.has_ended()


def test_an_error_of_ours_ends_all_that_a_command_started(descendant, tmp_path):
    def fail():
        raise LookupError(descendant.has_started())

    with pytest.raises(LookupError, match="True"):
        process.run_logged(descendant.command, tmp_path / "log", on_tick=fail)
    assert descendant.has_ended()


def test_a_server_outlives_its_command_until_the_build_is_stopped(descendant, tmp_path):
    log = tmp_path / "logs/log"
    assert process.run_logged(leftovers.marked(descendant.daemon, tmp_path), log).ok
    assert descendant.has_started()
    lines = []
    process.run_logged(python(tmp_path, "print('next')"), log, on_line=lines.append)
    assert lines == ["next"] and not descendant.has_ended(wait=0)
    assert leftovers.stop_all(tmp_path) and descendant.has_ended()


def test_output_is_logged_in_order_and_the_exit_code_is_kept(tmp_path):
    code = (
        "import os, sys; print('out', flush=True); print('err', file=sys.stderr, flush=True);"
        "os.write(1, b'\\x83\\x47 last'); sys.exit(33)"
    )
    lines, log = [], tmp_path / "logs/log"
    assert process.run_logged(python(tmp_path, code), log, on_line=lines.append).code == 33
    assert lines == ["out", "err", "\ufffdG last"]
    assert log.read_bytes().endswith(b"\x83\x47 last\n")
    assert list(log.parent.iterdir()) == [log]


def test_arguments_input_and_output_arrive_whole(tmp_path):
    code = (
        "import os, sys, time; time.sleep(0.5); print(ascii(sys.argv[1:]));"
        "print(len(sys.stdin.read()), flush=True); os.write(1, b'\\xff')"
    )
    words = ["a b", 'say "x"', "C:\\end\\", "%PATH%&", "\u65e5"]
    result = process.run(python(tmp_path, code, *words), stdin=b"x" * 300_000)
    assert result.text == f"{words!a}\n300000\n\udcff"


def test_a_program_is_looked_for_on_the_commands_own_path(tmp_path):
    rehearsal.place_recorder(tmp_path / "tools" / ("mine.cmd" if WINDOWS else "mine"), "6.5.0")
    argv = ("mine", "--version")
    assert process.run(Command(argv, tmp_path, {"PATH": str(tmp_path / "tools")})).ok
    with pytest.raises(HostError, match="Cannot run mine"):
        process.run(Command(argv, tmp_path))


def test_the_recorder_notes_bazels_calls(tmp_path):
    recorder = tmp_path / "Zo\u00eb Q" / ("bazel.cmd" if WINDOWS else "bazel")
    (package := tmp_path / "jaxlib/tools").mkdir(parents=True)
    rehearsal.place_recorder(recorder, "6.5.0")
    assert process.output_of(recorder, "--version") == "bazel 6.5.0"
    assert process.output_of(recorder, "--batch", "version") == "Build label: 6.5.0"
    option = "--action_env=CUDA=C:/Program Files/CUDA"
    argv = (str(recorder), "--output_base=x", "run", option, ":wheel", "--", "--cpu=AMD64")
    assert process.run(Command(argv, package)).ok
    call = rehearsal.Call(("--output_base=x",), (option,), ("//jaxlib/tools:wheel",))
    assert rehearsal.recorded_calls(recorder, tmp_path) == [call]


def test_a_lock_holds_between_processes_and_dies_with_its_holder(tmp_path):
    code = (
        "import logging, pathlib, sys; from jaxkiln.util.files import locked\n"
        "logging.basicConfig(level='INFO', format='%(message)a', stream=sys.stdout)\n"
        "with locked(pathlib.Path(sys.argv[1]), '\\u65e5 build'): print('mine'); input()"
    )
    argv = [sys.executable, "-uc", code, str(tmp_path / "tree")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, **pipes) as first:
        assert first.stdout.readline() == "mine\n"
        with pytest.raises(files.BusyError), files.locked(tmp_path / "tree", wait=False):
            pass
        with subprocess.Popen(argv, **pipes) as second:
            assert "Waiting for \\u65e5 build (process " in second.stdout.readline()
            first.kill()
            assert second.communicate("\n", PATIENCE)[0] == "mine\n"
    with files.locked(tmp_path / "tree", wait=False):
        assert files.has_holder(tmp_path / "tree")
    assert not files.has_holder(tmp_path / "tree")


def test_a_file_is_replaced_although_someone_is_reading_it(tmp_path, monkeypatch):
    files.write_atomically(file := tmp_path / "record", "old")
    with file.open("rb") as reader:
        monkeypatch.setattr(files.time, "sleep", lambda _: reader.close())
        files.write_atomically(file, "n\u00e9w\n")
    assert file.read_bytes() == b"n\xc3\xa9w\n" and list(tmp_path.iterdir()) == [file]


def test_read_only_files_and_folders_are_removed(tmp_path):
    (folder := tmp_path / "clone/objects").mkdir(parents=True)
    for file in (folder / "pack", tmp_path / "single"):
        file.touch()
        file.chmod(0o444)
    folder.chmod(0o555)
    for name in ("clone", "single", "never there"):
        files.remove(tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_a_file_url_names_its_path(tmp_path):
    path = tmp_path / "a b%20\u00e9"
    assert local_path(path.as_uri()) == local_path(str(path)) == path
    shared = "//server/share/x" if WINDOWS else "/share/x"
    assert local_path("file://server/share/x") == Path(shared)


def test_a_result_is_printed_whatever_the_code_page_lacks(tmp_path):
    code = "from jaxkiln.cli.runner import *; run_task(lambda: Outcome({}, '\\xe9\\u65e5'))"
    result = process.run(python(tmp_path, code, env={"PYTHONIOENCODING": "cp1252"}))
    assert (result.code, result.stdout.strip()) == (0, b"\xe9\\u65e5")


@pytest.mark.parametrize(("said", "code"), [(b"y\n", 0), (b"", 2)])
def test_a_pipe_may_confirm_and_a_silent_one_is_not_waited_for(tmp_path, said, code):
    script = (
        "from jaxkiln.cli.confirm import confirm; from jaxkiln.cli.runner import *\n"
        "run_task(lambda: confirm() or Outcome({}, ''))"
    )
    theirs, ours = os.pipe()
    with os.fdopen(theirs, "rb") as stdin, os.fdopen(ours, "wb", buffering=0) as pipe:
        pipe.write(said)
        assert process.run(python(tmp_path, script), stdin=stdin, timeout=PATIENCE).code == code

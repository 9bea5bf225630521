import base64
import hashlib
import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tests import rig

_HERE = Path(__file__).parent
_BGD = rig.BUILDGRID / "bin/bgd"
_START_SECONDS = 120
_STOP_SECONDS = 10


@dataclass(frozen=True)
class Cache:
    url: str
    root: Path


@dataclass(frozen=True)
class Workers:
    folders: list[Path]

    def done(self):
        """How many actions each worker has run to their end, whatever their exit code."""
        return [len((folder / "done").read_text().splitlines()) for folder in self.folders]


@dataclass(frozen=True)
class Executor:
    url: str
    folder: Path

    @contextmanager
    def workers(self, count):
        """Workers that run one action at a time each, all known to the server on entry."""
        folders = [Path(tempfile.mkdtemp(prefix="worker-", dir=self.folder)) for _ in range(count)]
        argv = (rig.BUILDGRID / "bin/python", "-I", _HERE / "worker.py", self.url)
        with ExitStack() as stack:
            started = [stack.enter_context(_Process("worker", argv, each)) for each in folders]
            for worker, folder in zip(started, folders, strict=True):
                worker.wait_until((folder / "done").exists)
            yield Workers(folders)


@contextmanager
def nginx(folder, *, login=None):
    """An HTTP cache. With `login`, a (user, password), every request needs Basic authentication."""
    folder, port = _make(folder), _free_port()
    root = _make(folder / "store")
    config = _render("nginx.conf", folder, port=port, realm="cache" if login else "off")
    if login:
        user, password = login
        digest = base64.b64encode(hashlib.sha1(password.encode()).digest()).decode()
        (folder / "htpasswd").write_text(f"{user}:{{SHA}}{digest}\n", "utf-8")
    # Started by root, it would serve as nobody, who may not reach the folder.
    user = ("-g", "user root;") if os.geteuid() == 0 else ()
    argv = (rig.NGINX, "-p", folder, "-c", config, "-e", "stderr", *user)
    with _Process("nginx", argv, folder) as process:
        process.wait_for_pid_file(folder / "nginx.pid")
        yield Cache(f"http://127.0.0.1:{port}", root)


@contextmanager
def buildgrid_cache(folder):
    """A gRPC cache."""
    folder = _make(folder)
    with _buildgrid("buildgrid-cache.yml", folder) as url:
        yield Cache(url, folder / "cas")


@contextmanager
def buildgrid_executor(folder):
    """A gRPC executor and cache. Its actions stay queued until `.workers` is entered."""
    folder = _make(folder)
    with _postgresql(folder) as database:
        _Process("migrate", (_BGD, "migrate", "apply", database), folder).finish()
        with _buildgrid("buildgrid-executor.yml", folder, database=database) as url:
            yield Executor(url, folder)


@contextmanager
def _buildgrid(template, folder, **values):
    port, pid_file = _free_port(), folder / "buildgrid.pid"
    config = _render(template, folder, port=port, **values)
    argv = (_BGD, "server", "start", "--pid-file", pid_file, config)
    # An orderly stop takes seconds, and has nothing to save.
    with _Process("buildgrid", argv, folder, stop=signal.SIGKILL) as process:
        process.wait_for_pid_file(pid_file)
        yield f"grpc://127.0.0.1:{port}"


@contextmanager
def _postgresql(folder):
    data, programs = Path(tempfile.mkdtemp(prefix="database-", dir=folder)), rig.POSTGRESQL / "bin"
    as_user = ()
    if os.geteuid() == 0:
        # PostgreSQL refuses to be root. The capability lets nobody through root's private folders,
        # and the secure bit makes it count in access(2) too.
        nobody = pwd.getpwnam("nobody")
        os.chown(data, nobody.pw_uid, nobody.pw_gid)
        as_user = (
            *("setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"),
            *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
            "--securebits=+no_setuid_fixup",
        )
    options = ("-U", "bgd", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
    _Process("initdb", (*as_user, programs / "initdb", *options, data), folder).finish()
    port = _free_port()
    options = ("-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
    argv = (*as_user, programs / "postgres", *options)
    with _Process("postgres", argv, folder, stop=signal.SIGQUIT) as process:
        process.wait_until(lambda: "ready to accept connections" in process.output())
        yield f"postgresql://bgd@127.0.0.1:{port}/postgres"


class _Process:
    """A program that runs in `folder`, and writes its output to NAME.log there."""

    def __init__(self, name, argv, folder, stop=signal.SIGTERM):
        self._name, self._log, self._stop = name, folder / f"{name}.log", stop
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                list(map(str, argv)),
                cwd=folder,
                env={"PATH": os.environ.get("PATH", os.defpath)},  # no proxy, PG* or PYTHON*
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.send_signal(self._stop)
        try:
            self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()

    def output(self):
        return self._log.read_text(errors="replace")

    def finish(self):
        with self:
            if self._child.wait(_START_SECONDS):
                raise self._error(f"exited with {self._child.returncode}")

    def wait_until(self, is_ready):
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if self._child.poll() is not None:
                raise self._error(f"exited with {self._child.returncode}")
            if time.monotonic() > deadline:
                raise self._error(f"was not ready in {_START_SECONDS} s")
            time.sleep(0.02)

    def wait_for_pid_file(self, file):
        """Both servers write it once they listen. An open port could be someone else's."""
        self.wait_until(lambda: file.exists() and file.read_text().strip() == str(self._child.pid))

    def _error(self, what):
        return RuntimeError(f"{self._name} {what}:\n{self.output()[-3000:]}")


def _make(folder):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _render(template, folder, **values):
    (folder / template).write_text(Template((_HERE / template).read_text()).substitute(values))
    return folder / template


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]

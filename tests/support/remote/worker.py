"""A BuildGrid worker for tests: `python worker.py grpc://HOST:PORT`, with BuildGrid's Python.

It runs one action at a time under the current folder, with the host's programs and no sandbox.
It creates the file `done` once the server knows it, and adds a line there for each action.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import uuid
from contextlib import suppress
from pathlib import Path

import grpc
from buildgrid._protos.build.bazel.remote.execution.v2 import remote_execution_pb2 as reapi
from buildgrid._protos.google.devtools.remoteworkers.v1test2 import bots_pb2 as bots
from buildgrid._protos.google.devtools.remoteworkers.v1test2.bots_pb2_grpc import BotsStub
from buildgrid._protos.google.rpc import code_pb2
from buildgrid.server.client.cas import download, upload

DONE = Path("done")
# The server holds a call open until it has work, but only if the call may take about 4 s or more.
LONG_CALL_SECONDS = 30
SHORT_CALL_SECONDS = 3
HEARTBEAT_SECONDS = 0.5


class Cancelled(Exception):
    """The server has taken the lease back."""


class Worker:
    def __init__(self, url):
        self.channel = grpc.insecure_channel(url.removeprefix("grpc://"))
        self.server = BotsStub(self.channel)
        session = bots.BotSession(bot_id=uuid.uuid4().hex, status=bots.OK)
        request = bots.CreateBotSessionRequest(bot_session=session)
        self.session = self.server.CreateBotSession(request, timeout=SHORT_CALL_SECONDS)

    def serve(self):
        try:
            DONE.touch()
            while True:
                for lease in self.session.leases:
                    if lease.state == bots.PENDING:
                        lease.state = bots.ACTIVE
                self.update()
                for lease in self.session.leases:
                    if lease.state == bots.ACTIVE:
                        with suppress(Cancelled):
                            self.complete(lease)
        finally:
            # Otherwise the server goes on giving this worker actions for ten minutes.
            self.session.status = bots.BOT_TERMINATING
            with suppress(grpc.RpcError):
                self.update(SHORT_CALL_SECONDS)

    def update(self, timeout=LONG_CALL_SECONDS):
        request = bots.UpdateBotSessionRequest(name=self.session.name, bot_session=self.session)
        self.session = self.server.UpdateBotSession(request, timeout=timeout)

    def held(self, lease_id):
        for lease in self.session.leases:
            if lease.id == lease_id and lease.state == bots.ACTIVE:
                return lease
        raise Cancelled

    def complete(self, lease):
        result, code, message = reapi.ActionResult(), code_pb2.OK, ""
        try:
            with tempfile.TemporaryDirectory(prefix="action-", dir=Path.cwd()) as folder:
                self.execute(lease, Path(folder), result)
        except Cancelled:
            raise
        except TimeoutError:
            code, message = code_pb2.DEADLINE_EXCEEDED, "the action ran out of time"
        except Exception as error:
            traceback.print_exc()
            code, message = code_pb2.INTERNAL, repr(error)
        lease = self.held(lease.id)
        lease.result.Pack(result)
        lease.status.code, lease.status.message, lease.state = code, message, bots.COMPLETED
        with DONE.open("a") as done:
            print(lease.id, file=done)

    def execute(self, lease, folder, result):
        action, root = reapi.Action(), folder / "root"
        with download(self.channel) as cas:
            if not lease.payload.Unpack(action):
                digest = reapi.Digest()
                lease.payload.Unpack(digest)
                cas.get_message(digest, action)
            command = cas.get_message(action.command_digest, reapi.Command())
            cas.download_directory(action.input_root_digest, str(root))
        cwd = root / command.working_directory
        outputs = command.output_paths or [*command.output_files, *command.output_directories]
        for name in outputs:
            (cwd / name).parent.mkdir(parents=True, exist_ok=True)

        limit = action.timeout.ToTimedelta().total_seconds() or float("inf")
        with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
            result.exit_code = self.run(lease.id, command, cwd, limit, stdout, stderr)

        with upload(self.channel) as cas:
            result.stdout_digest.CopyFrom(cas.upload_file(str(folder / "stdout")))
            result.stderr_digest.CopyFrom(cas.upload_file(str(folder / "stderr")))
            for name in outputs:
                add_output(result, cas, cwd / name, name)

    def run(self, lease_id, command, cwd, limit, stdout, stderr):
        try:
            child = subprocess.Popen(
                list(command.arguments),
                cwd=cwd,
                env={each.name: each.value for each in command.environment_variables},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )
        except OSError as error:
            stderr.write(f"{error}\n".encode())
            return 127 if isinstance(error, FileNotFoundError) else 126
        deadline = time.monotonic() + limit
        try:
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    code = child.wait(HEARTBEAT_SECONDS)
                    return code if code >= 0 else 128 - code
                self.update()
                self.held(lease_id)
            raise TimeoutError
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def add_output(result, cas, path, name):
    if path.is_symlink():
        link = reapi.OutputSymlink(path=name, target=str(path.readlink()))
        result.output_symlinks.append(link)
        # Clients of the protocol before 2.1 read only these.
        older = result.output_directory_symlinks if path.is_dir() else result.output_file_symlinks
        older.append(link)
    elif path.is_dir():
        result.output_directories.add(path=name, tree_digest=cas.upload_tree(str(path)))
    elif path.exists():
        executable = bool(path.stat().st_mode & 0o100)
        digest = cas.upload_file(str(path))
        result.output_files.add(path=name, digest=digest, is_executable=executable)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Worker(sys.argv[1]).serve()

"""Running a project's tasks with no network, or with a small disk."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

_LOOPBACK_UP = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # SIOCSIFFLAGS
assert "00000000" not in open("/proc/net/route").read()
"""


@contextmanager
def _inside(project, kind, set_up):
    """Yields the root folder as the tasks see it."""
    user = [] if os.geteuid() == 0 else ["--user"]
    code = f"{set_up}\nprint('ready', flush=True)\nimport sys; sys.stdin.read()"
    argv = [
        "unshare",
        kind,
        *user,
        *["--map-root-user"] * len(user),
        sys.executable,
        "-c",
        "exec(eval(input()))",
    ]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        print(repr(code), file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "ready\n"
        enter = ["nsenter", f"--target={holder.pid}", kind, *user, "--preserve-credentials"]
        project.prefix = [*enter, "env", f"--chdir={project.root}"]
        try:
            yield Path(f"/proc/{holder.pid}/root")
        finally:
            project.prefix = []


def without_network(project):
    return _inside(project, "--net", _LOOPBACK_UP)


def with_small_home(project, megabytes):
    project.home.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "small", str(project.home)]
    return _inside(project, "--mount", f"import subprocess; subprocess.run({mount}, check=True)")

"""A verified fetch against curl followed by sha256sum, and how soon a wrong version is refused."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.speed._race import BIN, ROOT, race, run

NAME = "cuda-repo-debian12-12-4-local_12.4.0-550.54.14-1_amd64.deb"
BLOCK = os.urandom(10**6)


@contextmanager
def serving(megabytes: int) -> Iterator[str]:
    """The file comes from memory, so that the server is not what is measured."""
    md5 = hashlib.md5()
    for _ in range(megabytes):
        md5.update(BLOCK)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            listing = [f"{md5.hexdigest()} {NAME}\n".encode()]
            blocks = [BLOCK] * megabytes if self.path.endswith(NAME) else listing
            self.send_response(200)
            self.send_header("Content-Length", str(sum(map(len, blocks))))
            self.end_headers()
            self.wfile.writelines(blocks)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def fetching(scratch: Path, megabytes: int, rounds: int) -> tuple[float, float, float]:
    peaks = []
    with serving(megabytes) as url:

        def with_jaxkiln(_: int) -> None:
            argv = ("fetch", "--cuda=12.4.0", "--distro=debian12", f"--mirror={url}")
            child = subprocess.Popen(
                [BIN / "jaxkiln", *argv], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            if status or b"published MD5" not in child.communicate()[0]:
                sys.exit("The fetch failed, or was not verified.")
            peaks.append(usage.ru_maxrss / 1000)
            shutil.rmtree(scratch / "home")

        def by_hand(_: int) -> None:
            run(scratch, "curl", "--fail", "--silent", "--remote-name", f"{url}/{NAME}")
            run(scratch, "sha256sum", NAME)
            (scratch / NAME).unlink()

        return *race(rounds, with_jaxkiln, by_hand), max(peaks)


def refusing(rounds: int) -> tuple[float, float]:
    def refuse(_: int) -> None:
        done = subprocess.run([BIN / "invoke", "build", "--cuda=0"], cwd=ROOT, capture_output=True)
        if done.returncode != 2 or b"12.4.0" not in done.stderr:
            sys.exit("`build --cuda=0` was not refused with the valid versions.")

    return race(rounds, refuse, lambda _: run(ROOT, BIN / "invoke", "--list"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--megabytes", type=int, default=4000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="jaxkiln-speed-") as folder:
        os.environ |= {"JAXKILN_HOME": f"{folder}/home", "no_proxy": "127.0.0.1"}
        ours, by_hand, peak = fetching(Path(folder), given.megabytes, given.rounds)
        refused, listed = refusing(given.rounds * 5)
    print(f"fetch of {given.megabytes} MB: {ours:.1f} s, curl and sha256sum {by_hand:.1f} s")
    print(f"  {ours / by_hand:.2f} times as long; the target is at most 1")
    print(f"  {peak:.0f} MB of memory; the target is under 150")
    print(f"build --cuda=0: refused in {refused:.2f} s; the target is under 1")
    print(f"  {refused / listed:.1f} times as long as invoke --list")
    return int(ours > by_hand or peak >= 150 or refused >= 1)


if __name__ == "__main__":
    sys.exit(main())

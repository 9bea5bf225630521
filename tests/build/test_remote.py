"""Caches and an executor on other servers: real nginx, and real BuildGrid."""

import base64
import json
import shutil

import pytest

from tests.support import remote
from tests.support.project import findings, origins

pytestmark = pytest.mark.usefixtures("servers")

PASSWORD, TOKEN = "pa55/w0rd", "t0ken-0f-the-team"


def move_to_another_machine(project):
    """An empty home, another folder and another PATH."""
    project.env["JAXKILN_HOME"] = str(project.folder / "other-home")
    project.env["PATH"] = f"{project.folder}/venv/bin:{project.env['PATH']}"
    project.root = shutil.copytree(
        project.root, project.folder / "other", ignore=lambda *_: ["dist"]
    )


def test_nginx_as_cache_and_store_with_a_password_that_is_written_nowhere(forked):
    with remote.nginx(forked.folder / "nginx", login=("me", PASSWORD)) as nginx:
        url = nginx.url.replace("//", f"//me:{PASSWORD.replace('/', '%2F')}@")
        header = f"--bazel-options=--remote_header=X-Team=Bearer {TOKEN}"
        flags = (f"--remote-cache={url}/cache", header, "--bazel-options=--announce_rc")
        flags += (f"--bazel-startup-options=--host_jvm_args=-Dhttps.proxyPassword={TOKEN}",)
        forked.env["API_TOKEN"] = TOKEN
        printed = [forked.invoke("build", "--dry-run", *flags), forked.said]
        printed += [first := forked.invoke("build", *flags, f"--store={url}/sets"), forked.said]
        compiled = first["actions"]["local"]

        secrets = ("pa55", TOKEN, base64.b64encode(f"me:{PASSWORD}".encode()).decode())
        files = (
            f
            for top in (forked.home, forked.root, nginx.root)
            for f in top.rglob("*")
            if f.is_file()
        )
        written = {str(file): file.read_bytes() for file in files} | {
            "output": json.dumps(printed).encode()
        }
        assert [name for name, text in written.items() for s in secrets if s.encode() in text] == []

        move_to_another_machine(forked)
        assert origins(forked.invoke("build", f"--store={url}/sets", "--bazel=/absent")) == [
            "cached"
        ]
        assert forked.invoke("build", *flags, "--rebuild")["actions"] == {
            "remote cache hit": compiled
        }


def test_buildgrid_as_cache(forked):
    forked.env["JAXKILN_REF"] = "0.8.1"
    with remote.buildgrid_cache(forked.folder / "grid") as cache:
        forked.env["JAXKILN_REMOTE_CACHE"] = cache.url
        compiled = forked.invoke("build")["actions"]["local"]
        move_to_another_machine(forked)
        assert forked.invoke("build")["actions"] == {"remote cache hit": compiled}


def test_an_executor_without_a_worker_and_then_with_two(forked):
    with remote.buildgrid_executor(forked.folder / "grid") as executor:
        flag = f"--remote-executor={executor.url}"
        forked.refused(3, "remote-executor-no-worker", "build", flag, "--worker-wait=3")
        assert forked.leftovers() == []
        with executor.workers(2) as workers:
            assert forked.invoke("build", flag)["actions"].keys() <= {"remote", "remote cache hit"}
            assert sum(workers.done()) >= 3 and min(workers.done()) > 0
    python = forked.pip_install(forked.folder / "venv", "--no-index", *forked.dist.glob("*.whl"))
    assert forked.evaluate(python, "jax.singular_values([-2])") == [2]


def test_servers_that_cannot_be_reached(forked, closed_port):
    url = f"grpc://me:{TOKEN}@127.0.0.1:{closed_port}"
    forked.refused(3, "remote-executor-unreachable", "build", f"--remote-executor={url}")
    result = forked.invoke("build", f"--remote-cache={url}")
    assert findings(result)["remote-cache-unreachable"]["severity"] == "warning"
    assert result["actions"].keys() == {"local"} and TOKEN not in forked.said
    for flag in (
        f"--remote-cache=http://me:{PASSWORD}@host",
        f"--bazel-options=--remote_header=A={TOKEN}\x01",
    ):
        message = forked.refused(2, "bad-setting", "build", flag)
        assert "pa55" not in message and TOKEN not in message

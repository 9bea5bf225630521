"""Secrets are planted in URLs, and looked for in all that is shown."""

import base64
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkiln.cli import runner
from jaxkiln.util.secrets import without_credentials
from tests.support.file_server import answer
from tests.support.project import REPOSITORY, write_script

PASSWORDS = ["SECRET#SECRET", "SECRET?SECRET", "SECRET/SECRET", "S[SECRET]T", "7#SECRET"]
odd = st.text("#?/@:[]=&%'\"(),;!$*+\\", max_size=3)


@given(
    st.sampled_from(["https", "HTTP", "ssh", "git+ssh", "socks5", "grpcs", "ftp"]),
    st.tuples(st.sampled_from(["", "7", "SECRET"]), odd, odd).filter(
        lambda parts: "://" not in ":" + parts[0] + parts[1] and "://" not in parts[2]
    ),
    st.sampled_from(["host.test", "nexus:8081", "[::1]"]),
    st.sampled_from(["", "/a", "/a?t=SECRET", "?SECRET", "/a?u=me@b.test/SECRET&sig=SECRET"]),
)
def test_no_part_of_a_password_or_a_query_is_shown(scheme, parts, host, rest):
    password = f"{parts[0]}{parts[1]}SECRET{parts[2]}SECRET"
    shown = without_credentials(f"cannot read '{scheme}://me:{password}@{host}{rest}': refused")
    assert "SECRET" not in shown
    assert shown.startswith("cannot read") and shown.endswith(" refused")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("(https://a.test/x?X-Amz-Signature=S&b=S).", "(https://a.test/x)."),
        ("https://S@a.test/x,https://me:S S@b.test/y", "https://a.test/x,https://b.test/y"),
        ("https://jo.doe:12/S@a.test/x https://me:S@S.S/S@b/y", "https://a.test/x https://b/y"),
        ("retrying: /simple/?private_token=S", "retrying: /simple/"),
        ("ssh://me:S@a.test/r: me:S@a.test: denied", "ssh://me@a.test/r: me@a.test: denied"),
        ("ssh://git@a.test/r git+https://a.test/r@main file:///a@b Why? a?b:c", None),
    ],
)
def test_a_url_is_kept_apart_from_its_credentials(text, shown):
    assert without_credentials(text) == (shown or text)


@pytest.mark.parametrize("password", PASSWORDS)
def test_an_unencoded_password_is_refused_without_being_shown(project, server, password):
    url = server.url.replace("//", f"//127.0.0.1:{password}@")
    project.env["PIP_INDEX_URL"] = url
    message = project.refused(2, "bad-setting", "build", "--profile=quick")
    assert server.url in message and "SECRET" not in message + project.said


def test_a_token_and_a_signed_link_are_sent_but_not_shown(project, server):
    project.env = {k: v for k, v in project.env.items() if not k.startswith(("PIP_", "UV_"))}
    project.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{server.url}/s?t=SECRET"}
    server.files["/s/jax/"] = b'<a href="/jax-0.10.2.tar.gz?signature=SECRET">.</a>'
    server.faults["/jax-0.10.2.tar.gz"].append(answer(403))
    message = project.refused(3, "download-failed", "build", "--profile=quick", "--ref=0.10.2")
    assert "jax-0.10.2.tar.gz" in message and "SECRET" not in message + project.said
    assert [url.endswith("=SECRET") for url, _ in server.requests] == [True, True]


def test_what_ssh_says_of_a_password_is_not_shown(project):
    ssh = project.folder / "ssh"
    write_script(ssh, 'echo "$*: Permission denied" >&2; exit 255')
    project.env["GIT_SSH_COMMAND"] = str(ssh)
    source = "--source=ssh://me:SECRET@127.0.0.1/jax"
    message = project.refused(3, "source-unreachable", "pin", source, "--ref=main")
    assert "Permission denied" in message and "SECRET" not in message + project.said


def test_a_traceback_shows_no_secret(capsys, monkeypatch):
    def faulty():
        raise RuntimeError("https://me:SECRET@a.test/?t=SECRET")

    # run_task would otherwise take over this process's signals and logging.
    monkeypatch.setattr(runner.signal, "signal", lambda *_: None)
    monkeypatch.setattr(runner.logging, "getLogger", runner.logging.Logger)
    with pytest.raises(SystemExit):
        runner.run_task(faulty, as_json=True)
    monkeypatch.undo()
    said = "".join(capsys.readouterr())
    assert "Traceback" in said and "a.test" in said and "SECRET" not in said


@pytest.fixture
def launch(tmp_path):
    """Runs `kiln` with a venv whose Python has this one's pip, or no pip and no ensurepip."""

    def launch(url, *, has_pip):
        (folder := tmp_path / ".venv/bin").mkdir(parents=True, exist_ok=True)
        script = f'[ "$2" = ensurepip ] || exec "{sys.executable}" "$@" --dry-run'
        write_script(folder / "python", script if has_pip else "exit 1")
        (tmp_path / "jaxkiln.txt").write_text("absent-package")
        env = {k: v for k, v in os.environ.items() if not k.startswith("PIP_")}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": url, "PIP_RETRIES": "1"}
        argv = [sys.executable, shutil.copy(REPOSITORY / "kiln", tmp_path), "--json"]
        done = subprocess.run(argv, env=env | {"NO_PROXY": "*"}, capture_output=True, text=True)
        assert done.returncode == 3 and "SECRET" not in done.stdout + done.stderr, done.stderr
        return done.stderr

    return launch


def test_the_launcher_logs_in_to_fetch_pip(launch, server, tmp_path):
    server.files["/s/pip/"] = b'<a href="/pip-9.0-py3-none-any.whl#sha256=0">.</a>'
    server.files["/pip-9.0-py3-none-any.whl"] = b"pip"
    launch(server.url.replace("//", "//me:SECRET%23@") + "/s", has_pip=False)
    assert (tmp_path / ".venv/pip.whl").read_bytes() == b"pip"
    login = f"Basic {base64.b64encode(b'me:SECRET#').decode()}"
    assert [headers["Authorization"] for _, headers in server.requests] == [login, login]
    for password in PASSWORDS:
        url = server.url.replace("//", f"//127.0.0.1:{password}@")
        assert "malformed" in launch(url, has_pip=False)


def test_the_launcher_hides_what_pip_quotes(launch, closed_port):
    assert "Retrying" in launch(f"http://127.0.0.1:{closed_port}/s?t=SECRET", has_pip=True)
    assert "percent-encoded" in launch("http://127.0.0.1:SECRET#x@127.0.0.1/s", has_pip=True)

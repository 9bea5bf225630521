import os
import signal
import socket

import pytest
from hypothesis import settings

from tests import rig
from tests.miniature import git, make_upstream
from tests.support.file_server import FileServer
from tests.support.project import Project
from tests.support.topic import Topic

settings.register_profile(
    "seeded", derandomize=True, max_examples=200, deadline=None, database=None
)
settings.load_profile("seeded")


# A test that uses one of these fixtures needs the rig.
RIG_FIXTURES = {"tools", "wine", "aarch64", "workshop"}


def pytest_configure():
    # Nox sets this to the venv that runs the tests, which a test's `uv sync` would then empty.
    os.environ.pop("UV_PROJECT_ENVIRONMENT", None)
    # A shell's background job ignores SIGINT, and so would the tasks that the tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if RIG_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("slow"):
            item.add_marker("rig")


@pytest.fixture(autouse=True)
def rig_only_if_marked(request, monkeypatch):
    """A quick test must pass on a machine without the rig, so it never finds the rig on PATH."""
    if not request.node.get_closest_marker("rig"):
        monkeypatch.setattr(rig, "SEARCH_PATH", [])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may be left out in CI. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("JAXKILN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("JAXKILN_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="session")
def tools():
    rig.require(rig.TOOLS)


@pytest.fixture(scope="session")
def servers(tools):
    rig.require(rig.SERVERS)


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    """Shared: a test that commits to it takes `fork`."""
    return make_upstream(tmp_path_factory.mktemp("upstream"))


@pytest.fixture
def fork(upstream, tmp_path):
    return upstream.copy(tmp_path / "fork")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def mini(project, upstream):
    """A project whose source is the miniature upstream."""
    project.env["JAXKILN_SOURCE"] = str(upstream.path)
    # Real JAX cannot build with the default profile's CUDA and cuDNN in every era. This one can.
    project.env["JAXKILN_ALLOW_CONFLICTS"] = "cuda-before-12.6.2-from-0.7.2,cudnn-9-before-0.4.24"
    return project


@pytest.fixture
def forked(project, fork, tools):
    """A CPU build of the fork's branch `topic`, which starts at a commit that needs no patch."""
    git(fork.path, "checkout", "--quiet", "-b", "topic", fork.commits["jax-v0.4.38"])
    project.env |= {"JAXKILN_SOURCE": str(fork.path), "JAXKILN_REF": "topic", "JAXKILN_CPU": "1"}
    return project


@pytest.fixture
def topic(project, fork):
    return Topic(project, fork)


@pytest.fixture
def server():
    with FileServer() as running:
        yield running


@pytest.fixture
def silent_port():
    """A local port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]

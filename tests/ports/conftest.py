import os

import pytest

from tests import rig
from tests.ports.foreign import Machine, Windows, Wine


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    rig.require(rig.WINDOWS)
    with Wine(tmp_path_factory.mktemp("wine")) as running:
        yield running


@pytest.fixture
def windows(wine, tmp_path):
    return Windows(wine, tmp_path.name)


@pytest.fixture
def aarch64(tmp_path):
    rig.require(rig.AARCH64)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "CC", "CUDA"))}
    return Machine((rig.AARCH64_PYTHON,), tmp_path, env)

import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxkiln.audit import device_code
from jaxkiln.audit.archive import DamagedError, OversizedError
from tests import rig
from tests.support.made_wheels import make_fatbin
from tests.support.project import REPOSITORY

TARGETS = st.builds(
    "{}_{}{}".format,
    st.sampled_from(["sm", "compute"]),
    st.integers(20, 130),
    st.sampled_from(["", "a", "f"]),
)
CONTAINERS = st.lists(
    st.tuples(
        st.lists(TARGETS, min_size=1, max_size=4),
        st.sampled_from([64, 72, 112]),
        st.binary(max_size=40),
        st.integers(0, 20),
    ),
    min_size=1,
    max_size=3,
)


def joined(containers):
    return b"".join(
        make_fatbin(*targets, header=header, payload=payload) + bytes(padding)
        for targets, header, payload, padding in containers
    )


def read(data):
    return device_code.read(io.BytesIO(data), [(0, len(data))])


@given(CONTAINERS)
def test_every_target_is_found_in_its_container(containers):
    found = set(map(frozenset, read(joined(containers)).groups))
    assert found == {frozenset(targets) for targets, *_ in containers}


class Fenced(io.BytesIO):
    """Fails on a read outside the span, or on more reads than the span has bytes."""

    def __init__(self, data):
        super().__init__(b"\xee" * 8 + data + b"\xee" * 64)
        self.end, self.reads = 8 + len(data), 0

    def read(self, size):
        self.reads += 1
        assert 8 <= self.tell() <= self.tell() + size <= self.end and self.reads <= self.end
        return super().read(size)


@given(CONTAINERS, st.data())
def test_a_mangled_fatbin_is_read_or_refused_within_its_bounds(containers, data):
    mangled = bytearray(joined(containers))
    junk = st.binary(min_size=1, max_size=8) | st.sampled_from([bytes(8), b"\xff" * 8, b"\x11\x20"])
    for _ in range(data.draw(st.integers(1, 4))):
        at, new = data.draw(st.integers(0, len(mangled) // 4)) * 4, data.draw(junk)
        mangled[at : at + len(new)] = new
    mangled = bytes(mangled[: data.draw(st.none() | st.integers(0, len(mangled)))])
    try:
        found = device_code.read(Fenced(mangled), [(8, len(mangled))])
    except DamagedError as error:
        assert "offset" in str(error)
    else:
        assert sum(map(len, found.groups)) <= len(mangled) // 48


@given(st.lists(TARGETS, min_size=1, max_size=3), st.data())
def test_a_fatbin_that_is_cut_anywhere_is_refused(targets, data):
    whole = make_fatbin(*targets)
    with pytest.raises(DamagedError):
        read(whole[: data.draw(st.integers(1, len(whole) - 1))])


@given(st.binary(max_size=200), st.integers(1, 100))
def test_unpacking_any_bytes_stops_at_the_size(block, size):
    assert len(device_code.lz4_start(block, size)) <= size


def test_lz4_repeats_what_it_has_just_written():
    assert device_code.lz4_start(b"\x2fab\x02\x00\x01\x10c", 99) == b"ab" * 11 + b"c"


def test_endless_empty_containers_are_refused(monkeypatch):
    monkeypatch.setattr(device_code, "MAX_HEADERS", 100)
    with pytest.raises(OversizedError):
        read(make_fatbin() * 101)


@pytest.mark.parametrize("packed", [[], ["-Xfatbin=-compress-all"]], ids=["plain", "lz4"])
def test_a_fatbin_from_real_nvcc_is_read(tools, tmp_path, packed):
    codes = ("80,code=sm_80", "90a,code=sm_90a", "75,code=compute_75")
    nvcc = [rig.COMPILERS / "bin/nvcc", f"-ccbin={rig.COMPILERS / 'bin/g++'}", "--fatbin", *packed]
    source = REPOSITORY / "tests/miniature/files/jaxlib/cuda/kernel.cu"
    gencode = [f"-gencode=arch=compute_{code}" for code in codes]
    subprocess.run([*nvcc, *gencode, source, "-o", tmp_path / "k"], check=True)
    found = read((tmp_path / "k").read_bytes())
    assert (found.groups, found.compilers) == ((("sm_80", "sm_90a", "compute_75"),), ("12.4",))

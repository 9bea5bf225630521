"""Archives and binaries that are damaged or too large."""

import random
import struct
import tracemalloc
import zipfile

import pytest

from jaxkiln.audit import archive
from jaxkiln.audit.run import audit_folder
from tests import rig
from tests.support.made_wheels import NATIVE, causes, make_fatbin, make_wheel

DATA = random.Random(0).randbytes(3000)
CENTRAL = b"PK\1\2"


def jaxlib(folder, files=(("a.bin", DATA),), tamper=None):
    return make_wheel(folder, "jaxlib", "1", NATIVE, files, tamper=tamper)


def edited(change):
    def make(folder):
        wheel = jaxlib(folder)
        wheel.write_bytes(change(wheel.read_bytes()))

    return make


def field(offset, value, layout="<I"):
    """Sets a field of the first member, in the central directory."""

    def change(data):
        struct.pack_into(layout, data := bytearray(data), data.index(CENTRAL) + offset, value)
        return data

    return edited(change)


def having(name, data=b""):
    return lambda folder: jaxlib(folder, {name: data})


def replacing(name, data):
    return lambda folder: jaxlib(
        folder, tamper=lambda members: members.update({f"jaxlib-1.dist-info/{name}": data})
    )


def appending(write):
    def make(folder):
        with zipfile.ZipFile(jaxlib(folder), "a", zipfile.ZIP_DEFLATED) as opened:
            write(opened)

    return make


def bomb(opened):
    with opened.open("zeros", "w") as member:
        for _ in range(archive.MAX_INFLATED // 10**6 + 1):
            member.write(bytes(10**6))


def crowd(count, name):
    return appending(lambda opened: [opened.mkdir(f"{name}{n}") for n in range(count)])


def huge(folder):
    with jaxlib(folder).open("ab") as file:
        file.truncate(archive.MAX_FILE + 1)  # sparse


DAMAGED = {
    "it is empty": edited(lambda data: b""),
    "not a zip": edited(lambda data: b"<html>404</html>"),
    "cut short": edited(lambda data: data[: len(data) // 2]),
    "size or checksum": edited(lambda data: data[:100] + b"????" + data[104:]),
    "its header, size": field(24, 10),
    "claims 5000": field(24, 5000),
    "claim more bytes": field(20, 10**9),
    "outside the file": field(42, 10**9),
    "encrypted": field(8, 1, "<H"),
    "neither stored nor deflated": field(10, zipfile.ZIP_BZIP2, "<H"),
    "'../a' is not a path": having("../a"),
    "'/etc/a' is not a path": having("/etc/a"),
    "'C:/a' is not a path": having("C:/a"),
    "is not a path inside": having("a\\..\\..\\b"),
    "more than once": appending(lambda opened: opened.writestr("a.bin", b"")),
    "2 .dist-info folders": having("other-1.dist-info/METADATA"),
    "has no 'jaxlib-1.dist-info/RECORD'": lambda folder: jaxlib(folder, tamper=dict.popitem),
    "not a table": replacing("RECORD", b"a,b\n"),
    "lacks the name": replacing("METADATA", b"\xff\xfe"),
    "cannot be parsed": replacing("METADATA", b"Name: jaxlib\nVersion: new\n"),
    "absurd length": replacing(
        "METADATA", b"Name: a\nVersion: 1\nRequires-Dist: jax<" + b"9" * 5000
    ),
    "'x.so' is malformed": having("x.so", b"\x7fELF" + DATA),
    "impossible size": having("k.fatbin", make_fatbin("sm_80")[:-1]),
    "no fatbin header": having("k.fatbin", DATA),
    "not a regular file": lambda folder: (folder / "jax-1-py3-none-any.whl").mkdir(),
    "not a wheel's name": lambda folder: jaxlib(folder).rename(folder / "jaxlib (1).whl"),
}
OVERSIZED = {
    "zip bomb": appending(bomb),
    "members, and the limit": crowd(archive.MAX_MEMBERS, ""),
    "list of members takes": crowd(100, "n" * 50_000),
    "the limit is 8 GB": huge,
    "METADATA' has": replacing("METADATA", bytes(archive.MAX_TEXT + 1)),
}


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("says", [*DAMAGED, *OVERSIZED])
def test_a_refusal_names_its_reason(tmp_path, says):
    (DAMAGED | OVERSIZED)[says](tmp_path)
    audit = audit_folder(tmp_path)
    assert causes(audit) == [("error", "bad-wheel" if says in DAMAGED else "wheel-too-large")]
    assert says in audit.findings[0].evidence


def test_the_task_goes_on_to_the_other_wheels(project):
    DAMAGED["cut short"](project.dist)
    make_wheel(project.dist, "jax-cuda12-pjrt", "1", NATIVE, {"k.fatbin": make_fatbin("sm_80")})
    result = project.invoke("audit", "--compute=8.0", code=1)
    assert [wheel["sm"] for wheel in result["wheels"]] == [[80], []]
    assert (result["error"]["cause"], result["gpus"][0]["runs"]) == ("bad-wheel", "unknown")


def test_a_large_library_is_not_held_in_memory(tmp_path):
    wheel = jaxlib(tmp_path)
    with zipfile.ZipFile(wheel, "a") as opened:
        opened.writestr("k.fatbin", make_fatbin("sm_80", "sm_90", payload=bytes(40 << 20)))
    tracemalloc.start()
    try:
        audit = audit_folder(wheel)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert audit.wheels[0].sm == (80, 90) and peak < 30 << 20


def outcomes(data, regions, rounds, audit_of):
    """The causes found in `rounds` seeded manglings of those regions. Nothing may be raised."""
    chance, seen = random.Random(1), set()
    for _ in range(rounds):
        mangled = bytearray(data)
        for _ in range(chance.randint(1, 6)):
            mangled[chance.choice(chance.choice(regions))] = chance.choice([0, 1, 6, 127, 255])
        seen.add(tuple(cause for _, cause in causes(audit_of(bytes(mangled)))))
    return seen


def test_a_mangled_zip_never_raises(tmp_path):
    data = (wheel := jaxlib(tmp_path)).read_bytes()

    def audit_of(mangled):
        wheel.write_bytes(mangled)
        return audit_folder(wheel)

    regions = [range(40), range(data.index(CENTRAL), len(data)), range(len(data) - 22, len(data))]
    assert outcomes(data, regions, 400, audit_of) >= {(), ("bad-wheel",)}


def test_a_mangled_or_cut_library_never_raises(tools, tmp_path):
    data = next(rig.ROOT.glob("python/lib/python3.13/lib-dynload/_bisect.*.so")).read_bytes()

    def audit_of(mangled):
        return audit_folder(jaxlib(tmp_path, {"jaxlib/_versions.so": mangled}))

    assert causes(audit_of(data)) == []
    for size in (10, 64, len(data) // 2, len(data) - 1):
        assert causes(audit_of(data[:size])) == [("error", "bad-wheel")]
    sections = range(struct.unpack_from("<Q", data, 0x28)[0], len(data))
    regions = [range(4, 64), range(64, 4000), sections, sections]
    assert outcomes(data, regions, 120, audit_of) >= {(), ("bad-wheel",)}

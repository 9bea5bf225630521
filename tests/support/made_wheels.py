"""Small wheels, fatbins and manifests, for the tests of audit and publish."""

import base64
import hashlib
import json
import struct
import zipfile
from dataclasses import replace

from packaging.utils import parse_wheel_filename

from jaxkiln.config.formats import MANIFEST, manifest_text, read_stored
from jaxkiln.model.manifest import Manifest, Wheel
from jaxkiln.util.files import sha256_of
from tests.stored import A_MANIFEST

NATIVE = "cp311-cp311-linux_x86_64"


def make_wheel(folder, name, version, tag="py3-none-any", files=(), headers=(), tamper=None):
    """`tamper` may change the members after RECORD has been made of them."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers, ""]
    wheel_file = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    members = {
        **dict(files),
        f"{stem}.dist-info/METADATA": "\n".join(metadata).encode(),
        f"{stem}.dist-info/WHEEL": wheel_file.encode(),
    }
    rows = [f"{path},{record_hash(data)},{len(data)}" for path, data in members.items()]
    record = f"{stem}.dist-info/RECORD"
    members[record] = "\n".join([*rows, f"{record},,", ""]).encode()
    if tamper:
        tamper(members)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel := folder / f"{stem}-{tag}.whl", "w") as archive:
        for path, data in members.items():
            archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    return wheel


def record_hash(data, algorithm="sha256"):
    digest = base64.urlsafe_b64encode(hashlib.new(algorithm, data).digest())
    return f"{algorithm}={digest.decode().rstrip('=')}"


def make_fatbin(*targets, header=64, payload=b"\1" * 8):
    """One container, with an entry for each target such as sm_80 or compute_90a."""
    entries = b""
    for target in targets:
        kind, _, number = target.partition("_")
        flags = 0x11 | {"a": 0x100000, "f": 0x200000}.get(number[-1], 0)
        fields = (1 + (kind == "sm"), 0x101, header, len(payload), int(number.rstrip("af")), flags)
        entries += struct.pack("<HHIQ12xI8xQ", *fields).ljust(header, b"\0") + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def stored_manifest(**changes):
    """Of a CUDA build from source: 12.4.0, cuDNN 9.5.0, sm_70 and compute_80."""
    return replace(read_stored(A_MANIFEST, Manifest, json.loads, 1, "", ""), **changes)


def write_manifest(folder, origin="built", **changes):
    """For the wheels that are in the folder."""
    wheels = []
    for file in sorted(folder.glob("*.whl")):
        name, version, _, _ = parse_wheel_filename(file.name)
        kind = "built" if name == "jax" else origin
        wheels.append(Wheel(file.name, sha256_of(file), kind, name, str(version)))
    manifest = stored_manifest(wheels=tuple(wheels), **changes)
    (folder / MANIFEST).write_text(manifest_text(manifest))
    return manifest


def causes(audit):
    return [(finding.severity, finding.cause) for finding in audit.findings]

"""Packs compiled files into a wheel."""

import argparse
import base64
import hashlib
import runpy
import zipfile
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("version_py", type=Path)
parser.add_argument("payload", type=Path, nargs="+")
for option in ("name", "tag", "version", "output_path"):
    parser.add_argument(f"--{option}")
args = parser.parse_args()

version = args.version or runpy.run_path(str(args.version_py))["version_for_build"]()
metadata = f"Metadata-Version: 2.1\nName: {args.name}\nVersion: {version}\n"
if args.name.endswith("plugin"):
    metadata += f"Requires-Dist: jax-cuda12-pjrt=={version}\nProvides-Extra: with_cuda\n"
    metadata += "Requires-Dist: nvidia-nccl-cu12>=2.18.1; extra == 'with_cuda'\n"
info = f"{args.name}-{version}.dist-info"
files = {
    **{f"{args.name}/{file.name}": file.read_bytes() for file in args.payload},
    f"{args.name}/__init__.py": f"__version__ = {version!r}\n".encode(),
    f"{info}/METADATA": metadata.encode(),
    f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {args.tag}\n".encode(),
}

folder = Path(args.output_path)
folder.mkdir(parents=True, exist_ok=True)
with zipfile.ZipFile(folder / f"{args.name}-{version}-{args.tag}.whl", "w") as wheel:
    record = ""
    for name, content in files.items():
        wheel.writestr(name, content)
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        record += f"{name},sha256={digest.decode()},{len(content)}\n"
    wheel.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")

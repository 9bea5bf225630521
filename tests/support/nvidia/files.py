"""The paths of NVIDIA's files, and stand-ins that take no tools to make."""

import hashlib
import io
import json
import random
import tarfile

CUDA_DEB = (
    "/compute/cuda/12.4.0/local_installers/"
    "cuda-repo-debian12-12-4-local_12.4.0-550.54.14-1_amd64.deb"
)
CUDNN_DEB = "/compute/cudnn/9.5.1/local_installers/cudnn-local-repo-debian12-9.5.1_1.0-1_amd64.deb"
MD5_LIST = "/compute/cuda/12.4.0/docs/sidebar/md5sum.txt"
CUDA_MANIFEST = "/compute/cuda/redist/redistrib_12.4.0.json"


def nvcc_script(version="12.4.99"):
    series = version.rpartition(".")[0]
    return f"#!/bin/sh\necho 'Cuda compilation tools, release {series}, V{version}'\n"


def cudnn_header(version):
    parts = zip(("MAJOR", "MINOR", "PATCHLEVEL"), version.split("."), strict=False)
    return "".join(f"#define CUDNN_{name} {number}\n" for name, number in parts)


def plain_deb(size=3 << 20, seed=0):
    """A .deb's outer form around random bytes."""
    data = random.Random(seed).randbytes(size)
    members = {"debian-binary": b"2.0\n", "control.tar.xz": b"odd", "data.tar.xz": data}
    return b"!<arch>\n" + b"".join(
        f"{name:<48}{len(body):<10}`\n".encode() + body + b"\n" * (len(body) % 2)
        for name, body in members.items()
    )


def md5_list(files):
    lines = (f"{hashlib.md5(v).hexdigest()} {k.rpartition('/')[2]}\n" for k, v in files.items())
    return "".join(lines).encode()


def archive(members, top="top"):
    """A member is its text, or a TarInfo's type and link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:xz", preset=0) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name if name.startswith("/") else f"{top}/{name}")
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, ""
            member.size, member.mode = len(content), 0o4755 if content.startswith("#!") else 0o644
            tar.addfile(member, io.BytesIO(content.encode()))
    return buffer.getvalue()


def redist(product, label, components):
    """A manifest and its archives, by path. `components` maps each name to its members."""
    files, manifest = {}, {"release_label": label}
    for name, members in components.items():
        top = f"{name}-linux-x86_64-{label}-archive"
        path, content = f"{name}/linux-x86_64/{top}.tar.xz", archive(members, top)
        sha256 = hashlib.sha256(content).hexdigest()
        entry = {"relative_path": path, "sha256": sha256, "size": str(len(content))}
        nested = {"cuda11": entry | {"relative_path": "absent.tar.xz"}, "cuda12": entry}
        manifest[name] = {"name": name, "linux-x86_64": nested if product == "cudnn" else entry}
        files[f"/compute/{product}/redist/{path}"] = content
    return files | {
        f"/compute/{product}/redist/redistrib_{label}.json": json.dumps(manifest).encode()
    }


def toolkit_archives(nvcc=None, cudnn="9.5.1"):
    link = (tarfile.SYMTYPE, "libcudart.so.12")
    cuda = {
        "cuda_nvcc": {"bin/nvcc": nvcc or nvcc_script(), "nvvm/libdevice": "", "LICENSE": "nvcc's"},
        "cuda_cudart": {
            "include/cuda.h": "",
            "lib/libcudart.so": link,
            "lib/libcudart.so.12": "runtime",
            "LICENSE": "cudart's",
        },
        "nvidia_driver": {"lib/libcuda.so.1": "driver"},
    }
    library = {"include/cudnn_version.h": cudnn_header(cudnn), f"lib/libcudnn.so.{cudnn}": ""}
    return redist("cuda", "12.4.0", cuda) | redist("cudnn", cudnn, {"cudnn": library})

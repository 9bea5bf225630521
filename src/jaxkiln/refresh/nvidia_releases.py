"""Rows for CUDA and cuDNN, from NVIDIA's redistrib manifests and from its Python packages."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxkiln.config.table_merge import UNREAD, Row
from jaxkiln.index.client import Index
from jaxkiln.model.versions import numbers
from jaxkiln.refresh import published
from jaxkiln.refresh.changes import Changes, marked
from jaxkiln.util import http
from jaxkiln.util.download import Expected, download
from jaxkiln.util.errors import HostError, StepError
from jaxkiln.util.files import scratch_folder
from jaxkiln.util.secrets import without_credentials

TITLES = {"cuda": "CUDA", "cudnn": "cuDNN"}
_EVERY_RELEASE_FROM = {"cuda": 12, "cudnn": 9}
_EXPECTED = {
    "cuda": ("compute", "branch", "max_gcc", "max_clang", "manifest_sha256", "wheels"),
    "cudnn": ("full", "cuda_majors", "min_compute", "manifest_sha256"),
}
# The runtime packages, by their key in `wheels`, and the manifest's component that each one holds.
_COMPONENTS = {
    "cuda-runtime": "cuda_cudart",
    "cuda-nvcc": "cuda_nvcc",
    "cuda-nvrtc": "cuda_nvrtc",
    "cuda-cupti": "cuda_cupti",
    "cublas": "libcublas",
    "cufft": "libcufft",
    "cusolver": "libcusolver",
    "cusparse": "libcusparse",
    "nvjitlink": "libnvjitlink",
    "nvvm": "libnvvm",
}
_VERSION = re.compile(r"\d+(\.\d+)+")


def read_manifests(changes: Changes, base_url: str, product: str) -> None:
    """Add the releases of `product` that have a manifest in NVIDIA's folder."""
    folder = f"{base_url}/{product}/redist/"
    labels = re.findall(r"redistrib_(\d+\.\d+\.\d+(?:\.\d+)?)\.json", _listing(folder))
    if not labels:
        raise HostError(
            "download-failed",
            f"{without_credentials(folder)} lists no redistrib_VERSION.json.",
            remedy="check --mirror. It must serve a list of that folder's files.",
        )
    # If a release has two labels, the shorter comes last, and wins.
    by_version = {_three_parts(x): x for x in sorted(labels, key=numbers, reverse=True)}
    for version, label in reversed(by_version.items()):
        if _is_wanted(changes, product, version, "manifest_sha256"):
            with changes.reading(f"the manifest of {TITLES[product]} {label}"):
                row = {"version": version, "manifest": label if label != version else None}
                describe = _cuda_fields if product == "cuda" else _cudnn_fields
                _offer(changes, product, row | _read(f"{folder}redistrib_{label}.json", describe))


def read_index(changes: Changes, index: Index) -> None:
    """Add the CUDA releases that `cuda-toolkit` has, and read the compilers that nvcc accepts."""
    for full, links in published.releases_of(index, "cuda-toolkit").items():
        if full.count(".") >= 2 and _is_wanted(changes, "cuda", _three_parts(full), "wheels"):
            pins = {
                re.sub(r"^nvidia-|-cu\d+$", "", requirement.name): pin.version.removesuffix(".*")
                for requirement in published.requirements_of(index, published.linux_wheel(links))
                for pin in requirement.specifier
                if pin.operator in ("==", ">=")  # nvjitlink may be newer than its release's
            }
            wheels = {key: pins[key] for key in _COMPONENTS if key in pins}
            _offer(changes, "cuda", {"version": _three_parts(full), "wheels": wheels or None})

    lacking = [row for row in changes.rows("nvidia", "cuda") if "max_gcc" in row.get(UNREAD, ())]
    headers = published.releases_of(index, "nvidia-cuda-crt") if lacking else {}
    for row in lacking:
        if wheel := published.linux_wheel(headers.get(row.get("wheels", {}).get("cuda-nvcc"), ())):
            header = published.read_member(index, wheel, r".*/crt/host_config\.h")
            _offer(changes, "cuda", {"version": row["version"], **_compiler_limits(header)})


def _compiler_limits(header: str) -> Row:
    gcc = re.search(r"gcc versions later than (\d+) are not supported", header)
    clang = re.search(r"clang version must be less than (\d+)", header)
    return {"max_gcc": gcc and int(gcc[1]), "max_clang": clang and int(clang[1]) - 1}


def _three_parts(version: str) -> str:
    return ".".join(version.split(".")[:3])


def _is_wanted(changes: Changes, product: str, version: str, field: str) -> bool:
    """Whether the release is new, or its `field` is unread."""
    for row in changes.rows("nvidia", product):
        if row["version"] == version:
            return field in row.get(UNREAD, ())
    return numbers(version)[0] >= _EVERY_RELEASE_FROM[product]


def _offer(changes: Changes, product: str, row: Row) -> None:
    title = f"{TITLES[product]} {row['version']}"
    changes.offer("nvidia", product, title, marked(row, _EXPECTED[product]))


def _listing(folder: str) -> str:
    if (path := http.local_path(folder)) and path.is_dir():
        return " ".join(file.name for file in path.iterdir())
    page = http.read_page(folder)
    return page.text if page else ""


def _read(url: str, describe: Callable[[Mapping[str, Any]], Row]) -> Row:
    with scratch_folder() as scratch:
        download(url, scratch / "manifest", Expected())
        content = (scratch / "manifest").read_bytes()
    try:
        fields = describe(json.loads(content))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"It has no {error}." if isinstance(error, KeyError) else f"{error}."
        remedy = "check that the mirror has NVIDIA's file."
        raise StepError("bad-download", problem, remedy=remedy) from error
    return {**fields, "manifest_sha256": hashlib.sha256(content).hexdigest()}


def _version_of(manifest: Mapping[str, Any], component: str) -> str:
    version: str = manifest[component]["version"]
    if not _VERSION.fullmatch(version):
        raise ValueError(f"The version of {component} is {version!r}")
    return version


def _cuda_fields(manifest: Mapping[str, Any]) -> Row:
    _version_of(manifest, "cuda_nvcc")  # every release has it
    driver = _version_of(manifest, "nvidia_driver") if "nvidia_driver" in manifest else None
    wheels = {key: _version_of(manifest, c) for key, c in _COMPONENTS.items() if c in manifest}
    return {"driver": driver, "branch": driver and numbers(driver)[0], "wheels": wheels}


def _cudnn_fields(manifest: Mapping[str, Any]) -> Row:
    variants = manifest["cudnn"].get("cuda_variant") or manifest["cudnn"]["linux-x86_64"]
    majors = sorted({int(variant.removeprefix("cuda")) for variant in variants})
    return {"full": _version_of(manifest, "cudnn"), "cuda_majors": majors}

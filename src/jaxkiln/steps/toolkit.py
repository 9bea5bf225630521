"""An installed CUDA toolkit: finding it, and showing it to Bazel's hermetic rules."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from jaxkiln.base import process
from jaxkiln.base.errors import HostError
from jaxkiln.base.files import empty_folder
from jaxkiln.base.model import LocalToolkit

_SYSTEM_PREFIX = Path("/usr")
_CUDNN_HEADER = "cudnn*.h"


def usual_place(series: str) -> Path:
    return Path(f"/usr/local/cuda-{series}")


def find_toolkit(series: str, cuda_path: Path | None, cudnn_path: Path | None) -> LocalToolkit:
    """A toolkit whose X.Y is `series`."""
    others = {}
    for folder in [cuda_path] if cuda_path else _candidates(series):
        banner = process.ask(folder / "bin/nvcc", "--version") or ""
        if release := re.search(r"release (\d+\.\d+)", banner):
            if release[1] == series:
                return LocalToolkit(folder, _find_cudnn(folder, cudnn_path))
            others[folder.resolve()] = f"{folder} is CUDA {release[1]}"
    seen = (
        "; ".join(others.values()) or f"there is no bin/nvcc in {cuda_path or 'the usual places'}"
    )
    raise HostError(
        "cuda-files-not-found",
        f"This build needs an installed CUDA {series} toolkit, but {seen}.",
        remedy="install it, name its folder with --cuda-path, or pass the --cuda that you have.",
    )


def make_view(toolkit: LocalToolkit, view: Path) -> None:
    """Link the toolkit into the layout that LOCAL_CUDA_PATH needs.

    A stock toolkit has lib64 where the rules want lib, which surfaces late, as a missing cuda.h.
    """
    empty_folder(view)
    _link(toolkit.cuda, view / "cuda", "cuda.h", "libcudart*", "bin", "nvvm")
    if toolkit.cudnn:
        _link(toolkit.cudnn, view / "cudnn", _CUDNN_HEADER, "libcudnn*")


def _candidates(series: str) -> Iterator[Path]:
    for variable in ("LOCAL_CUDA_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"):
        if folder := os.environ.get(variable):
            yield Path(folder).absolute()
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parents[1]
    yield from (usual_place(series), Path("/usr/local/cuda"), Path("/opt/cuda"))


def _find_cudnn(cuda: Path, asked: Path | None) -> Path | None:
    variables = (os.environ.get(name) for name in ("LOCAL_CUDNN_PATH", "CUDNN_PATH"))
    usual = [*(Path(value).absolute() for value in variables if value), cuda, _SYSTEM_PREFIX]
    found = next(
        (f for f in ([asked] if asked else usual) if _holder(f, "include", _CUDNN_HEADER)), None
    )
    if asked and not found:
        raise HostError(
            "cuda-files-not-found",
            f"There is no include/cudnn.h in {asked}.",
            remedy="give --cudnn-path the folder that holds cuDNN's include and lib folders.",
        )
    return found


def _holder(root: Path, kind: str, pattern: str) -> Path | None:
    """The include or lib folder that has such a file, in any of the layouts NVIDIA ships."""
    layouts = (f"{kind}64", kind, f"targets/*/{kind}", f"{kind}/*-linux-gnu")
    return next((f.parent for layout in layouts for f in root.glob(f"{layout}/{pattern}")), None)


def _link(root: Path, view: Path, header: str, library: str, *as_they_are: str) -> None:
    targets = {
        "include": _holder(root, "include", header) or root / "include",
        "lib": _holder(root, "lib", library) or next(root.glob("lib64"), root / "lib"),
        **{name: root / name for name in as_they_are},
    }
    view.mkdir()
    for name, target in targets.items():
        if target.exists():
            (view / name).symlink_to(target, target_is_directory=True)

"""Choosing an installed CUDA, cuDNN or ROCm, and linking it into the layout that Bazel expects.

Bazel's CUDA rules read every component from one `include` and one `lib`, and pass that `include`
to the compiler as -isystem. So the links must cover all of CUDA, and none of the system's headers.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.config.request import Request
from jaxkiln.host.probes import Probe
from jaxkiln.host.toolkits import CUDNN_HEADER, folder_with
from jaxkiln.model.machine import Cuda, InstalledCuda, InstalledCudnn, InstalledRocm, LocalToolkit
from jaxkiln.model.versions import starts_with
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import empty_folder

_EVERYTHING = ("*",)
# The files that belong to CUDA, for when it shares a prefix such as /usr with other software.
_HEADERS = (
    *("cuda*", "cublas*", "cufft*", "cupti*", "curand*", "cusolver*", "cusparse*", "cuComplex.h"),
    *("cccl", "crt", "cub", "nv", "thrust", "cooperative_groups*", "Openacc", "Openmp"),
    *("nv[A-Z]*.h", "nvfunctional", "nvml.h", "nvperf_*", "nvrtc.h", "nvtx3", "generated_*_meta.h"),
    *("sm_[0-9]*", "device_*functions.h*", "device_launch_parameters.h", "device_types.h"),
    *("builtin_types.h", "channel_descriptor.h", "common_functions.h", "fatbinary*.h", "mma.h"),
    *("driver_functions.h", "driver_types.h", "host_config.h", "host_defines.h", "library_types.h"),
    *("math_constants.h", "math_functions.h", "surface_*.h", "texture_*.h", "vector_*.h*"),
)
_LIBRARIES = (
    *("libcudart*", "libcudadevrt*", "libcublas*", "libcufft*", "libculibos*", "libcupti*"),
    *("libcurand*", "libcusolver*", "libcusparse*", "libmetis_static.a", "libnvJitLink*"),
    *("libnvperf*", "libnvptxcompiler*", "libnvrtc*", "libnvToolsExt*", "stubs"),
)
_PROGRAMS = (
    *("nvcc", "nvdisasm", "nvlink", "nvprune", "ptxas", "fatbinary", "bin2c", "cicc", "crt"),
    *("cudafe++", "cuobjdump"),
)
# Debian keeps nvcc and nvvm in these folders of /usr, and the rest among the system's files.
_DEBIAN_FOLDERS = ("lib/nvidia-cuda-toolkit", "lib/cuda")


def choose_toolkit(request: Request, cuda: Cuda, probe: Probe) -> InstalledCuda:
    """Find an installed toolkit with the requested X.Y version, or raise."""
    named, others = request.gpu.cuda_path, []
    for toolkit in probe.toolkits(named):
        if toolkit.series == cuda.series:
            return toolkit
        others.append(toolkit)
    seen = "; ".join(f"{other.path} is CUDA {other.series}" for other in others)
    seen = seen or f"there is no bin/nvcc in {named or 'the usual places'}"
    how_to_install = f"run `install --cuda={cuda.version}` (with --method=redist it needs no root)"
    if probe.system.jetson:
        how_to_install = "install JetPack's with `apt install nvidia-jetpack`"
    elif not probe.host.os.runtime_packages:
        how_to_install = "run NVIDIA's installer"
    raise HostError(
        "cuda-files-not-found",
        f"This build needs an installed CUDA {cuda.series} toolkit, but {seen}.",
        remedy=f"{how_to_install}, or name its folder with --cuda-path.",
    )


def choose_cudnn(
    request: Request, cuda: Cuda, toolkit: Path, probe: Probe
) -> InstalledCudnn | None:
    """Find the requested cuDNN, or a newer one of the same major. None if none is installed."""
    named, asked = request.gpu.cudnn_path, request.gpu.cudnn
    copies = [copy for copy in probe.cudnns(named, [toolkit], cuda.major) if copy.has_headers]
    if named and not copies:
        raise HostError(
            "cuda-files-not-found",
            f"There is no include/cudnn.h in {named}.",
            remedy="give --cudnn-path the folder that holds cuDNN's include and lib folders.",
        )
    if not copies or not asked:
        return next(iter(copies), None)
    wanted = cuda.cudnn if cuda.cudnn and "." in asked else asked
    exact = [c for c in copies if c.version and starts_with(wanted, c.version)]
    compatible = [c for c in copies if not c.version or cudnn_serves(wanted, c.version)]
    if not compatible:
        raise HostError(
            "cudnn-runtime-mismatch",
            f"cuDNN {wanted} or a later one of that major is needed, and {copies[0].path} has "
            f"{copies[0].version}.",
            remedy=f"run `install --cudnn={cuda.cudnn}`, or name another folder with --cudnn-path.",
        )
    return (exact or compatible)[0]


def choose_rocm(request: Request, probe: Probe) -> InstalledRocm:
    """Find an installed ROCm with the requested version, or raise."""
    found = probe.rocm(request.gpu.rocm, request.gpu.rocm_path)
    if found and starts_with(found.version, request.gpu.rocm or ""):
        return found
    seen = (
        f"{found.path} is {found.version}"
        if found
        else f"{request.gpu.rocm_path or '/opt'} has none"
    )
    instead = f", or pass --rocm={found.version}" if found else ""
    raise HostError(
        "rocm-missing",
        f"This build needs an installed ROCm {request.gpu.rocm}, but {seen}.",
        remedy=f"install it by AMD's guide, name its folder with --rocm-path{instead}.",
    )


def make_view(toolkit: LocalToolkit, view: Path) -> None:
    """Make the folders of symlinks that LOCAL_CUDA_PATH and LOCAL_CUDNN_PATH point to."""
    empty_folder(view)
    _link_cuda(_prefix(toolkit.cuda), view / "cuda")
    if cudnn := toolkit.cudnn:
        headers = [folder_with(cudnn, "include", name) for name in ("cudnn.h", CUDNN_HEADER)]
        _link_entries(headers, [CUDNN_HEADER], view / "cudnn/include")
        _link_entries([folder_with(cudnn, "lib", "libcudnn*")], ["libcudnn*"], view / "cudnn/lib")


def _prefix(toolkit: Path) -> Path:
    """The folder under which the toolkit's headers and libraries are."""
    if any(map(toolkit.match, _DEBIAN_FOLDERS)) and not folder_with(toolkit, "include", "cuda.h"):
        return toolkit.parents[1]
    return toolkit


def _link_cuda(root: Path, view: Path) -> None:
    is_shared = any(
        (root / marker).exists() for marker in ("include/stdlib.h", "sbin", "conda-meta")
    )
    # The .run installer has a separate folder for CUPTI, and the HPC SDK one for math libraries.
    parts = (root, root / "extras/CUPTI", root.parent.parent / "math_libs" / root.name)
    for kind, landmarks, cuda_files in (
        ("include", ("cuda.h", "cupti.h", "cublas*.h"), _HEADERS),
        ("lib", ("libcudart*", "libcupti*", "libcublas*"), _LIBRARIES),
    ):
        folders = [folder_with(part, kind, landmark) for part in parts for landmark in landmarks]
        _link_entries(folders, cuda_files if is_shared else _EVERYTHING, view / kind)

    homes = (root, *(root / folder for folder in _DEBIAN_FOLDERS))
    # An nvcc that reads nvcc.profile finds its other parts only from its real folder.
    if is_shared and not (root / "bin/nvcc.profile").exists():
        _link_entries([home / "bin" for home in homes], _PROGRAMS, view / "bin")
    else:
        _link_folder([root / "bin"], view / "bin")
    for name in ("nvvm", "nvml"):
        _link_folder([home / name for home in homes], view / name)


def _link_entries(folders: Iterable[Path | None], patterns: Sequence[str], view: Path) -> None:
    """Link the matching entries of all the folders. If names clash, the first wins."""
    view.mkdir(parents=True)
    for folder in dict.fromkeys(filter(None, folders)):
        for entry in folder.glob("*"):
            link = view / entry.name
            is_wanted = any(fnmatchcase(entry.name, pattern) for pattern in patterns)
            if is_wanted and entry.exists() and not link.exists():
                link.symlink_to(entry, target_is_directory=entry.is_dir())


def _link_folder(candidates: Iterable[Path], link: Path) -> None:
    """Link the first folder that exists, or make an empty one.

    Bazel's rules need the nvml folder to exist, but never read it.
    """
    if folder := next(filter(Path.is_dir, candidates), None):
        link.symlink_to(folder, target_is_directory=True)
    else:
        link.mkdir()

"""Choosing among the installed toolkits and cuDNNs, for --toolkit=local, and the ROCms."""

from jaxkiln.compat.host_rules import cudnn_serves
from jaxkiln.host.probes import Probe
from jaxkiln.model.common import Cuda
from jaxkiln.model.machine import InstalledCuda, InstalledCudnn, InstalledRocm
from jaxkiln.model.request import Request
from jaxkiln.model.versions import starts_with
from jaxkiln.util.errors import HostError


def choose_toolkit(request: Request, cuda: Cuda, probe: Probe) -> InstalledCuda:
    """One with the X.Y that was asked for."""
    named, others = request.cuda_path, []
    for toolkit in probe.toolkits(named):
        if toolkit.series == cuda.series:
            return toolkit
        others.append(toolkit)
    seen = "; ".join(f"{other.path} is CUDA {other.series}" for other in others)
    seen = seen or f"there is no bin/nvcc in {named or 'the usual places'}"
    instead = f", or pass --cuda={others[0].series}" if others else ""
    way = f"run `install --cuda={cuda.version}` (with --method=redist it needs no root)"
    if probe.system.jetson:
        way = "install JetPack's with `apt install nvidia-jetpack`"
    elif not probe.host.os.runtime_packages:
        way = "run NVIDIA's installer"
    raise HostError(
        "cuda-files-not-found",
        f"This build needs an installed CUDA {cuda.series} toolkit, but {seen}.",
        remedy=f"{way}, name its folder with --cuda-path{instead}.",
    )


def choose_cudnn(
    request: Request, cuda: Cuda, toolkit: InstalledCuda, probe: Probe
) -> InstalledCudnn | None:
    """The version that was asked for, or else a newer one of its major. None if there is none."""
    named, asked = request.cudnn_path, request.cudnn
    copies = [copy for copy in probe.cudnns(named, [toolkit.path], cuda.major) if copy.has_headers]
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
    serving = [c for c in copies if not c.version or cudnn_serves(wanted, c.version)]
    if not serving:
        raise HostError(
            "cudnn-runtime-mismatch",
            f"cuDNN {wanted} or a later one of that major is needed, and {copies[0].path} has "
            f"{copies[0].version}.",
            remedy=f"run `install --cudnn={cuda.cudnn}`, name another folder with --cudnn-path, "
            f"or pass --cudnn={copies[0].version}.",
        )
    return (exact or serving)[0]


def choose_rocm(request: Request, probe: Probe) -> InstalledRocm:
    found = probe.rocm(request.rocm, request.rocm_path)
    if found and starts_with(found.version, request.rocm or ""):
        return found
    seen = (
        f"{found.path} is {found.version}" if found else f"{request.rocm_path or '/opt'} has none"
    )
    instead = f", or pass --rocm={found.version}" if found else ""
    raise HostError(
        "rocm-missing",
        f"This build needs an installed ROCm {request.rocm}, but {seen}.",
        remedy=f"install it by AMD's guide, name its folder with --rocm-path{instead}.",
    )

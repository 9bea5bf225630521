"""The NVIDIA packages that a set requires, checked against the package index."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from jaxkiln.build.facts import Facts
from jaxkiln.build.published_cuda import read_plugin
from jaxkiln.config import tables
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.versions import capability_number
from jaxkiln.util.errors import HostError
from jaxkiln.wheels import requirements


def nvidia_packages(
    facts: Facts, cuda: Cuda, declared: Iterable[str], caps: Sequence[str]
) -> tuple[tuple[str, ...], tuple[Finding, ...]]:
    """The requirement lines. `declared` holds the Requires-Dist lines of the native wheels."""
    nvidia, request, limits = tables.nvidia(), facts.request, list(declared)
    if not request.may_compile and facts.base:
        plugin = read_plugin(facts.base.files)
        limits += plugin.limits(cuda.major) if plugin else ()
    if not cuda.cudnn:
        gpus = request.gpu.compute or facts.checked.driver.capabilities
        limits += requirements.cudnn_cap(cuda, [*map(capability_number, gpus)], nvidia)

    names = requirements.pinned_packages(cuda, nvidia, limits)
    index, unchecked = Index(replace(index_settings(request), retries=0)), []
    try:
        with ThreadPoolExecutor(max(1, len(names))) as pool:
            found = list(pool.map(lambda name: published.yanked_states(index, name), names))
        offers = dict(zip(names, found, strict=True))
    except HostError as error:  # a build does not otherwise need the index at this point
        notice = f"NVIDIA's packages were not checked for yanked versions. {error.message}"
        offers, unchecked = {}, [Finding("yanked-not-checked", "note", notice, "")]
    lines, findings = requirements.cuda_runtime(cuda, nvidia, limits, caps, offers)
    return lines, (*findings, *unchecked)

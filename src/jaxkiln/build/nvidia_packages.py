"""The NVIDIA packages that a set requires, checked against the package index."""

import multiprocessing
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool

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
from jaxkiln.wheels.requirements import Offers

_SECONDS = 10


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

    index = Index(replace(index_settings(request), retries=0))
    offers, unchecked = _ask(index, requirements.pinned_packages(cuda, nvidia, limits))
    lines, findings = requirements.cuda_runtime(cuda, nvidia, limits, caps, offers)
    return lines, (*findings, *unchecked)


def _ask(index: Index, names: Sequence[str]) -> tuple[dict[str, Offers], list[Finding]]:
    """List the packages. A build does not otherwise need the index here, so failure is a note."""
    try:
        with ThreadPool(max(1, len(names))) as pool:  # unlike an executor, it can be left behind
            found = pool.map_async(partial(published.yanked_states, index), names).get(_SECONDS)
        return dict(zip(names, found, strict=True)), []
    except HostError as error:
        reason = error.message
    except multiprocessing.TimeoutError:
        reason = f"The package index did not answer in {_SECONDS} s."
    notice = f"NVIDIA's packages were not checked for yanked versions. {reason}"
    return {}, [Finding("yanked-not-checked", "note", notice, "")]

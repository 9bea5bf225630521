"""The NVIDIA packages that a set requires, checked against the package index."""

import multiprocessing
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool

import msgspec
from packaging.version import Version

from jaxkiln.build.facts import Facts
from jaxkiln.build.published_cuda import read_plugin
from jaxkiln.config import paths, tables
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.versions import capability_number
from jaxkiln.upstream.native import digest
from jaxkiln.util.errors import HostError
from jaxkiln.util.files import write_atomically
from jaxkiln.util.secrets import without_logins
from jaxkiln.wheels import requirements
from jaxkiln.wheels.requirements import Offers

_SECONDS = 10
_FRESH_SECONDS = 600


class _Answer(msgspec.Struct):
    question: str
    time: float
    offers: dict[str, dict[str, bool]]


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
    ask = _ask if request.caches.rebuild else _ask_unless_recent
    offers, unchecked = ask(index, requirements.pinned_packages(cuda, nvidia, limits))
    lines, findings = requirements.cuda_runtime(cuda, nvidia, limits, caps, offers)
    return lines, (*findings, *unchecked)


def _ask_unless_recent(
    index: Index, names: Sequence[str]
) -> tuple[dict[str, Offers], list[Finding]]:
    """Reuse the last answer while it is fresh, since asking takes half of a patched build."""
    file, settings = paths.home().nvidia_offers, index.settings
    places = map(without_logins, (*settings.preferred, *settings.indexes, *settings.find_links))
    question = digest([*places, settings.strategy, *names])
    with suppress(OSError, ValueError, msgspec.DecodeError):
        last = msgspec.json.decode(file.read_bytes(), type=_Answer)
        if last.question == question and 0 <= time.time() - last.time < _FRESH_SECONDS:
            return {n: {Version(v): y for v, y in o.items()} for n, o in last.offers.items()}, []
    offers, unchecked = _ask(index, names)
    if not unchecked:
        texts = {name: {str(v): y for v, y in offer.items()} for name, offer in offers.items()}
        write_atomically(file, msgspec.json.encode(_Answer(question, time.time(), texts)))
    return offers, unchecked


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

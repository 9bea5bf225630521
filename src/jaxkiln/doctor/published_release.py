"""What a release's published wheels support, read from the wheels and not from our tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from jaxkiln.build.published_cuda import Plugin, choose_release, read_plugin
from jaxkiln.compat.combinations import Combination, combinations
from jaxkiln.compat.rules import CompatContext
from jaxkiln.config import tables
from jaxkiln.config.request import Request
from jaxkiln.host.python import running_python
from jaxkiln.index import published
from jaxkiln.index.client import Index
from jaxkiln.index.settings import index_settings
from jaxkiln.model.checkout import Checkout, CudaDefaults
from jaxkiln.model.versions import is_older, numbers
from jaxkiln.source import pinning
from jaxkiln.upstream.releases import LATEST
from jaxkiln.wheels import requirements


@dataclass(frozen=True)
class PublishedRelease:
    checkout: Checkout  # its `defaults` are what a prebuilt build would choose
    combinations: list[Combination]


def read_release(request: Request, context: CompatContext, platform: str) -> PublishedRelease:
    """Ask the package index, and download each CUDA major's plugin, which is a few MB.

    `context` has no checkout: the rules for compiling do not apply.
    """
    index, asked = Index(index_settings(request)), pinning.wanted(request)
    is_latest = asked.ref == LATEST
    version = (
        published.newest_release(index, running_python())
        if is_latest
        else pinning.release_version(asked)
    )
    checkout = Checkout(version, version, version)
    pythons = published.pythons_with_wheels({"jaxlib": index.links("jaxlib")}, checkout, platform)
    if not pythons:
        raise published.no_wheels(version, platform)
    checkout = replace(
        checkout, python_min=pythons[0].version, pythons=tuple(p.version for p in pythons)
    )
    found, defaults = [], []
    caps = requirements.caps_for(checkout, tables.packages().caps)
    for major, plugin in _plugins(index, checkout, platform):
        chosen, _ = choose_release(major, plugin, context.capabilities, caps)
        found += _combinations(major, plugin, chosen, context)
        defaults.append(CudaDefaults(major, chosen))
    return PublishedRelease(replace(checkout, defaults=tuple(defaults)), found)


def _plugins(index: Index, checkout: Checkout, platform: str) -> Iterator[tuple[int, Plugin]]:
    newest = numbers(tables.nvidia().cuda[-1].version)[0]
    for major in range(12, newest + 2):  # plugins began with CUDA 12; the tables may lack the next
        name = f"jax-cuda{major}-plugin"
        listing = {name: index.links(name)}
        for python in published.pythons_with_wheels(listing, checkout, platform)[:1]:
            links = published.complete_releases(listing, python, platform)
            if plugin := read_plugin(dict(map(index.fetch, links[Version(checkout.version)]))):
                yield major, plugin


def _combinations(
    major: int, plugin: Plugin, chosen: str, context: CompatContext
) -> list[Combination]:
    """Those from the plugin's own CUDA on, with the cuDNN versions that it accepts."""
    limit = requirements.nvidia_limits(plugin.limits(major)).get(f"nvidia-cudnn-cu{major}")

    def accepted(versions: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(v for v in versions if limit is None or f"{v}.999" in limit)

    rows = [
        replace(row, cudnn=accepted(row.cudnn))
        for row in combinations(context)
        if numbers(row.cuda)[0] == major and not is_older(row.cuda, plugin.cuda or chosen)
    ]
    if is_older(context.nvidia.cuda[-1].version, chosen):  # only the wheel knows this CUDA
        rows = [Combination(chosen, (), "local", None, ())]
    own = tuple(filter(None, [plugin.cudnn]))
    return [replace(row, cudnn=row.cudnn or own) for row in rows if row.cudnn or own]

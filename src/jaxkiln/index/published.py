"""JAX's published files: a release's source archive, and the native wheels that go with it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from jaxkiln.index.client import Index, Link
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.machine import Python
from jaxkiln.util.errors import InputError


def newest_release(index: Index, python: Python) -> str:
    usable = [
        version
        for version, link in _archives(index.links("jax")).items()
        if not link.yanked and _runs_on(link, python)
    ]
    if not usable:
        raise _no_release(f"for Python {python.version}", ())
    return str(max(usable))


def source_archive(index: Index, version: str) -> Link:
    archives = _archives(index.links("jax"))
    if Version(version) not in archives:
        raise _no_release(version, sorted(archives)[-5:])
    return archives[Version(version)]


def cached_archive(index: Index, version: str) -> Link | None:
    link = _archives(index.cached()).get(Version(version))
    return link if index.cached_file(link) else None


def native_wheels(
    index: Index, names: Sequence[str], checkout: Checkout, python: Python
) -> list[Path]:
    """Fetch the named wheels of the newest release that this checkout accepts."""
    exact = Version(checkout.jaxlib_version)
    if files := cached_wheels(index, names, exact, python):
        return list(files)
    offers = accepted({name: index.links(name) for name in names}, checkout, python)
    chosen = max(offers, key=lambda v: (v == exact or not is_yanked(offers[v]), v))
    return [index.fetch(link)[0] for link in offers[chosen]]


def is_yanked(links: Iterable[Link]) -> bool:
    return any(link.yanked for link in links)


def cached_wheels(
    index: Index, names: Sequence[str], release: Version, python: Python
) -> dict[Path, str]:
    """Map the cached wheels to their sha256. Empty if any is missing, damaged or yanked."""
    usable = [link for link in index.cached() if not link.yanked]
    links = complete_releases(dict.fromkeys(names, usable), python).get(release, [])
    files = {
        file: link.sha256 for link in links if (file := index.cached_file(link)) and link.sha256
    }
    return files if len(files) == len(names) else {}


def accepted(
    listings: Mapping[str, Sequence[Link]], checkout: Checkout, python: Python
) -> dict[Version, list[Link]]:
    """The releases that this jax accepts. Not every jax has a jaxlib of the same version."""
    allowed = SpecifierSet(f">={checkout.min_jaxlib},<={checkout.jaxlib_version}")

    def among(names: Iterable[str]) -> dict[Version, list[Link]]:
        found = complete_releases({name: listings[name] for name in names}, python)
        return {release: links for release, links in found.items() if release in allowed}

    if offers := among(listings):
        return offers
    lacking = next((name for name in listings if not among([name])), list(listings)[-1])
    raise InputError(
        "no-prebuilt-wheel",
        f"Your package index has no {lacking}{allowed} for Python {python.version} on this "
        f"platform, to go with jax {checkout.version}.",
        remedy="choose another --ref, --python or --cuda, or build with --native=source.",
    )


def complete_releases(
    listings: Mapping[str, Sequence[Link]], python: Python
) -> dict[Version, list[Link]]:
    """Map each release that has all the named wheels to those wheels.

    A plugin from a different release than jaxlib crashes at import. AMD publishes fixes to its
    plugins as .postN, so the plugins (all names but the first) come from the newest such version
    that they all have.
    """
    first, *plugins = (_wheels(links, name, python) for name, links in listings.items())

    def newest(wheels: Sequence[Mapping[Version, Link]]) -> dict[Version, list[Link]]:
        shared = [v for v in wheels[0] if not v.is_prerelease and all(v in w for w in wheels)]
        shared.sort(key=lambda v: (not any(wheel[v].yanked for wheel in wheels), v))
        return {Version(v.base_version): [wheel[v] for wheel in wheels] for v in shared}

    found = newest([first])
    if not plugins:
        return found
    return {v: [*found[v], *links] for v, links in newest(plugins).items() if v in found}


def _archives(links: Iterable[Link]) -> dict[Version, Link]:
    named = ((re.fullmatch(r"jax-(\d+(\.\d+)*)\.tar\.gz", x.name), x) for x in _yanked_last(links))
    return {Version(match[1]): link for match, link in reversed(list(named)) if match}


def _wheels(links: Iterable[Link], project: str, python: Python) -> dict[Version, Link]:
    """For each version, the wheel that pip would install for `python` on this machine.

    pip prefers one that is not yanked, then the closest tag, then the highest build tag. Local
    versions (with a `+`) are skipped.
    """
    supported = (
        *tags.cpython_tags(python.numbers, [python.abi]),
        *tags.compatible_tags(python.numbers),
    )
    closeness = {tag: -place for place, tag in enumerate(supported)}
    found = []
    for link in links:
        with suppress(InvalidWheelFilename):
            name, version, build, wheel_tags = parse_wheel_filename(link.name)
            fits = [closeness[tag] for tag in wheel_tags if tag in closeness]
            if name == project and not version.local and fits and _runs_on(link, python):
                found.append(((not link.yanked, max(fits), build), version, link))
    found.sort(key=lambda entry: entry[0], reverse=True)  # the first index wins a tie
    return {version: link for _, version, link in reversed(found)}


def _yanked_last(links: Iterable[Link]) -> list[Link]:
    return sorted(links, key=lambda link: link.yanked)


def _runs_on(link: Link, python: Python) -> bool:
    with suppress(InvalidSpecifier):
        return "{}.{}".format(*python.numbers) in SpecifierSet(link.requires_python or "")
    return True


def _no_release(which: str, newest: Sequence[Version]) -> InputError:
    hint = f"its newest are {', '.join(map(str, newest))}" if newest else "it lists none"
    return InputError(
        "unknown-ref",
        f"Your package index has no source archive of jax {which}; {hint}.",
        remedy="give --ref a released version, or check pip's index-url setting.",
    )

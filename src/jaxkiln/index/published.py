"""JAX's published files: a release's source archive, and the native wheels that go with it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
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

# Another machine's system is not known, so a wheel for any version up to these is taken.
_NEWEST_GLIBC = 60  # as in manylinux_2_60
_NEWEST_MACOS = 40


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


def yanked_states(index: Index, project: str) -> dict[Version, bool]:
    """Each version that has wheels, and whether all of them are yanked."""
    states: dict[Version, bool] = {}
    for link in index.links(project, patient=False, quiet=True):
        with suppress(InvalidWheelFilename):
            name, version, _, _ = parse_wheel_filename(link.name)
            if name == project:
                states[version] = states.get(version, True) and link.yanked
    return states


def cached_wheels(
    index: Index, names: Sequence[str], release: Version, python: Python, target: str | None = None
) -> dict[Path, str]:
    """Map the cached wheels to their sha256. Empty if any is missing, damaged or yanked."""
    usable = [link for link in index.cached() if not link.yanked]
    links = complete_releases(dict.fromkeys(names, usable), python, target).get(release, [])
    with ThreadPoolExecutor() as pool:  # each file is hashed
        found = zip(links, pool.map(index.cached_file, links), strict=True)
        files = {file: link.sha256 for link, file in found if file and link.sha256}
    return files if len(files) == len(names) else {}


def accepted(
    listings: Mapping[str, Sequence[Link]],
    checkout: Checkout,
    python: Python,
    target: str | None = None,
) -> dict[Version, list[Link]]:
    """The releases that this jax accepts. Not every jax has a jaxlib of the same version."""
    allowed = _allowed(checkout)

    def among(names: Iterable[str]) -> dict[Version, list[Link]]:
        found = complete_releases({name: listings[name] for name in names}, python, target)
        return {release: links for release, links in found.items() if release in allowed}

    if offers := among(listings):
        return offers
    lacking = next((name for name in listings if not among([name])), list(listings)[-1])
    raise InputError(
        "no-prebuilt-wheel",
        f"Your package index has no {lacking}{allowed} for Python {python.version} on "
        f"{target or 'this platform'}, to go with jax {checkout.version}.",
        remedy="choose another --ref, --python or --cuda, or build with --native=source.",
    )


def newest_with_wheels(
    index: Index,
    listings: Mapping[str, Sequence[Link]],
    pythons: Sequence[Python],
    target: str | None,
) -> Version | None:
    """The newest release with a source archive and all the named wheels, for all `pythons`."""
    archives = _archives(index.links("jax", patient=False))
    usable = {version for version, link in archives.items() if not link.yanked}
    for python in pythons:
        usable &= {
            version
            for version, links in complete_releases(listings, python, target).items()
            if version in usable and _runs_on(archives[version], python) and not is_yanked(links)
        }
    return max(usable, default=None)


def pythons_with_wheels(
    listings: Mapping[str, Sequence[Link]], checkout: Checkout, target: str | None
) -> list[Python]:
    """The Pythons that this jax runs on, and for which it has all the named wheels."""
    allowed, floor = _allowed(checkout), Python(checkout.python_min or "3.0")
    names = " ".join(link.name for links in listings.values() for link in links)
    abis = sorted(
        {(int(minor), free) for minor, free in re.findall(r"-cp3(\d\d?)(t?)m?(?=-)", names)}
    )
    return [
        python
        for python in (Python(f"3.{minor}{free and '-ft'}") for minor, free in abis)
        if python.numbers >= floor.numbers
        and any(release in allowed for release in complete_releases(listings, python, target))
    ]


def complete_releases(
    listings: Mapping[str, Sequence[Link]], python: Python, target: str | None = None
) -> dict[Version, list[Link]]:
    """Map each release that has all the named wheels to those wheels.

    A plugin from a different release than jaxlib crashes at import. AMD publishes fixes to its
    plugins as .postN, so the plugins (all names but the first) come from the newest such version
    that they all have.
    """
    first, *plugins = (_wheels(links, name, python, target) for name, links in listings.items())

    def newest(wheels: Sequence[Mapping[Version, Link]]) -> dict[Version, list[Link]]:
        shared = [v for v in wheels[0] if not v.is_prerelease and all(v in w for w in wheels)]
        shared.sort(key=lambda v: (not any(wheel[v].yanked for wheel in wheels), v))
        return {Version(v.base_version): [wheel[v] for wheel in wheels] for v in shared}

    found = newest([first])
    if not plugins:
        return found
    return {v: [*found[v], *links] for v, links in newest(plugins).items() if v in found}


def no_wheels(version: str, platform: str) -> InputError:
    return InputError(
        "no-prebuilt-wheel",
        f"Your package index has no jaxlib {version} for {platform}.",
        remedy="choose another --ref, or check pip's index-url setting.",
    )


def _allowed(checkout: Checkout) -> SpecifierSet:
    return SpecifierSet(f">={checkout.min_jaxlib},<={checkout.jaxlib_version}")


def _archives(links: Iterable[Link]) -> dict[Version, Link]:
    named = ((re.fullmatch(r"jax-(\d+(\.\d+)*)\.tar\.gz", x.name), x) for x in _yanked_last(links))
    return {Version(match[1]): link for match, link in reversed(list(named)) if match}


def _wheels(
    links: Iterable[Link], project: str, python: Python, target: str | None
) -> dict[Version, Link]:
    """For each version, the wheel that pip would install for `python` on `target`, or here.

    pip prefers one that is not yanked, then the closest tag, then the highest build tag. Local
    versions (with a `+`) are skipped.
    """
    platforms = _platform_tags(target) if target else None
    supported = (
        *tags.cpython_tags(python.numbers, [python.abi], platforms),
        *tags.compatible_tags(python.numbers, platforms=platforms),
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


def _platform_tags(target: str) -> list[str]:
    """The tags that a new system of that platform accepts, the best first."""
    system, _, machine = target.partition("-")
    if system == "darwin":
        return list(tags.mac_platforms((_NEWEST_MACOS, 0), machine))
    if system == "windows":
        return [f"win_{machine}"]
    manylinux = [f"manylinux_2_{minor}" for minor in range(_NEWEST_GLIBC, 4, -1)]
    older_names = ("manylinux2014", "manylinux2010", "manylinux1")
    return [f"{name}_{machine}" for name in (*manylinux, *older_names, "linux")]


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

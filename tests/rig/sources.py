"""Fetching from conda-forge, from the host's apt sources and from the package index."""

import asyncio
import functools
import os

from tests import rig


async def run(*argv, cwd=rig.ROOT, **env):
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    child = await asyncio.create_subprocess_exec(
        *map(str, argv), cwd=cwd, env=os.environ | env, stderr=asyncio.subprocess.STDOUT, **pipes
    )
    said, _ = await child.communicate()
    if child.returncode:
        raise RuntimeError(f"{argv[0]} failed: {said[-1000:].decode(errors='replace')}")


async def install_conda(prefix, specs, platform="linux-64", system=None):
    """For another platform, `system` is the name and version of its virtual package."""
    import rattler

    if system:
        name, version = rattler.PackageName(system[0]), rattler.Version(system[1])
        virtual = [rattler.GenericVirtualPackage(name, version, rattler.BuildString("0"))]
    else:
        virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=_gateway(),
        platforms=[platform, "noarch"],
        virtual_packages=virtual,
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=rig.CACHE,
        platform=rattler.Platform(platform),
        show_progress=False,
    )


async def unpack_deb(package, target, only=None):
    """`only` is the one file that is wanted; the unpacking stops when it has come."""
    await _apt_lists()
    folder = rig.CACHE / "debs" / package
    folder.mkdir(parents=True)
    await _apt("download", package, cwd=folder)
    (deb,) = folder.glob("*.deb")
    target.mkdir(parents=True, exist_ok=True)
    if only:
        script = 'dpkg-deb --fsys-tarfile "$1" | tar --extract --occurrence "./$2"'
        await run("sh", "-c", script, "sh", deb, only.relative_to(target), cwd=target)
    else:
        await run("dpkg-deb", "--extract", deb, target)


async def uv(*args):
    from uv import find_uv_bin

    from jaxkiln.index.settings import read_settings

    cache = ("--cache-dir", rig.CACHE / "uv")
    await run(find_uv_bin(), *cache, *args, **read_settings().uv_environment())


@functools.cache
def _gateway():
    import rattler

    return rattler.Gateway(cache_dir=rig.CACHE)


@functools.cache
def _apt_lists():
    """One update for all who wait for it, into lists of our own."""
    (rig.CACHE / "lists/partial").mkdir(parents=True)
    return asyncio.ensure_future(_apt("update"))


async def _apt(*args, cwd=rig.ROOT):
    folders = (f"-oDir::State::lists={rig.CACHE}/lists", f"-oDir::Cache={rig.CACHE}/lists")
    # Container images turn the parsed lists off, and each call would then parse them again.
    await run("apt-get", *folders, "-oDir::Cache::pkgcache=parsed.bin", *args, cwd=cwd)

"""Getting the published wheel set that `--against=pypi` compares with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from jaxkiln.build.run import build
from jaxkiln.config import paths
from jaxkiln.config.loading import UPSTREAMS
from jaxkiln.config.paths import restore_private_path
from jaxkiln.config.request import ProfileRef, Request
from jaxkiln.config.settings import GpuSettings, SourceSettings, ToolSettings
from jaxkiln.index import published
from jaxkiln.index.client import Index, Link
from jaxkiln.index.settings import IndexSettings, read_settings
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.machine import Python
from jaxkiln.model.manifest import Manifest
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import link_or_copy, scratch_folder

log = logging.getLogger(__name__)


@contextmanager
def published_set(like: Manifest, backend: str, python: str | None) -> Iterator[Path]:
    """Yield a temporary folder with the unpatched, published set that corresponds to `like`.

    For JAX, this is a prebuilt build for the same Python and CUDA. Its parts stay cached.
    """
    cuda = like.cuda if backend == "gpu" else None
    paths.home().caches.mkdir(parents=True, exist_ok=True)
    with scratch_folder(paths.home().caches) as folder:
        if like.project == "tensorflow":
            yield _published_tensorflow(like, folder)
            return
        version = release_for(like.version, Python(like.python), read_settings())
        no_patches, out = Path(folder, "patches"), Path(folder, "wheels")
        no_patches.mkdir()
        interpreter = (
            found
            if (found := restore_private_path(like.interpreter)) and Path(found).is_file()
            else None
        )
        request = Request(
            profile="against-pypi",
            profile_ref=ProfileRef(version, UPSTREAMS["jax"]),
            native="prebuilt",
            out=out,
            sources=SourceSettings(ref=version, patches=no_patches),
            tools=ToolSettings(python=python or interpreter or like.python),
            gpu=GpuSettings(
                cuda=cuda.version if cuda else None,
                cudnn=cuda.cudnn if cuda else None,
                rocm=like.rocm.version if like.rocm and backend == "gpu" else None,
            ),
        )
        build(request, on_plan=lambda _: None, on_progress=lambda _: None)
        yield out


def _published_tensorflow(like: Manifest, folder: Path) -> Path:
    """Put the published wheel of `like`'s version, or of the newest before it, into `folder`."""
    name, wanted = like.wheels[0].name, Checkout(like.version, like.version, "0")
    (file,) = published.native_wheels(Index(read_settings()), [name], wanted, Python(like.python))
    log.info("The base is the published %s", file.name)
    link_or_copy(file, folder / file.name)
    return folder


def release_for(version: str, python: Python, settings: IndexSettings) -> str:
    """`version` if it is published, or else the newest release before it."""
    index = _IndexUpTo(settings, Version(version))
    if not published.cached_archive(index, version):
        try:
            published.source_archive(index, version)
        except InputError:
            earlier = published.newest_release(index, python)
            log.warning(
                "jax %s is not published; the base is the previous release, %s.", version, earlier
            )
            return earlier
    log.info("The base is the published jax %s", version)
    return version


@dataclass(frozen=True)
class _IndexUpTo(Index):
    """An index that lists only source archives, and none that is newer than `newest`."""

    newest: Version

    def links(self, project: str, *, patient: bool = True, quiet: bool = False) -> list[Link]:
        kept = []
        for link in super().links(project, patient=patient, quiet=quiet):
            with suppress(InvalidSdistFilename):
                if parse_sdist_filename(link.name)[1] <= self.newest:
                    kept.append(link)
        return kept

"""From a bundle to a request that needs no network."""

from dataclasses import replace
from pathlib import Path

from jaxkiln.build.bazel_options import merge_options
from jaxkiln.bundle import archive
from jaxkiln.bundle.archive import unpack
from jaxkiln.config import paths
from jaxkiln.config.loading import load_request, value_of
from jaxkiln.config.request import Request, UnpackedBundle
from jaxkiln.config.settings import Flags
from jaxkiln.util.files import link_or_copy
from jaxkiln.util.secrets import is_masked

_CACHES = tuple(f"{archive.HOME}/{place}/" for place in ("cache/repository", "downloads"))


def request_or_bundle(flags: Flags) -> Request:
    """The request from the bundle if one is named, and otherwise from the profile."""
    file = value_of("bundle", flags)
    return _request_from(file, flags) if file else load_request(flags)


def _request_from(file: Path, flags: Flags) -> Request:
    """Unpack the bundle and use its settings as the profile. Flags and variables override them."""
    contents, folder = unpack(file)
    for name in (name for name in contents.files if name.startswith(_CACHES)):
        target = paths.home().root / name.removeprefix(f"{archive.HOME}/")
        if not (target.exists() and target.samefile(folder / name)):
            link_or_copy(folder / name, target)
    for name in (archive.PATCHES, archive.WHEELS):
        (folder / name).mkdir(exist_ok=True)

    settings: dict[str, object] = {**contents.settings, "patches": str(folder / archive.PATCHES)}
    if (folder / archive.SOURCES["xla"]).exists():
        settings["xla_source"] = str(folder / archive.SOURCES["xla"])
    request = load_request(flags, (contents.profile, settings))
    if any(map(is_masked, packed := contents.settings.get("bazel_options", ()))):
        request = replace(
            request,
            tools=replace(
                request.tools, bazel_options=merge_options(packed, request.tools.bazel_options)
            ),
        )
    bazel, source = folder / archive.BAZEL, folder / archive.SOURCES["jax"]
    return replace(
        request,
        bundle=UnpackedBundle(
            source=contents.source,
            wheelhouse=folder / archive.WHEELS,
            bazel=bazel if bazel.exists() else None,
            repositories={n: folder / archive.REPOSITORIES / n for n in contents.repositories},
        ),
        sources=replace(
            request.sources,
            ref=request.sources.ref or request.profile_ref.ref,  # so that no lock is used
            source=str(source) if source.exists() else None,
        ),
    )

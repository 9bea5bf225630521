"""build --from-manifest: the request that a manifest records."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jaxkiln.build.bazel_options import merge_options
from jaxkiln.config.formats import MANIFEST, read_manifest_file
from jaxkiln.config.loading import load_request
from jaxkiln.config.paths import restore_private_path
from jaxkiln.config.request import Request
from jaxkiln.config.settings import SETTINGS, Effect, Flags, with_effect
from jaxkiln.model.manifest import Manifest, PatchFile, RecordedFlags, Tools
from jaxkiln.patches.folder import write_series_file
from jaxkiln.patches.parse import parse_patch
from jaxkiln.patches.trees import patches_folder, series_of
from jaxkiln.upstream import native
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import scratch_folder, write_atomically
from jaxkiln.wheels.set_folders import require_one_set

# The settings that a manifest fixes. The others say where things are on this host.
_FIXED_SETTINGS = with_effect(Effect.AS_GIVEN, Effect.RESOLVED)


def read_original(file: Path) -> Manifest:
    """Read the manifest of the build to repeat, from a file or from an output folder."""
    remedy = "give --from-manifest the manifest.json that `build` left beside the wheels."
    require_one_set(file, "--from-manifest")
    return read_manifest_file(file / MANIFEST if file.is_dir() else file, remedy)


@contextmanager
def request_from(manifest: Manifest, flags: Flags) -> Iterator[Request]:
    """Yield the request that repeats the manifest's build.

    Its patches are in a temporary folder, which exists until the block ends.
    """
    for name in (*_FIXED_SETTINGS, *(["patches"] if manifest.series is not None else [])):
        if flags.get(name):
            flag = SETTINGS[name].flag
            problem = f"--from-manifest decides what is built, and {flag} would change that."
            raise InputError("bad-setting", problem, remedy="drop one of the two.")
    profile = (manifest.profile, _settings(manifest))
    request = load_request(flags, profile, fixed=_FIXED_SETTINGS)
    if request.pythons:  # a list in the variable gives way to the manifest's Python
        request = load_request(flags, profile, fixed=(*_FIXED_SETTINGS, "python"))
        request.require_one_python("--from-manifest", "Or drop it, for the manifest's Python.")
    request = _with_recorded_options(request, manifest.flags)
    with scratch_folder() as folder:
        files = _find_patches(manifest, request) if manifest.series is None else manifest.series
        _check_patches(manifest, files)
        for file in files:
            write_atomically(folder / file.path, file.text.encode("latin-1"))
        write_series_file(folder, ((file.path, file.strip) for file in files))
        # With a `ref`, no lock is read or written.
        sources = replace(request.sources, ref=request.profile_ref.ref, patches=folder)
        release = manifest.native_base.release if manifest.native_base else None
        yield replace(request, sources=sources, native_release=release)


def _with_recorded_options(request: Request, flags: RecordedFlags) -> Request:
    """Add the options that are given now, such as credentials, to those of the manifest."""
    given = request.tools
    tools = replace(
        given,
        bazel_options=merge_options(flags.bazel_options, given.bazel_options),
        bazel_startup_options=merge_options(
            flags.bazel_startup_options, given.bazel_startup_options
        ),
    )
    return replace(request, tools=tools)


def _settings(manifest: Manifest) -> dict[str, object]:
    """The manifest as a profile's table. Recorded paths are used only if they exist here."""
    cuda, rocm, tools = manifest.cuda, manifest.rocm, manifest.toolchain or Tools()
    flags = manifest.flags
    places = {
        "compiler": tools.compiler,
        "cuda_path": tools.cuda_path,
        "cudnn_path": tools.cudnn_path,
        "rocm_path": rocm.path if rocm else None,
        "python": manifest.interpreter,
    }
    local_paths = {name: restore_private_path(place) for name, place in places.items()}
    settings = {
        "ref": manifest.version if manifest.source_archive else manifest.commit,
        "source": manifest.source,
        "project": manifest.project,
        "native": flags.native,
        "enable_xla": str(flags.enable_xla),
        "target": flags.target,
        **flags.settings,
        "rocm": rocm and rocm.version,
        "amdgpu_targets": rocm and list(rocm.targets),
        "python": manifest.python,
        "xla_commit": flags.xla_commit,
        "xla_source": flags.xla_source,
        "bazel_options": list(flags.bazel_options),
        "bazel_startup_options": list(flags.bazel_startup_options),
        "cuda": cuda and cuda.version,
        "cudnn": cuda and cuda.cudnn,
        "compute": cuda and list(cuda.compute),
        "toolkit": cuda and cuda.toolkit,
        **{name: path for name, path in local_paths.items() if path and Path(path).exists()},
    }
    return {name: value for name, value in settings.items() if value}


def _find_patches(manifest: Manifest, request: Request) -> list[PatchFile]:
    """Find the patches by their hashes, for a manifest that does not hold their texts."""
    folder, wanted = patches_folder(request), {patch.sha256 for patch in manifest.patches}
    return [PatchFile.of(patch, folder) for patch in series_of(request) if patch.sha256 in wanted]


def _check_patches(manifest: Manifest, files: Sequence[PatchFile]) -> None:
    try:
        available = {
            parse_patch(Path(f.path), "jax", f.text.encode("latin-1")).sha256 for f in files
        }
    except UnicodeError:
        available = set()
    if lost := [p.name for p in native.applied(manifest.patches) if p.sha256 not in available]:
        remedy = "give --patches a folder that has the original version of that patch."
        raise InputError(
            "patch-missing",
            f"No available patch has the hash that the manifest records for {lost[0]}.",
            remedy=remedy if manifest.series is None else "restore the manifest as it was written.",
        )

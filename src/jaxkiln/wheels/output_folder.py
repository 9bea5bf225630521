"""The output folder: replacing its wheel set, reading it, and marking it stale.

Files that jaxkiln did not write are never touched.
"""

import hashlib
import json
import logging
import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

import jaxkiln
from jaxkiln.config import paths
from jaxkiln.config.formats import MANIFEST, REQUIREMENTS, SBOM, manifest_text, read_manifest
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import Manifest, RecordedFlags, Timed, Wheel
from jaxkiln.util.errors import InputError, StepError
from jaxkiln.util.files import locked, move_over, sha256_of, write_atomically
from jaxkiln.wheels import requirements
from jaxkiln.wheels.environment import LOCKS, Environment, lock_texts
from jaxkiln.wheels.label import declared_requirements
from jaxkiln.wheels.requirements import CONSTRAINTS, MARK
from jaxkiln.wheels.sbom import sbom_text

log = logging.getLogger(__name__)

# Inside the output folder, so that it is on the same disk and the last step is only renames.
_INCOMING = ".jaxkiln-incoming"
_JOURNAL = "ours.json"
_SETTLED_SECONDS = 2
_TEXTS = (MANIFEST, REQUIREMENTS, SBOM, CONSTRAINTS)


def check_output(out: Path) -> None:
    """Check that a set can be written to `out`, before a build spends hours on it."""
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise _bad_folder_error(f"{nearest} is not a folder that can be written to.")
    if out.exists():
        with _folder_lock(out):
            _check_no_foreign_texts(out)


def publish(out: Path, wheels: Mapping[Path, str], texts: Mapping[str, str]) -> None:
    """Replace the set in `out`, and delete its lock.

    `wheels` maps files to their sha256, and `texts` names to content.
    """
    incoming = out / _INCOMING
    check_output(out)
    out.mkdir(parents=True, exist_ok=True)
    with _folder_lock(out):
        _check_no_foreign_texts(out)
        old, was_cut_short = _files_we_wrote(out), incoming.exists()
        new = [wheel.name for wheel in wheels] + sorted(texts, key=lambda name: name != MANIFEST)
        for name in (name for name in new if name not in old and os.path.lexists(out / name)):
            raise _overwrite_error(out / name)
        # If we are killed during the renames, the journal tells the next run what to remove.
        write_atomically(incoming / _JOURNAL, json.dumps(sorted({*old, *new})))
        try:
            staged = _stage_files(out, wheels, texts)
        except BaseException:
            for name in new:
                (incoming / name).unlink(missing_ok=True)
            raise
        is_same_set = old == set(new) and not was_cut_short
        with _uninterrupted():
            _delete_lock(out)
            for name in _outdated_texts(out, staged, is_same_set=is_same_set):
                (out / name).unlink(missing_ok=True)
            for name in (name for name in new if name in staged):
                move_over(incoming / name, out / name)
            for name in old - set(new):
                (out / name).unlink(missing_ok=True)
            shutil.rmtree(incoming)


def hash_ahead(out: Path, wheels: Iterable[Path]) -> None:
    """Hash the copies of these wheels in `out` now, so that `publish` need not wait for that."""
    for wheel in wheels:
        with suppress(OSError):
            _hash_if_present(out / wheel.name)


def with_times(manifest: Manifest, steps: Sequence[Timed], out: Path) -> Manifest:
    """Add the step times to the manifest. If only times differ, keep the manifest in `out`."""
    with suppress(InputError):
        earlier = read_manifest(out)
        if replace(manifest, created=earlier.created, steps=earlier.steps) == earlier:
            return earlier
    return replace(manifest, steps=tuple(steps))


def publish_set(out: Path, manifest: Manifest, files: Mapping[Path, str]) -> None:
    """Write the wheels to `out`, with their manifest, requirements, constraints and SBOM."""
    pins = [(requirements.exact_pin(w.name, w.version), w.file) for w in manifest.wheels]
    others = [*manifest.constraints, *manifest.cuda_runtime]
    publish(
        out,
        files,
        {
            REQUIREMENTS: requirements.requirements_text(pins, others),
            CONSTRAINTS: requirements.constraints_text(
                requirements.set_requirements(manifest), beside_wheels=True
            ),
            SBOM: sbom_text(manifest),
            MANIFEST: manifest_text(manifest),
        },
    )
    _attempt_file(out).unlink(missing_ok=True)


def update_lock(out: Path, tested: Sequence[Wheel], environment: Environment | None) -> None:
    """Write the lock of the set in `out`, or delete it if there is no `environment`.

    Does nothing if a build has replaced the `tested` wheels. A folder that cannot be written to
    only gets a warning, since it may be another user's.
    """
    try:
        with suppress(InputError, FileNotFoundError), _folder_lock(out):
            manifest = describe_set(out)
            if manifest.wheels == tuple(tested) and environment:
                _write_lock(out, manifest, environment)
            elif manifest.wheels == tuple(tested):
                _delete_lock(out)
    except OSError as error:
        log.warning("The lock in %s cannot be updated: %s.", out, error.strerror)


def written_text(file: Path) -> str | None:
    """The text of a lock or a constraints file, or None unless jaxkiln wrote it."""
    with suppress(OSError):
        if not file.is_symlink() and (text := file.read_text("utf-8", "replace")).startswith(MARK):
            return text
    return None


def mark_stale(out: Path) -> None:
    """Mark the set in `out` as stale, until this build replaces it."""
    if (out / MANIFEST).is_file():
        write_atomically(_attempt_file(out), sha256_of(out / MANIFEST))


def require_not_stale(out: Path) -> None:
    """Raise if the set in `out` is stale, so a test after a failed build cannot pass on it."""
    attempt, manifest = _attempt_file(out), out / MANIFEST
    with suppress(OSError):
        if attempt.read_text("ascii", "replace") == sha256_of(manifest):
            raise StepError(
                "stale-set",
                f"The last build into {out} has failed or is still running, so the set there is "
                "an earlier one.",
                remedy=f"build again, or name that set with --wheels={shlex.quote(str(out))}.",
            )


def describe_set(folder: Path) -> Manifest:
    """Read the folder's manifest, or make one for a single published TensorFlow wheel."""
    wheels = [] if (folder / MANIFEST).exists() else list(folder.glob("tensorflow*.whl"))
    return _published_tensorflow_manifest(wheels[0]) if len(wheels) == 1 else read_manifest(folder)


def _write_lock(out: Path, manifest: Manifest, environment: Environment) -> None:
    for name, text in lock_texts(manifest, environment).items():
        old = written_text(file := out / name)
        if old is None and os.path.lexists(file):
            log.warning("%s was not written by jaxkiln, and is kept. Move it to get a lock.", file)
        elif old is None or (old != text and environment.may_replace(old)):
            write_atomically(file, text)


def _delete_lock(out: Path) -> None:
    for name in LOCKS:
        if written_text(out / name):
            (out / name).unlink()


def _check_no_foreign_texts(out: Path) -> None:
    for name in _TEXTS:
        if (out / name).exists() and name not in _files_we_wrote(out):
            raise _overwrite_error(out / name)


def _outdated_texts(out: Path, staged: Sequence[str], *, is_same_set: bool) -> list[str]:
    """The text files to delete first, so that the folder is consistent at every moment.

    The manifest stays until the new one replaces it, unless a wheel is overwritten under the same
    name.
    """
    wheels = [name for name in staged if name not in _TEXTS]
    if any((out / name).exists() for name in wheels):
        return [REQUIREMENTS, CONSTRAINTS, SBOM, MANIFEST]
    return [] if is_same_set and not wheels else [REQUIREMENTS, CONSTRAINTS, SBOM]


def _stage_files(out: Path, wheels: Mapping[Path, str], texts: Mapping[str, str]) -> Sequence[str]:
    """Write the changed wheels and the texts into the incoming folder, and return their names."""

    def is_there(wheel: Path) -> bool:
        return _hash_if_present(out / wheel.name) == wheels[wheel]

    # A wheel that is there already stays untouched, which keeps uv's unpacked copy of it valid.
    with ThreadPoolExecutor() as pool:
        present = zip(wheels, pool.map(is_there, wheels), strict=True)
        changed = [wheel for wheel, is_present in present if not is_present]
    for wheel in changed:
        shutil.copyfile(wheel, out / _INCOMING / wheel.name)
    for name, text in texts.items():
        (out / _INCOMING / name).write_text(text, encoding="utf-8")
    return [*(wheel.name for wheel in changed), *texts]


def _hash_if_present(file: Path) -> str | None:
    if not file.is_file():
        return None
    status = file.stat()
    if time.time() - status.st_ctime < _SETTLED_SECONDS or sys.platform == "win32":
        return sha256_of(file)  # ctime may not show the next write
    return _hash_once(file, status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _hash_once(file: Path, *state: int) -> str:
    return sha256_of(file)


def _files_we_wrote(out: Path) -> set[str]:
    """jaxkiln's files in `out`, according to the manifest and an interrupted run's journal."""
    names = [CONSTRAINTS] if written_text(out / CONSTRAINTS) else []
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((out / MANIFEST).read_bytes())
        if "native_key" in manifest:
            names += [
                MANIFEST,
                REQUIREMENTS,
                SBOM,
                *(wheel["file"] for wheel in manifest["wheels"]),
            ]
    with suppress(OSError, ValueError, TypeError):
        names += json.loads((out / _INCOMING / _JOURNAL).read_bytes())
    plain = {name for name in map(str, names) if Path(name).name == name}
    return {name for name in plain if name in _TEXTS or name.endswith(".whl")}


if sys.platform == "win32":  # Windows cannot lock a folder

    def _folder_lock(out: Path) -> AbstractContextManager[None]:
        return locked(out / ".jaxkiln", "a build")

else:
    import fcntl

    @contextmanager
    def _folder_lock(out: Path) -> Iterator[None]:
        """Lock the folder itself, since builds with different JAXKILN_HOMEs may share it."""
        descriptor = os.open(out, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(
        signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    )
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _overwrite_error(file: Path) -> InputError:
    return _bad_folder_error(f"{file} was not written by jaxkiln, and would be overwritten.")


def _bad_folder_error(problem: str) -> InputError:
    return InputError(
        "bad-output-folder", problem, remedy="move it, or choose another folder with --out=DIR."
    )


def _attempt_file(out: Path) -> Path:
    name = hashlib.sha256(bytes(out.resolve())).hexdigest()[:16]
    return paths.home().build_attempts / f"{name}.attempt"


def _published_tensorflow_manifest(file: Path) -> Manifest:
    try:
        name, version, _, tags = parse_wheel_filename(file.name)
        tag = next(tag for tag in tags if tag.interpreter.startswith("cp3"))
    except (InvalidWheelFilename, StopIteration):
        problem = f"{file} does not have the name of a TensorFlow wheel."
        raise InputError("bad-wheel", problem, remedy="restore its original name.") from None
    # The CPU wheel also declares NVIDIA's packages in an extra, but never uses them.
    lines = [] if name.endswith("-cpu") else declared_requirements(file)
    runtime = [
        f"{r.name}{r.specifier}" for r in map(Requirement, lines) if r.name.startswith("nvidia")
    ]
    major = re.search(r"-cu(\d+)", " ".join(runtime))
    return Manifest(
        flags=RecordedFlags(native="prebuilt"),
        jaxkiln=jaxkiln.__version__,
        profile="published",
        project="tensorflow",
        source=None,
        source_archive=None,
        commit=None,
        version=version.base_version,
        era=None,
        xla=None,
        python=f"3.{tag.interpreter[3:]}",
        interpreter=None,
        platform=tag.platform,
        cuda=Cuda(major[1]) if major else None,
        compiler=None,
        bazel=None,
        native_key="",
        patches=(),
        wheels=(Wheel(file.name, sha256_of(file), "prebuilt", name, str(version)),),
        constraints=(),
        cuda_runtime=tuple(runtime),
    )

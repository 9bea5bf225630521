"""The output folder: replacing its wheel set, reading it, and marking it stale.

Files that are not ours are never touched.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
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
from jaxkiln.wheels.label import declared_requirements
from jaxkiln.wheels.sbom import sbom_text

# Inside the output folder, so that it is on the same disk and the last step is only renames.
_INCOMING = ".jaxkiln-incoming"
_JOURNAL = "ours.json"
_TEXTS = (MANIFEST, REQUIREMENTS, SBOM)


def check_output(out: Path) -> None:
    """Before hours of work: could a set be put here?"""
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise _refusal(f"{nearest} is not a folder that can be written to.")
    if out.exists():
        with _folder_lock(out):
            _check_texts(out)


def _check_texts(out: Path) -> None:
    for name in _TEXTS:
        if (out / name).exists() and name not in _our_files(out):
            raise _in_the_way(out / name)


def publish(out: Path, wheels: Mapping[Path, str], texts: Mapping[str, str]) -> None:
    """`wheels` maps each file to its sha256."""
    incoming = out / _INCOMING
    check_output(out)
    out.mkdir(parents=True, exist_ok=True)
    with _folder_lock(out):
        _check_texts(out)
        old, was_cut_short = _our_files(out), incoming.exists()
        new = [wheel.name for wheel in wheels] + sorted(texts, key=lambda name: name != MANIFEST)
        for name in (name for name in new if name not in old and os.path.lexists(out / name)):
            raise _in_the_way(out / name)
        # Should we be killed among the renames, the next run knows from this what to tidy.
        write_atomically(incoming / _JOURNAL, json.dumps(sorted({*old, *new})))
        try:
            arriving = _bring_in(out, wheels, texts)
        except BaseException:
            for name in new:
                (incoming / name).unlink(missing_ok=True)
            raise
        is_same_set = old == set(new) and not was_cut_short
        with _uninterrupted():
            for name in _outdated_texts(out, arriving, is_same_set=is_same_set):
                (out / name).unlink(missing_ok=True)
            for name in (name for name in new if name in arriving):
                move_over(incoming / name, out / name)
            for name in old - set(new):
                (out / name).unlink(missing_ok=True)
            shutil.rmtree(incoming)


def _outdated_texts(out: Path, arriving: Sequence[str], *, is_same_set: bool) -> list[str]:
    """Those that must go first, so that at no instant is one wrong or at odds with another.

    The manifest stays until the new one replaces it, unless a wheel's name is to get other bytes.
    """
    wheels = [name for name in arriving if name not in _TEXTS]
    if any((out / name).exists() for name in wheels):
        return [REQUIREMENTS, SBOM, MANIFEST]
    return [] if is_same_set and not wheels else [REQUIREMENTS, SBOM]


def _bring_in(out: Path, wheels: Mapping[Path, str], texts: Mapping[str, str]) -> Sequence[str]:
    # A wheel that is there already stays untouched, which keeps uv's unpacked copy of it valid.
    changed = [
        wheel
        for wheel, sha256 in wheels.items()
        if not ((out / wheel.name).is_file() and sha256_of(out / wheel.name) == sha256)
    ]
    for wheel in changed:
        shutil.copyfile(wheel, out / _INCOMING / wheel.name)
    for name, text in texts.items():
        (out / _INCOMING / name).write_text(text, encoding="utf-8")
    return [*(wheel.name for wheel in changed), *texts]


def _our_files(out: Path) -> set[str]:
    names = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((out / MANIFEST).read_bytes())
        if "native_key" in manifest:
            names += [*_TEXTS, *(wheel["file"] for wheel in manifest["wheels"])]
    with suppress(OSError, ValueError, TypeError):
        names += json.loads((out / _INCOMING / _JOURNAL).read_bytes())
    plain = {name for name in map(str, names) if Path(name).name == name}
    return {name for name in plain if name in _TEXTS or name.endswith(".whl")}


if sys.platform == "win32":  # which cannot lock a folder

    def _folder_lock(out: Path) -> AbstractContextManager[None]:
        return locked(out / ".jaxkiln", "a build")

else:
    import fcntl

    @contextmanager
    def _folder_lock(out: Path) -> Iterator[None]:
        """On the folder itself, since builds with different homes may share it."""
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


def _in_the_way(file: Path) -> InputError:
    return _refusal(f"{file} was not written by jaxkiln, and would be overwritten.")


def _refusal(problem: str) -> InputError:
    return InputError(
        "bad-output-folder", problem, remedy="move it, or choose another folder with --out=DIR."
    )


def with_times(manifest: Manifest, steps: Sequence[Timed], out: Path) -> Manifest:
    """A repeated build that has made nothing leaves the manifest in `out` as it is."""
    with suppress(InputError):
        earlier = read_manifest(out)
        if replace(manifest, created=earlier.created, steps=earlier.steps) == earlier:
            return earlier
    return replace(manifest, steps=tuple(steps))


def publish_set(out: Path, manifest: Manifest, files: Mapping[Path, str]) -> None:
    pins = [(requirements.exact_pin(w.name, w.version), w.file) for w in manifest.wheels]
    others = [*manifest.constraints, *manifest.cuda_runtime]
    publish(
        out,
        files,
        {
            REQUIREMENTS: requirements.requirements_text(pins, others),
            SBOM: sbom_text(manifest),
            MANIFEST: manifest_text(manifest),
        },
    )
    _attempt_file(out).unlink(missing_ok=True)


def note_attempt(out: Path) -> None:
    """Until a build has put its set there, the one in `out` is from before that build."""
    if (out / MANIFEST).is_file():
        write_atomically(_attempt_file(out), sha256_of(out / MANIFEST))


def require_latest(out: Path) -> None:
    """Or a test that follows a failed build would pass on the set of an earlier one."""
    attempt, manifest = _attempt_file(out), out / MANIFEST
    with suppress(OSError):
        if attempt.read_text("ascii", "replace") == sha256_of(manifest):
            raise StepError(
                "stale-set",
                f"The last build into {out} has failed or is still running, so the set there is "
                "an earlier one.",
                remedy=f"build again, or name that set with --wheels={shlex.quote(str(out))}.",
            )


def _attempt_file(out: Path) -> Path:
    name = hashlib.sha256(bytes(out.resolve())).hexdigest()[:16]
    return paths.home().build_attempts / f"{name}.attempt"


def describe_set(folder: Path) -> Manifest:
    wheels = [] if (folder / MANIFEST).exists() else list(folder.glob("tensorflow*.whl"))
    return _of_published(wheels[0]) if len(wheels) == 1 else read_manifest(folder)


def _of_published(file: Path) -> Manifest:
    try:
        name, version, _, tags = parse_wheel_filename(file.name)
        tag = next(tag for tag in tags if tag.interpreter.startswith("cp3"))
    except (InvalidWheelFilename, StopIteration):
        problem = f"{file} is not named as a wheel of TensorFlow is."
        raise InputError("bad-wheel", problem, remedy="give it back its own name.") from None
    # The CPU wheel has the extra too, with nothing in it to use those packages.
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

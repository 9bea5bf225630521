"""Replacing the set in the output folder. Files that are not ours stay where they are."""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from jaxkiln.config.formats import MANIFEST, REQUIREMENTS, SBOM
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import locked, move_over, sha256_of, write_atomically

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

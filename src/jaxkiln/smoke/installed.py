"""Knowing that a venv's files are the bytes of their wheels."""

import base64
import csv
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR

from jaxkiln.smoke.venv import site_packages
from jaxkiln.util.files import scratch_folder, write_atomically

_STAMP = "nvidia-files.json"


def records(site: Path, pattern: str = "*") -> Iterator[tuple[Path, str, str]]:
    """Each installed file's .dist-info folder, path and hash."""
    for record in site.glob(f"{pattern}.dist-info/RECORD"):
        for row in csv.reader(record.read_text("utf-8").splitlines()):
            if len(row) == 3 and row[1]:
                yield record.parent, row[0], row[1].rstrip("=")


def altered(site: Path, skip: Collection[str]) -> list[str]:
    """The packages with a file that differs from their RECORD, but for the folders in `skip`.

    uv trusts its cache, which an edit in any venv that links into it has changed.
    """
    owners: dict[str, dict[str, str]] = defaultdict(dict)  # packages may share a file
    for info, path, digest in records(site):
        if info.name not in skip and digest.startswith("sha256="):
            owners[path][digest.removeprefix("sha256=")] = info.name.partition("-")[0]

    def is_whole(path: str) -> bool:
        with suppress(OSError), (site / path).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
            forms = (base64.urlsafe_b64encode(digest).decode().rstrip("="), digest.hex())
            return any(form in owners[path] for form in forms)
        return False

    def broken(paths: Sequence[str]) -> set[str]:
        return {name for path in paths if not is_whole(path) for name in owners[path].values()}

    with ThreadPoolExecutor() as pool:
        shares = [list(owners)[start::4] for start in range(4)]
        return sorted(set[str]().union(*pool.map(broken, shares)))


@contextmanager
def keeping_nvidia(venv: Path, wanted: list[str]) -> Iterator[Callable[[], list[str]]]:
    """Carry NVIDIA's gigabytes over from the old venv to the new one that the block makes.

    They are kept only if `wanted` is as before, and no file has been added, removed or written
    since they were checked. The yielded function moves them in, and returns their folders' names.
    """
    with scratch_folder(venv.parent) as aside:
        with suppress(OSError):
            if wanted and (venv / _STAMP).read_text("utf-8") == _stamp(venv, wanted):
                for folder in list(site_packages(venv).glob("nvidia*")):
                    folder.rename(aside / folder.name)

        def restore() -> list[str]:
            return [f.rename(site_packages(venv) / f.name).name for f in list(aside.iterdir())]

        yield restore
    if wanted:
        write_atomically(venv / _STAMP, _stamp(venv, wanted))


def _stamp(venv: Path, wanted: list[str]) -> str:
    """A program can set a file's time of modification back, but not its ctime."""
    site = site_packages(venv)
    files = {
        file.relative_to(site).as_posix(): (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for file in site.glob("nvidia*/**/*")
        if not S_ISDIR((s := file.lstat()).st_mode)
    }
    return json.dumps({"wanted": wanted, "files": files}, sort_keys=True)

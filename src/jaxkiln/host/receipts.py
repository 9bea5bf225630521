"""Receipts record what `install` has added. `purge` removes only what they list."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from jaxkiln.config import paths
from jaxkiln.config.formats import read_stored
from jaxkiln.model.kinds import Method
from jaxkiln.util.files import locked, write_atomically

RECEIPTS_FORMAT = 1
Product = Literal["cuda", "cudnn", "driver"]


@dataclass(frozen=True, kw_only=True)
class Receipt:
    """One installed product. Items are recorded first, so a killed install can still be purged."""

    product: Product
    version: str
    cuda_major: int
    method: Method | Literal["runfile"]
    root: str  # the system's root, or the parent of `folder`
    folder: str | None = None  # where --method=redist unpacked it
    packages: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # as seen from inside `root`
    complete: bool = False

    @property
    def identity(self) -> tuple[object, ...]:
        return self.product, self.version, self.cuda_major, self.method, self.root


@dataclass(frozen=True)
class _Stored:
    format: int
    installed: tuple[Receipt, ...]


def read_receipts() -> tuple[Receipt, ...]:
    if not (file := _file()).exists():
        return ()
    remedy = "restore it from a backup. If you delete it, `purge` forgets what was installed."
    return read_stored(file, _Stored, json.loads, RECEIPTS_FORMAT, "bad-receipts", remedy).installed


def assembled(product: Product, cuda_major: int | None = None) -> list[Path]:
    """The folders that `install --method=redist` has completed, newest first."""
    return [
        Path(receipt.folder)
        for receipt in reversed(read_receipts())
        if receipt.folder and receipt.complete and receipt.product == product
        if cuda_major in (None, receipt.cuda_major)
    ]


class Ledger:
    """Edits one receipt, and saves it after every change. The caller holds `exclusive()`."""

    def __init__(self, blank: Receipt) -> None:
        self.receipt = next((r for r in read_receipts() if r.identity == blank.identity), blank)

    def add(self, *, packages: Sequence[str] = (), files: Sequence[str] = ()) -> None:
        """Record more packages and files, and mark the receipt as incomplete."""
        old = self.receipt
        self.keep_only(packages=[*old.packages, *packages], files=[*old.files, *files])

    def keep_only(self, *, packages: Sequence[str], files: Sequence[str]) -> None:
        packages, files = tuple(dict.fromkeys(packages)), tuple(dict.fromkeys(files))
        self._save(replace(self.receipt, packages=packages, files=files, complete=False))

    def complete(self) -> None:
        self._save(replace(self.receipt, complete=True))

    def forget(self) -> None:
        self._write(self._others())

    def _save(self, receipt: Receipt) -> None:
        self.receipt = receipt
        self._write([*self._others(), receipt])

    def _others(self) -> list[Receipt]:
        return [r for r in read_receipts() if r.identity != self.receipt.identity]

    def _write(self, receipts: Sequence[Receipt]) -> None:
        stored = _Stored(RECEIPTS_FORMAT, tuple(receipts))
        write_atomically(_file(), json.dumps(asdict(stored), indent=2) + "\n")


@contextmanager
def exclusive() -> Iterator[None]:
    """Lock the receipts, so that only one `install` or `purge` runs at a time."""
    # Wait for a package manager left over from a killed run: stopping it would do harm.
    with locked(_file(), stop_orphans=False):
        yield


def _file() -> Path:
    return paths.home().install_record

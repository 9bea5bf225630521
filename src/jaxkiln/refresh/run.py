"""Reading every source, and then writing what is new."""

import datetime
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from jaxkiln.config import paths, tables
from jaxkiln.config.loading import UPSTREAMS
from jaxkiln.config.table_merge import UNREAD, Row, layout_of
from jaxkiln.index.client import Index
from jaxkiln.index.settings import read_settings
from jaxkiln.install.releases import base_url
from jaxkiln.model.findings import finding_text
from jaxkiln.refresh import jax_releases, nvidia_releases, table_file, tensorflow_releases
from jaxkiln.refresh.changes import Change, Changes
from jaxkiln.source import clone, local_clone
from jaxkiln.util.errors import HostError, InputError
from jaxkiln.util.files import locked, write_atomically
from jaxkiln.util.text import decoded

_JAX_ON_INDEX = "JAX's releases on the package index"
_HEADER = "# Written by `tables.update`. It extends jaxkiln's own {}, which explains the fields.\n"


@dataclass(frozen=True)
class Refreshed:
    changes: Changes
    files: list[Path]
    dry_run: bool


def refresh(source: str | None, mirror: str | None, *, dry_run: bool = False) -> Refreshed:
    """Add the new releases to configs/data/. A source that fails is only reported."""
    if source and (folder := clone.source_folder(source)):
        local_clone.git_folder(folder)  # raises if it is no repository
    target = paths.writable("configs") / "data"
    with nullcontext() if dry_run else locked(paths.home().root / "tables", "tables.update"):
        changes = _read_sources(source or UPSTREAMS["jax"], mirror)
        texts = _edited(target, changes.by_key.values())
        if _JAX_ON_INDEX in changes.read and tables.updated() < (today := datetime.date.today()):
            file = target / "updated.toml"
            texts[file] = table_file.with_date(_text_of(file), today)
        for file, text in texts.items() if not dry_run else ():
            _write(file, text)
    return Refreshed(changes, list(texts), dry_run)


def data(refreshed: Refreshed) -> dict[str, object]:
    changes = refreshed.changes

    def entries(*, new: bool) -> list[Row]:
        return [
            {"table": c.table, "name": c.title, "unread": _unread(c.row), "row": c.row}
            for c in changes.by_key.values()
            if c.is_new == new
        ]

    return {
        "added": entries(new=True),
        "filled": entries(new=False),
        "not_read": changes.not_read,
        "files": refreshed.files,
        "findings": [asdict(finding) for finding in changes.findings],
    }


def text(refreshed: Refreshed) -> str:
    changes, lines = refreshed.changes, []
    for change in changes.by_key.values():
        unread = f" (not read: {', '.join(fields)})" if (fields := _unread(change.row)) else ""
        lines.append(f"{'added ' if change.is_new else 'filled'}  {change.title}{unread}")
    if not lines:
        lines.append("Nothing is new" + (" in what could be read." if changes.not_read else "."))
    lines += [f"{'Would write' if refreshed.dry_run else 'Wrote'} {f}" for f in refreshed.files]
    return "\n".join([*lines, *map(finding_text, changes.findings)])


def _read_sources(source: str, mirror: str | None) -> Changes:
    changes, index = Changes(), Index(read_settings())
    nvidia = base_url(tables.installers(), mirror)
    tables.releases(), tables.nvidia()  # a malformed table is an error, and no failure of a source
    with changes.reading(_JAX_ON_INDEX):
        jax_releases.read_index(changes, index)
    with changes.reading("JAX's repository"):
        jax_releases.read_tags(changes, source)
    with changes.reading("TensorFlow's releases on the package index"):
        tensorflow_releases.read_index(changes, index)
    for product, title in nvidia_releases.TITLES.items():
        with changes.reading(f"NVIDIA's manifests of {title}"):
            nvidia_releases.read_manifests(changes, nvidia, product)
    with changes.reading("CUDA's releases on the package index"):
        nvidia_releases.read_index(changes, index)
    if not changes.read:
        reasons = "".join(f"\n  {finding.evidence}" for finding in changes.findings)
        remedy = (
            "check the network and HTTPS_PROXY, or give --source a clone and --mirror a mirror."
        )
        raise HostError("download-failed", f"No source could be read.{reasons}", remedy=remedy)
    return changes


def _edited(folder: Path, changes: Iterable[Change]) -> dict[Path, str]:
    """The new text of each file. All are made before any is written."""
    texts: dict[Path, str] = {}
    for change in changes:
        file, layout = folder / f"{change.table}.toml", layout_of(change.table, change.name)
        comment = "" if layout.order else change.title
        try:
            before = texts.get(file) or _text_of(file)
            texts[file] = table_file.with_row(before, change.name, layout, change.row, comment)
        except ValueError as error:
            problem = f"Cannot put {change.title} into {file}: {error}."
            remedy = f"write each row under a [[{change.name}]] line, with one line for each field."
            raise InputError("bad-table", problem, remedy=remedy) from error
    return texts


def _text_of(file: Path) -> str:
    if not file.exists():
        return _HEADER.format(file.name)
    return decoded(file.read_bytes()).replace("\r\n", "\n")


def _write(file: Path, text: str) -> None:
    has_crlf = file.exists() and "\r\n" in decoded(file.read_bytes())
    write_atomically(file.resolve(), (text.replace("\n", "\r\n") if has_crlf else text).encode())


def _unread(row: Row) -> list[str]:
    """The row's unread fields, with those of the tables in it."""
    parts = (row, *(value for value in row.values() if isinstance(value, dict)))
    return list(dict.fromkeys(field for part in parts for field in part.get(UNREAD, ())))

"""What a refresh has found, and how that compares with the tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from jaxkiln.config import tables
from jaxkiln.config.table_merge import UNREAD, Row, key_of, layout_of, merge_rows
from jaxkiln.model.findings import Finding
from jaxkiln.util.errors import KilnError


@dataclass(frozen=True)
class Change:
    """A new row, or fields for a row that has unread ones. `row` has its key and its `unread`."""

    table: str
    name: str  # of the list in the table
    title: str
    row: Row
    is_new: bool


@dataclass
class Changes:
    """Collects the changes of one run. A later source sees what an earlier one has offered."""

    by_key: dict[tuple[str, str, str], Change] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    not_read: list[str] = field(default_factory=list)

    def rows(self, table: str, name: str) -> list[Row]:
        """The list as it will be once the changes are written."""
        pending = [c.row for c in self.by_key.values() if (c.table, c.name) == (table, name)]
        return merge_rows(tables.load(table)[name], pending, layout_of(table, name))

    def offer(self, table: str, name: str, title: str, found: Row) -> None:
        """Add the row if it is new, or else take from it only what the table's row lacks."""
        layout = layout_of(table, name)
        key = key_of(found, layout)
        known = next((row for row in self.rows(table, name) if key_of(row, layout) == key), None)
        earlier, row = self.by_key.get((table, name, key)), found
        if known is not None:
            if not found.keys() & set(known.get(UNREAD, ())):
                return
            identity = {f: known[f] for f in known if f in (*layout.key, layout.order)}
            row = {**identity, **(earlier.row if earlier else {})}
            row |= {f: value for f, value in found.items() if f not in known}
            row.pop(UNREAD, None)
            row[UNREAD] = [f for f in known[UNREAD] if f not in found]
        is_new = earlier.is_new if earlier else known is None
        self.by_key[table, name, key] = Change(table, name, title, row, is_new)

    @contextmanager
    def reading(self, source: str) -> Iterator[None]:
        """If the source fails, keep what it gave so far, report it, and go on."""
        try:
            yield
        except KilnError as error:
            self.not_read.append(source)
            evidence = f"Could not read {source}. {error.message}"
            self.findings.append(Finding(error.cause, "warning", evidence, error.remedy))
        else:
            self.read.append(source)


def marked(row: Row, expected: tuple[str, ...]) -> Row:
    """The row without its None values, and with the `expected` fields that it lacks as unread."""
    present = {name: value for name, value in row.items() if value is not None}
    unread = [name for name in expected if name not in present]
    return {**present, UNREAD: unread} if unread else present

"""Adding rows and fields to a TOML file, while its comments and layout stay as they are."""

import datetime
import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress

from jaxkiln.config.table_merge import UNREAD, Layout, Row, key_of
from jaxkiln.model.versions import numbers

# A header, with the comments above it. The text that opens the file belongs to no header.
_BLOCK_START = re.compile(
    r"(?:(?<=\n\n)(?:#.*\n+)+|^(?:[ \t]*#.*\n)*)[ \t]*\[\[?[\w.\" -]+\]\]?[ \t]*(?:#.*)?$", re.M
)
_BARE_KEY = re.compile(r"[\w-]+", re.ASCII)


def with_row(text: str, name: str, layout: Layout, row: Row, comment: str = "") -> str:
    """Put `row` into the list `name`. If the list has that row, add to it and replace its `unread`.

    Raises a ValueError if the list is not written as [[name]] blocks.
    """
    key, starts = key_of(row, layout), [found.start() for found in _BLOCK_START.finditer(text)]
    blocks = [text[a:b] for a, b in zip([0, *starts], [*starts, len(text)], strict=True)]
    rows = {place: found for place, block in enumerate(blocks) if (found := _row_in(block, name))}
    if (place := next((p for p in rows if key_of(rows[p], layout) == key), None)) is not None:
        blocks[place] = _with_fields(blocks[place], row)
    else:
        order = layout.order
        later = (p for p in rows if order and numbers(rows[p][order]) > numbers(row[order]))
        place = next(later, max(rows, default=len(blocks) - 1) + 1)
        header = f"[[{name}]]" + (f" # {comment}" if comment else "")
        lines = [
            header,
            *(_line(field, value) for field, value in row.items() if _is_set(field, row)),
        ]
        before, after = "".join(blocks[:place]).rstrip("\n"), "".join(blocks[place:])
        blocks = [
            before + "\n\n" if before else "",
            "\n".join(lines),
            "\n\n" if after else "\n",
            after,
        ]
    edited = "".join(blocks)
    _verify(text, edited, name, layout, row)
    return edited


def with_date(text: str, date: datetime.date) -> str:
    """Set the top-level `date`."""
    edited, count = re.subn(r"(?m)^([ \t]*date[ \t]*=[ \t]*)[\d-]+", rf"\g<1>{date}", text)
    return edited if count else f"{text.rstrip()}\ndate = {date}\n".lstrip()


def _row_in(block: str, name: str) -> Row | None:
    with suppress(ValueError, LookupError):
        if re.search(r"(?m)^[ \t]*\[\[", block):
            row: Row = tomllib.loads(block)[name][0]
            return row
    return None


def _is_set(field: str, row: Row) -> bool:
    return field != UNREAD or bool(row[field])


def _with_fields(block: str, row: Row) -> str:
    body = block.rstrip()
    ending, comments = block[len(body) :] or "\n", []
    if old := re.search(rf"(?m)\n[ \t]*{UNREAD}[ \t]*=[ \t]*\[[^\]]*\].*$", body):
        comments = re.findall("#.*", old[0])
        body = body[: old.start()] + body[old.end() :]
    (present,) = next(iter(tomllib.loads(body).values()))
    added = [_line(f, value) for f, value in row.items() if f not in present and _is_set(f, row)]
    return "\n".join([body, *comments, *added]) + ending


def _line(field: str, value: object) -> str:
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict):
        return f"{field} = [\n" + "".join(f"  {_inline(item)},\n" for item in value) + "]"
    return f"{field} = {_inline(value)}"


def _inline(value: object) -> str:
    if isinstance(value, dict):
        keys = (key if _BARE_KEY.fullmatch(key) else json.dumps(key) for key in value)
        pairs = (f"{key} = {_inline(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _verify(before: str, after: str, name: str, layout: Layout, row: Row) -> None:
    """Check that the edit has put the row in, and has changed nothing else."""

    def others(rows: Sequence[Row]) -> list[Row]:
        return [each for each in rows if key_of(each, layout) != key_of(row, layout)]

    old, new = tomllib.loads(before), tomllib.loads(after)
    old_rows, new_rows = old.pop(name, []), new.pop(name)
    if (
        old != new
        or others(old_rows) != others(new_rows)
        or len(others(new_rows)) + 1 != len(new_rows)
    ):
        raise ValueError(f"its `{name}` rows are in a form that cannot be edited")

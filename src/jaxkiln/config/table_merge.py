"""Checking a repository's own table against the bundled one, and merging the two."""

import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from jaxkiln.model.versions import numbers
from jaxkiln.util.text import did_you_mean

Row = dict[str, Any]
# Each lists fields of its row: those that could not be read, and those that are only inferred.
UNREAD, UNCONFIRMED = "unread", "unconfirmed"
_VERSION = re.compile(r"\d+(\.\d+)*(rc\d+)?")
_PARSERS = {"versions": SpecifierSet, "requirement": Requirement}
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
    datetime.date: "a date",
}


class Layout(NamedTuple):
    """What identifies a row of a list, and the version that orders the list, if one does."""

    key: tuple[str, ...]
    order: str | None = None
    needs: tuple[str, ...] = ()  # further fields of a new row, without which it would mislead


# By table and list. The rows of any other list are identified by `id`.
_LAYOUTS = {
    ("gpus", "capability"): Layout(("number",), "number"),
    ("installers", "family"): Layout(("name",)),
    ("jax-cuda", "hermetic"): Layout(("pins",)),
    ("jax-cuda", "support"): Layout(("since", "major"), "since"),
    ("jax-releases", "release"): Layout(("tag",), "version"),
    ("jetson", "jetpack"): Layout(("l4t",), "l4t"),
    ("jetson", "module"): Layout(("soc",)),
    ("manylinux", "policy"): Layout(("glibc",), "glibc"),
    ("nvidia", "cuda"): Layout(("version",), "version"),
    ("nvidia", "cudnn"): Layout(("version",), "version", needs=("cuda_majors",)),
    ("packages", "cap"): Layout(("project", "versions", "requirement")),
    ("platforms", "check"): Layout(("trait",)),
    ("platforms", "limit"): Layout(("platform", "project", "gpu", "versions")),
    ("tensorflow", "release"): Layout(("series",), "series"),
}


def layout_of(table: str, name: str) -> Layout:
    return _LAYOUTS.get((table, name), Layout(("id",)))


def key_of(row: Row, layout: Layout) -> str:
    """The row's identity. A row with none of the key's fields equals only an identical row."""
    return repr([row.get(field) for field in layout.key] if row.keys() & layout.key else row)


def merge(table: str, bundled: Row, own: Row) -> Row:
    """The bundled table, extended by `own`, which `check` has passed."""
    merged = merge_row(bundled, own)
    for name, value in own.items():
        if _is_rows(bundled.get(name)):
            merged[name] = merge_rows(bundled[name], value, layout_of(table, name))
        elif isinstance(value, datetime.date):
            merged[name] = max(bundled[name], value)
    return merged


def merge_rows(base: Sequence[Row], extra: Sequence[Row], layout: Layout) -> list[Row]:
    """In a list that has no order, new rows come first, since the first match may count."""
    by_key = {key_of(row, layout): row for row in extra}
    known = {key_of(row, layout) for row in base}
    kept = [merge_row(row, by_key.get(key_of(row, layout), {})) for row in base]
    new = [row for key, row in by_key.items() if key not in known]
    if order := layout.order:
        return sorted(kept + new, key=lambda row: numbers(str(row[order])))
    return new + kept


def merge_row(base: Row, extra: Row) -> Row:
    """Each field of `extra` wins, unless it is in doubt there and was read in `base`."""
    merged = dict(base)
    for field, value in extra.items():
        if field in (UNREAD, UNCONFIRMED) or (_was_read(field, base) and _in_doubt(field, extra)):
            continue
        both_tables = isinstance(value, dict) and isinstance(base.get(field), dict)
        # A pin is one value: another commit must not keep the old commit's hash.
        is_whole = not both_tables or "commit" in value
        merged[field] = value if is_whole else merge_row(base[field], value)
    for mark in (UNREAD, UNCONFIRMED):
        marked = dict.fromkeys([*base.get(mark, ()), *extra.get(mark, ())])
        merged[mark] = [
            field
            for field in marked
            if not (_was_read(field, base) or _was_read(field, extra))
            and (mark == UNCONFIRMED or field not in merged)
        ]
        if not merged[mark]:
            del merged[mark]
    return merged


def check(table: str, bundled: Row, own: Row) -> list[str]:
    """Raise a ValueError if `own` has not the form of `bundled`. Return warnings of odd fields."""
    warnings: list[str] = []
    for name, value in own.items():
        if name not in bundled:
            raise ValueError(f"it has the unknown key {name!r}.{did_you_mean(name, bundled)}")
        if not _is_rows(bundled[name]):
            warnings += _check_value(name, value, [bundled[name]])
            continue
        if value != [] and not _is_rows(value):
            raise ValueError(f"`{name}` must be rows, each under a [[{name}]] line.")
        layout, seen = layout_of(table, name), set()
        known = {key_of(row, layout) for row in bundled[name]}
        in_all = set.intersection(*map(set, bundled[name]))
        required = [field for field in (*layout.key, layout.order) if field in in_all]
        for number, row in enumerate(value, 1):
            place = f"{name} row {number}"
            needs = () if key_of(row, layout) in known else layout.needs
            if missing := [field for field in (*required, *needs) if field not in row]:
                raise ValueError(f"{place} has no `{missing[0]}`.")
            warnings += _check_value(place, row, bundled[name])
            if (key := key_of(row, layout)) in seen:
                raise ValueError(f"{place} repeats the {' and '.join(layout.key)} of another.")
            seen.add(key)
    return warnings


def _check_value(place: str, value: object, examples: Sequence[Any]) -> Iterator[str]:
    """Check a value against the bundled values in the same place."""
    if not examples:
        return
    if type(value) not in map(type, examples):
        kind = _KINDS.get(type(examples[0]), f"like {examples[0]!r}")
        raise ValueError(f"{place} is {value!r}, and must be {kind}.")
    if isinstance(value, str) and not _VERSION.fullmatch(value):
        if all(_VERSION.fullmatch(str(example)) for example in examples):
            raise ValueError(f"{place} is {value!r}, and must be a version like {examples[-1]!r}.")
    elif isinstance(value, list):
        items = [item for example in examples if isinstance(example, list) for item in example]
        for item in value:
            yield from _check_value(f"an item of {place}", item, items)
    elif isinstance(value, dict):
        yield from _check_fields(place, value, [e for e in examples if isinstance(e, dict)])


def _check_fields(place: str, row: Row, examples: Sequence[Row]) -> Iterator[str]:
    known = {field for example in examples for field in example}
    is_mapping = len(examples) == 1  # such as driver_floors, whose keys are data
    for field, value in row.items():
        alike = [example[field] for example in examples if field in example]
        if field in (UNREAD, UNCONFIRMED):
            alike = [["field"]]
        elif not alike and is_mapping:
            alike = list(examples[0].values())
        elif not alike:
            yield f"{place} has `{field}`, which no bundled row has.{did_you_mean(field, known)}"
        yield from _check_value(f"`{field}` of {place}", value, alike)
        if field in _PARSERS and isinstance(value, str):
            try:
                _PARSERS[field](value)
            except ValueError as error:
                problem = f"`{field}` of {place} is {value!r}, which pip would not accept."
                raise ValueError(problem) from error


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _in_doubt(field: str, row: Mapping[str, Any]) -> bool:
    marked = (*row.get(UNREAD, ()), *row.get(UNCONFIRMED, ()))
    return field in marked or row.get("exact") is False


def _was_read(field: str, row: Mapping[str, Any]) -> bool:
    return field in row and not _in_doubt(field, row)

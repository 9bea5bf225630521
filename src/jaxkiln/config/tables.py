"""Reading configs/data/: the bundled tables, extended by those in the current folder."""

import datetime
import logging
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from msgspec import ValidationError, convert

from jaxkiln.config import paths, table_merge
from jaxkiln.model.checkout import Checkout, HermeticLists, Unread, XlaArchive, XlaPin
from jaxkiln.model.known_conflicts import KnownConflicts
from jaxkiln.model.table_rows import (
    Installers,
    Jetsons,
    Manylinux,
    Nvidia,
    Packages,
    Platforms,
    Release,
    Support,
    Tested,
)
from jaxkiln.model.versions import series_of
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.text import decoded, did_you_mean

log = logging.getLogger(__name__)

FOLDER = Path("configs", "data")
_P = ParamSpec("_P")
_T = TypeVar("_T")
# The current folder's tables. Each has its time and size, so that a changed one is read again.
_OwnFiles = tuple[tuple[Path, int, int], ...]


def load(name: str) -> dict[str, Any]:
    """The bundled table NAME.toml, with the current folder's merged in. Do not modify it."""
    return _load(name, _own_files())


def made_from(*names: str) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Cache a function that converts these tables, and blame a bad row on the user's file."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        results: dict[object, _T] = {}

        @wraps(function)
        def cached(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            own = _own_files()
            if (key := (own, args, *kwargs.items())) not in results:
                try:
                    results[key] = function(*args, **kwargs)
                except (ValidationError, KeyError) as error:
                    if not (files := [str(file) for file, *_ in own if file.stem in names]):
                        raise
                    problem = f"A row has no {error}" if isinstance(error, KeyError) else error
                    raise _bad_table(" or ".join(files), f"{problem}.") from error
            return results[key]

        return cached

    return decorate


def updated() -> datetime.date:
    """When `tables.update` last refreshed the tables."""
    date: datetime.date = load("updated")["date"]
    return date


@made_from("jax-releases")
def releases() -> tuple[Release, ...]:
    rows: list[Release] = []
    contains: frozenset[str] = frozenset()
    for row in load("jax-releases")["release"]:
        contains |= frozenset(row.get("brings", ()))
        checkout = _checkout(row, rows[-1].checkout if rows else None)
        commit = row.get("commit") if "commit" in row.get("unread", ()) else row["commit"]
        rows.append(Release(row.get("tag"), commit, checkout, contains))
    return tuple(rows)


@made_from("nvidia", "gpus")
def nvidia() -> Nvidia:
    capabilities = {row["number"]: row for row in load("gpus")["capability"]}
    table = load("nvidia")
    parts = {**table, "cuda": _with_inferred_limits(table["cuda"]), "capabilities": capabilities}
    return convert(parts, Nvidia, strict=False)


@made_from("jax-cuda")
def support() -> tuple[Support, ...]:
    return convert(load("jax-cuda")["support"], tuple[Support, ...])


@made_from("jax-cuda")
def hermetic_lists() -> Mapping[str, HermeticLists]:
    """The CUDA and cuDNN versions that Bazel can download, by XLA or rules_ml_toolchain commit."""
    rows = load("jax-cuda")["hermetic"]
    return {pin: convert(row, HermeticLists) for row in rows for pin in row["pins"]}


@made_from("conflicts")
def conflicts() -> KnownConflicts:
    return convert(load("conflicts"), KnownConflicts)


@made_from("installers")
def installers() -> Installers:
    table = load("installers")
    return convert({**table, "families": table["family"]}, Installers)


@made_from("packages")
def packages() -> Packages:
    table = load("packages")
    return convert({**table, "caps": table["cap"]}, Packages)


@made_from("manylinux")
def manylinux() -> tuple[Manylinux, ...]:
    return convert(load("manylinux")["policy"], tuple[Manylinux, ...])


@made_from("platforms")
def platforms() -> Platforms:
    table = load("platforms")
    parts = {"systems": table["os"], "limits": table["limit"], "checks": table["check"]}
    return convert({**parts, "published": table["published"]}, Platforms)


@made_from("jetson")
def jetsons() -> Jetsons:
    table = load("jetson")
    return convert({"modules": table["module"], "jetpacks": table["jetpack"]}, Jetsons)


@made_from("tensorflow")
def tensorflow(system: str | None = None) -> tuple[Tested, ...]:
    """TensorFlow's tested configurations for one system, or for all systems.

    A plan needs a Bazel. If that is unread, the previous series' stands in.
    """
    rows, bazel = [], None
    for release in load("tensorflow")["release"]:
        for name, row in release.items():
            if name != "series" and system in (None, name):
                bazel = row.get("bazel", bazel if "bazel" in row.get("unread", ()) else None)
                rows.append(convert({**row, "series": release["series"], "bazel": bazel}, Tested))
    return tuple(rows)


def _own_files() -> _OwnFiles:
    if not FOLDER.is_dir() or FOLDER.samefile(paths.bundled(*FOLDER.parts)):
        return ()
    files = (f for f in sorted(FOLDER.absolute().iterdir()) if not f.name.startswith("."))
    found = ((f, f.stat() if f.exists() else f.lstat()) for f in files if not f.is_dir())
    return tuple((file, status.st_mtime_ns, status.st_size) for file, status in found)


@cache
def _load(name: str, own: _OwnFiles) -> dict[str, Any]:
    bundled = _bundled(name)
    if name not in (extensions := _read_own(own)):
        return bundled
    return table_merge.merge(name, bundled, extensions[name])


@cache
def _bundled(name: str) -> dict[str, Any]:
    return tomllib.loads(paths.bundled(*FOLDER.parts, f"{name}.toml").read_text("utf-8"))


@cache
def _read_own(own: _OwnFiles) -> dict[str, dict[str, Any]]:
    """Read and check all of the current folder's tables, so that any task finds a mistake."""
    known = [file.name for file in paths.bundled(*FOLDER.parts).glob("*.toml")]
    found = {}
    for file, *_ in own:
        if file.name not in known:
            hint = did_you_mean(file.name, known)
            log.warning("%s is ignored: jaxkiln has no table of that name.%s", file, hint)
            continue
        try:
            content = limits.read_limited(file, limits.STORED)
            if content == paths.bundled(*FOLDER.parts, file.name).read_bytes():
                continue  # a copy, as in another clone of jaxkiln
            table = tomllib.loads(decoded(content))
            for warning in table_merge.check(file.stem, _bundled(file.stem), table):
                log.warning("%s: %s", file, warning)
        except (OSError, ValueError, RecursionError) as error:
            raise _bad_table(str(file), str(error)) from error
        found[file.stem] = table
    return found


def _bad_table(file: str, problem: str) -> InputError:
    remedy = (
        f"correct or delete it. The file of that name in {paths.bundled(*FOLDER.parts)} explains "
        "the fields."
    )
    return InputError("bad-table", f"Cannot use {file}: {problem}", remedy=remedy)


def _checkout(row: dict[str, Any], earlier: Checkout | None) -> Checkout:
    """Convert a release's row, which names XLA and the CUDA rules only by their commits.

    A plan needs an era, features and a Bazel. If they are unread, those of `earlier` stand in.
    """
    missing = tuple(field for field in row.get("unread", ()) if field not in (*row, "commit"))
    fields = {**row, "unread": None, "xla": None, "cuda_rules": None}
    if "xla" not in missing:
        is_xla = row["xla"]["repository"].endswith("/xla")
        name, is_module = "xla" if is_xla else "org_tensorflow", row.get("bzlmod", False)
        xla = {"pin": row["xla"], "bazel_name": name, "is_module": is_module}
        fields["xla"] = fields["cuda_rules"] = xla
    if commit := row.get("cuda_rules"):
        pin = {"repository": "google-ml-infra/rules_ml_toolchain", "commit": commit}
        fields["cuda_rules"] = {"pin": pin, "bazel_name": "rules_ml_toolchain"}
    checkout = convert(fields, Checkout)
    if not (missing and earlier):
        return checkout
    before = earlier.unread or Unread((), earlier.version, cast(XlaArchive, earlier.xla))
    pin_unknown = XlaPin(before.xla.pin.repository, "(not read)")
    is_module = row.get("bzlmod", before.xla.is_module)
    assumed = {f: getattr(earlier, f) for f in ("era", "features", "bazel") if f in missing}
    unread = Unread(
        missing, before.stand_in, replace(before.xla, pin=pin_unknown, is_module=is_module)
    )
    return replace(checkout, **assumed, unread=unread)


def _with_inferred_limits(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give each CUDA release its predecessor's limits where its own are unread, as unconfirmed.

    A new series may accept newer compilers and need a newer driver, so it gets only the GPUs.
    """
    filled: list[dict[str, Any]] = []
    for row in rows:
        unread = {*row.get("unread", ()), "compute"} - row.keys()
        if filled and unread:
            before = filled[-1]
            is_update = series_of(before["version"]) == series_of(row["version"])
            fields = ("compute", "branch", "max_gcc", "max_clang") if is_update else ("compute",)
            taken = {
                field: before[field] for field in fields if field in unread and field in before
            }
            row = {**row, **taken, "unconfirmed": [*row.get("unconfirmed", ()), *taken]}
        filled.append(row)
    return filled

"""Reading configs/data/."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec import convert

from jaxkiln.config import paths
from jaxkiln.model.checkout import (
    Checkout,
    HermeticLists,
)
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


@cache
def releases() -> tuple[Release, ...]:
    rows = []
    contains: frozenset[str] = frozenset()
    for row in _load("jax-releases")["release"]:
        contains |= frozenset(row.get("brings", ()))
        rows.append(Release(row.get("tag"), row["commit"], _checkout(row), contains))
    return tuple(rows)


@cache
def nvidia() -> Nvidia:
    capabilities = {row["number"]: row for row in _load("gpus")["capability"]}
    return convert({**_load("nvidia"), "capabilities": capabilities}, Nvidia, strict=False)


@cache
def support() -> tuple[Support, ...]:
    return convert(_load("jax-cuda")["support"], tuple[Support, ...])


@cache
def hermetic_lists() -> Mapping[str, HermeticLists]:
    """The CUDA and cuDNN versions that Bazel can download, by XLA or rules_ml_toolchain commit."""
    rows = _load("jax-cuda")["hermetic"]
    return {pin: convert(row, HermeticLists) for row in rows for pin in row["pins"]}


@cache
def installers() -> Installers:
    table = _load("installers")
    return convert({**table, "families": table["family"]}, Installers)


@cache
def packages() -> Packages:
    table = _load("packages")
    return convert({**table, "caps": table["cap"]}, Packages)


@cache
def manylinux() -> tuple[Manylinux, ...]:
    return convert(_load("manylinux")["policy"], tuple[Manylinux, ...])


@cache
def platforms() -> Platforms:
    table = _load("platforms")
    parts = {"systems": table["os"], "limits": table["limit"], "checks": table["check"]}
    return convert(parts, Platforms)


@cache
def jetsons() -> Jetsons:
    table = _load("jetson")
    return convert({"modules": table["module"], "jetpacks": table["jetpack"]}, Jetsons)


@cache
def tensorflow(system: str | None = None) -> tuple[Tested, ...]:
    """TensorFlow's tested configurations for one system, or for all systems."""
    return tuple(
        convert({**row, "series": release["series"]}, Tested)
        for release in _load("tensorflow")["release"]
        for name, row in release.items()
        if name != "series" and system in (None, name)
    )


@cache
def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(paths.bundled("configs", "data", f"{name}.toml").read_text("utf-8"))


def _checkout(row: dict[str, Any]) -> Checkout:
    """Convert a release's row, which names XLA and the CUDA rules only by their commits."""
    is_xla = row["xla"]["repository"].endswith("/xla")
    xla = rules = {"pin": row["xla"], "bazel_name": "xla" if is_xla else "org_tensorflow"}
    if commit := row.get("cuda_rules"):
        pin = {"repository": "google-ml-infra/rules_ml_toolchain", "commit": commit}
        rules = {"pin": pin, "bazel_name": "rules_ml_toolchain"}
    return convert({**row, "xla": xla, "cuda_rules": rules}, Checkout)

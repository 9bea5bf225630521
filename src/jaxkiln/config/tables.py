"""Reading configs/data/."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any

from jaxkiln.config import paths
from jaxkiln.model.checkout import (
    Checkout,
    CudaDefaults,
    Era,
    Feature,
    HermeticLists,
    XlaArchive,
    XlaPin,
)
from jaxkiln.model.machine import Os
from jaxkiln.model.table_rows import (
    Cap,
    Capability,
    Family,
    Installers,
    JetPack,
    JetsonModule,
    Jetsons,
    Limit,
    Manylinux,
    Nvidia,
    NvidiaRelease,
    Packages,
    Platforms,
    Release,
    Support,
    Tested,
    TraitCheck,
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
    table = _load("nvidia")
    cuda, cudnn = (
        tuple(NvidiaRelease(**_frozen(row)) for row in table[kind]) for kind in ("cuda", "cudnn")
    )
    floors = {int(major): version for major, version in table["driver_floors"].items()}
    capabilities = {r["number"]: Capability(**_frozen(r)) for r in _load("gpus")["capability"]}
    return Nvidia(cuda, cudnn, floors, table["glibc_clashes"], capabilities)


@cache
def support() -> tuple[Support, ...]:
    return tuple(Support(**row) for row in _load("jax-cuda")["support"])


@cache
def hermetic_lists() -> Mapping[str, HermeticLists]:
    """By the commit of XLA or of rules_ml_toolchain."""
    rows = _load("jax-cuda")["hermetic"]
    return {pin: HermeticLists(**_frozen(row)) for row in rows for pin in row.pop("pins")}


@cache
def installers() -> Installers:
    table = _load("installers")
    families = tuple(Family(**_frozen(row)) for row in table.pop("family"))
    return Installers(**_frozen(table), families=families)


@cache
def packages() -> Packages:
    table = _load("packages")
    caps = tuple(Cap(**row) for row in table.pop("cap"))
    return Packages(**_frozen(table), caps=caps)


@cache
def manylinux() -> tuple[Manylinux, ...]:
    return tuple(Manylinux(**row) for row in _load("manylinux")["policy"])


@cache
def platforms() -> Platforms:
    table = _load("platforms")
    return Platforms(
        {name: Os(**_frozen(row)) for name, row in table["os"].items()},
        tuple(Limit(**row) for row in table["limit"]),
        tuple(TraitCheck(**row) for row in table["check"]),
    )


@cache
def jetsons() -> Jetsons:
    table = _load("jetson")
    modules = tuple(JetsonModule(**row) for row in table["module"])
    return Jetsons(modules, tuple(JetPack(**row) for row in table["jetpack"]))


@cache
def tensorflow(system: str | None = None) -> tuple[Tested, ...]:
    """What was tested on that system, or on any."""
    return tuple(
        Tested(series=release["series"], **_frozen(row))
        for release in _load("tensorflow")["release"]
        for name, row in release.items()
        if name != "series" and system in (None, name)
    )


def _load(name: str) -> dict[str, Any]:
    return tomllib.loads(paths.bundled("configs", "data", f"{name}.toml").read_text("utf-8"))


def _frozen(row: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in row.items()}


def _checkout(row: dict[str, Any]) -> Checkout:
    pin = XlaPin(**row["xla"])
    xla = XlaArchive(pin, "xla" if pin.repository.endswith("/xla") else "org_tensorflow")
    rules = row.get("cuda_rules") and XlaPin(
        "google-ml-infra/rules_ml_toolchain", row["cuda_rules"]
    )
    return Checkout(
        version=row["version"],
        jaxlib_version=row["jaxlib_version"],
        min_jaxlib=row["min_jaxlib"],
        era=Era(row["era"]),
        bazel=row["bazel"],
        python_min=row["python_min"],
        pythons=tuple(row.get("pythons", ())),
        features=frozenset(map(Feature, row["features"])),
        defaults=tuple(CudaDefaults(**_frozen(entry)) for entry in row["defaults"]),
        xla=xla,
        cuda_rules=XlaArchive(rules, "rules_ml_toolchain") if rules else xla,
        rocm_tag=row.get("rocm_tag"),
    )

"""From flags, JAXKILN_* variables and a profile to a Request."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jaxkiln.config import settings, tables, values
from jaxkiln.config.formats import check_format
from jaxkiln.config.gpu_names import as_capabilities
from jaxkiln.config.profiles import find_profile, read_table, usual_profile
from jaxkiln.config.request import ProfileRef, Request, Tests
from jaxkiln.config.settings import PARTS, SETTINGS, Flags, Setting
from jaxkiln.util.errors import InputError
from jaxkiln.util.secrets import scrubbed, secret_values
from jaxkiln.util.text import did_you_mean, nfc

PROFILE_FORMAT = 1
UPSTREAMS = {
    "jax": "https://github.com/jax-ml/jax.git",
    "tensorflow": "https://github.com/tensorflow/tensorflow.git",
}

_Part = TypeVar("_Part")
_PROFILE_KEYS = [name for name, row in SETTINGS.items() if row.in_profile]
# For these settings a flag overrides a variable, which overrides the profile.
_LAYERED = ("native", "cpu", "out", *settings.flags_of(*PARTS))
# The settings for each kind of GPU. The first of them enables that kind.
_GPU_KINDS = {
    kind: (kind, *(name for name, row in SETTINGS.items() if row.needs == kind))
    for kind in ("cuda", "rocm")
}


def load_request(
    flags: Flags,
    stored_profile: tuple[str, Mapping[str, object]] | None = None,
    fixed: Collection[str] = (),
) -> Request:
    """Merge the flags, the variables and the profile into a request.

    `stored_profile` is the name and the table of a profile that comes from a bundle or a manifest.
    Variables are ignored for the settings in `fixed`.
    """
    name, profile = _choose_profile(flags, stored_profile)
    project = profile.pop("project")
    from_variables = {key: _from_variable(SETTINGS[key]) for key in _LAYERED if key not in fixed}
    from_flags = {key: _from_flag(SETTINGS[key], flags) for key in _LAYERED}

    profile_ref = ProfileRef(profile.pop("ref"), profile.pop("source", UPSTREAMS[project]))
    merged = {key: SETTINGS[key].default_value for key in ("native", "out")}
    for layer in (profile, from_variables, from_flags):
        _overlay(merged, {key: value for key, value in layer.items() if value is not None})
    origins = {
        key: SETTINGS[key].variable if from_variables.get(key) else f"The profile {name}"
        for key in ("ref", *merged)
        if from_flags.get(key) is None and (key in ("ref", *profile) or from_variables.get(key))
    }
    pythons = merged.pop("python", ())
    request = Request(
        profile=name,
        profile_ref=profile_ref,
        out=merged["out"],
        project=project,
        native=merged["native"],
        sources=_part(settings.SourceSettings, merged),
        gpu=_part(settings.GpuSettings, merged),
        tools=_part(settings.ToolSettings, {**merged, "python": next(iter(pythons), None)}),
        caches=_part(settings.CacheSettings, merged),
        installers=_part(settings.InstallerSettings, merged),
        tests=_tests(profile, project),
        pythons=pythons if len(pythons) > 1 else (),
        host=value_of("host", flags),
        profile_host=profile.get("host"),
        origins=origins,
    )
    if project == "tensorflow" and (request.native != "source" or request.sources.xla_commit):
        raise InputError(
            "bad-setting",
            "TensorFlow is one wheel with XLA inside, so no part of it can be prebuilt or pinned.",
            remedy="drop --native and --xla-commit. `verify` also takes a published wheel.",
        )
    return request


def value_of(setting: str | Setting, flags: Flags) -> Any:
    """A setting's parsed value: from its flag, or else its variable, or else its default."""
    row = SETTINGS[setting] if isinstance(setting, str) else setting
    if (value := _from_flag(row, flags)) is None:
        value = _from_variable(row)
    if value and row.parse is values.pythons:
        return _python_of_one_set(value, flags)
    return row.default_value if value is None else value


def required_tests(name: str) -> Tests:
    """The tests that the profile requires of a wheel set. No flag or variable can reduce them."""
    profile = _read_profile(find_profile(_checked_profile_name(name)))
    return _tests(profile, profile.get("project", "jax"))


def _python_of_one_set(pythons: tuple[str, ...], flags: Flags) -> str | None:
    """`python` for a task that tests a set. A list in the variable is meant for `build`."""
    if len(pythons) > 1 and flags.get("python"):
        raise InputError(
            "several-pythons",
            f"This task works on one wheel set, and --python is {','.join(pythons)}.",
            remedy="drop --python, and run it once for each set, with --wheels=DIR.",
        )
    return pythons[0] if len(pythons) == 1 else None


def _choose_profile(
    flags: Flags, stored: tuple[str, Mapping[str, object]] | None
) -> tuple[str, dict[str, Any]]:
    """The profile's name and its parsed settings, which always include `project`."""
    project = value_of("project", flags)
    if stored:
        name = _checked_profile_name(stored[0])
        return name, {"project": "jax", **_parse_profile(stored[1], f"the profile {name}")}
    usual = "tensorflow" if project == "tensorflow" else None
    file = find_profile(value_of("profile", flags) or usual or usual_profile())
    name, profile = nfc(file.stem), {"project": "jax", **_read_profile(file)}
    if project not in (None, profile["project"]):
        problem = f"The profile {name} is for {profile['project']}, and --project is {project}."
        raise InputError("bad-setting", problem, remedy="drop one of the two.")
    return name, profile


def _part(kind: type[_Part], merged: Mapping[str, Any]) -> _Part:
    return kind(**{row.name: merged[row.name] for row in PARTS[kind] if row.name in merged})


def _tests(profile: Mapping[str, Any], project: str) -> Tests:
    upstream = profile.get("upstream_tests", ())
    if upstream and project == "tensorflow":
        problem = "`upstream_tests` runs JAX's tests, and this profile is for TensorFlow."
        raise InputError("bad-profile", problem, remedy="require a command with `test` instead.")
    return Tests(upstream, profile.get("test"), profile.get("packages", ()), is_required=True)


def _overlay(merged: dict[str, Any], layer: dict[str, Any]) -> None:
    """Merge a layer on top. `cpu`, `cuda` and `rocm` each clear the other two's settings."""
    asked = {kind: [key for key in keys if key in layer] for kind, keys in _GPU_KINDS.items()}
    choices = [keys[0] for keys in asked.values() if keys]
    if layer.pop("cpu", False):
        choices.insert(0, "cpu")
    if len(choices) > 1:
        raise InputError(
            "bad-setting",
            f"`{choices[0]}` and `{choices[1]}` were both given, and they contradict each other.",
            remedy="drop one of them.",
        )
    if choices and choices[0] in ("cpu", *_GPU_KINDS):
        for key in (k for kind, keys in _GPU_KINDS.items() if kind != choices[0] for k in keys):
            merged.pop(key, None)
    merged.update(layer)
    for kind, keys in asked.items():
        if keys and not merged.get(kind) and keys != ["toolkit"]:
            name, example = ("CUDA", "12.4.0") if kind == "cuda" else ("ROCm", "6.4")
            raise InputError(
                "bad-setting",
                f"`{keys[0]}` was given, but this build does not use {name}.",
                remedy=f"name a {name} version too, such as --{kind}={example}.",
            )


def _from_flag(row: Setting, flags: Flags) -> Any:
    value = flags.get(row.name)
    return None if value is None else _parsed(value, row, row.flag, "bad-setting")


def _from_variable(row: Setting) -> Any:
    value = os.environ.get(row.variable) if row.has_variable else None
    return _parsed(value, row, row.variable, "bad-setting") if value else None


def _checked_profile_name(name: str) -> str:
    return str(_parsed(name, SETTINGS["profile"], "the profile's name", "bad-profile"))


def _parsed(value: object, row: Setting, origin: str, cause: str) -> Any:
    try:
        parsed = row.parse(value)
        return as_capabilities(parsed, tables.nvidia) if row.parse is values.compute else parsed
    except ValueError as error:
        problem = f"{origin} is {_shown(value)}, but {error}."
        raise InputError(cause, problem, remedy=f"correct {origin}. {row.description}") from error


def _shown(value: object) -> str:
    """The value for a message, without any secret in it."""
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if not isinstance(value, str):
        return scrubbed(repr(value))
    options = (f"--{w.lstrip('-')}" for w in value.split(" --") if "=" in w or "--" in value)
    return repr(scrubbed(value, secret_values(options)))


def _read_profile(path: Path) -> dict[str, Any]:
    table = read_table(path)
    origin = f"`format` in {path}"
    number = _parsed(table.get("format", 1), SETTINGS["format"], origin, "bad-profile")
    check_format(path, number, PROFILE_FORMAT, "bad-profile")
    return _parse_profile(table, str(path))


def _parse_profile(table: Mapping[str, object], path: str) -> dict[str, Any]:
    if sections := [key for key, value in table.items() if isinstance(value, dict)]:
        problem = f"{path} has a section {sections[0]!r}, and a profile has none."
        raise InputError(
            "bad-profile", problem, remedy="write each setting as `key = value` alone."
        )
    if unknown := [key for key in table if key not in _PROFILE_KEYS]:
        raise InputError(
            "bad-profile",
            f"{path} has an unknown key {unknown[0]!r}.{did_you_mean(unknown[0], _PROFILE_KEYS)}",
            remedy=f"use only these keys: {', '.join(_PROFILE_KEYS)}.",
        )
    if "ref" not in table:
        raise InputError(
            "bad-profile",
            f"{path} does not say which revision to build.",
            remedy='add a line such as ref = "0.4.35" or ref = "main".',
        )
    return {
        key: _parsed(value, SETTINGS[key], f"`{key}` in {path}", "bad-profile")
        for key, value in table.items()
    }

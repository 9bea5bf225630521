"""From flags, JAXKILN_* variables and a profile to a Request."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from jaxkiln.config import values
from jaxkiln.config.formats import check_format
from jaxkiln.config.profiles import find_profile, read_table
from jaxkiln.model.request import Order, Request, Target, Tests
from jaxkiln.util.errors import InputError
from jaxkiln.util.secrets import scrubbed, secret_values
from jaxkiln.util.text import composed, did_you_mean

PROFILE_FORMAT = 1
UPSTREAMS = {
    "jax": "https://github.com/jax-ml/jax.git",
    "tensorflow": "https://github.com/tensorflow/tensorflow.git",
}
_T = TypeVar("_T")

_SETTINGS: Mapping[str, Callable[[object], object]] = {
    "ref": values.ref,
    "source": values.source,
    "xla_source": values.source,
    "xla_commit": values.commit,
    "native": values.one_of("source", "prebuilt", "partial"),
    "patches": values.path,
    "out": values.path,
    "python": values.python,
    "cpu": values.switch,
    "cuda": values.version,
    "cudnn": values.version,
    "compute": values.compute,
    "toolkit": values.one_of("hermetic", "local"),
    "cuda_path": values.path,
    "cudnn_path": values.path,
    "rocm": values.version,
    "rocm_path": values.path,
    "amdgpu_targets": values.amdgpu_targets,
    "enable_xla": values.switch,
    "target": values.platform,
    "output_root": values.path,
    "compiler": values.program,
    "bazel": values.program,
    "bazel_options": values.bazel_options,
    "bazel_startup_options": values.bazel_options,
    "jobs": values.count,
    "rebuild": values.switch,
    "store": values.store,
    "store_read_only": values.switch,
    "remote_cache": values.endpoint("http", "https", "grpc", "grpcs"),
    "remote_executor": values.endpoint("grpc", "grpcs"),
    "worker_wait": values.count,
    "distro": values.distro,
    "method": values.one_of("deb", "rpm", "redist"),
    "mirror": values.server,
}
_PROFILE_KEYS = {
    **_SETTINGS,
    "format": values.count,
    "description": values.text,
    "repin": values.switch,
    "project": values.one_of(*UPSTREAMS),
    "host": values.text,
    "upstream_tests": values.suites,
    "test": values.command,
    "packages": values.requirements,
}
# Each kind of GPU's settings. The first of them turns it on.
_GPU_SETTINGS = (
    ("cuda", "cudnn", "compute", "toolkit", "cuda_path", "cudnn_path"),
    ("rocm", "rocm_path", "amdgpu_targets"),
)


def load_request(
    flags: Mapping[str, object],
    stand_in: tuple[str, Mapping[str, object]] | None = None,
    fixed: Collection[str] = (),
) -> Request:
    """Merge the settings. A flag that was not given is None, False or an empty list.

    `stand_in` is the name and the table of a profile that is in no file. No variable changes
    the settings in `fixed`.
    """
    project = setting("project", flags.get("project"), values.one_of(*UPSTREAMS))
    if stand_in:
        name = _parsed(stand_in[0], _profile_name, "the profile's name", "bad-profile")
        profile = _parse_profile(stand_in[1], f"the profile {name}")
    else:
        named = setting("profile", flags.get("profile"), _profile_name)
        file = find_profile(named or ("tensorflow" if project == "tensorflow" else "default"))
        name, profile = composed(file.stem), _read_profile(file)
    if project not in (None, own := profile.setdefault("project", "jax")) and not stand_in:
        problem = f"The profile {name} is for {own}, and --project is {project}."
        raise InputError("bad-setting", problem, remedy="drop one of the two.")
    from_env = {key: _from_environment(key, p) for key, p in _SETTINGS.items() if key not in fixed}
    from_flags = {key: _from_flag(key, flags.get(key), parse) for key, parse in _SETTINGS.items()}

    target = Target(profile.pop("ref"), profile.pop("source", UPSTREAMS[own]))
    meant_for, tests = profile.pop("host", None), _take_tests(profile)
    merged: dict[str, Any] = {"native": "source", "repin": False, "out": Path.cwd() / "dist"}
    for layer in (profile, from_env, from_flags):
        _overlay(merged, {key: value for key, value in layer.items() if value is not None})
    merged["target_platform"] = merged.pop("target", None)
    # Not from a variable: a real build must never be planned for another machine.
    host = _from_flag("host", flags.get("host"), values.text)
    if own == "tensorflow" and (merged["native"] != "source" or merged.get("xla_commit")):
        raise InputError(
            "bad-setting",
            "TensorFlow is one wheel with XLA inside: no part is prebuilt or pinned apart.",
            remedy="drop --native and --xla-commit. `verify` also takes a published wheel.",
        )
    return Request(
        profile=name, target=target, host=host, meant_for=meant_for, tests=tests, **merged
    )


def required_tests(name: str) -> Tests:
    """What that profile requires of a set. No flag or variable can ask for less."""
    file = find_profile(_parsed(name, _profile_name, "the profile's name", "bad-profile"))
    return _take_tests(_read_profile(file))


def _take_tests(profile: dict[str, Any]) -> Tests:
    upstream, command = profile.pop("upstream_tests", ()), profile.pop("test", None)
    if upstream and profile.get("project") == "tensorflow":
        problem = "`upstream_tests` runs JAX's tests, and this profile is for TensorFlow."
        raise InputError("bad-profile", problem, remedy="require a command with `test` instead.")
    return Tests(upstream, command, profile.pop("packages", ()), is_required=True)


def load_order(flags: Mapping[str, object], request: Request | None = None) -> Order:
    products: tuple[Literal["cuda", "cudnn"], ...] = ("cuda", "cudnn")
    driver = flags.get("driver")  # never from a variable or a profile
    return Order(
        request=request or load_request(flags),
        named=tuple(key for key in products if setting(key, flags.get(key), values.version)),
        machine=setting("arch", flags.get("arch"), values.machine),
        root=setting("root", flags.get("root"), values.path),
        driver="" if driver is True else _from_flag("driver", driver, values.driver),
    )


def setting(key: str, flag: object, parse: Callable[[object], _T]) -> _T | None:
    """A setting that no profile holds: its flag, or else its variable."""
    given = _from_flag(key, flag, parse)
    return _from_environment(key, parse) if given is None else given


def _overlay(merged: dict[str, Any], layer: dict[str, Any]) -> None:
    """`cpu`, `cuda` and `rocm` each clear the others' settings in the layers below."""
    asked = [[key for key in group if key in layer] for group in _GPU_SETTINGS]
    kinds = ["cpu"] * layer.pop("cpu", False) + [keys[0] for keys in asked if keys]
    if len(kinds) > 1:
        raise InputError(
            "bad-setting",
            f"`{kinds[0]}` and `{kinds[1]}` were both given, and they contradict each other.",
            remedy="drop one of them.",
        )
    if kinds and kinds[0] in ("cpu", "cuda", "rocm"):
        for key in (k for group in _GPU_SETTINGS if group[0] != kinds[0] for k in group):
            merged.pop(key, None)
    merged.update(layer)
    for (kind, *_), keys in zip(_GPU_SETTINGS, asked, strict=True):
        if keys and not merged.get(kind) and keys != ["toolkit"]:
            name, example = ("CUDA", "12.4.0") if kind == "cuda" else ("ROCm", "6.4")
            raise InputError(
                "bad-setting",
                f"`{keys[0]}` was given, but this build is without {name}.",
                remedy=f"name a {name} version too, such as --{kind}={example}.",
            )


def _from_flag(key: str, value: object, parse: Callable[[object], _T]) -> _T | None:
    if value is None or value is False or value == []:
        return None
    return _parsed(value, parse, "--" + key.replace("_", "-"), "bad-setting")


def _from_environment(key: str, parse: Callable[[object], _T]) -> _T | None:
    variable = f"JAXKILN_{key.upper()}"
    value = os.environ.get(variable)
    return _parsed(value, parse, variable, "bad-setting") if value else None


def _parsed(value: object, parse: Callable[[object], _T], origin: str, cause: str) -> _T:
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(
            cause,
            f"{origin} is {_shown(value)}, but {error}.",
            remedy=f"correct {origin}; docs/profiles.md lists every setting.",
        ) from error


def _shown(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if not isinstance(value, str):
        return scrubbed(repr(value))
    options = (f"--{w.lstrip('-')}" for w in value.split(" --") if "=" in w or "--" in value)
    return repr(scrubbed(value, secret_values(options)))


def _profile_name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name := composed(values.text(value))):
        raise ValueError("it must be the name of a file in configs/, without a folder or spaces")
    return re.sub(r"(?i)\.toml$", "", name)


def _read_profile(path: Path) -> dict[str, Any]:
    table = read_table(path)
    number = _parsed(table.get("format", 1), values.count, f"`format` in {path}", "bad-profile")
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
    parsed = {
        key: _parsed(value, _PROFILE_KEYS[key], f"`{key}` in {path}", "bad-profile")
        for key, value in table.items()
    }
    return {key: value for key, value in parsed.items() if key not in ("format", "description")}

"""The settings that several tasks take and no profile holds: a flag, or else its variable."""

from pathlib import Path

from jaxkiln.cli.runner import Flags
from jaxkiln.config import values
from jaxkiln.config.loading import setting
from jaxkiln.smoke.checks import Backend


def path(flags: Flags, key: str) -> Path | None:
    return setting(key, flags.get(key), values.path)


def count(flags: Flags, key: str) -> int | None:
    return setting(key, flags.get(key), values.count)


def wheels(flags: Flags) -> Path:
    """The set that is named, or else the one that the last build has made."""
    from jaxkiln.wheels.output_folder import require_latest

    if named := path(flags, "wheels"):
        return named
    require_latest(folder := out(flags))
    return folder


def out(flags: Flags) -> Path:
    return path(flags, "out") or Path.cwd() / "dist"


def reports(flags: Flags) -> Path:
    return path(flags, "reports") or Path.cwd() / "reports"


def backend(flags: Flags, *, gpu_by_default: bool = False) -> Backend:
    named = setting("backend", flags.get("backend"), values.one_of("cpu", "gpu"))
    return "gpu" if named == "gpu" or (named is None and gpu_by_default) else "cpu"


def python(flags: Flags) -> str | None:
    return setting("python", flags.get("python"), values.python)


def system_cuda(flags: Flags) -> bool:
    return bool(setting("system_cuda", flags.get("system_cuda"), values.switch))


def workloads(flags: Flags) -> tuple[str, ...]:
    return setting("only", flags.get("only"), values.names) or ()

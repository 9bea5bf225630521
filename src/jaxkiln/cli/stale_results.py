"""Retiring an earlier run's results before a new run starts.

A run that is refused or killed must not leave an old report or wheel set that passes for its own.
These are the tasks' `before` hooks. A bad flag does not stop them: the task reports it afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jaxkiln.config.settings import Flags
from jaxkiln.util.errors import InputError, KilnError


def mark_set_stale(flags: Flags) -> None:
    from jaxkiln.config.loading import load_request, value_of
    from jaxkiln.wheels.output_folder import mark_stale
    from jaxkiln.wheels.set_folders import sets_in

    if flags.get("dry_run"):
        return
    out = value_of("out", flags)
    with suppress(KilnError):
        if not (value_of("bundle", flags) or value_of("from_manifest", flags)):
            out = load_request(flags).out  # which the profile may set
    for folder in (out, *sets_in(out)):
        mark_stale(folder)


def clear_smoke_reports(flags: Flags, default_backend: str | None = "cpu") -> None:
    from jaxkiln.smoke.reports import Reports

    for backend in _backends(flags, default_backend):
        _delete(Reports(_reports_folder(flags), f"{backend}_smoke").files)


def clear_bench_reports(flags: Flags, default_backend: str | None = "cpu") -> None:
    from jaxkiln.bench.reports import bench_files_in

    for backend in _backends(flags, default_backend):
        _delete(bench_files_in(_reports_folder(flags), backend).values())


def clear_publish_reports(flags: Flags) -> None:
    from jaxkiln.smoke.reports import Reports

    _delete(Reports(_reports_folder(flags), "publish").files)


def clear_night(flags: Flags) -> None:
    from jaxkiln.config.loading import value_of
    from jaxkiln.nightly.report import PAGE, RECORD
    from jaxkiln.nightly.run import load_build
    from jaxkiln.wheels.output_folder import mark_stale

    build = None
    with suppress(KilnError):
        build = load_build(flags)
    _delete(_reports_folder(flags) / name for name in (RECORD, PAGE))
    clear_smoke_reports(flags, build.backend if build else None)
    clear_bench_reports(flags, build.backend if build else None)
    mark_stale(build.out if build else value_of("out", flags))


def require_folder(flag: str, folder: Path) -> None:
    from jaxkiln.util.files import existing_parent

    if not (found := existing_parent(folder)).is_dir():
        problem = f"{flag} is {folder}, but {found} is a file."
        raise InputError("bad-setting", problem, remedy=f"give {flag} a folder.")


def _reports_folder(flags: Flags) -> Path:
    from jaxkiln.config.loading import value_of

    require_folder("--reports", folder := Path(value_of("reports", flags)))
    return folder


def _backends(flags: Flags, default: str | None) -> list[str]:
    """The backend that this run is for, or both if that cannot be told."""
    from jaxkiln.config.loading import value_of

    with suppress(InputError):
        if backend := value_of("backend", flags) or default:
            return [backend]
    return ["cpu", "gpu"]


def _delete(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)

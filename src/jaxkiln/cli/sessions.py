"""The smoke and benchmark sessions, for any noxfile. Each runs a task, which makes its own venv."""

import logging
import os

import nox

from jaxkiln.cli.program import run


@nox.session(venv_backend="none", default=False)
def cpu_smoke(session: nox.Session) -> None:
    """Smoke-test a wheel set on the CPU: -- --wheels=DIR."""
    _verify(session, "cpu")


@nox.session(venv_backend="none", default=False)
def gpu_smoke(session: nox.Session) -> None:
    """Smoke-test a wheel set on the GPU, and fail if there is none: -- --wheels=DIR."""
    _verify(session, "gpu")


@nox.session(venv_backend="none", default=False)
def cpu_bench(session: nox.Session) -> None:
    """Benchmark a wheel set on the CPU: -- --wheels=DIR --against=DIR|pypi."""
    _run_task(session, "bench", "cpu")


@nox.session(venv_backend="none", default=False)
def gpu_bench(session: nox.Session) -> None:
    """Benchmark a wheel set on the GPU, and fail if there is none: -- --wheels=DIR."""
    _run_task(session, "bench", "gpu")


def _verify(session: nox.Session, backend: str) -> None:
    venv = session.cache_dir.resolve().with_name(session.name)
    is_named = any(word.partition("=")[0] == "--venv" for word in session.posargs)
    is_named |= bool(os.environ.get("JAXKILN_VENV"))
    _run_task(session, "verify", backend, *([] if is_named else [f"--venv={venv}"]))


def _run_task(session: nox.Session, task: str, backend: str, *flags: str) -> None:
    if any(argument.startswith("--backend") for argument in session.posargs):
        from jaxkiln.cli.stale_reports import clear_after_usage_error

        clear_after_usage_error([task, *session.posargs, f"--backend={backend}"])
        session.error(f"{session.name} always tests the {backend}; drop --backend.")
    logging.getLogger("invoke").setLevel(logging.WARNING)  # Nox shows every logger's debug lines
    # In this process, because Nox would orphan a child when it gets SIGTERM.
    if (code := run([task, f"--backend={backend}", *flags, *session.posargs])) == 130:
        raise KeyboardInterrupt
    if code:
        session.error(f"{task} ended with exit code {code}")

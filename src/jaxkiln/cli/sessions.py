"""The smoke and benchmark sessions for a user's noxfile.py, which gets them by importing this."""

import nox

from jaxkiln.cli.in_nox import run_task


@nox.session(venv_backend="none", default=False)
def cpu_smoke(session: nox.Session) -> None:
    """Smoke-test a wheel set on the CPU. Example: -- --wheels=dist"""
    run_task(session, "verify", backend="cpu")


@nox.session(venv_backend="none", default=False)
def gpu_smoke(session: nox.Session) -> None:
    """Smoke-test a wheel set on the GPU, and fail if there is none. Example: -- --wheels=dist"""
    run_task(session, "verify", backend="gpu")


@nox.session(venv_backend="none", default=False)
def cpu_bench(session: nox.Session) -> None:
    """Benchmark a wheel set on the CPU. Example: -- --against=pypi"""
    run_task(session, "bench", backend="cpu")


@nox.session(venv_backend="none", default=False)
def gpu_bench(session: nox.Session) -> None:
    """Benchmark a wheel set on the GPU, and fail if there is none. Example: -- --wheels=dist"""
    run_task(session, "bench", backend="gpu")

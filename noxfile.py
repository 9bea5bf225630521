"""Nox's entry point. The smoke and benchmark sessions are in src/jaxkiln/cli/sessions.py."""

import runpy
import sys
from pathlib import Path

import nox

try:
    import jaxkiln.cli.sessions  # noqa: F401
except ModuleNotFoundError:
    # This Nox comes from another environment. The launcher has the right one.
    sys.argv.insert(1, "nox")
    runpy.run_path(str(Path(__file__).with_name("kiln")), run_name="__main__")

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True
nox.options.sessions = ["lint", "tests"]


@nox.session
def tests(session: nox.Session) -> None:
    """jaxkiln's own tests, after fetching the tools that they need into .rig/."""
    session.install("-e", ".[test]")
    session.run("python", "-m", "tests.rig")
    # Three workers on two cores, as much of the time goes into waiting for Bazel's server.
    # The tests start jaxkiln hundreds of times, and each start would compile its libraries anew.
    env = {"PYTHONDONTWRITEBYTECODE": None}
    session.run("pytest", "--numprocesses=3", "--dist=loadgroup", *session.posargs, env=env)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, mypy --strict and import-linter."""
    session.install("-e", ".[lint]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict")
    for platform in ("win32", "darwin"):  # which finds a call that they lack
        session.run("mypy", "--strict", f"--platform={platform}", "src", "kiln")
    session.run("lint-imports")


@nox.session(venv_backend="none")
def speed(session: nox.Session) -> None:
    """jaxkiln's own speed, against the same work by hand: all of it, or -- NAME."""
    names = sorted(file.stem for file in Path("tests/speed").glob("[!_]*.py"))
    if unknown := set(session.posargs[:1]) - set(names):
        session.error(f"There is no benchmark {unknown.pop()}; choose among {', '.join(names)}.")
    env = {"PYTHONDONTWRITEBYTECODE": None}  # as for an installed jaxkiln
    for name in session.posargs[:1] or names:
        session.run(sys.executable, "-m", f"tests.speed.{name}", *session.posargs[1:], env=env)


@nox.session(venv_backend="none")
def upstream(session: nox.Session) -> None:
    """Check jaxkiln against each release in a clone of JAX: -- --source=CLONE [REF ...]."""
    session.run(sys.executable, "-m", "jaxkiln.cli.upstream", *session.posargs)

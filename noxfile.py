"""The Nox sessions. The first four test JAX's wheels, and the others are for jaxkiln itself."""

import importlib.util
import runpy
import sys
from pathlib import Path

import nox

if importlib.util.find_spec("jaxkiln") is None:
    # This Nox comes from another environment. The launcher has the right one.
    sys.argv.insert(1, "nox")
    runpy.run_path(str(Path(__file__).with_name("kiln")), run_name="__main__")

from jaxkiln.cli.in_nox import run_task

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_existing_virtualenvs = True
nox.options.sessions = ["lint", "tests"]
# Tests start jaxkiln hundreds of times, and without bytecode each start would compile it anew.
KEEP_BYTECODE = {"PYTHONDONTWRITEBYTECODE": None}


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


@nox.session
def quick_tests(session: nox.Session) -> None:
    """Run the unit tests and those on published JAX wheels. They need only the package index."""
    _pytest(session, "-m", "not rig")


@nox.session
def rig_tests(session: nox.Session) -> None:
    """Run the other tests, after fetching Bazel, compilers and servers into .rig/."""
    _pytest(session, "-m", "rig", needs_rig=True)


@nox.session
def rig(session: nox.Session) -> None:
    """Fetch the tools that rig_tests needs, and run nothing."""
    session.install("-e", ".[rig]", "--constraint=kiln.lock")
    session.run("python", "-m", "tests.rig")


@nox.session
def tests(session: nox.Session) -> None:
    """Run all of jaxkiln's tests."""
    _pytest(session, needs_rig=True)


@nox.session
def coverage(session: nox.Session) -> None:
    """Measure the coverage of the quick tests into reports/coverage/. -- --rig runs all."""
    if with_rig := "--rig" in session.posargs:
        session.posargs.remove("--rig")
    selection = () if with_rig else ("-m", "not rig")
    report = ("--cov", "--cov-report=term:skip-covered", "--cov-report=html")
    _pytest(session, *selection, *report, needs_rig=with_rig)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy --strict and import-linter."""
    session.install("-e", ".[lint]", "--constraint=kiln.lock")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict")
    for platform in ("win32", "darwin"):  # which finds a call that they lack
        session.run("mypy", "--strict", f"--platform={platform}", "src", "kiln")
    session.run("lint-imports")


@nox.session(venv_backend="none")
def reference(session: nox.Session) -> None:
    """Generate the reference pages of tasks, settings and causes."""
    from jaxkiln.cli.reference import pages

    for file, text in pages(Path()).items():
        file.write_text(text, "utf-8", newline="\n")


@nox.session(venv_backend="none")
def lock(session: nox.Session) -> None:
    """Write kiln.lock, the versions that ./kiln installs. Add -- --upgrade for the newest."""
    compile_ = ("pip", "compile", "pyproject.toml", "--output-file=kiln.lock", "--quiet")
    options = ("--universal", "--python-version=3.11", "--no-annotate")
    header = "--custom-compile-command=./kiln nox -s lock"
    session.run(sys.executable, "-m", "uv", *compile_, *options, header, *session.posargs)


@nox.session(venv_backend="none")
def speed(session: nox.Session) -> None:
    """Time jaxkiln against the same work done by hand. -- NAME runs one benchmark."""
    names = sorted(file.stem for file in Path("tests/speed").glob("[!_]*.py"))
    if unknown := set(session.posargs[:1]) - set(names):
        session.error(f"There is no benchmark {unknown.pop()}; choose among {', '.join(names)}.")
    for name in session.posargs[:1] or names:
        module = f"tests.speed.{name}"
        session.run(sys.executable, "-m", module, *session.posargs[1:], env=KEEP_BYTECODE)


@nox.session(venv_backend="none")
def upstream(session: nox.Session) -> None:
    """Check jaxkiln against each release in a clone of JAX: -- --source=CLONE [REF ...]."""
    session.run(sys.executable, "-m", "jaxkiln.cli.upstream", *session.posargs)


def _pytest(session: nox.Session, *options: str, needs_rig: bool = False) -> None:
    session.install("-e", ".[test,rig]" if needs_rig else ".[test]", "--constraint=kiln.lock")
    if needs_rig:
        session.run("python", "-m", "tests.rig")
    # Three workers on two cores, as much of the time goes into waiting for Bazel or the index.
    parallel = ("--numprocesses=3", "--dist=loadgroup")
    session.run("pytest", *parallel, *options, *session.posargs, env=KEEP_BYTECODE)

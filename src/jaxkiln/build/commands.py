"""The commands that make the jax wheel, and those that make the native ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jaxkiln.bazel import queries
from jaxkiln.build.recipes.recipe import AS_RELEASE, Call, NativeBuild, Recipe
from jaxkiln.model.checkout import Checkout, Era
from jaxkiln.model.kinds import Project
from jaxkiln.model.machine import Host, Python
from jaxkiln.model.plan import Compile
from jaxkiln.model.table_rows import Packages
from jaxkiln.model.workdir import Workdir
from jaxkiln.upstream.user_settings import NEUTRAL_VARIABLES
from jaxkiln.util.command import Command
from jaxkiln.wheels.requirements import caps_for, without_nvidia

_OLDEST_FOR_UV = (3, 8)
# The installers of a venv get all other variables, which may hold their settings and logins.
_NOT_FOR_INSTALLERS = ("PYTHONDONTWRITEBYTECODE", "PYTHONHOME", "PYTHONPATH")
# For upstream's own calls of git. These outrank the user's files, whose proxies and logins stay.
_GIT_SETTINGS = ("core.abbrev=auto", "core.autocrlf=false", "log.showSignature=false")
_GIT = {"GIT_CONFIG_PARAMETERS": " ".join(f"'{setting}'" for setting in _GIT_SETTINGS)}


def build_jax(
    checkout: Checkout, commit: str | None, host: Host, work: Workdir, packages: Packages
) -> tuple[Command, ...]:
    """In a venv that is kept, which is twice as fast as an isolated one and needs no network."""
    requirements = (*packages.wheel_builders, *checkout.build_requires)
    build = (
        *(str(host.uv), "build", "--wheel", "--no-build-isolation"),
        "--config-setting=--build-option=--compression=stored",  # it is packed again anyway
        f"--python={work.packer}",
        f"--out-dir={work.raw_jax_wheel}",
        str(work.jax_source),
    )
    env = {**_GIT, **AS_RELEASE, **({"JAX_GIT_HASH": commit} if commit else {})}
    return (
        *venv(work.packer, host.python, requirements, host, work),
        Command(build, work.stage, env, keep=NEUTRAL_VARIABLES),
    )


def build_python_requirements(checkout: Checkout, packages: Packages) -> tuple[str, ...]:
    """Before hermetic Python, the interpreter of upstream's scripts must have NumPy and friends."""
    caps = without_nvidia(caps_for(checkout, packages.caps))
    return (*packages.build_python[checkout.project], *caps)


def build_python(build: NativeBuild, host: Host, packages: Packages) -> tuple[Command, ...]:
    requirements = build_python_requirements(build.checkout, packages)
    return venv(build.work.build_python, build.python, requirements, host, build.work)


def compile_native(
    recipe: Recipe,
    build: NativeBuild,
    *,
    prepare: tuple[Command, ...],
    first: tuple[tuple[Project, str], ...],
    private: tuple[str, ...],
    variables: tuple[str, ...],
    is_partial: bool,
) -> Compile:
    """`variables` are those of the user's that reach upstream's scripts and Bazel."""

    def command(call: Call, also_keep: tuple[str, ...] = variables) -> Command:
        env = {**_GIT, **build.os.environment, **_bazelisk(build.checkout), **call.env}
        if build.checkout.era is Era.TF_SCRIPT and (compiler := build.toolchain.compiler):
            env["CC"] = str(compiler.path)  # its configure does not ask for one
        return Command(call.argv, build.work.source, env, keep=(*NEUTRAL_VARIABLES, *also_keep))

    script = recipe.script(build)
    recorded = replace(build, toolchain=replace(build.toolchain, bazel=build.work.recorder))
    rehearsal = command(recipe.script(recorded).build)
    bazel = (str(build.toolchain.bazel), *build.startup_options)
    ahead = [
        command(Call((*bazel, *arguments), script.build.env))
        for arguments in ([] if is_partial else _bazel_calls_ahead(build, first))
    ]
    return Compile(
        prepare=prepare,
        configure=tuple(map(command, script.before)),
        build=command(script.build),
        package=tuple(map(command, script.after)),
        wheel_folder=Path(script.wheel_folder),
        # Without this Bazel's server would stay, with gigabytes of memory.
        shutdown=command(Call((*bazel, "shutdown"), {}), ()),
        rehearsal=rehearsal,
        first=first,
        first_commands=(rehearsal, *ahead) if ahead else (),
        private=private,
        xla_tree=build.work.tree("xla") if build.patched_xla else None,
        is_partial=is_partial,
    )


def _bazel_calls_ahead(
    build: NativeBuild, first: Sequence[tuple[Project, str]]
) -> Iterator[tuple[str, ...]]:
    """The calls that compilation.py makes before the build proper, as far as they are known."""
    options, targets = "<options from the rehearsal>", ["<targets from the rehearsal>"]
    if build.patched_xla and (xla := build.checkout.xla):
        yield ("aquery", options, *queries.one_library_of(targets, xla.bazel_name))
    if first:
        yield ("aquery", options, *queries.compilers_of(targets, first))
        yield ("build", options, queries.WITHOUT_LINKING, "<targets that the query finds>")


def venv(
    folder: Path, python: Python, requirements: Sequence[str], host: Host, work: Workdir
) -> tuple[Command, ...]:
    uv, base = str(host.uv), str(executable(python))
    create: tuple[str, ...] = (uv, "venv", "--allow-existing", "--no-project", f"--python={base}")
    install: tuple[str, ...] = (uv, "pip", "install", f"--python={folder}")
    if python.numbers < _OLDEST_FOR_UV:
        create, install = (
            (base, "-m", "venv"),
            (str(folder / host.os.venv_python), "-m", "pip", "install"),
        )
    return tuple(
        Command(argv, work.stage, unset=_NOT_FOR_INSTALLERS)
        for argv in ((*create, str(folder)), (*install, "--", *requirements))
    )


def _bazelisk(checkout: Checkout) -> dict[str, str]:
    """Outranks a .bazeliskrc, should the Bazel that we found be Bazelisk."""
    return {"USE_BAZEL_VERSION": checkout.bazel} if checkout.bazel else {}


def executable(python: Python) -> Path:
    return python.executable or Path(f"python{python.version}")

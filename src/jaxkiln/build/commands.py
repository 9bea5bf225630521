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

_OPTIONS, _TARGETS = "<options from the rehearsal>", "<targets from the rehearsal>"
_OLDEST_FOR_UV = (3, 8)
# Unset for uv and pip. They get all other variables, which may hold their settings and logins.
_NOT_FOR_INSTALLERS = ("PYTHONDONTWRITEBYTECODE", "PYTHONHOME", "PYTHONPATH")
# For upstream's calls of git. These override the user's config; its proxies and logins still apply.
_GIT_SETTINGS = ("core.abbrev=auto", "core.autocrlf=false", "log.showSignature=false")
_GIT = {"GIT_CONFIG_PARAMETERS": " ".join(f"'{setting}'" for setting in _GIT_SETTINGS)}


def build_jax(
    checkout: Checkout, commit: str | None, host: Host, work: Workdir, packages: Packages
) -> tuple[Command, ...]:
    """The commands that build the jax wheel.

    They reuse a venv, which is twice as fast as an isolated build and needs no network.
    """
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
    """NumPy and the other packages that upstream's scripts need without hermetic Python."""
    caps = without_nvidia(caps_for(checkout, packages.caps))
    return (*packages.build_python[checkout.project], *caps)


def build_python(build: NativeBuild, host: Host, packages: Packages) -> tuple[Command, ...]:
    """The commands that create the venv for upstream's scripts."""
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
    """The commands that build the native wheels.

    `variables` names the user's environment variables to pass on to upstream's scripts and Bazel.
    """

    def command(call: Call, also_keep: tuple[str, ...] = variables) -> Command:
        env = {**_GIT, **build.os.environment, **_bazelisk_environment(build.checkout), **call.env}
        if build.checkout.era is Era.TF_SCRIPT and (compiler := build.toolchain.compiler):
            env["CC"] = str(compiler.path)  # its configure does not ask for one
        return Command(call.argv, build.work.source, env, keep=(*NEUTRAL_VARIABLES, *also_keep))

    script = recipe.script(build)
    recorded = replace(build, toolchain=replace(build.toolchain, bazel=build.work.recorder))
    rehearsal = command(recipe.script(recorded).build)
    bazel = (str(build.toolchain.bazel), *build.startup_options)
    early = [
        command(Call((*bazel, *arguments), script.build.env))
        for arguments in ([] if is_partial else _early_bazel_calls(build, first))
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
        first_commands=(rehearsal, *early) if early else (),
        private=private,
        xla_tree=build.work.tree("xla") if build.patched_xla else None,
        external_trees=build.external_trees,
        is_partial=is_partial,
    )


def fetch_repositories(steps: Compile) -> Command:
    """The Bazel call that external.py makes, with placeholders."""
    *bazel, _ = steps.shutdown.argv
    verb, *arguments = queries.fetch_all([_TARGETS])
    return replace(steps.build, argv=(*bazel, verb, _OPTIONS, *arguments))


def _early_bazel_calls(
    build: NativeBuild, first: Sequence[tuple[Project, str]]
) -> Iterator[tuple[str, ...]]:
    """The Bazel calls that compilation.py makes before the main build, with placeholders."""
    options, targets = _OPTIONS, [_TARGETS]
    if build.patched_xla and (xla := build.checkout.xla):
        yield ("aquery", options, *queries.one_library_of(targets, xla.bazel_name))
    if build.external_trees:
        verb, *arguments = queries.analysis_of(targets)
        yield (verb, options, *arguments)
    if first:
        yield ("aquery", options, *queries.compilers_of(targets, first))
        yield ("build", options, queries.WITHOUT_LINKING, "<targets that the query finds>")


def venv(
    folder: Path, python: Python, requirements: Sequence[str], host: Host, work: Workdir
) -> tuple[Command, ...]:
    """The two commands that create a venv and install the requirements into it."""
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


def _bazelisk_environment(checkout: Checkout) -> dict[str, str]:
    """Set Bazel's version, overriding any .bazeliskrc, in case `bazel` is Bazelisk."""
    return {"USE_BAZEL_VERSION": checkout.bazel} if checkout.bazel else {}


def executable(python: Python) -> Path:
    """The interpreter's path if it is known, or else a name to look up on PATH."""
    return python.executable or Path(f"python{python.version}")

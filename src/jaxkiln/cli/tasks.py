"""The Invoke tasks: names, flags and help. `invoke --list` loads this, so it imports little.

Every value stays text here, since Invoke would read 12.10 as a number and a bad one as a crash.
"""

import inspect
from collections.abc import Callable

from invoke.collection import Collection
from invoke.context import Context
from invoke.tasks import Task

from jaxkiln.cli.usage import give_usage_errors_their_exit_code

_HELP = {
    "backend": "cpu (the default) or gpu.",
    "bazel": "The Bazel or Bazelisk to use; by default it is found or downloaded.",
    "bazel_options": "An option for Bazel; give the flag once for each.",
    "compiler": "The clang or GCC to use.",
    "compute": "Compute capabilities, such as 8.6 or sm_80,compute_90; by default, this host's.",
    "cpu": "Build without CUDA, whatever the profile says.",
    "cuda": "The CUDA version, such as 12.4.0.",
    "cuda_path": "The folder of an installed CUDA toolkit.",
    "cudnn": "The cuDNN version, such as 9.5.0.",
    "cudnn_path": "The folder of an installed cuDNN.",
    "dry_run": "Print the plan, without the network and without building.",
    "jobs": "How many compilers run at once; by default, what cores and memory allow.",
    "json": "Print one JSON object on stdout.",
    "name": "The patch's name.",
    "native": "source to compile the native wheels, or prebuilt to take the published ones.",
    "only": "Run only the tests that match this pytest -k expression.",
    "out": "The folder for the wheel set; dist by default.",
    "patches": "A folder to use in place of patches/.",
    "profile": "A profile in configs/: default, quick, cpu, nightly or your own.",
    "python": "The Python that the wheels are for: a version or an interpreter's path.",
    "ref": "A tag, branch, commit or release version of JAX.",
    "reports": "The folder for the JSON and JUnit reports; reports by default.",
    "set_aside": "Move unsaved edits into a file, and go on.",
    "source": "A git URL or folder to take JAX from; it is only read.",
    "system_cuda": "Use the machine's CUDA libraries, not NVIDIA's Python packages.",
    "timeout": "Seconds after which the checks count as hung; 600 by default.",
    "toolkit": "hermetic to let Bazel download CUDA, or local for an installed toolkit.",
    "venv": "Where to make the venv.",
    "wheels": "The folder that build wrote; dist by default.",
    "xla": "Make XLA's work tree too, even if no patch is for it.",
    "xla_source": "A git URL or folder to take XLA from, for patches/xla/.",
}
_SWITCHES = ("cpu", "dry_run", "json", "set_aside", "system_cuda", "xla")
_REPEATABLE = ("bazel_options",)

_SOURCE = ("profile", "ref", "source", "native")
_SERIES = (*_SOURCE, "patches", "xla_source")
_CUDA = ("cpu", "cuda", "cudnn", "compute", "toolkit", "cuda_path", "cudnn_path")
_TOOLS = ("python", "compiler", "bazel", "bazel_options", "jobs")


def _task(handler: str, flags: tuple[str, ...], doc: str) -> Task[Callable[..., None]]:
    """A task that hands its flags to the function of that name in jaxkiln.cli.commands."""
    flags = (*flags, "json")

    def body(context: Context, **given: object) -> None:
        from jaxkiln.cli import commands, runner

        if context.config.run.dry:  # Invoke's own --dry would skip nothing of what we do
            given["dry_run" if "dry_run" in flags else "unsupported_dry"] = True
        runner.run_task(getattr(commands, handler), given)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(f, kind, default=False if f in _SWITCHES else None) for f in flags
    ]
    signature = inspect.Signature([inspect.Parameter("context", kind), *parameters])
    body.__dict__["__signature__"] = signature
    body.__name__, body.__doc__ = handler, doc
    return Task(
        body,
        help={flag: _HELP[flag] for flag in flags},
        iterable=[flag for flag in flags if flag in _REPEATABLE],
        auto_shortflags=False,
    )


_patch = Collection("patch")
_patch.add_task(
    _task("patch", (*_SERIES, "xla", "set_aside"), "Apply the patches to the pinned work tree."),
    name="apply",
    default=True,
)
_patch.add_task(
    _task("patch_new", ("name", *_SERIES), "Save the work tree's edits as a new patch."), name="new"
)
_patch.add_task(
    _task("patch_refresh", ("name", *_SERIES), "Rebase a patch, or add the tree's edits to it."),
    name="refresh",
)

namespace = Collection(
    _task("pin", (*_SOURCE, "python"), "Resolve a ref to a commit and write the profile's lock."),
    _patch,
    _task(
        "build",
        (*_SERIES, *_CUDA, *_TOOLS, "out", "dry_run"),
        "Pin, patch and build a matched set of wheels.",
    ),
    _task(
        "verify",
        ("wheels", "backend", "python", "venv", "reports", "timeout", "system_cuda"),
        "Smoke-test a wheel set in a fresh venv.",
    ),
    _task("test", ("only",), "Run jaxkiln's own tests, through Nox."),
)

give_usage_errors_their_exit_code()

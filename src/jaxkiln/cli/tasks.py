"""The Invoke tasks: names and flags. `invoke --list` loads this, so it imports little.

Every value stays text here, since Invoke would read 12.10 as a number and a bad one as a crash.
"""

import inspect
from collections.abc import Callable
from importlib import import_module

from invoke.collection import Collection
from invoke.context import Context
from invoke.tasks import Task

from jaxkiln.cli.help import EXAMPLES, FLAGS
from jaxkiln.cli.usage import give_usage_errors_their_exit_code

_SWITCHES = (
    *("accept", "cpu", "dry_run", "json", "rebuild", "restart", "set_aside"),
    *("store_read_only", "system_cuda", "xla", "yes"),
)
_REPEATABLE = ("bazel_options", "bazel_startup_options", "packages")
_VALUE_OPTIONAL = ("driver", "smoke")

_SOURCE = ("profile", "project", "ref", "source", "native")
_SERIES = (*_SOURCE, "patches", "xla_source", "xla_commit")
_GPU = (
    "cpu",
    "cuda",
    "cudnn",
    "compute",
    "toolkit",
    "cuda_path",
    "cudnn_path",
    "rocm",
    "rocm_path",
    "amdgpu_targets",
)
_TOOLS = (
    "python",
    "compiler",
    "bazel",
    "bazel_options",
    "bazel_startup_options",
    "jobs",
    "output_root",
    "enable_xla",
)
_CACHES = ("rebuild", "store", "store_read_only", "remote_cache", "remote_executor", "worker_wait")
_BUILD = (*_SERIES, *_GPU, *_TOOLS, *_CACHES, "target", "out")
_VENV = ("backend", "python", "system_cuda")
_FETCH = ("profile", "cuda", "cudnn", "distro", "arch", "method", "mirror", "dry_run")
_INSTALL = (*_FETCH, "root", "driver", "yes")


def _task(handler: str, flags: tuple[str, ...], doc: str) -> Task[Callable[..., None]]:
    """A task that hands its flags to `handler`, a module and function in jaxkiln.cli.commands."""
    module, name = handler.split(".")
    flags = (*flags, "json")

    def body(context: Context, **given: object) -> None:
        from jaxkiln.cli import runner

        if context.config.run.dry:  # Invoke's own --dry would skip nothing of what we do
            given["dry_run" if "dry_run" in flags else "unsupported_dry"] = True
        runner.run_task(getattr(import_module(f"jaxkiln.cli.commands.{module}"), name), given)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(f, kind, default=False if f in _SWITCHES else None) for f in flags
    ]
    signature = inspect.Signature([inspect.Parameter("context", kind), *parameters])
    body.__dict__["__signature__"] = signature
    body.__name__, body.__doc__ = name, f"{doc}\n\nExample: jaxkiln {EXAMPLES[name]}"
    return Task(
        body,
        help={flag: FLAGS[flag] for flag in flags},
        iterable=[flag for flag in flags if flag in _REPEATABLE],
        optional=[flag for flag in flags if flag in _VALUE_OPTIONAL],
        auto_shortflags=False,
    )


_patch = Collection("patch")
_patch.add_task(
    _task(
        "sources.patch",
        (*_SERIES, "xla", "set_aside"),
        "Apply the patches to the pinned work tree.",
    ),
    name="apply",
    default=True,
)
_patch.add_task(
    _task("sources.patch_new", ("name", *_SERIES), "Save the work tree's edits as a new patch."),
    name="new",
)
_patch.add_task(
    _task(
        "sources.patch_refresh",
        ("name", *_SERIES),
        "Rebase a patch, or add the tree's edits to it.",
    ),
    name="refresh",
)
_patch.add_task(
    _task(
        "sources.patch_check",
        ("profile", "source", "patches", "xla_source"),
        "Try the patches on each profile's lock; change no tree.",
    ),
    name="check",
)

namespace = Collection(
    _task(
        "host.doctor",
        (*_BUILD, "host"),
        "Check this host against a build's settings; change nothing.",
    ),
    _task(
        "host.versions",
        ("profile", "project", "ref", "source", "gpu"),
        "List the valid CUDA, cuDNN and JAX.",
    ),
    _task("setup.fetch", _FETCH, "Download and verify NVIDIA's installers of CUDA and cuDNN."),
    _task(
        "setup.install",
        (*_INSTALL, "bundle"),
        "Install CUDA and cuDNN, and with --driver the driver.",
    ),
    _task("setup.purge", _INSTALL, "Remove what `install` added, and only that."),
    _task(
        "sources.pin",
        (*_SOURCE, "python"),
        "Resolve a ref to a commit and write the profile's lock.",
    ),
    _patch,
    _task(
        "wheels.build",
        (*_BUILD, "bundle", "from_manifest", "host", "dry_run"),
        "Pin, patch and build a matched set of wheels.",
    ),
    _task(
        "testing.verify",
        (
            *("wheels", "project", *_VENV, "venv", "reports", "timeout", "bundle"),
            *("upstream_tests", "source", "test", "packages"),
        ),
        "Smoke-test a wheel set in a fresh venv, and run JAX's tests or your own on it.",
    ),
    _task("shipping.audit", ("wheels", "compute"), "Inspect wheels without running them."),
    _task(
        "shipping.publish",
        ("wheels", "index", *_VENV, "timeout", "profile", "source", "reports"),
        "Audit and test a set, and add it to a static package index.",
    ),
    _task(
        "speed.bench",
        ("wheels", "project", *_VENV, "against", "only", "budget", "reports", "history"),
        "Benchmark a wheel set in a fresh venv, alone or against another.",
    ),
    _task("speed.compare", ("base", "new", "reports", "history"), "Judge two benchmark runs."),
    _task(
        "history.nightly",
        (
            *_BUILD,
            "backend",
            "system_cuda",
            "timeout",
            "only",
            "budget",
            "skip",
            "accept",
            "history",
            "reports",
            "index",
        ),
        "Re-pin, build, prove, and compare with the last good night.",
    ),
    _task(
        "history.bisect",
        (
            *("good", "bad", "test", "smoke", "benchmark", "packages", "restart"),
            *("backend", "system_cuda", "timeout", "budget"),
            *("profile", "project", "source", "native", "patches", "xla_source"),
            *(*_GPU, *_TOOLS, *_CACHES),
        ),
        "Find the first bad commit, also inside XLA.",
    ),
    _task(
        "storage.bundle",
        (*_BUILD, "system_cuda"),
        "Pack all that a build needs, for an offline host.",
    ),
    _task(
        "storage.clean",
        ("older_than", "max_size", "dry_run"),
        "Show what takes up the disk, and evict.",
    ),
    _task("host.diagnose", ("log",), "Name the cause of a failure in a log."),
    _task("repository.init", (), "Start a repository of your own in this folder."),
    _task("repository.test", ("only",), "Run jaxkiln's own tests, through Nox."),
)

give_usage_errors_their_exit_code()

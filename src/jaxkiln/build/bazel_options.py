"""Bazel's options for caches, remote servers and the action environment.

Options that hold secrets go into a private rc file, not onto the command line.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jaxkiln.config.request import Request
from jaxkiln.model.checkout import Checkout
from jaxkiln.model.machine import Host
from jaxkiln.model.plan import Toolchain
from jaxkiln.model.versions import numbers
from jaxkiln.model.workdir import Workdir
from jaxkiln.util.secrets import is_secret, login_of, masked, without_credentials

# These paths stay on the command line even if they look secret. Bazel accepts some of them only
# there, and logs are full of such paths anyway.
_STARTUP_PATH = re.compile(r"--(?:bazelrc|output_base|output_user_root|install_base)=")
# Headers cannot go into a config: build.py passes each config to Bazel twice, and servers refuse a
# repeated login.
_HEADER = re.compile(r"--\w+_header=")


@dataclass(frozen=True)
class BazelOptions:
    """Bazel's options, with the secret ones split off into `private`.

    `private` holds lines of an rc file, because build.py prints its arguments and saves them. Each
    secret build option, except a header, becomes a config in that file. `public` selects the config
    at the option's position, which preserves the order of the options.
    """

    startup: tuple[str, ...]
    public: tuple[str, ...]
    private: tuple[str, ...]


def choose_options(
    request: Request,
    checkout: Checkout,
    host: Host,
    toolchain: Toolchain,
    work: Workdir,
    cures: Sequence[str] = (),
) -> BazelOptions:
    """Combine jaxkiln's options with the user's, and split off those that hold secrets."""
    version = numbers(checkout.bazel or "7")
    major = version[0]
    cache, executor = toolchain.remote_cache, request.caches.remote_executor
    options = []
    if version >= (0, 15):
        options.append(f"--repository_cache={work.for_bazel(work.repository_cache)}")
        if major >= 5 or not executor:  # before Bazel 5, it excludes remote execution
            options.append(f"--disk_cache={work.for_bazel(work.disk_cache)}")
    if major:  # Bazel 7 would leave outputs in the caches, and miss them once those are evicted.
        options.append("--remote_download_outputs=all")
    if major and host.os.action_folders:
        options.append("--incompatible_strict_action_env")
        variables = _action_environment(request, host, toolchain)
        for option in ("action_env", "host_action_env") if major >= 5 else ("action_env",):
            options += [f"--{option}={name}={value}" for name, value in variables.items()]
    if major and host.cpu:  # so that Bazel's caches never return objects tuned to another CPU
        options += [f"--{kind}copt=-DJAXKILN_CPU_{host.cpu[:16]}" for kind in ("", "host_")]
    if cache:
        options += _server_options(
            "remote_cache", cache, "remote_cache_header" if executor else "remote_header"
        )
        if not executor:
            options.append("--remote_local_fallback")
    if executor:
        options += _server_options(
            "remote_executor", executor, "remote_exec_header" if cache else "remote_header"
        )
        options.append("--spawn_strategy=remote,local")  # JAX's .bazelrc allows only local
    if request.bundle:
        options += [
            f"--override_repository={n}={work.for_bazel(p)}"
            for n, p in request.bundle.repositories.items()
        ]
    private = [f"build {option}" for option in options if _HEADER.match(option)]
    options = [*(option for option in options if not _HEADER.match(option)), *cures]
    for option in request.tools.bazel_options:
        if not is_secret(option):
            options.append(option)
        elif _HEADER.match(option):
            private.append(f"build {option}")
        else:
            name = re.sub(r"\W+", "_", re.split("[= ]", option)[0]).strip("_")
            config = f"private{len(private) + 1}_{name}"
            options.append(f"--config={config}")
            private.append(f"build:{config} {option}")
    startup = [f"--output_base={work.output_base}"]
    for option in request.tools.bazel_startup_options:
        if is_secret(option) and not _STARTUP_PATH.match(option):
            private.append(f"startup {option}")
        else:
            startup.append(option)
    if private:  # put it before the user's rc files, as --bazelrc=/dev/null ends the list
        startup.insert(1, f"--bazelrc={work.private_rc}")
    if host.os.output_root:  # where Bazel unpacks itself
        startup.insert(0, f"--output_user_root={work.output_root}")
    elif work.installs_bazel and not toolchain.sets_output_user_root:
        startup.insert(0, f"--output_user_root={work.bazel_install}")
    if toolchain.heap_mib:
        startup.append(f"--host_jvm_args=-Xmx{toolchain.heap_mib}m")
    return BazelOptions(tuple(startup), tuple(options), tuple(private))


def as_rc_file(private: Sequence[str]) -> str:
    """The text of the private rc file, with each option quoted."""
    lines = (re.sub(r'["\\]', r"\\\g<0>", line).partition(" ") for line in private)
    return "".join(f'{start} "{option}"\n' for start, _, option in lines)


def merge_options(recorded: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    """Merge the options given now into the recorded ones.

    A given option replaces its recorded copy, masked or not, in place. New options go last.
    """
    options, others = [], list(given)
    for old in recorded:
        new = next((option for option in others if old in (option, masked(option))), old)
        if new in others:
            others.remove(new)
        options.append(new)
    return (*options, *others)


def _server_options(name: str, url: str, header: str) -> list[str]:
    """The option for a server's URL, with any login moved from the URL into a header."""
    options = [f"--{name}={without_credentials(url)}"]
    if login := login_of(url):
        options.append(f"--{header}=Authorization={login}")
    return options


def _action_environment(request: Request, host: Host, toolchain: Toolchain) -> dict[str, str]:
    """The environment variables for Bazel's actions and repository rules.

    They are part of each action's cache key, so we do not pass on the user's values, which change
    whenever a venv is activated.
    """
    compiler = [str(toolchain.compiler.path.parent)] if toolchain.compiler else []
    folders = [*compiler, *host.tool_folders, *host.os.action_folders, *host.fallback_folders]
    if (request.gpu.cuda or request.gpu.rocm) and host.python_folder:
        folders.append(str(host.python_folder))  # the GPU compilers' wrappers start `python`
    variables = {"PATH": ":".join(dict.fromkeys(f for f in folders if f.startswith("/")))}

    # Tools from an environment module need its libraries, and so do the programs they build.
    in_use = [*compiler, *host.tool_folders] if compiler else []
    if host.library_folders and not all(map(_is_distro_folder, [*in_use, *host.fallback_folders])):
        variables["LD_LIBRARY_PATH"] = ":".join(host.library_folders)
    return variables


def _is_distro_folder(folder: str) -> bool:
    """Whether the folder's programs are the distribution's, such as /usr/lib/llvm-18/bin."""
    return folder in ("/bin", "/usr/bin") or folder.startswith(("/usr/lib/", "/usr/lib64/"))

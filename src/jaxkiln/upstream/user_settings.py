"""What a build takes from the user's rc files and variables, and how that enters the native key.

A variable reaches upstream's scripts and Bazel only if it is listed here, or an option names it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from jaxkiln.upstream import native
from jaxkiln.upstream.bazelrc import RcOption
from jaxkiln.util.secrets import masked

_CREDENTIALS = ("*_TOKEN", "*_API_KEY", "AWS_*ACCESS_KEY*", "AZURE_CLIENT_SECRET", "UV_*_PASSWORD")
# These say who and where the user is, and how to reach servers. They are not in the key.
NEUTRAL_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*"),
    *("TMPDIR", "TMP", "TEMP", "TEST_TMPDIR", "XDG_*", "LOCPATH", "LOCALE_ARCHIVE"),
    # Without these, the user's own programs may not start.
    *("LD_LIBRARY_PATH", "DYLD_*LIBRARY_PATH", "PYENV_*", "ASDF_*", "MISE_*", "NIX_LD*"),
    *("QEMU_LD_PREFIX", "WINE*", "PYTHONUTF8", "PYTHONIOENCODING", "PYTHONUNBUFFERED"),
    *("JAVA_HOME", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "BAZELISK_*"),
    *("*_PROXY", "SSL_CERT_*", "*_CA_BUNDLE", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_*"),
    *("GIT_SSL_*", "GIT_SSH*", "GIT_ASKPASS", "GIT_CONFIG*", "GIT_PROXY_*", "GIT_EXEC_PATH"),
    *("GIT_TERMINAL_PROMPT", "GIT_ALLOW_PROTOCOL", "SSH_AUTH_SOCK", "SSH_ASKPASS", "KRB5*"),
    *("PIP_*", "UV_*", "NETRC", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_*", "ACTIONS_ID_TOKEN_*"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "CLOUDSDK_*", "GCE_METADATA_*"),
    *("AWS_*", "AZURE_*", "CREDENTIAL_HELPER_*", "BUILDBUDDY_*", "ENGFLOW_*", *_CREDENTIALS),
    # Windows, and where Bazel looks for its shell and for Visual Studio.
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "PROCESSOR_*"),
    *("NUMBER_OF_PROCESSORS", "COMPUTERNAME", "USERNAME", "USERDOMAIN", "USERPROFILE"),
    *("HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "ALLUSERSPROFILE", "PROGRAMDATA"),
    *("PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*", "PSMODULEPATH", "MSYS*"),
    *("BAZEL_SH", "VS*COMNTOOLS", "__CF_USER_TEXT_ENCODING"),
)
# Bazel's rules and upstream's read these to choose tools, flags and sources. They are in the key.
_HASHED_VARIABLES = (
    *("BAZEL_CONLYOPTS", "BAZEL_COPTS", "BAZEL_CXXOPTS", "BAZEL_LINKLIBS", "BAZEL_LINKOPTS"),
    *("BAZEL_VC", "BAZEL_VS", "BAZEL_VC_FULL_VERSION", "BAZEL_WINSDK_FULL_VERSION", "BAZEL_LLVM"),
    *("DEVELOPER_DIR", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET", "BAZEL_USE_CPP_ONLY_TOOLCHAIN"),
    *("LLVM_VERSION", "SYSROOT_DIST", "TF_SYSROOT", "TF_SYSTEM_LIBS", "TF_NCCL_USE_STUB"),
    *("HERMETIC_NCCL_VERSION", "HERMETIC_NVSHMEM_VERSION", "HERMETIC_REQUIREMENTS_LOCK"),
    *("HERMETIC_PYTHON_URL", "HERMETIC_PYTHON_SHA256", "HERMETIC_PYTHON_PREFIX"),
)
INPUT_NAMES = ("bazelrc", "variables")
_NAMES_VARIABLE = re.compile(r"--(?:repo|action|host_action)_env=([^=]+)")


@dataclass(frozen=True)
class UserSettings:
    """The user's rc options and environment variables that affect a build.

    `variables` are passed to the build in addition to NEUTRAL_VARIABLES. `inputs` go into the
    native key.
    """

    rc: Sequence[RcOption] = field(default=(), repr=False)
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    inputs: Mapping[str, str] = field(default_factory=dict)
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def options(self) -> list[str]:
        """The rc options that may apply to a build."""
        return [each.option for each in self.rc if each.reaches_build]

    @property
    def all_as_options(self) -> list[str]:
        """Every rc option, variable and credential, in the form in which Bazel may print it."""
        variables = _as_options({**self.credentials, **self.variables})
        return [*(each.option for each in self.rc), *variables]

    @property
    def shown(self) -> tuple[str, ...]:
        """The rc options that are in the key, with secrets masked so that they can be shared."""
        lines = (each.line(masked(each.option)) for each in self.rc if _changes_code(each))
        return tuple(re.sub(r"=.*=(?=\*+$)", "=", line) for line in lines)


def read_user_settings(
    rc: Sequence[RcOption], given: Iterable[str], environ: Mapping[str, str]
) -> UserSettings:
    """Collect the user's settings. `given` are the request's Bazel options.

    The options of an rc config count even if nothing selects that config.
    """
    options = (*(each.option for each in rc if each.reaches_build), *given)
    named = {match[1] for option in options if (match := _NAMES_VARIABLE.fullmatch(option))}
    names = {name for name in _HASHED_VARIABLES if environ.get(name)} | {
        n for n in named if n in environ
    }
    variables = {name: environ[name] for name in sorted(names)}
    parts = ([each.line() for each in rc if _changes_code(each)], _as_options(variables))
    inputs = {n: native.options_digest(p) for n, p in zip(INPUT_NAMES, parts, strict=True) if p}
    credentials = {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name.upper(), pattern) for pattern in _CREDENTIALS)
    }
    return UserSettings(rc, variables, inputs, credentials)


def _changes_code(each: RcOption) -> bool:
    if each.command == "startup":
        return native.startup_changes_code(each.option)
    return each.reaches_build and native.changes_code(each.option)


def _as_options(variables: Mapping[str, str]) -> list[str]:
    return [f"--repo_env={name}={value}" for name, value in variables.items()]

"""Every error that a user can meet. The class decides the exit code."""

import errno
from collections.abc import Collection, Mapping
from enum import StrEnum

CAUSE = "source-lacks-files"
REMEDY = (
    "fetch what is missing into the source (in a partial clone, check out that commit while "
    "online), or give --source (for XLA, --xla-source) a full clone or a URL."
)
_WHY = "It is a partial clone, or it is damaged."
_MOST_NAMED = 10


class Stage(StrEnum):
    """The stages of a build, as errors and manifests name them."""

    PREPARE = "prepare"
    JAX_WHEEL = "jax wheel"
    NATIVE_WHEELS = "native wheels"
    AUDIT = "audit"


class KilnError(Exception):
    """A failure with a stable cause id, a description and a way out."""

    exit_code = 1
    stage: Stage | None = None  # set by the build in which it was raised

    def __init__(
        self, cause: str, message: str, *, remedy: str, details: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(f"{message}\nTo fix: {remedy}")
        self.cause = cause
        self.message = message
        self.remedy = remedy
        self.details = dict(details or {})

    def as_json(self) -> dict[str, object]:
        error = {"cause": self.cause, "message": self.message, "remedy": self.remedy}
        step = {"step": self.stage.value} if self.stage else {}
        return {**self.details, **step, "error": error}


class StepError(KilnError):
    """A step or a check failed."""


class InputError(KilnError):
    """The request is wrong, and nothing has been changed."""

    exit_code = 2


class HostError(KilnError):
    """The request may be fine, but this machine cannot carry it out."""

    exit_code = 3


class InterruptError(KilnError):
    """Ctrl-C, or a signal that asked us to stop."""

    exit_code = 130

    def __init__(self) -> None:
        super().__init__(
            "interrupted", "Interrupted.", remedy="run the same command again to carry on."
        )


def from_os_error(error: OSError) -> HostError:
    message = f"{error.filename or 'A file'}: {error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "free some space, or set JAXKILN_HOME to a folder on a larger disk."
        return HostError("disk-full", message, remedy=remedy)
    remedy = "check that path and its permissions; JAXKILN_HOME moves jaxkiln's own files."
    return HostError("file-error", message, remedy=remedy)


class MissingFilesError(InputError):
    """`reader` is what needs the files, such as "the jax wheel"."""

    def __init__(self, files: Collection[str], reader: str) -> None:
        message = f"The source lacks {listed(files)}, which {reader} reads. {_WHY}"
        super().__init__(CAUSE, message, remedy=REMEDY, details={"missing": sorted(files)})


def missing_folders(revision: str) -> InputError:
    message = f"The source lacks folders (git trees) of {revision}. {_WHY}"
    return InputError(CAUSE, message, remedy=REMEDY)


def listed(files: Collection[str]) -> str:
    names = ", ".join(sorted(files)[:_MOST_NAMED])
    more = len(files) - _MOST_NAMED
    return f"{names} and {more} more" if more > 0 else names

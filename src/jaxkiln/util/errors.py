"""The errors that a user can see. The class decides the exit code."""

import errno
from collections.abc import Collection, Mapping
from enum import StrEnum

MISSING_FILES_CAUSE = "source-lacks-files"
_MISSING_FILES_REMEDY = (
    "fetch what is missing into the source (in a partial clone, check out that commit while "
    "online), or give --source (for XLA, --xla-source) a full clone or a URL."
)
_MISSING_FILES_REASON = "It is a partial clone, or it is damaged."
_MAX_LISTED = 10


class Stage(StrEnum):
    """The stages of a build, as errors and manifests name them."""

    PREPARE = "prepare"
    JAX_WHEEL = "jax wheel"
    NATIVE_WHEELS = "native wheels"
    AUDIT = "audit"


class KilnError(Exception):
    """A failure with a stable cause id, a message and a remedy."""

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


class MissingFilesError(InputError):
    """The source repository lacks files. `reader` is what needs them, such as "the jax wheel"."""

    def __init__(self, files: Collection[str], reader: str) -> None:
        message = (
            f"The source lacks {list_files(files)}, which {reader} reads. {_MISSING_FILES_REASON}"
        )
        super().__init__(
            MISSING_FILES_CAUSE,
            message,
            remedy=_MISSING_FILES_REMEDY,
            details={"missing": sorted(files)},
        )


def from_os_error(error: OSError) -> HostError:
    message = f"{error.filename or 'A file'}: {error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "free some space, or set JAXKILN_HOME to a folder on a larger disk."
        return HostError("disk-full", message, remedy=remedy)
    remedy = "check that path and its permissions; JAXKILN_HOME moves jaxkiln's own files."
    return HostError("file-error", message, remedy=remedy)


def missing_trees_error(revision: str) -> InputError:
    """The error for a source repository that lacks git trees of `revision`."""
    message = f"The source lacks folders (git trees) of {revision}. {_MISSING_FILES_REASON}"
    return InputError(MISSING_FILES_CAUSE, message, remedy=_MISSING_FILES_REMEDY)


def list_files(files: Collection[str]) -> str:
    """The first few file names in sorted order, and how many more there are."""
    names = ", ".join(sorted(files)[:_MAX_LISTED])
    more = len(files) - _MAX_LISTED
    return f"{names} and {more} more" if more > 0 else names

"""Every error that a user can meet. The class owns the exit code."""

import errno
from collections.abc import Mapping


class KilnError(Exception):
    """A failure with a stable cause id, a description and a way out."""

    exit_code = 1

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
        return {**self.details, "error": error}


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

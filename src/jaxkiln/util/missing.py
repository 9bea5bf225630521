"""The error for files that a commit names and its source does not hold."""

from collections.abc import Collection

from jaxkiln.util.errors import InputError

CAUSE = "source-lacks-files"
REMEDY = (
    "fetch what is missing into the source (in a partial clone, check out that commit while "
    "online), or give --source (for XLA, --xla-source) a full clone or a URL."
)
_WHY = "It is a partial clone, or it is damaged."
_MOST_NAMED = 10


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

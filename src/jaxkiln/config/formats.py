"""The stored formats: locks and manifests. docs/reference/formats.md describes them."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from jaxkiln.model.kinds import with_readable_patterns
from jaxkiln.model.manifest import MANIFEST_FORMAT, Manifest
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from jaxkiln.util.text import decoded

MANIFEST = "manifest.json"
REQUIREMENTS = "requirements.txt"
SBOM = "sbom.cdx.json"
_T = TypeVar("_T")


def read_manifest(folder: Path) -> Manifest:
    remedy = "run `build` first, or give the folder that it wrote with --wheels=DIR."
    return read_manifest_file(folder / MANIFEST, remedy)


def read_manifest_file(path: Path, remedy: str) -> Manifest:
    return read_stored(path, Manifest, json.loads, MANIFEST_FORMAT, "bad-manifest", remedy)


def manifest_text(manifest: Manifest) -> str:
    return json.dumps(asdict(manifest), indent=2) + "\n"


def _as_path(kind: type, value: object) -> Path:
    """Decode a path for msgspec. Backslashes become slashes, which work on every system."""
    if kind is not Path or not isinstance(value, str):
        raise TypeError("Expected a path")
    return Path(value.replace("\\", "/"))


def check_format(path: Path, found: object, newest: int, cause: str) -> None:
    """Refuse a file whose format is newer than this jaxkiln can read."""
    if type(found) is int and found > newest:
        raise InputError(
            cause,
            f"{path} has format {found}, and this jaxkiln reads formats up to {newest}.",
            remedy="upgrade jaxkiln.",
        )


def read_stored(
    path: Path,
    kind: type[_T],
    parse: Callable[[str], Any],
    newest: int,
    cause: str,
    remedy: str,
    text: str | None = None,
    limit: int = limits.STORED,
) -> _T:
    """Read a stored file and validate it as `kind`, or raise an InputError.

    If `text` is given, it is parsed instead, and `path` only names it in messages.
    """
    try:
        data = parse(decoded(limits.read_limited(path, limit)) if text is None else text)
        if isinstance(data, dict):
            check_format(path, data.get("format"), newest, cause)
        return msgspec.convert(data, kind, dec_hook=_as_path)
    except msgspec.ValidationError as error:
        problem = with_readable_patterns(str(error))
    except OSError as error:
        problem = error.strerror or str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise InputError(cause, f"Cannot read {path}: {problem}.", remedy=remedy)

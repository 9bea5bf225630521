"""The lines that tell the user how to install a set."""

import shlex
from pathlib import Path

from jaxkiln.config.formats import REQUIREMENTS
from jaxkiln.wheels.environment import HASHED_REQUIREMENTS, lacks_nvidia
from jaxkiln.wheels.output_folder import written_text
from jaxkiln.wheels.requirements import CONSTRAINTS


def install_hint(folder: Path, index_url: str | None = None) -> str:
    """How to install the set whose requirements are in `folder`, by its lock if it has one."""
    pip = ("pip", "install", *(("--extra-index-url", index_url) if index_url else ()))
    lock, lines = written_text(folder / HASHED_REQUIREMENTS), []
    install: tuple[str, ...] = ("-r", str(folder / REQUIREMENTS))
    if lock and lacks_nvidia(lock):
        lines.append("The lock has none of NVIDIA's packages, since the test did not use them.")
    elif lock:
        install = ("--require-hashes", "-r", str(folder / HASHED_REQUIREMENTS))
    lines.append(f"To install: {shlex.join((*pip, *install))}")
    if written_text(constraints := folder / CONSTRAINTS):
        add = shlex.join((*pip, "-c", str(constraints)))
        lines.append(f"To add a package and keep the set: {add} PACKAGE")
    return "\n".join(lines)

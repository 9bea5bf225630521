"""Picking the wheels that we asked for out of whatever upstream's scripts left."""

from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from jaxkiln.model.common import Python
from jaxkiln.model.plan import WheelSpec
from jaxkiln.util.errors import InputError, StepError


def clear_the_way(tree: Path) -> None:
    """See that no wheel from an earlier build can find its way into this one."""
    if strays := sorted(tree.glob("dist/*.whl")):
        raise InputError(
            "wheels-in-work-tree",
            f"Bazel would take {strays[0]} for a dependency of the build.",
            remedy=f"move the wheels out of {tree / 'dist'}.",
        )
    # build.py copies from here by a glob. Bazel packs again whatever is missing.
    for stale in tree.glob("bazel-bin/jaxlib/tools/dist/*.whl"):
        with suppress(PermissionError):
            stale.unlink()


def pick(folder: Path, spec: WheelSpec, python: Python, log: Path) -> Path:
    """An exit code of 0 from build.py does not mean that there is a wheel."""
    present = sorted(folder.glob("*.whl"))
    matching = [wheel for wheel in present if _matches(wheel, spec, python)]
    if len(matching) != 1:
        raise StepError(
            "wheel-missing",
            f"The build ended without an error, but made {'more than one' if matching else 'no'} "
            f"{spec.name} {spec.version} wheel for Python {python.version}. "
            f"It left: {', '.join(wheel.name for wheel in present) or 'nothing'}.",
            remedy=f"read the end of {log}, and look for a patch or a .bazelrc of yours that "
            "changes the wheel's version.",
            details={"log": str(log)},
        )
    return matching[0]


def _matches(wheel: Path, spec: WheelSpec, python: Python) -> bool:
    try:
        name, version, _, tags = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        return False
    interpreters = ("py3", "cp{}{}".format(*python.numbers))
    fits = any(
        t.interpreter in interpreters and t.abi in ("none", "abi3", python.abi) for t in tags
    )
    return name == spec.name and Version(version.public) == Version(spec.version) and fits

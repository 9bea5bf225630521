"""The set in a folder: by its manifest, or, for a published TensorFlow, by its one wheel."""

import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

import jaxkiln
from jaxkiln.config.formats import MANIFEST, read_manifest
from jaxkiln.model.common import Cuda
from jaxkiln.model.manifest import Manifest, Wheel
from jaxkiln.util.errors import InputError
from jaxkiln.util.files import sha256_of
from jaxkiln.wheels.label import declared_requirements


def describe_set(folder: Path) -> Manifest:
    wheels = [] if (folder / MANIFEST).exists() else list(folder.glob("tensorflow*.whl"))
    return _of_published(wheels[0]) if len(wheels) == 1 else read_manifest(folder)


def _of_published(file: Path) -> Manifest:
    try:
        name, version, _, tags = parse_wheel_filename(file.name)
        tag = next(tag for tag in tags if tag.interpreter.startswith("cp3"))
    except (InvalidWheelFilename, StopIteration):
        problem = f"{file} is not named as a wheel of TensorFlow is."
        raise InputError("bad-wheel", problem, remedy="give it back its own name.") from None
    # The CPU wheel has the extra too, with nothing in it to use those packages.
    lines = [] if name.endswith("-cpu") else declared_requirements(file)
    runtime = [
        f"{r.name}{r.specifier}" for r in map(Requirement, lines) if r.name.startswith("nvidia")
    ]
    major = re.search(r"-cu(\d+)", " ".join(runtime))
    return Manifest(
        jaxkiln=jaxkiln.__version__,
        profile="published",
        project="tensorflow",
        source=None,
        source_archive=None,
        commit=None,
        version=version.base_version,
        era=None,
        xla=None,
        python=f"3.{tag.interpreter[3:]}",
        interpreter=None,
        platform=tag.platform,
        cuda=Cuda(major[1]) if major else None,
        compiler=None,
        bazel=None,
        native_key="",
        patches=(),
        wheels=(Wheel(file.name, sha256_of(file), "prebuilt", name, str(version)),),
        constraints=(),
        cuda_runtime=tuple(runtime),
    )

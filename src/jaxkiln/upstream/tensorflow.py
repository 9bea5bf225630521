"""What a TensorFlow tree says about its build, and what upstream has tested it with."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from jaxkiln.model.checkout import Checkout, CudaDefaults, Era, Feature
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Compiler, Cuda, Python
from jaxkiln.model.table_rows import Tested
from jaxkiln.model.versions import numbers, series_of, starts_with
from jaxkiln.upstream import checkout, xla_pin
from jaxkiln.upstream.bazelrc import cuda_defaults
from jaxkiln.util.errors import InputError

_PACKAGE = "tensorflow/tools/pip_package"
_VERSION_FILES = ("tensorflow/tf_version.bzl", f"{_PACKAGE}/setup.py", "tensorflow/tensorflow.bzl")
FILES = (
    *_VERSION_FILES,
    f"{_PACKAGE}/BUILD",
    "configure.py",
    ".bazelrc",
    ".bazelversion",
    "WORKSPACE",
)
# configure's own default is 3.5,7.0, and CUDA 12 has dropped 3.5.
_DEFAULT_COMPUTE = ("sm_60", "sm_70", "sm_80", "sm_89", "compute_90")
_FIRST_SERIES_WITH = {
    Feature.CLANG_FLAG: (2, 13),
    Feature.HERMETIC_PYTHON: (2, 14),
    Feature.HERMETIC_CLANG: (2, 21),
}
_MSVC_YEARS = {14: "2015", 15: "2017", 16: "2019", 17: "2022"}


def describe(files: Mapping[str, str], paths: Collection[str]) -> Checkout:
    """Describe a TensorFlow tree from the text of its FILES and the list of all its paths."""
    pattern = re.compile(r"^(?:TF)?_?VERSION\s*=\s*[\"'](\d+\.\d+\.\d+[\w.-]*)", re.MULTILINE)
    found = next(filter(None, (pattern.search(files.get(f, "")) for f in _VERSION_FILES)), None)
    if not (version := found and _parsed(found[1])) or "configure" not in paths:
        raise InputError(
            "not-a-tensorflow-tree",
            "That revision has no configure script, or no version of TensorFlow in it.",
            remedy="check that --source is a TensorFlow repository, and --ref one of its commits.",
        )
    script = files.get("configure.py", "")
    era = Era.TF_PACKAGER if script else Era.TF_SCRIPT
    if re.search(r"name\s*=\s*\"wheel\"", files.get(f"{_PACKAGE}/BUILD", "")):
        era = Era.TF_HERMETIC if "HERMETIC_CUDA_VERSION" in script else Era.TF_WHEEL
    pythons = checkout.hermetic_pythons(paths)
    features = {
        Feature.HERMETIC_PYTHON: bool(pythons),
        Feature.CLANG_FLAG: "TF_NEED_CLANG" in script,
        Feature.HERMETIC_CLANG: checkout.has_config(files.get(".bazelrc", ""), "clang_local"),
    }
    return replace(
        _of_version(version, era, features),
        bazel=checkout.bazel_version(files),
        pythons=pythons,
        defaults=cuda_defaults(files.get(".bazelrc", "")) if era is Era.TF_HERMETIC else (),
        cuda_rules=xla_pin.read_cuda_rules(files),
    )


def known_release(tested: Sequence[Tested], ref: str) -> Checkout | None:
    """Describe a tag, version or release branch without its tree, if the table has its series."""
    version = _parsed(re.sub(r"^r(\d+\.\d+)$", r"\1.0", ref))
    if version is None or not any(row.series == series_of(version.base_version) for row in tested):
        return None
    series = version.release[:2]
    eras = {(2, 18): Era.TF_HERMETIC, (2, 17): Era.TF_WHEEL, (1, 4): Era.TF_PACKAGER}
    era = next((era for first, era in eras.items() if series >= first), Era.TF_SCRIPT)
    features = {feature: series >= first for feature, first in _FIRST_SERIES_WITH.items()}
    return _of_version(version, era, features)


def tested_row(tested: Sequence[Tested], described: Checkout) -> Tested | None:
    """Upstream's tested configuration for this release series, if it lists one."""
    return next((row for row in tested if row.series == series_of(described.version)), None)


def with_tested_defaults(described: Checkout, row: Tested | None) -> Checkout:
    """Fill in the settings that the tree does not state from the tested configuration."""
    stated = next(iter(described.defaults), CudaDefaults())
    bazel, cudnn = (row.bazel, row.cudnn) if row else (None, None)
    defaults = replace(
        stated, cudnn=stated.cudnn or cudnn, compute=stated.compute or _DEFAULT_COMPUTE
    )
    return replace(
        described,
        bazel=described.bazel or bazel,
        defaults=(defaults, *described.defaults[1:]),
    )


def check_tested(
    described: Checkout,
    row: Tested | None,
    python: Python,
    cuda: Cuda | None,
    compiler: Compiler | None,
) -> Iterator[Finding]:
    """Warn where Python, CUDA, cuDNN or the compiler differs from the tested configuration."""
    if row is None:
        notice = f"Upstream lists no tested configuration of {described.title} for this system."
        yield Finding("untested-configuration", "note", notice, "")
        return

    if row.unread:
        notice = (
            f"jaxkiln's tables have TensorFlow {row.series} from its wheels alone (unread: "
            f"{', '.join(row.unread)}). Without its source, a plan assumes Bazel {row.bazel}."
        )
        yield Finding("untested-configuration", "note", notice, "")
    verb = "was published for" if row.unread else "was tested with"

    def untested(name: str, used: str, tested: str, remedy: str) -> Finding:
        notice = f"TensorFlow {row.series} {verb} {name} {tested}, and this is {used}."
        return Finding("untested-configuration", "warning", notice, f"if it fails, {remedy}.")

    if python.version not in (*row.python, *described.pythons):
        yield untested(
            "Python", python.version, ", ".join(row.python), f"pass --python={row.python[-1]}"
        )
    if cuda and row.cuda and cuda.series != row.cuda:
        yield untested("CUDA", cuda.series, row.cuda, f"pass --cuda={row.cuda}")
    if cuda and cuda.cudnn and row.cudnn and not starts_with(cuda.cudnn, row.cudnn):
        yield untested("cuDNN", cuda.cudnn, row.cudnn, f"pass --cudnn={row.cudnn}")
    version = numbers(compiler.version) if compiler else ()
    if compiler and version and row.compiler and row.compiler_version:
        major = _MSVC_YEARS.get(version[0], "") if compiler.family == "msvc" else str(version[0])
        if compiler.family != row.compiler or not starts_with(row.compiler_version, major):
            used = f"{compiler.family} {major or compiler.version}"
            yield untested(row.compiler, used, row.compiler_version, "install that one")


def _parsed(text: str) -> Version | None:
    try:
        return version if len((version := Version(text)).release) == 3 else None
    except InvalidVersion:
        return None


def _of_version(version: Version, era: Era, features: Mapping[Feature, bool]) -> Checkout:
    return Checkout(
        version=version.base_version,
        jaxlib_version=str(version),
        min_jaxlib=str(version),
        era=era,
        features=frozenset(feature for feature, has in features.items() if has),
        project="tensorflow",
    )

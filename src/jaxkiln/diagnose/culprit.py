"""Reading from an error line what is missing, and whose file failed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jaxkiln.diagnose.matching import package_of
from jaxkiln.diagnose.reading import quoted
from jaxkiln.diagnose.rules import Lack
from jaxkiln.model.kinds import TITLES, repository_of
from jaxkiln.model.patch import Patch, PatchResult, PatchState

PatchFiles = Patch | PatchResult
Owner = Literal["patch", "jax", "xla", "tensorflow", "dependency", "python-package"]

# Where each message has the name, with all its quotes made `'`. The first match counts.
_NAMES: dict[Lack, tuple[str, ...]] = {
    "header": (
        r"'([^']+)' file not found",
        r"error: ([^\s:]+): No such file",
        r"(?:include|source) file:? '([^']+)'",
        r"Could not find any (\S+) ",
    ),
    "symbol": (
        r"(?:undefined reference to|undeclared identifier|unknown type name|named|identifier"
        r"|undeclared function|declaration of function|external symbol) '([^']+)'",
        r"(?:undefined (?:hidden )?symbol|Symbol not found|external symbol):? ([^\s,'][^,']*?)"
        r"(?:, version| \(| referenced|'|$)",
        r"symbol not found in flat namespace '?([\w$]+)",
        r"'([^']+)'(?: was not declared| does not name| is not a member| has not been| undeclared"
        r"| in namespace|: undeclared|: identifier not|: is not a member|, referenced from)",
        r"symbol:? ([\w@.]+),? (?:version|not)",
    ),
    "library": (
        r"([\w.+-]+): cannot open shared object",
        r"(?:Library not loaded:|Error loading shared library) '?([^\s':]+)",
        r"(?:cannot find|unable to find library|library not found for) (-l[\w.+:-]*\w)",
        r"(?:library|input file|open file|module) '([^']+)'",
        r"Unable to load (?:the )?(\w+)",
        r"\b(lib[\w+-]+\.so[.\d]*\b|[\w-]+\.dll)",
    ),
    "command": (
        r"command not found: (\S+)",
        r"([^\s:']+)'?: (?:command )?not found",
        r"'([^']+)' is not recognized",
        r"(?:execvp\(|Cannot run program '|Command '|cannot execute ')([^,']+)",
        r"env: '?([^\s:']+)",
        r"([^\s:]+): bad interpreter",
        r"No such file or directory: '([^']+)'",
    ),
    "module": (r"No module named '?([\w.]*\w)", r"requires package '([^']+)'"),
    "attribute": (
        r"'([\w.]+)' (?:object )?has no attribute '(\w+)'",
        r"cannot import name '?(\w+)",
        r"Error: ([\w.]+) (?:was removed|is deprecated)",
    ),
    "target": (
        r"(?:no such (?:package|target)|missing input file|cannot load|visible as) '([^']+)'",
        r"[Rr]epository '([^']+)'",
        r"package for (\S+):",
    ),
    "file": (r"No such file or directory: '([^']+)'", r"([^\s:']+)'?[:;] No such file"),
    "package": (
        r"(?:found for|satisfies the requirement|locate package|wheel for|version of) (\S+)",
        r"Because (\S+) was not found",
    ),
}
_QUOTES = str.maketrans('`"\u2018\u2019', "''''")
_LOOKED_AT = 2000  # characters of a line, which bounds the time that the patterns take
_PATH = r"(?:^|[\s'])((?:[A-Za-z]:)?[\w./+~@-]+"
# A place in a source file or in a BUILD file, as compilers and Bazel give it.
_PLACE = re.compile(_PATH + r"(?:\.[A-Za-z+]{1,6}|/BUILD|/WORKSPACE))(?::\d+[:,]|\(\d+[,)]|:\(\.)")
_COMPILED = re.compile(r"Compiling (\S+) (?:\[for \w+\] )?failed")
_EXTERNAL = re.compile(r".*\bexternal/([^/]+)/(.+)")
_TOP_FOLDER = re.compile(r"(?<![^/])(?:jaxlib|jax_plugins|jax(?=/_src/)|xla|tensorflow)(?=/)")
_PROJECTS: dict[str, Owner] = {
    **dict.fromkeys(("jax", "jaxlib", "jax_plugins"), "jax"),
    **dict.fromkeys(("xla", "local_xla", "tsl", "local_tsl"), "xla"),
    **dict.fromkeys(("tensorflow", "org_tensorflow"), "tensorflow"),
}
# Repositories that hold a toolkit or a compiler, and no source that a patch should change.
_TOOLKITS = re.compile(
    r"local_config_|cuda_|llvm\d*_(?:linux|darwin)|sysroot|python_|pypi|bazel_tools"
)


@dataclass(frozen=True)
class Culprit:
    """The file that failed. `repository` is its project, Bazel repository or Python package."""

    file: str
    owner: Owner
    repository: str
    patches: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        if self.owner == "patch":
            whose = f"which you change in {', '.join(self.patches)}: look there first"
        elif self.owner == "dependency":
            folder = f"patches/external/{self.repository}/"
            whose = f"a file of the dependency {self.repository}; a patch for it goes in {folder}"
        elif self.owner == "python-package":
            whose = f"a file of the Python package {self.repository}"
        else:
            whose = f"a file of {TITLES[self.owner]}"
        return f"The error is in {self.file}, {whose}."


def find_missing(lack: Lack, line: str) -> str | None:
    """The name of the header, symbol or other thing that the line reports as missing."""
    line = quoted(line).translate(_QUOTES)
    found = next(filter(None, (re.search(pattern, line) for pattern in _NAMES[lack])), None)
    return ".".join(found.groups()) if found else None


def find_culprit(
    line: str, raising_file: str, action: str, patches: Sequence[PatchFiles]
) -> Culprit | None:
    """Whose file the error `line` is in.

    If the line names no file, or only one of the system's, the file that raised the exception
    counts, or else the one in Bazel's report of the failed `action`.
    """
    line, action = (text[:_LOOKED_AT].replace("\\", "/") for text in (line, action))
    place = _PLACE.search(line)
    paths = [place[1] if place else "", raising_file]
    if (build_file := _PLACE.search(action)) and (compiled := _COMPILED.search(action)):
        external = _EXTERNAL.match(build_file[1])
        paths.append(f"external/{external[1]}/{compiled[1]}" if external else compiled[1])
    for path in filter(None, paths):
        if culprit := _with_patches(path, patches) or _owner_of(path):
            return culprit
    return None


def _owner_of(path: str) -> Culprit | None:
    if external := _EXTERNAL.match(path):
        # Bzlmod's names are like `gloo+` and `xla++extension+gloo`, with ~ before Bazel 8.
        names = [name for name in re.split(r"[+~]", external[1]) if name[:1].isalpha()]
        if not names or _TOOLKITS.match(name := names[-1]):
            return None
        if project := _PROJECTS.get(name):
            return Culprit(external[2], project, project)
        return Culprit(external[2], "dependency", name)
    if package := package_of(path):
        file, project = path.rpartition("-packages/")[2], _PROJECTS.get(package)
        return Culprit(file, project or "python-package", project or package)
    # A clone may itself be called xla or tensorflow, so the last such folder is the likeliest.
    starts = [found.start() for found in _TOP_FOLDER.finditer(path)]
    if not starts or path.startswith("/usr/"):
        return None
    is_relative = not re.match(r"/|\w:|bazel-out/", path)
    file = path[starts[0 if is_relative else -1] :]
    project = _PROJECTS[file.partition("/")[0]]
    return Culprit(file, project, project)


def _with_patches(path: str, patches: Sequence[PatchFiles]) -> Culprit | None:
    known = _owner_of(path)
    changing = [
        (patch, file)
        for patch in patches
        if isinstance(patch, Patch) or patch.state is PatchState.APPLIED
        for file in patch.files
        if (known and known.file == file and known.repository == _repository(patch))
        or (not known and "/" in file and f"/{path}".endswith(f"/{file}"))
    ]
    if not changing:
        return None
    first, file = changing[0]
    return Culprit(file, "patch", _repository(first), tuple(patch.name for patch, _ in changing))


def _repository(patch: PatchFiles) -> str:
    return repository_of(patch.project) or patch.project

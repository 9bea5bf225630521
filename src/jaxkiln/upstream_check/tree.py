"""A JAX tree as the checks read it: its build script, rc files, build settings and XLA rule."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from jaxkiln.upstream_check.build_py import CommandLine

_WORKSPACE_FILES = r"WORKSPACE(\.bazel)?|third_party/xla/\w+\.bzl"


@dataclass
class Tree:
    paths: Collection[str]
    read: Callable[[str], str]  # empty for a file that the tree does not have

    @cached_property
    def build_py(self) -> str:
        return self.read("build/build.py")

    @cached_property
    def command_line(self) -> CommandLine:
        found = (re.fullmatch(r"build/tools/(\w+)\.py", path) for path in self.paths)
        return CommandLine(self.build_py, {name[1]: self.read(name[0]) for name in found if name})

    def configs(self, extra_files: Sequence[str] = ()) -> dict[str, list[str]]:
        """The build options under each config's name. Those that always hold are under ""."""
        configs: dict[str, list[str]] = {"": []}
        for file in (".bazelrc", *extra_files):
            for head, *options in self._rc_lines(file, frozenset()):
                command, _, name = head.partition(":")
                if command in ("always", "common", "build", "run"):
                    configs.setdefault(name, []).extend(options)
        return configs

    def _rc_lines(self, file: str, importers: frozenset[str]) -> Iterator[list[str]]:
        text = _without_comments(self.read(file)).replace("\\\n", " ")
        for words in map(str.split, text.replace("--config ", "--config=").splitlines()):
            if words[:1] in (["import"], ["try-import"]):
                if (imported := words[-1].removeprefix("%workspace%/")) not in importers:
                    yield from self._rc_lines(imported, importers | {file})
            elif words:
                yield words

    def has_setting(self, label: str) -> bool:
        package, _, name = label.removeprefix("//").partition(":")
        files = (f"{package}/{file}".lstrip("/") for file in ("BUILD.bazel", "BUILD"))
        for node in ast.walk(ast.parse(next(filter(None, map(self.read, files)), ""))):
            if isinstance(node, ast.Call):
                given = {word.arg: ast.unparse(word.value) for word in node.keywords}
                if given.get("name") == repr(name) and "build_setting_default" in given:
                    return True
        return False

    @cached_property
    def uses_bzlmod(self) -> bool:
        is_on = not re.match(r"\s*[0-6]\.", self.read(".bazelversion"))  # the default from Bazel 7
        for option in expanded(self.configs(), ["--config="]):
            if switch := re.fullmatch(r"--(no)?enable_bzlmod(?:=(\w+))?", option):
                is_on = not switch[1] and switch[2] not in ("false", "no", "0")
        return is_on and "MODULE.bazel" in self.paths

    @cached_property
    def xla_files(self) -> str:
        """The text of the files in which Bazel finds XLA."""
        pattern = r"MODULE\.bazel" if self.uses_bzlmod else _WORKSPACE_FILES
        texts = (self.read(path) for path in self.paths if re.fullmatch(pattern, path))
        return _without_comments("\n".join(texts))

    @cached_property
    def xla_rule(self) -> str:
        """The arguments of the rule that downloads XLA, and the constants that they name."""
        for call in re.finditer(r"archive\w*(?=\()", self.xla_files):
            rest = self.xla_files[call.end() :]
            depths = accumulate((char == "(") - (char == ")") for char in rest)
            rule = rest[: next((n for n, depth in enumerate(depths) if not depth), len(rest))]
            if re.search(r"""name\s*=\s*["']xla["']""", rule):
                constants = re.finditer(r"(?m)^(\w+)\s*=\s*(\[[^]]*\]|.*)", self.xla_files)
                return "\n".join([rule, *(each[2] for each in constants if each[1] in rule)])
        return ""


def expanded(configs: dict[str, list[str]], options: Sequence[str]) -> Iterator[str]:
    """The options, each `--config` followed by what it stands for."""
    for option in options:
        yield option
        if option.startswith("--config="):
            name = option.removeprefix("--config=")
            yield from expanded(configs | {name: []}, configs.get(name, []))


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text)

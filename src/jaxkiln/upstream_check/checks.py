"""Comparing what jaxkiln read and planned with the JAX tree itself."""

import ast
import base64
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from jaxkiln.model.checkout import Checkout, XlaArchive
from jaxkiln.model.plan import Plan
from jaxkiln.model.table_rows import Release
from jaxkiln.upstream_check.build_py import CommandLine

_WORKSPACE_FILES = r"WORKSPACE(\.bazel)?|third_party/xla/\w+\.bzl"


@dataclass
class Tree:
    """A JAX tree, read independently of jaxkiln.upstream so that the two can be compared."""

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
        """The build options by config name. Those that always apply are under the empty name."""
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
        """Whether the label names a Bazel build setting in the tree."""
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


class Problem(NamedTuple):
    check: str
    text: str


def expanded(configs: dict[str, list[str]], options: Sequence[str]) -> Iterator[str]:
    """The options, with each `--config` followed by the options that it expands to."""
    for option in options:
        yield option
        if option.startswith("--config="):
            name = option.removeprefix("--config=")
            yield from expanded(configs | {name: []}, configs.get(name, []))


def check_table(row: Release, commit: str, checkout: Checkout) -> Iterator[Problem]:
    """Check a row of jax-releases.toml against the tag's commit and tree."""
    if row.commit not in (None, commit):
        yield Problem("table", f"jax-releases.toml has this tag at {row.commit}, not {commit}")
        return
    not_in_row = {"build_requires", "unread"}
    if unread := row.checkout.unread:
        not_in_row |= {*unread.fields, "cuda_rules", "rocm_tag"}
    if row.checkout.cuda_rules == row.checkout.xla and checkout.cuda_rules is None:
        not_in_row.add("cuda_rules")  # XLA pins them, so neither the row nor the tree does
    for name in (field.name for field in fields(Checkout) if field.name not in not_in_row):
        listed, read = (_as_set(name, getattr(each, name)) for each in (row.checkout, checkout))
        if listed != read:
            only_listed, only_read = _listed(listed - read), _listed(read - listed)
            text = f"{name}: jax-releases.toml has {only_listed} where the tree gives {only_read}"
            yield Problem("table", text)


def check_era(checkout: Checkout, tree: Tree) -> Iterator[Problem]:
    """Check the detected era against build.py's argument parser."""
    if checkout.era != (era := tree.command_line.era):
        yield Problem("era", f"read as {checkout.era}, but build.py's parser is that of {era}")


def check_pin(xla: XlaArchive, tree: Tree) -> Iterator[Problem]:
    """Check the XLA commit, hash, URLs and prefix that were read against the tree's rule."""
    commit, rule = xla.pin.commit, tree.xla_rule
    if xla.is_module != tree.uses_bzlmod:
        state, source = ("on", "WORKSPACE") if tree.uses_bzlmod else ("off", "MODULE.bazel")
        yield Problem("pin", f"bzlmod is {state}, but the pin is read from {source}")
    if (commits := set(re.findall(r"\b[0-9a-f]{40}\b", rule))) != {commit}:
        yield Problem("pin", f"the commit is read as {commit}; the tree has {_listed(commits)}")
    hashes = set(re.findall(r"\b[0-9a-f]{64}\b", rule))
    hashes |= {base64.b64decode(text).hex() for text in re.findall(r"sha256-([\w+/]{43}=)", rule)}
    if hashes != {xla.pin.sha256}:
        read = xla.pin.sha256
        yield Problem("pin", f"the sha256 is read as {read}; the tree has {_listed(hashes)}")
    if not xla.urls or not all(commit in url for url in xla.urls):
        yield Problem("pin", f"each URL must contain the commit; found {_listed(xla.urls)}")
    for url in xla.urls:
        if xla.strip_prefix not in (folders := _top_folders(url, commit)):
            text = f"read as {xla.strip_prefix}, but {url} unpacks to {' or '.join(folders)}"
            yield Problem("prefix", text)


def check_own_patches(xla: XlaArchive, tree: Tree) -> Iterator[Problem]:
    """Check the list and -p level of JAX's XLA patches against the tree's rule."""
    labels = re.findall(r"""//([\w./-]*):([^"']+\.(?:patch|diff))["']""", tree.xla_rule)
    listed = tuple(f"{package}/{name}".lstrip("/") for package, name in labels)
    if xla.patches != listed:
        read, has = (", ".join(paths) or "none" for paths in (xla.patches, listed))
        yield Problem("own-patches", f"read as {read}; the tree lists {has}")
    given = re.search(r"""(?:["']-p|--strip=|patch_strip\s*=\s*)(\d+)""", tree.xla_rule)
    strip = int(given[1]) if given else int("patch_file" in tree.xla_rule)  # JAX's rule has -p1
    if xla.patches and xla.patch_strip != strip:
        yield Problem(
            "own-patches", f"applied with -p{xla.patch_strip}, and by Bazel with -p{strip}"
        )
    for path in xla.patches:
        if path not in tree.paths:
            yield Problem("own-patches", f"{path} is not in the tree")


def check_plan(plan: Plan, tree: Tree) -> Iterator[Problem]:
    """Check that the tree has every flag, config and setting that the plan uses."""
    assert plan.compile
    arguments = plan.compile.build.argv[2:]  # after the interpreter and build.py
    options, startup = (_passed(arguments, f"--bazel_{k}options") for k in ("", "startup_"))
    yield from _check_arguments(arguments, tree)

    rc_files = _values(startup, "--bazelrc")
    yield from (Problem("config", f"there is no {f}") for f in rc_files if f not in tree.paths)
    configs = tree.configs(rc_files)
    for name in _values([*expanded(configs, [*_gpu_configs(plan, tree), *options])], "--config"):
        if name not in configs:
            yield Problem("config", f"no rc file defines --config={name}")

    for option in options:
        if (label := re.match(r"--(?:no)?(//[^=]+)", option)) and not tree.has_setting(label[1]):
            yield Problem("setting", f"{label[1]} is not a build setting")

    override = "--override_module" if tree.uses_bzlmod else "--override_repository"
    if any(p.project == "xla" for p in plan.patches) and not _values(options, f"{override}=xla"):
        yield Problem("override", f"without {override}=xla, Bazel ignores the patched XLA")


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text)


def _as_set(name: str, value: object) -> set[str]:
    if isinstance(value, XlaArchive):
        value = value.pin if name == "xla" else value.pin.commit
    return set(map(str, value if isinstance(value, tuple | frozenset) else filter(None, [value])))


def _top_folders(url: str, commit: str) -> list[str]:
    """The possible top folders of an archive. One not on GitHub may copy either GitHub form."""
    found = re.search(r"([^/]+)/([^/]+)/(archive|tarball|zipball)/", url)
    owner, name, kind = found.groups() if found else ("openxla", "xla", None)
    plain, from_api = f"{name}-{commit}", f"{owner}-{name}-{commit[:7]}"
    if kind is None:
        return [plain, from_api]
    return [plain if kind == "archive" else from_api]


def _check_arguments(arguments: Sequence[str], tree: Tree) -> Iterator[Problem]:
    subcommand = "" if arguments[0].startswith("-") else arguments[0]
    words = arguments[1:] if subcommand else arguments
    if (flags := tree.command_line.flags.get(subcommand)) is None:
        yield Problem("flag", f"build.py has no subcommand {subcommand}")
        return
    for name, has_value, value in (word.partition("=") for word in words):
        if (flag := flags.get(name)) is None:
            yield Problem("flag", f"build.py has no {name}")
        elif not flag.takes_value if has_value else flag.needs_value:
            yield Problem("flag", f"{name} {'takes no' if has_value else 'needs a'} value")
        elif has_value and flag.choices and value not in flag.choices:
            yield Problem("flag", f"{name} takes {_listed(flag.choices)}, not {value}")
    for wheels in _values(arguments, "--wheels"):
        for wheel in sorted(set(wheels.split(",")) - tree.command_line.wheels):
            yield Problem("wheel", f"build.py has no wheel {wheel}")


def _gpu_configs(plan: Plan, tree: Tree) -> Iterator[str]:
    """What build.py itself adds for the GPU that the plan asks for."""
    if plan.rocm and re.search(r"--config=rocm\b", tree.build_py):
        yield "--config=rocm"
    if plan.cuda and (found := re.search(r"--config=cuda\b(\{)?", tree.build_py)):
        yield f"--config=cuda{plan.cuda.major if found[1] else ''}"


def _values(options: Sequence[str], name: str) -> list[str]:
    return [each.removeprefix(f"{name}=") for each in options if each.startswith(f"{name}=")]


def _passed(arguments: Sequence[str], flag: str) -> list[str]:
    """The options that build.py hands to Bazel, unquoted."""
    return [word for value in _values(arguments, flag) for word in shlex.split(value)]


def _listed(items: Sequence[str] | set[str]) -> str:
    return ", ".join(sorted(items)) or "none"

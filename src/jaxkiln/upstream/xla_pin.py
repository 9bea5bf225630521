"""Reading the pins of XLA and the CUDA rules out of a JAX tree's Starlark, without running it."""

import ast
import base64
import binascii
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from jaxkiln.model.checkout import XlaArchive, XlaPin
from jaxkiln.upstream.bazelrc import enables_bzlmod

MODULE_FILE = "MODULE.bazel"
_WORKSPACE_FILES = (
    "third_party/xla/revision.bzl",
    "third_party/xla/workspace.bzl",
    "WORKSPACE",
    "WORKSPACE.bazel",
)
FILES = (*_WORKSPACE_FILES, MODULE_FILE, ".bazelrc", ".bazelversion")
_REPOSITORIES = {"xla": "openxla/xla", "org_tensorflow": "tensorflow/tensorflow"}
_RULES = {"rules_ml_toolchain": "google-ml-infra/rules_ml_toolchain"}
_Value = str | list[str] | None


def read_xla(files: Mapping[str, str], options: Sequence[str] = ()) -> XlaArchive | None:
    """The XLA archive that Bazel uses, given the tree's .bazelrc and those options."""
    archive, names = _find(_sources(files, options), _REPOSITORIES)
    if archive or (commit := _safe_commit(names.get("XLA_COMMIT"))) is None:
        return archive
    return XlaArchive(XlaPin(_REPOSITORIES["xla"], commit, _string(names.get("XLA_SHA256"))), "xla")


def read_cuda_rules(files: Mapping[str, str], options: Sequence[str] = ()) -> XlaArchive | None:
    """The archive whose lists decide which CUDA Bazel can download. None if that is unclear."""
    sources = _sources(files, options)
    text = "".join(sources)
    if re.search(r"\bcud(a|nn)_json_dict\s*=", text):  # the tree passes lists of its own
        return None
    loaded_from = re.search(r'"@(\w+)//[^"]*cuda_json_init_repository\.bzl"', text)
    rules = _find(sources, _RULES)[0]
    if loaded_from:
        return rules if loaded_from[1] in _RULES else read_xla(files, options)
    return rules or read_xla(files, options)


def calls_in(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each call of a plain function in a Starlark file, with its keywords that are strings."""
    for node in _calls_and_assignments(text):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            values = ((word.arg, _string(_evaluate(word.value, {}))) for word in node.keywords)
            yield node.func.id, {name: value for name, value in values if name and value}


def _sources(files: Mapping[str, str], options: Sequence[str]) -> list[str]:
    """The texts that Bazel reads. Of MODULE.bazel and WORKSPACE, one may have a stale pin."""
    major = re.search(r"^\s*(\d+)\.", files.get(".bazelversion", ""), re.MULTILINE)
    by_default = not major or int(major[1]) >= 7
    has_module = MODULE_FILE in files and enables_bzlmod(
        files.get(".bazelrc", ""), options, by_default=by_default
    )
    names = (MODULE_FILE, *_WORKSPACE_FILES) if has_module else _WORKSPACE_FILES
    return [files.get(name, "") for name in names]


def _find(
    sources: Sequence[str], repositories: Mapping[str, str]
) -> tuple[XlaArchive | None, Mapping[str, _Value]]:
    """The first archive under one of those Bazel names, and the files' constants."""
    nodes = [node for text in sources for node in _calls_and_assignments(text)]
    names = _constants(nodes)
    for node in nodes:
        if isinstance(node, ast.Call):
            given = {word.arg: _evaluate(word.value, names) for word in node.keywords if word.arg}
            if archive := _archive(given, names, repositories):
                return archive, names
    return None, names


@lru_cache(maxsize=16)
def _calls_and_assignments(text: str) -> tuple[ast.AST, ...]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return tuple(n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Call | ast.Assign))
    return ()


def _archive(
    given: Mapping[str, _Value], names: Mapping[str, _Value], repositories: Mapping[str, str]
) -> XlaArchive | None:
    name = _string(given.get("name") or given.get("module_name"))
    urls = _strings(given.get("urls") or given.get("url"))
    address = urls[-1] if urls else _string(given.get("remote"))
    if name is None or name not in repositories or not address:
        return None
    prefix = _string(given.get("strip_prefix"))
    in_address = re.search(r"\b[0-9a-f]{40}\b", f"{prefix} {address} {given.get('commit')}")
    commit = in_address[0] if in_address else _safe_commit(names.get(f"{name.upper()}_COMMIT"))
    if commit is None:
        return None
    github = re.search(r"github\.com/(?:repos/)?([^/]+/[^/]+?)(?:\.git)?(?:/|$)", address)
    sha256 = _string(given.get("sha256")) or _from_integrity(_string(given.get("integrity")))
    labels = _strings(given.get("patch_file") or given.get("patches"))
    return XlaArchive(
        pin=XlaPin(github[1] if github else repositories[name], commit, sha256),
        bazel_name=name,
        urls=urls,
        # Without a prefix Bazel drops no folder. For one that we cannot read, we drop the top one.
        strip_prefix=prefix if "strip_prefix" in given or not urls else "",
        patches=tuple(label.rpartition("//")[2].replace(":", "/").lstrip("/") for label in labels),
        patch_strip=_patch_strip(given),
        has_patch_commands=given.get("patch_cmds", []) != [],
        is_module="module_name" in given,
    )


def _patch_strip(given: Mapping[str, _Value]) -> int:
    """The patches' -p level. It defaults to 1 in JAX's rule (`patch_file`), and 0 in Bazel's."""
    arguments = " ".join(_strings(given.get("patch_args")))
    number = re.search(r"-p(\d+)", f"{arguments} -p{given.get('patch_strip')}")
    return int(number[1]) if number else int("patches" not in given)


def _constants(nodes: Iterable[ast.AST]) -> dict[str, _Value]:
    names: dict[str, _Value] = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            names.setdefault(node.targets[0].id, _evaluate(node.value, names))
    return names


def _evaluate(node: ast.expr, names: Mapping[str, _Value]) -> _Value:
    """The value of an expression made of strings, lists and names; None for anything else."""
    match node:
        case ast.Constant(value=str(value)):
            return value
        case ast.Constant(value=int(number)):
            return str(number)
        case ast.Subscript(value=whole, slice=ast.Slice(lower=lower, upper=upper, step=None)):
            with suppress(ValueError, TypeError):
                start, end = (ast.literal_eval(x) if x else None for x in (lower, upper))
                return (_evaluate(whole, names) or "")[start:end] or None
        case ast.Name(id=name):
            return names.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [text for item in items for text in _strings(_evaluate(item, names))]
        case ast.BinOp(left=left, op=operator, right=right):
            return _combine(_evaluate(left, names), operator, _evaluate(right, names))
        case ast.Call(func=ast.Attribute(value=template, attr="format")):
            positional = [_evaluate(argument, names) for argument in node.args]
            named = {word.arg or "": _evaluate(word.value, names) for word in node.keywords}
            if None not in (*positional, *named.values()):  # else the text would say "None"
                with suppress(LookupError, ValueError, AttributeError):
                    return (_string(_evaluate(template, names)) or "").format(*positional, **named)
        case ast.Call(func=ast.Name(id="tf_mirror_urls" | "Label" | "str"), args=[argument]):
            return _evaluate(argument, names)
    return None


def _combine(left: _Value, operator: ast.operator, right: _Value) -> _Value:
    match left, operator, right:
        case str(head), ast.Add(), str(tail):
            return head + tail
        case list(first), ast.Add(), list(second):
            return first + second
        case str(template), ast.Mod(), str() | list():
            with suppress(TypeError, ValueError):
                return template % _strings(right)
    return None


def _from_integrity(integrity: str | None) -> str | None:
    if integrity and integrity.startswith("sha256-"):
        with suppress(binascii.Error):
            return base64.b64decode(integrity.removeprefix("sha256-")).hex()
    return None


def _string(value: _Value) -> str | None:
    return value if isinstance(value, str) and value else None


def _safe_commit(value: _Value) -> str | None:
    """The value, if it is safe in a file name and as a git argument: not a path or an option."""
    return value if isinstance(value, str) and re.fullmatch(r"\w[\w.-]*", value) else None


def _strings(value: _Value) -> tuple[str, ...]:
    return tuple(filter(None, value if isinstance(value, list) else [value]))

"""Reading the hermetic CUDA and cuDNN versions out of Bazel's rules, without running them."""

import ast
from collections.abc import Iterable
from contextlib import suppress

from jaxkiln.model.checkout import HermeticLists

FILE_NAME = "cuda_redist_versions.bzl"


def read_lists(texts: Iterable[str]) -> HermeticLists | None:
    """From every copy of that file in one source. None if any is written in a way unknown here."""
    found: dict[str, list[str]] = {"CUDA_REDIST_JSON_DICT": [], "CUDNN_REDIST_JSON_DICT": []}
    for text in texts:
        statements = []
        with suppress(SyntaxError, ValueError):
            statements = ast.parse(text).body
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in found:
                    if (keys := _keys(value)) is None:
                        return None
                    found[name] += keys
    cuda, cudnn = (tuple(dict.fromkeys(keys)) for keys in found.values())
    return HermeticLists(cuda, cudnn) if cuda and cudnn else None


def _keys(value: ast.expr) -> list[str] | None:
    if isinstance(value, ast.Dict) and all(isinstance(key, ast.Constant) for key in value.keys):
        return [str(key.value) for key in value.keys if isinstance(key, ast.Constant)]
    return None

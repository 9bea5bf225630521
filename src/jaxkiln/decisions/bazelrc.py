"""Reading .bazelrc files: upstream's default CUDA settings, and a user's own options."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from jaxkiln.base.checkout import CudaDefaults

_LINE = re.compile(r"^(?:build|common):(\w+)\s+([^#\n]*)", re.MULTILINE)
_SETTING = re.compile(
    r"--config[= ](?P<config>\w+)"
    r"|(?:HERMETIC|TF)_(?P<name>CUDA_VERSION|CUDNN_VERSION|CUDA_COMPUTE_CAPABILITIES)"
    r"=[\"']?(?P<value>[\w.,]+)"
)


def cuda_defaults(bazelrc: str) -> tuple[CudaDefaults, ...]:
    configs: dict[str, list[str]] = defaultdict(list)
    for name, options in _LINE.findall(bazelrc):
        configs[name].append(options)
    majors = [int(name[4:]) for name in configs if re.fullmatch(r"cuda\d+", name)]
    return tuple(_defaults(configs, major) for major in majors) or (_defaults(configs, None),)


def build_options(bazelrc: str) -> list[str]:
    """The options that may reach a build, each joined to its value."""
    return [option for _, _, options in _build_lines(bazelrc) for option in options]


def enables_bzlmod(bazelrc: str, options: Sequence[str], *, by_default: bool) -> bool:
    """Whether a build with these rc lines and command-line options reads MODULE.bazel."""
    configs: dict[str, list[str]] = defaultdict(list)
    # Bazel reads all `common` lines before the `build` lines, whatever their order.
    for _, config, words in sorted(_build_lines(bazelrc), key=lambda x: x[0] in ("build", "run")):
        configs[config] += words

    def expanded(words: Sequence[str], seen: frozenset[str]) -> Iterator[str]:
        for word in words:
            if not word.startswith("--config="):
                yield word
            elif (name := word.removeprefix("--config=")) not in seen:
                yield from expanded(configs[name], seen | {name})

    is_on = by_default
    for option in expanded([*configs[""], *options], frozenset()):
        if match := re.fullmatch(r"--(no)?(?:experimental_)?enable_bzlmod(?:=(\w+))?", option):
            is_on = not match[1] and (match[2] or "").lower() not in ("0", "false", "no")
    return is_on


@lru_cache(maxsize=4)
def _build_lines(bazelrc: str) -> Sequence[tuple[str, str, Sequence[str]]]:
    """Each line's command, its config or "", and its options."""
    lines = []
    for line in bazelrc.replace("\\\n", " ").splitlines():
        try:
            start, *words = shlex.split(line, comments=True) or [""]
        except ValueError:
            start, *words = line.split()
        command, _, config = start.partition(":")
        options: list[str] = []
        for word in words:
            if word.startswith("-") or not options:
                options.append(word)
            else:
                options[-1] += f"={word}"
        if command in ("build", "common", "always", "run"):
            lines.append((command, config, options))
    return lines


def _defaults(configs: Mapping[str, Sequence[str]], major: int | None) -> CudaDefaults:
    found = dict(_expand(configs, f"cuda{major or ''}", frozenset()))
    compute = tuple(filter(None, found.get("CUDA_COMPUTE_CAPABILITIES", "").split(",")))
    return CudaDefaults(major, found.get("CUDA_VERSION"), found.get("CUDNN_VERSION"), compute)


def _expand(
    configs: Mapping[str, Sequence[str]], name: str, seen: frozenset[str]
) -> Iterator[tuple[str, str]]:
    for match in _SETTING.finditer(" ".join(configs.get(name, ()))):
        if match["name"]:
            yield match["name"], match["value"]
        elif match["config"] not in seen:
            yield from _expand(configs, match["config"], seen | {name})

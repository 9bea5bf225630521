"""Reading .bazelrc files: upstream's default CUDA settings, and a user's own options."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from jaxkiln.model.checkout import CudaDefaults

_LINE = re.compile(r"^(?:build|common):(\w+)\s+([^#\n]*)", re.MULTILINE)
_TAKES_OPTION = re.compile(r"--(?:\w*(?:c|cxx|conly|link)opt|host_jvm_args)")
_SETTING = re.compile(
    r"--config[= ](?P<config>\w+)"
    r"|(?:HERMETIC|TF)_(?P<name>CUDA_VERSION|CUDNN_VERSION|CUDA_COMPUTE_CAPABILITIES)"
    r"=[\"']?(?P<value>[\w.,]+)"
)


class RcOption(NamedTuple):
    """One option of an rc file, as `--name=value`. `config` is empty if it always applies."""

    command: str
    config: str
    option: str

    @property
    def reaches_build(self) -> bool:
        return self.command in ("build", "common", "always", "run")

    def line(self, option: str | None = None) -> str:
        """The option as an rc line. `option` replaces its text, for example to mask a secret."""
        start = f"{self.command}:{self.config}" if self.config else self.command
        return f"{start} {option or self.option}"


def cuda_defaults(bazelrc: str) -> tuple[CudaDefaults, ...]:
    """The default CUDA settings of each `cudaNN` config, or of `cuda` if there is none."""
    configs: dict[str, list[str]] = defaultdict(list)
    for name, options in _LINE.findall(bazelrc):
        configs[name].append(options)
    majors = [int(name[4:]) for name in configs if re.fullmatch(r"cuda\d+", name)]
    return tuple(_defaults(configs, major) for major in majors) or (_defaults(configs, None),)


def enables_bzlmod(bazelrc: str, options: Sequence[str], *, by_default: bool) -> bool:
    """Whether a build with these rc lines and command-line options reads MODULE.bazel."""
    configs: dict[str, list[str]] = defaultdict(list)
    # Bazel reads all `common` lines before the `build` lines, whatever their order.
    for each in sorted(rc_options(bazelrc), key=lambda x: x.command in ("build", "run")):
        if each.reaches_build:
            configs[each.config].append(each.option)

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
def rc_options(bazelrc: str) -> Sequence[RcOption]:
    """Parse an rc file's text into its options."""
    found = []
    for line in bazelrc.replace("\\\n", " ").splitlines():
        try:
            start, *words = shlex.split(line, comments=True) or [""]
        except ValueError:
            start, *words = line.split()
        command, _, config = start.partition(":")
        options: list[str] = []
        for word in words:
            last = options[-1] if options else "="
            if "=" not in last and (not word.startswith("-") or _TAKES_OPTION.fullmatch(last)):
                options[-1] += f"={word}"
            else:  # a stray word becomes the value of an option without a name
                options.append(word if word.startswith("-") else f"--={word}")
        found += [RcOption(command, config, option) for option in options]
    return found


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

"""Parsers for the values of settings. Each raises a ValueError that says what is expected."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

_URL = r"(?i)[a-z][a-z0-9+.-]*://|[\w.-]+@[\w.-]+:|[\w-]+(\.[\w-]+)+:"
_PYTHON = r"(?:python ?)?(3\.[0-9]{1,2})(?:\.[0-9]+)?(t|-ft)?"
_CAPABILITY = r"(sm_|compute_)?([1-9][0-9]?)\.?([0-9][af]?)"
# A name may have extra words, so the 8.6 of `H100 8.6` would be dropped. `A100 80 GB` is a name.
_CAPABILITY_IN_NAME = r"sm_|compute_|\d\.\d|(?<!\S)\d\d[af]?(?!\S| +gi?b)"
_PLATFORMS = ("linux-aarch64", "linux-x86_64", "darwin-arm64", "darwin-x86_64", "windows-amd64")
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "sbsa": "aarch64"}
# These decide the wheels' names. If the user sets them, build.py finds no wheel to copy.
_RESERVED_OPTIONS = r"ML_WHEEL_\w+|HERMETIC_PYTHON_VERSION"


def is_url(source: str) -> bool:
    return bool(re.match(_URL, source))


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text in quotes")
    line = value.strip()
    # `isprintable` would refuse no-break spaces, joined emoji and emoji newer than Python.
    if not line or any(unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp") for c in line):
        raise ValueError("it must be one line of text, and not empty")
    return line


def ref(value: object) -> str:
    name = text(value)
    is_odd = not name.isprintable() or re.search(r"[\s~^:?*\[\\]|\.\.|@\{", name)
    if len(name) > 255 or name.startswith("-") or is_odd:
        raise ValueError("it must be a tag, a branch, a commit id or a release version")
    return "latest" if name.lower() == "latest" else name


def commit(value: object) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}", name := text(value).lower()):
        raise ValueError("it must be a commit's full id, of 40 digits")
    return name


def path(value: object) -> Path:
    try:
        return _expanded(text(value)).resolve()
    except (OSError, RuntimeError):
        raise ValueError("it must be a path, and not a loop of links") from None


def _expanded(name: str) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:
        raise ValueError("no user has the home folder that it starts with") from None


def _address(value: object) -> str:
    """The text with any URL scheme in lower case, which git and Bazel require."""
    return re.sub(r"^[A-Za-z]+://", lambda scheme: scheme[0].lower(), text(value))


def profile_name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name := unicodedata.normalize("NFC", text(value))):
        raise ValueError("it must be the name of a file in configs/, without a folder or spaces")
    return re.sub(r"(?i)\.toml$", "", name)


def pypi_or_path(value: object) -> Literal["pypi"] | Path:
    return "pypi" if text(value).lower() == "pypi" else path(value)


def switch_or_text(value: object) -> Literal[True] | str:
    """For a flag that may be given with or without a value."""
    return True if value is True else text(value)


def source(value: object) -> str:
    location = _address(value)
    if location.startswith("-"):
        raise ValueError("it must be a git URL or the path of a repository")
    return location if is_url(location) else str(path(location))


def program(value: object) -> str:
    """A program: a bare name to find on PATH, or a path, made absolute with its links kept."""
    name = text(value)
    return name if Path(name).name == name else str(_expanded(name).absolute())


def version(value: object) -> str:
    number = text(value).lower().removeprefix("v")
    if not re.fullmatch(r"[0-9]{1,8}(\.[0-9]{1,8}){0,3}", number):
        raise ValueError(
            "it must be a version such as 12.4.0 for CUDA or 9.5.0 for cuDNN; the task "
            "`versions` lists them"
        )
    return ".".join(str(int(part)) for part in number.split("."))


def distro(value: object) -> str:
    """NVIDIA's tag, from `debian12`, `Debian 12` or `ubuntu-22.04`."""
    tag = re.sub(r"[\s._-]", "", text(value).lower())
    if not re.fullmatch(r"[a-z]+[0-9]{1,4}|wslubuntu", tag):
        raise ValueError("it must be a distribution and its version, such as debian12 or rhel9")
    return tag.replace("wslubuntu", "wsl-ubuntu")


def machine(value: object) -> str:
    name = text(value).lower()
    return one_of("x86_64", "aarch64")(_MACHINES.get(name, name))


def platform(value: object) -> str:
    """A platform that wheels can be made for."""
    name = text(value).lower().replace("macos", "darwin")
    name = {"aarch64": "linux-aarch64", "linux-arm64": "linux-aarch64"}.get(name, name)
    return one_of(*_PLATFORMS)(name)


def amdgpu_targets(value: object) -> tuple[str, ...]:
    listed = " ".join(map(str, value)) if isinstance(value, list) else value
    words = names(text(listed).lower().replace(";", ","))
    if not all(re.fullmatch(r"gfx[0-9a-f]{3,4}", word) for word in words):
        raise ValueError("it must be a list of targets such as gfx90a,gfx942")
    return words


def driver(value: object) -> str:
    """A package's name or a .run file's absolute path. Empty if the flag has no value."""
    if value is True:
        return ""
    name = text(value)
    if name.endswith(".run") and path(name).is_file():
        return str(path(name))
    if name.endswith(".run") or not re.fullmatch(r"[a-z][a-z0-9+-]*[a-z0-9]", name):
        raise ValueError("it must be a package such as nvidia-open, or a .run file that exists")
    return name


def server(value: object) -> str:
    """An HTTP URL, or a file:/// URL."""
    url = _address(value).rstrip("/")
    return url if url.startswith("file:///") else endpoint("http", "https")(url)


def endpoint(*schemes: str) -> Callable[[object], str]:
    """Make a parser for URLs with one of these schemes."""

    def parse(value: object) -> str:
        url = _address(value)
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in schemes and parts.hostname and parts.port != 0
        except ValueError:  # its message may quote a password
            is_valid = False
        if not is_valid or " " in url:
            raise ValueError(f"it must be a URL that starts with {':// or '.join(schemes)}://")
        return url

    return parse


def store(value: object) -> str:
    """An HTTP URL, or the absolute path of a folder."""
    place = _address(value)
    if place.startswith("file://"):
        place = unquote(re.sub(r"^file://[^/]*", "", place))
    return endpoint("http", "https")(place).rstrip("/") if "://" in place else str(path(place))


def index(value: object) -> Path | str:
    """A folder, or an HTTP URL."""
    return place if "://" in (place := store(value)) else Path(place)


def size(value: object) -> int:
    """A size in bytes, from text such as 50GB or 500MiB."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]?)(i?)b?", text(value).lower())
    if not match:
        raise ValueError("it must be a size such as 50GB or 500MiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def age(value: object) -> float:
    """An age in seconds, from text such as 12h. A bare number means days."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(s|min|h|d|days?|w|)", text(value).lower())
    if not match:
        raise ValueError("it must be an age such as 30d, 2w or 12h")
    return float(match[1]) * {"s": 1, "min": 60, "h": 3600, "w": 7 * 86400}.get(match[2], 86400)


def python(value: object) -> str:
    """A version in the form 3.12 or 3.13-ft, or the path of an interpreter."""
    name = program(value)
    if match := re.fullmatch(_PYTHON, name.lower()):
        return match[1] + ("-ft" if match[2] else "")
    if not Path(name).is_absolute():
        raise ValueError("it must be a version such as 3.12, or the path of an interpreter")
    return name


def pythons(value: object) -> tuple[str, ...]:
    """One or more of what `python` takes: a list, or text with commas between them."""
    entries = value if isinstance(value, list) else _split_outside_paths(text(value))
    if not (found := tuple(dict.fromkeys(map(python, entries)))):
        raise ValueError("it must name at least one Python, such as 3.12")
    return found


def _split_outside_paths(line: str) -> Iterator[str]:
    """Split at each comma that is not in the path of an existing file."""
    parts = line.split(",")
    while parts:
        longest_first = (",".join(parts[:end]) for end in range(len(parts), 1, -1))
        entry = next(filter(_is_file, longest_first), parts[0])
        del parts[: entry.count(",") + 1]
        if entry.strip():
            yield entry


def _is_file(name: str) -> bool:
    try:
        return _expanded(name.strip()).is_file()
    except OSError:  # such as a name that is too long
        return False


def compute(value: object) -> tuple[str, ...]:
    """Compute capabilities in the form sm_86, since upstream sorts a dotted 9.0 above 10.0.

    A GPU's name is kept as it is. `gpu_names` looks it up, since that needs the tables.
    """
    targets = []
    items = value if isinstance(value, list) else [value]
    for entry in re.split(r"[,;]", ",".join(map(str, items))):
        found = [re.fullmatch(_CAPABILITY, word) for word in entry.lower().split()]
        if all(found):
            targets += [f"{m[1] or 'sm_'}{m[2]}{m[3]}" for m in found if m]
        elif re.search(_CAPABILITY_IN_NAME, entry.lower()):
            raise ValueError(
                "it must be a list of capabilities such as 8.6 or sm_86, or of GPUs such as H100, "
                "with commas between them"
            )
        else:
            targets.append(text(entry))
    if not targets:
        raise ValueError("it must name at least one capability, such as 8.6")
    return tuple(dict.fromkeys(targets))


def count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", str(value).strip()):
        raise ValueError("it must be a whole number, 1 or more")
    return int(str(value))


def pull_request(value: object) -> int:
    """From 123, #123 or the pull request's URL."""
    if not (
        match := re.fullmatch(r"(?:#|\S*/pull/)?([1-9][0-9]{0,8})(?:/\w*)?", str(value).strip())
    ):
        raise ValueError("it must be a pull request's number, such as 31234")
    return int(match[1])


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("it must be true or false")
    return word in ("true", "1", "yes", "on")


def one_of(*choices: str) -> Callable[[object], str]:
    def choose(value: object) -> str:
        if (word := text(value).lower()) not in choices:
            raise ValueError(f"it must be {' or '.join(choices)}")
        return word

    return choose


def names(value: object) -> tuple[str, ...]:
    if not (words := tuple(text(value).replace(",", " ").split())):
        raise ValueError("it must be one or more names, with commas between them")
    return words


def suites(value: object) -> tuple[str, ...]:
    """Test suites: `patched` and `core` in any case, and case-sensitive names of test files."""
    words = names(" ".join(map(text, value)) if isinstance(value, list) else value)
    return tuple(w.lower() if w.lower() in ("patched", "core") else w for w in words)


def command(value: object) -> str:
    if not (isinstance(value, str) and value.strip()) or "\0" in value:
        raise ValueError("it must be a shell command, and not empty")
    return value


def some_of(*choices: str) -> Callable[[object], tuple[str, ...]]:
    return lambda value: tuple(map(one_of(*choices), names(value)))


def requirements(value: object) -> tuple[str, ...]:
    lines = tuple(map(text, value if isinstance(value, list) else text(value).split()))
    if not all(line[0].isalnum() for line in lines):
        raise ValueError("each must be a requirement such as pytest or numpy<2")
    return lines


def bazel_options(value: object) -> tuple[str, ...]:
    options = tuple(map(text, value if isinstance(value, list) else text(value).split()))
    for option in options:
        if not re.match(r"--[\w/@]", option):
            raise ValueError("each Bazel option must have the form --name or --name=value")
        if reserved := re.search(_RESERVED_OPTIONS, option):
            raise ValueError(f"jaxkiln sets {reserved[0]} itself")
    return options

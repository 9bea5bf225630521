"""The constants that JAX's `_versions` module returns, read from its machine code.

The module's first two lambdas are `cuda_runtime_build_version` and `cudnn_build_version`. Each
compiles to a function that hands one number to PyLong_FromLong. Whatever differs from that, in a
symbol, an instruction or the number's form, gives no answer rather than a wrong one.
"""

import re
import struct
from collections.abc import Sequence
from typing import IO, Any

_MAX_TABLE = 32 << 20
_SYMBOL = struct.Struct("<IBxHQQ")  # name, kind, section, address, size
_FUNCTION = 2
# nanobind's wrapper of a lambda without parameters: clang counts from $_0, GCC from UlvE_, UlvE0_.
_WRAPPER = re.compile(
    rb"_ZZN8nanobind6detail11func_createI\w{0,200}?__versions\w{0,80}?"
    rb"(?:3\$_(?P<clang>[01])|UlvE(?P<gcc>0?)_)[\w$]{0,800}?(?:8__invoke|4_FUN)[\w$]{0,200}\0"
)
_FRAME = rb"(?:\xf3\x0f\x1e\xfa|[\x50\x55\x5d]|\x48\x89\xe5|\x48\x83\xec.)*"
_X86 = re.compile(_FRAME + rb"\xbf(.{4})" + _FRAME + rb"(?:[\xe8\xe9]|\xff[\x15\x25])", re.DOTALL)


def is_home(path: str) -> bool:
    return bool(re.fullmatch(r"jax.*/_versions(\.[\w-]+)?\.so", path))


def read(file: IO[bytes], headers: Sequence[Any], machine: str) -> tuple[str | None, str | None]:
    """The versions of CUDA's and of cuDNN's headers. `headers` are those of the ELF sections."""
    decode = {"x86_64": _x86_constant, "aarch64": _arm_constant}.get(machine)
    code = _lambdas(file, headers)
    if decode is None or code.keys() != {0, 1}:
        return None, None
    cuda, cudnn = _cuda(decode(code[0])), _cudnn(decode(code[1]))
    return (cuda, cudnn) if cuda and cudnn else (None, None)


def _lambdas(file: IO[bytes], headers: Sequence[Any]) -> dict[int, bytes]:
    def content(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(min(size, _MAX_TABLE))

    table = next((header for header in headers if header["sh_type"] == "SHT_SYMTAB"), None)
    if table is None:
        return {}
    strings = headers[table["sh_link"]]
    places = {
        match.start(): int(match["clang"] or len(match["gcc"]))
        for match in _WRAPPER.finditer(content(strings["sh_offset"], strings["sh_size"]))
    }
    code = {}
    symbols = _SYMBOL.iter_unpack(content(table["sh_offset"], table["sh_size"]))
    for name, kind, section, address, size in symbols:
        if name in places and kind & 0xF == _FUNCTION:
            home = headers[section]
            if 0 <= (offset := address - home["sh_addr"]) < home["sh_size"]:
                code[places[name]] = content(home["sh_offset"] + offset, min(size, 64))
    return code


def _x86_constant(code: bytes) -> int:
    """mov edi, N; call. Zero if the code is anything else."""
    match = _X86.match(code)
    return int.from_bytes(match[1], "little") if match else 0


def _arm_constant(code: bytes) -> int:
    """movz w0, N; perhaps movk w0, M, lsl 16; then a branch."""
    value = 0
    for (word,) in struct.iter_unpack("<I", code[: len(code) // 4 * 4]):
        operation, immediate = word & 0x7FE0001F, word >> 5 & 0xFFFF
        if operation == 0x52800000:
            value = immediate
        elif operation == 0x72A00000:
            value |= immediate << 16
        elif word & 0x7C000000 == 0x14000000:
            return value
    return 0


def _cuda(number: int) -> str | None:
    if 10_000 <= number < 50_000 and number % 10 == 0:
        return f"{number // 1000}.{number % 1000 // 10}"
    return None


def _cudnn(number: int) -> str | None:
    """cuDNN 9 gave the minor version a second digit. From 110,000 on, it would be cuBLAS."""
    if 7_000 <= number < 9_000 or 90_000 <= number < 110_000:
        major, rest = divmod(number, 1000 if number < 9_000 else 10_000)
        return f"{major}.{rest // 100}.{rest % 100}"
    return None

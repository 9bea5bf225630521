"""Reading shared libraries: their machine, what they need of the system, and their build versions.

The module's first two lambdas are `cuda_runtime_build_version` and `cudnn_build_version`. Each
compiles to a function that hands one number to PyLong_FromLong. Whatever differs from that, in a
symbol, an instruction or the number's form, gives no answer rather than a wrong one.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Any, cast

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.construct.core import ConstructError
from elftools.elf.elffile import ELFFile

from jaxkiln.audit import device_code
from jaxkiln.audit.archive import DamagedError
from jaxkiln.audit.inspection import Binary
from jaxkiln.model.versions import numbers

MAX_TABLES = 2 << 20
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "i686", "EM_ARM": "armv7l"}
_GPUS = ("EM_CUDA", "EM_AMDGPU")
_SYMBOL_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d{1,4}(?:\.\d{1,4}){1,3})")
_ALIASES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_WEAK = 0x2
# pyelftools trusts the file, so bad offsets and links surface as any of these.
_PARSE_ERRORS = (
    *(ELFError, ConstructError, struct.error, ArithmeticError, AssertionError),
    *(AttributeError, LookupError, RecursionError, TypeError, ValueError),
)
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


class _Rationed:
    """Keeps pyelftools inside the file, and from following a false count or a circle for long."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self._left = file, size, MAX_TABLES
        self.tell = file.tell

    def seek(self, offset: int, whence: int = 0) -> int:
        if not 0 <= offset <= self._size:
            raise DamagedError("it is cut short, or one of its ELF tables lies outside it")
        return self._file.seek(offset, whence)

    def read(self, size: int) -> bytes:
        self._left -= size
        if size < 0 or self._left < 0:
            raise DamagedError("its ELF tables are longer than any library's")
        return self._file.read(size)


def read_elf(path: str, file: IO[bytes], size: int) -> Binary:
    try:
        return _read_elf(path, ELFFile(cast(IO[bytes], _Rationed(file, size))), file, size)
    except _PARSE_ERRORS as error:
        raise DamagedError("its ELF headers are cut short or cannot be parsed") from error


def _read_elf(path: str, elf: Any, file: IO[bytes], size: int) -> Binary:
    if elf["e_machine"] in _GPUS:
        return Binary(path, None, is_read=False)
    machine = _machine(elf)
    if not elf.num_sections():
        return Binary(path, "linux", machine, is_read=False)
    # Not iter_sections(), which parses the hash tables of every exported symbol.
    headers = [
        struct_parse(elf.structs.Elf_Shdr, elf.stream, elf["e_shoff"] + n * elf["e_shentsize"])
        for n in range(elf.num_sections())
    ]
    filled = [h for h in headers if h["sh_type"] not in ("SHT_NOBITS", "SHT_NULL")]
    if any(header["sh_offset"] + header["sh_size"] > size for header in filled):
        raise DamagedError("it is cut short, or one of its ELF sections lies outside it")

    def sections(kind: str) -> Iterator[Any]:
        return (elf.get_section(n) for n, h in enumerate(headers) if h["sh_type"] == kind)

    names = elf.get_section(elf.get_shstrndx())
    spans = [
        (header["sh_offset"], header["sh_size"])
        for header in filled
        if names.get_string(header["sh_name"]) == ".nv_fatbin"
    ]
    needed = (tag.needed for s in sections("SHT_DYNAMIC") for tag in s.iter_tags("DT_NEEDED"))
    binary = Binary(
        path,
        "linux",
        machine,
        needed=tuple(needed),
        symbol_versions=_newest(sections("SHT_GNU_verneed")),
        device=device_code.read(file, spans),
    )
    if has_build_versions(path) and elf.elfclass == 64 and elf.little_endian:
        cuda, cudnn = read_build_versions(file, headers, machine)
        return replace(binary, cuda=cuda, cudnn=cudnn)
    return binary


def _machine(elf: Any) -> str:
    """As wheel tags spell it."""
    name = str(elf["e_machine"])
    if name == "EM_PPC64":
        return "ppc64le" if elf.little_endian else "ppc64"
    if name in ("EM_S390", "EM_RISCV", "EM_LOONGARCH") and elf.elfclass == 64:
        return "s390x" if name == "EM_S390" else f"{name.removeprefix('EM_').lower()}64"
    return _MACHINES.get(name, name)


def _newest(sections: Iterator[Any]) -> dict[str, str]:
    wanted = (
        _SYMBOL_VERSION.fullmatch(_ALIASES.get(version.name, version.name))
        for section in sections
        for _, versions in section.iter_versions()
        for version in versions
        if not version["vna_flags"] & _WEAK
    )
    return {m[1]: m[2] for m in sorted(filter(None, wanted), key=lambda m: numbers(m[2]))}


def has_build_versions(path: str) -> bool:
    return bool(re.fullmatch(r"jax.*/_versions(\.[\w-]+)?\.so", path))


def read_build_versions(
    file: IO[bytes], headers: Sequence[Any], machine: str
) -> tuple[str | None, str | None]:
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

"""Reading ELF libraries: their architecture, system requirements, and CUDA and cuDNN versions.

The versions come from JAX's `_versions` module, whose first two lambdas are
`cuda_runtime_build_version` and `cudnn_build_version`. Each compiles to a function that passes one
constant to PyLong_FromLong. If a symbol, an instruction or the constant looks different, no version
is reported, since it could be wrong.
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
_VER_FLG_WEAK = 0x2
# pyelftools trusts the file, so bad offsets and links surface as any of these.
_PARSE_ERRORS = (
    *(ELFError, ConstructError, struct.error, ArithmeticError, AssertionError),
    *(AttributeError, LookupError, RecursionError, TypeError, ValueError),
)
_MAX_TABLE = 32 << 20
_SYMBOL = struct.Struct("<IBxHQQ")  # name, kind, section, address, size
_STT_FUNC = 2
# nanobind's wrapper of a lambda without parameters: clang counts from $_0, GCC from UlvE_, UlvE0_.
_LAMBDA_WRAPPER = re.compile(
    rb"_ZZN8nanobind6detail11func_createI\w{0,200}?__versions\w{0,80}?"
    rb"(?:3\$_(?P<clang>[01])|UlvE(?P<gcc>0?)_)[\w$]{0,800}?(?:8__invoke|4_FUN)[\w$]{0,200}\0"
)
_X86_FRAME_SETUP = rb"(?:\xf3\x0f\x1e\xfa|[\x50\x55\x5d]|\x48\x89\xe5|\x48\x83\xec.)*"
_X86_CONSTANT_CALL = re.compile(
    _X86_FRAME_SETUP + rb"\xbf(.{4})" + _X86_FRAME_SETUP + rb"(?:[\xe8\xe9]|\xff[\x15\x25])",
    re.DOTALL,
)


def read_elf(path: str, file: IO[bytes], size: int) -> Binary:
    try:
        return _read_elf(path, ELFFile(cast(IO[bytes], _BoundedReader(file, size))), file, size)
    except _PARSE_ERRORS as error:
        raise DamagedError("its ELF headers are cut short or cannot be parsed") from error


def has_build_versions(path: str) -> bool:
    """Whether the path is JAX's `_versions` module, which records the CUDA and cuDNN versions."""
    return bool(re.fullmatch(r"jax.*/_versions(\.[\w-]+)?\.so", path))


def read_build_versions(
    file: IO[bytes], headers: Sequence[Any], machine: str
) -> tuple[str | None, str | None]:
    """The CUDA and cuDNN versions that the library was compiled against.

    `headers` are the ELF section headers.
    """
    decode = {"x86_64": _x86_constant, "aarch64": _arm_constant}.get(machine)
    code = _lambda_code(file, headers)
    if decode is None or code.keys() != {0, 1}:
        return None, None
    cuda, cudnn = _cuda_version(decode(code[0])), _cudnn_version(decode(code[1]))
    return (cuda, cudnn) if cuda and cudnn else (None, None)


class _BoundedReader:
    """Keeps pyelftools inside the file, and limits its reads in case of a bad count or a cycle."""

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
    with_data = [h for h in headers if h["sh_type"] not in ("SHT_NOBITS", "SHT_NULL")]
    if any(header["sh_offset"] + header["sh_size"] > size for header in with_data):
        raise DamagedError("it is cut short, or one of its ELF sections lies outside it")

    def sections(kind: str) -> Iterator[Any]:
        return (elf.get_section(n) for n, h in enumerate(headers) if h["sh_type"] == kind)

    names = elf.get_section(elf.get_shstrndx())
    spans = [
        (header["sh_offset"], header["sh_size"])
        for header in with_data
        if names.get_string(header["sh_name"]) == ".nv_fatbin"
    ]
    needed = (tag.needed for s in sections("SHT_DYNAMIC") for tag in s.iter_tags("DT_NEEDED"))
    binary = Binary(
        path,
        "linux",
        machine,
        needed=tuple(needed),
        symbol_versions=_newest_symbol_versions(sections("SHT_GNU_verneed")),
        device=device_code.read(file, spans),
    )
    if has_build_versions(path) and elf.elfclass == 64 and elf.little_endian:
        cuda, cudnn = read_build_versions(file, headers, machine)
        return replace(binary, cuda=cuda, cudnn=cudnn)
    return binary


def _machine(elf: Any) -> str:
    """The architecture's name, as wheel tags write it."""
    name = str(elf["e_machine"])
    if name == "EM_PPC64":
        return "ppc64le" if elf.little_endian else "ppc64"
    if name in ("EM_S390", "EM_RISCV", "EM_LOONGARCH") and elf.elfclass == 64:
        return "s390x" if name == "EM_S390" else f"{name.removeprefix('EM_').lower()}64"
    return _MACHINES.get(name, name)


def _newest_symbol_versions(sections: Iterator[Any]) -> dict[str, str]:
    wanted = (
        _SYMBOL_VERSION.fullmatch(_ALIASES.get(version.name, version.name))
        for section in sections
        for _, versions in section.iter_versions()
        for version in versions
        if not version["vna_flags"] & _VER_FLG_WEAK
    )
    return {m[1]: m[2] for m in sorted(filter(None, wanted), key=lambda m: numbers(m[2]))}


def _lambda_code(file: IO[bytes], headers: Sequence[Any]) -> dict[int, bytes]:
    """The first bytes of machine code of lambdas 0 and 1, found through the symbol table."""

    def content(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(min(size, _MAX_TABLE))

    table = next((header for header in headers if header["sh_type"] == "SHT_SYMTAB"), None)
    if table is None:
        return {}
    strings = headers[table["sh_link"]]
    lambda_at = {
        match.start(): int(match["clang"] or len(match["gcc"]))
        for match in _LAMBDA_WRAPPER.finditer(content(strings["sh_offset"], strings["sh_size"]))
    }
    code = {}
    symbols = _SYMBOL.iter_unpack(content(table["sh_offset"], table["sh_size"]))
    for name, kind, section, address, size in symbols:
        if name in lambda_at and kind & 0xF == _STT_FUNC:
            section_header = headers[section]
            if 0 <= (offset := address - section_header["sh_addr"]) < section_header["sh_size"]:
                code[lambda_at[name]] = content(section_header["sh_offset"] + offset, min(size, 64))
    return code


def _x86_constant(code: bytes) -> int:
    """N from `mov edi, N; call`, or zero if the code is anything else."""
    match = _X86_CONSTANT_CALL.match(code)
    return int.from_bytes(match[1], "little") if match else 0


def _arm_constant(code: bytes) -> int:
    """The constant from `movz w0, N`, an optional `movk w0, M, lsl 16` and a branch, or zero."""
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


def _cuda_version(number: int) -> str | None:
    if 10_000 <= number < 50_000 and number % 10 == 0:
        return f"{number // 1000}.{number % 1000 // 10}"
    return None


def _cudnn_version(number: int) -> str | None:
    """Decode CUDNN_VERSION. Since cuDNN 9, the minor version has two digits.

    A number of 110,000 or more would be a cuBLAS version.
    """
    if 7_000 <= number < 9_000 or 90_000 <= number < 110_000:
        major, rest = divmod(number, 1000 if number < 9_000 else 10_000)
        return f"{major}.{rest // 100}.{rest % 100}"
    return None

"""What an ELF file needs of the system, and the device code in it."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, cast

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.construct.core import ConstructError
from elftools.elf.elffile import ELFFile

from jaxkiln.audit import build_versions, device_code
from jaxkiln.audit.inspection import Binary
from jaxkiln.audit.refusal import DamagedError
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


def read(path: str, file: IO[bytes], size: int) -> Binary:
    try:
        return _read(path, ELFFile(cast(IO[bytes], _Rationed(file, size))), file, size)
    except _PARSE_ERRORS as error:
        raise DamagedError("its ELF headers are cut short or cannot be parsed") from error


def _read(path: str, elf: Any, file: IO[bytes], size: int) -> Binary:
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
    if build_versions.is_home(path) and elf.elfclass == 64 and elf.little_endian:
        cuda, cudnn = build_versions.read(file, headers, machine)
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

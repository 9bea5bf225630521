"""Spoiling one shared library of a wheel set, in a way that no hash shows."""

import base64
import hashlib
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from jaxkiln.util.files import link_or_copy, sha256_of

Damage = Callable[[bytes], bytes]


def undefined_symbol(library: bytes) -> bytes:
    """Rename one function that the library needs, as a C++ patch that forgets a file does."""
    symbols = ELFFile(io.BytesIO(library)).get_section_by_name(".dynsym")
    assert isinstance(symbols, SymbolTableSection)
    needed = next(
        symbol
        for symbol in symbols.iter_symbols()
        if symbol["st_shndx"] == "SHN_UNDEF" and symbol["st_info"]["bind"] == "STB_GLOBAL"
    )
    place = symbols.stringtable["sh_offset"] + needed["st_name"]
    return library[:place] + b"Q" + library[place + 1 :]


def garbage(library: bytes) -> bytes:
    return b"not a library\n" * 100


def cut_short(library: bytes) -> bytes:
    """Unless the library is tiny, the loader maps what is not there and dies of SIGBUS."""
    return library[: min(len(library) // 8, 8192)]


def spoil(sound: Path, spoiled: Path, damages: dict[str, Damage]) -> None:
    """Write a set with those members damaged, and with RECORD and the manifest to match."""
    manifest = json.loads((sound / "manifest.json").read_text("utf-8"))
    for wheel in manifest["wheels"]:
        source, target = sound / wheel["file"], spoiled / wheel["file"]
        link_or_copy(source, target)
        with zipfile.ZipFile(source) as old:
            changed = {m: damages[m](old.read(m)) for m in damages.keys() & old.namelist()}
            if changed:
                target.unlink()
                _rewrite(old, source.read_bytes(), target, changed)
                wheel["sha256"] = sha256_of(target)
    (spoiled / "manifest.json").write_text(json.dumps(manifest), "utf-8")


def _rewrite(old: zipfile.ZipFile, raw: bytes, target: Path, changed: dict[str, bytes]) -> None:
    """The other members are copied as they are: compressing them anew would take a minute."""
    record = next(name for name in old.namelist() if name.endswith(".dist-info/RECORD"))
    rows = [
        row for row in old.read(record).decode().splitlines() if row.split(",")[0] not in changed
    ]
    for name, content in changed.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        rows.append(f"{name},sha256={digest},{len(content)}")
    changed = {**changed, record: "\n".join([*rows, ""]).encode()}
    members = sorted(old.infolist(), key=lambda member: member.header_offset)
    ends = [*(member.header_offset for member in members[1:]), old.start_dir]
    with target.open("wb") as file, zipfile.ZipFile(file, "w") as new:
        for member, end in zip(members, ends, strict=True):
            if member.filename not in changed:
                start, member.header_offset = member.header_offset, file.tell()
                file.write(raw[start:end])
                new.filelist.append(member)
        new.start_dir = file.tell()
        for name, content in changed.items():
            new.writestr(name, content)

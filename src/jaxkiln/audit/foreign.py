"""Libraries of macOS and Windows, of which only the machine is read."""

from jaxkiln.audit.inspection import Binary

_MACH_O, _UNIVERSAL = b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"
_MACH_O_MACHINES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}
_PE_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x014C: "i686"}


def identify(path: str, head: bytes) -> Binary | None:
    def number(offset: int, size: int) -> int:
        return int.from_bytes(head[offset : offset + size], "little")

    if head.startswith((_MACH_O, _UNIVERSAL)):
        machine = _MACH_O_MACHINES.get(number(4, 4)) if head.startswith(_MACH_O) else None
        return Binary(path, "macos", machine, is_read=False)
    if head.startswith(b"MZ") and head.startswith(b"PE\0\0", header := number(0x3C, 4)):
        return Binary(path, "windows", _PE_MACHINES.get(number(header + 4, 2)), is_read=False)
    return None

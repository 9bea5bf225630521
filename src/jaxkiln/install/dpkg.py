"""Reading dpkg's database, which takes no root even in a chroot."""

import re
from pathlib import Path

from jaxkiln.install.packages import Package

_DATABASE = "var/lib/dpkg"


def installed(root: Path) -> dict[str, Package]:
    """The journal outranks the status file, which dpkg rewrites only when it ends well."""
    stanzas = {}
    for file in (root / _DATABASE / "status", *_journal(root)):
        for stanza in file.read_text(errors="replace").split("\n\n") if file.exists() else ():
            fields = dict(re.findall(r"^([\w-]+): *(.*)", stanza, re.MULTILINE))
            stanzas[fields.get("Package"), fields.get("Architecture")] = fields
    return {
        fields["Package"]: Package(
            version=fields.get("Version", ""),
            ready=state == "installed",
            needs=_relations(f"{fields.get('Depends', '')},{fields.get('Pre-Depends', '')}"),
            provides=tuple(names[0] for names in _relations(fields.get("Provides", ""))),
        )
        for fields in stanzas.values()
        if (state := fields.get("Status", "").rpartition(" ")[2]) not in ("", "not-installed")
    }


def was_interrupted(root: Path) -> bool:
    status = (root / _DATABASE / "status").read_text(errors="replace")
    half_done = r"^Status: .* (half-\w+|unpacked|triggers-\w+)$"
    return bool(_journal(root) or re.search(half_done, status, re.MULTILINE))


def _journal(root: Path) -> list[Path]:
    return sorted(file for file in (root / _DATABASE).glob("updates/*") if file.name.isdecimal())


def _relations(text: str) -> tuple[tuple[str, ...], ...]:
    clauses = (re.findall(r"(?:^|\|)\s*([\w.+-]+)", clause) for clause in text.split(","))
    return tuple(tuple(names) for names in clauses if names)

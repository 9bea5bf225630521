"""Enabling Debian's `contrib` in a file of our own, so that no file of the user's is edited."""

import re
from collections.abc import Iterator, Mapping

_ONE_LINE = re.compile(r"^\s*deb\s+(\[[^\]]*\]\s+)?(\S+)\s+(\S+)\s+([^#\n]*)", re.MULTILINE)
_Entry = tuple[list[str], list[str], str, str]  # suites, components, our file's ending and text


def contrib_source(files: Mapping[str, str], codename: str) -> tuple[str, str] | None:
    """A file name and its text. None if contrib is on already, or Debian's own entry is not found.

    The entry keeps the address and options of `main`: apt refuses two that disagree on a key.
    """
    entries = [
        entry
        for name, text in files.items()
        for entry in (_stanzas(text) if name.endswith(".sources") else _lines(text))
        if {codename, "stable"} & set(entry[0])
    ]
    if any("contrib" in components for _, components, _, _ in entries):
        return None
    # Other vendors' repositories also call their suite `bookworm`, and have no contrib.
    mains = [entry for entry in entries if "main" in entry[1]]
    mains.sort(key=lambda entry: (codename not in entry[0], "debian" not in entry[3]))
    return (f"jaxkiln-contrib{mains[0][2]}", mains[0][3]) if mains else None


def _lines(text: str) -> Iterator[_Entry]:
    for options, uri, suite, components in _ONE_LINE.findall(text):
        yield [suite], components.split(), ".list", f"deb {options}{uri} {suite} contrib\n"


def _stanzas(text: str) -> Iterator[_Entry]:
    for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
        fields = {k.lower(): v.split() for k, v in re.findall(r"(?m)^([\w-]+):(.*)", stanza)}
        if "deb" in fields.get("types", ()) and fields.get("enabled") != ["no"]:
            ours = re.sub(r"(?im)^components:.*", "Components: contrib", stanza.strip()) + "\n"
            yield fields.get("suites", []), fields.get("components", []), ".sources", ours

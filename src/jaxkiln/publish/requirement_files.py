"""The requirements and constraints files of published sets. No I/O."""

from collections.abc import Mapping, Sequence

from jaxkiln.config.formats import REQUIREMENTS
from jaxkiln.model.manifest import Manifest
from jaxkiln.publish.pages import PublishedSet, set_id
from jaxkiln.wheels.requirements import (
    CONSTRAINTS,
    constraints_text,
    exact_pin,
    marker_values,
    set_requirements,
)

REQUIREMENTS_MARK = "# Published by jaxkiln."
_HOW = "# Install it with: pip install --extra-index-url INDEX -r requirements.txt"


def for_set(manifest: Manifest) -> dict[str, str]:
    """The two files of one set, by name."""
    lines = set_requirements(manifest)
    header = _header([(set_id(manifest), manifest.python, manifest.platform)])
    return {
        REQUIREMENTS: "\n".join([*header, *lines, ""]),
        CONSTRAINTS: constraints_text(lines, beside_wheels=False),
    }


def for_current(sets: Sequence[PublishedSet], texts: Mapping[str, str]) -> dict[str, str]:
    """The two files that cover all current sets. `texts` has each set's requirements, by its id.

    Where no set fits, the requirements are the newest set's, so that nobody gets unpatched native
    wheels by mistake. The constraints there hold only jax.
    """
    # No marker tells a free-threaded Python from the other, so the newer of those two sets counts.
    by_marker = {_marker(published): published for published in sets}
    lines = {marker: _lines(s, texts.get(s.id)) for marker, s in by_marker.items()}
    newest = _marker(sets[-1])
    common = [line for line in lines[newest] if all(line in own for own in lines.values())]
    not_others = " and ".join(
        f"({_marker(s, negated=True)})" for marker, s in by_marker.items() if marker != newest
    )
    requirements = common + [
        f"{line} ; {not_others if marker == newest else marker}"
        for marker, own in lines.items()
        for line in own
        if line not in common
    ]
    jax = [line for line in common if line.startswith("jax==")]
    constraints = jax + [
        f"{line} ; {marker}" for marker, own in lines.items() for line in own if line not in jax
    ]
    header = _header([(s.id, s.python, s.platform) for s in by_marker.values()])
    return {
        REQUIREMENTS: "\n".join([*header, *requirements, ""]),
        CONSTRAINTS: constraints_text(constraints, beside_wheels=False),
    }


def _header(sets: Sequence[tuple[str, str, str]]) -> list[str]:
    line = "{} The set {}, for Python {} on {}."
    return [*(line.format(REQUIREMENTS_MARK, *facts) for facts in sets), _HOW]


def _lines(published: PublishedSet, text: str | None) -> list[str]:
    if text is None:  # its folder has been deleted
        return [exact_pin(wheel.name, wheel.version) for wheel in published.wheels]
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def _marker(published: PublishedSet, *, negated: bool = False) -> str:
    python = published.python.removesuffix("-ft")
    values = {"python_version": python, **marker_values(published.platform)}
    operator, joiner = ("!=", " or ") if negated else ("==", " and ")
    return joiner.join(f"{name} {operator} '{value}'" for name, value in values.items())

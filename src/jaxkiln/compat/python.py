"""Which Python the wheels are for."""

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.common import Finding, Python


def choose_python(
    asked: Python | None, running: Python, checkout: Checkout
) -> tuple[Python, tuple[Finding, ...]]:
    """The Python that was asked for; else ours; else the nearest that the tree supports."""
    wanted = asked or running
    floor = Python(checkout.python_min or "3.0")
    listed = [p for p in map(Python, checkout.pythons) if p.numbers >= floor.numbers]
    if wanted.numbers >= floor.numbers and (not listed or Python(wanted.version) in listed):
        return wanted, ()

    choices = sorted(listed or [floor], key=lambda python: (python.numbers, python.version))
    supported = ", ".join(p.version for p in choices) if listed else f"{floor.version} or newer"
    problem = f"{checkout.title} needs Python {supported}, not {wanted.version}."
    nearest = min(choices, key=lambda python: abs(python.numbers[1] - wanted.numbers[1]))
    if asked:
        remedy = f"pass --python={nearest.version}, or choose another --ref."
        return asked, (Finding("python-version-unsupported", "error", problem, remedy),)
    notice = f"{problem} The wheels will be for Python {nearest.version}."
    return nearest, (Finding("python-chosen", "warning", notice, "choose with --python."),)

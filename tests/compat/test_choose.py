from jaxkiln.compat.choose import choose_python
from jaxkiln.config import tables
from jaxkiln.model.machine import Python
from jaxkiln.upstream.releases import known_release


def checkout(ref):
    return known_release(tables.releases(), ref).checkout


def test_the_running_python_is_chosen_unless_the_checkout_cannot_use_it():
    assert choose_python(None, Python("3.11"), checkout("0.10.2")) == (Python("3.11"), ())
    for running, ref, chosen in (("3.11", "0.11.0", "3.12"), ("3.14", "0.4.35", "3.13")):
        python, (warning,) = choose_python(None, Python(running), checkout(ref))
        assert python.version == chosen and chosen in warning.evidence
    _, (problem,) = choose_python(Python("3.11"), Python("3.13"), checkout("0.11.0"))
    assert problem.severity == "error" and "needs Python 3.12" in problem.evidence

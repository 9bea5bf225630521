import re

import pytest

from jaxkiln.cli.reference import causes_page
from jaxkiln.config import paths
from jaxkiln.diagnose.matching import Matcher, blocks
from jaxkiln.diagnose.rules import ANY_CAUSE, Phrases, fold, load_rules, parse_rules
from tests.logs import ALL, FOLDER, SAMPLES, diagnosed

CAUSES = {rule.cause for rule in load_rules()}


@pytest.mark.parametrize("case", ALL, ids=lambda case: case.name)
def test_the_root_cause_comes_first(case):
    diagnosis = diagnosed(case.log)
    first = diagnosis.findings[0]
    assert (first.cause, first.severity, diagnosis.retry) == (case.cause, case.severity, case.retry)
    assert first.evidence and case.key in first.evidence
    assert case.missing in (None, first.missing)


def test_a_sample_gives_one_error_at_most_and_needs_no_note():
    for case in SAMPLES:
        bare = re.sub(r"(?m)^(#(?!\d)|\$|\[exit).*\n", "", case.log)
        for log in (case.log, bare):
            errors = [f.cause for f in diagnosed(log).findings if f.severity == "error"]
            assert errors == ([case.cause] if case.severity == "error" else []), case.name


def test_every_sample_has_a_label():
    files = {file.relative_to(FOLDER).as_posix() for file in FOLDER.glob("*/*.log")}
    assert files == {case.name for case in SAMPLES}


def test_every_rule_matches_some_case():
    unused = set(load_rules())
    for case in ALL:
        matcher = Matcher([rule for rule in load_rules() if rule in unused])
        for block in blocks([f"{case.log}\n".encode()]):
            matcher.read(block, block.own_lines)
        unused -= {hit.rule for hit in matcher.hits()}
    assert [(rule.cause, rule.match.patterns[0].pieces) for rule in unused] == []


def test_symptoms_name_known_causes_and_form_no_cycle():
    open_causes = {rule.cause: rule.symptom_of - {ANY_CAUSE} for rule in load_rules()}
    assert set().union(*open_causes.values()) <= CAUSES
    catch_alls = {rule.cause for rule in load_rules() if ANY_CAUSE in rule.symptom_of}
    for cause in catch_alls:
        open_causes[cause] |= CAUSES - catch_alls
    while roots := [cause for cause, above in open_causes.items() if above.isdisjoint(open_causes)]:
        open_causes = {c: above for c, above in open_causes.items() if c not in roots}
    assert open_causes == {}


def test_remedies_follow_to_fix_as_a_sentence():
    for rule in load_rules():
        assert re.fullmatch(r"([a-z]|JAX|XLA|NVIDIA).*\.", rule.remedy), rule.cause


def test_remedies_name_jaxkilns_own_flag_for_the_jvm():
    for rule in load_rules():
        assert not re.search(r"(?<!--bazel-startup-options=)--host_jvm_args", rule.remedy)


def test_the_manual_lists_every_cause():
    manual = (paths.own_repository() / "docs/reference/causes.md").read_text("utf-8")
    assert manual == causes_page(), "run `./kiln nox -s reference`"
    assert {cause for cause in CAUSES if f"`{cause}`" not in manual} == set()


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("x: Error: cannot open \u2018C:\\a.h\u2019", True),
        ("ERROR x cannot read `c:/a.h'", True),
        ("cannot open 'C:/a.h': error", False),
        ("error: cannot close 'C:/a.h'", False),
    ],
)
def test_a_phrase_keeps_its_order_and_ignores_case_quotes_and_slashes(line, found):
    assert Phrases.of("error* cannot {open|read} 'C:/a.h'").are_in(fold(line.encode())) is found


@pytest.mark.parametrize(
    ("phrase", "line", "found"),
    [
        ("ld: error", "build: error", False),
        ("ld: error", "build: error, and /bin/ld: error", True),
        ("*sh: 1", "bash: 1", True),
        ("Error: x", "ValueError: x", True),
        ("named 'jax'", "named 'jaxopt'", False),
        ("named 'jax'", "named 'jaxopt', named jax", True),
        ("named 'jax", "named 'jaxopt'", True),
    ],
)
def test_a_phrase_starts_at_a_word_and_a_closing_quote_ends_one(phrase, line, found):
    assert Phrases.of(phrase, at_word_start=True).are_in(fold(line.encode())) is found


@pytest.mark.parametrize(
    "mistake",
    [
        'match = ["a"]\nunles = ["b"]',
        'match = ["a"]\nseverity = "fatal"',
        'match = ["a"]\nretry = "harder"',
        'match = ["a"]\nrank = "high"',
        'match = ["a"]\nlacks = "luck"',
        'match = ["{a|b"]',
        'match = ["{a|}*"]',
    ],
)
def test_a_mistake_in_a_rule_is_refused(mistake):
    with pytest.raises(ValueError, match=r"unknown key or value|needs a word"):
        parse_rules(f'[[cause]]\nid = "x"\nremedy = "y."\n{mistake}')

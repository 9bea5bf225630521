"""compare, and what the reports make of hostile text."""

import json
import re
from base64 import b64decode
from dataclasses import replace
from datetime import timedelta
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from jaxkiln.bench.reports import write_and_record
from jaxkiln.bench.results import Timing, add_to_history, read_history, read_run, write_run
from jaxkiln.bench.run import judge_runs
from jaxkiln.util.text import markdown_escape, markdown_table
from tests.stored import A_MANIFEST, A_RESULT
from tests.support.bench_results import TEMPLATE, run_of, steady

HOSTILE = "<script>x</script>|[a](b)$\\frac{$\"'\x1b[2J\n# 字"
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|~$#!&;:@-+=.1a \n", "&lt;", "<b>", "://", "www"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join).filter(str.strip))
@example("1. __a__ ![b](c) `d` ~~e~~")
def test_escaped_markdown_shows_as_the_text(text):
    for source, tags in (
        (markdown_escape(text), ["p"]),
        (f"- {markdown_escape(text)}", ["ul", "li"]),
        (markdown_table([text], []), ["table", "thead", "tr", "th"]),
    ):
        page = Page(GITHUB.render(source))
        assert (page.tags, page.text.replace("\u2060", "").split()) == (tags, text.split())


def test_markdown_gives_github_nothing_to_link_and_leaves_names_readable():
    shown = Page(GITHUB.render(markdown_escape("@you #12 https://a.test www.a.test :smile:"))).text
    assert not re.search(r"[@#]\w|://|www\.|:\w+:", shown)
    assert markdown_escape("0001-mlp_step.patch 0.4.35") == "0001-mlp_step.patch 0.4.35"


def test_hostile_text_stays_text_and_the_trend_keeps_to_one_machine(tmp_path):
    def run(days, **fields):
        return run_of(
            steady(HOSTILE, 1e-3, flops=1e6),
            Timing(name="broken", status="failed", message=HOSTILE + "\ud800"),
            session=str(days),
            started=TEMPLATE.started + timedelta(days),
            subject=replace(TEMPLATE.subject, commit=HOSTILE, patches=(HOSTILE,), origin=HOSTILE),
            **fields,
        )

    history = tmp_path / "history"
    for past in (run(0), run(1), run(2, host=replace(TEMPLATE.host, cpu="another"))):
        add_to_history(history, past)
    new = run(3, host=replace(TEMPLATE.host, name=HOSTILE))
    written = write_and_record(judge_runs(new, run(1)), tmp_path, history)
    assert read_run(written.files["new"]) == read_history(history, "cpu")[-1] == new

    page, summary = Page(written.files["html"].read_text()), Page(GITHUB.render(written.markdown))
    for shown in (page, summary):
        assert {"script", "a"}.isdisjoint(shown.tags) and shown.tags.count("td") == 2 * 8
        assert shown.text.count("<script>x</script>|[a](b)") >= 6
    assert "\x1b" not in written.text + written.markdown + page.text
    assert "in 3 runs" in page.text and "other hardware: 1" in page.text
    assert len(page.sources) == 3
    for source in page.sources:
        svg = ElementTree.fromstring(b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert not svg.findall(".//{*}script") and svg.findall(".//{*}path")


def test_times_that_were_taken_in_different_ways_are_never_compared(tmp_path):
    def run(days, seconds, timed):
        timings = steady("mul", seconds, timed=timed), steady("add", 1e-5)
        return run_of(*timings, session=str(days), started=TEMPLATE.started + timedelta(days))

    old, new = run(0, 92e-6, "waited"), run(1, 32e-6, "queued")
    for base, other in ((old, new), (new, old)):
        found = judge_runs(other, base).comparison
        rows = [(row.verdict, bool(row.change)) for row in found.rows]
        assert rows == [("inconclusive", False), ("no-change", True)]
        assert not found.likely_slower() and "one run queued" in found.warnings[0]

    written = write_and_record(judge_runs(new, old), tmp_path, tmp_path / "history")
    assert "timed as waited in the base run and queued" in written.text
    assert "92" not in re.search("^mul .*", written.text, re.M)[0]
    row = written.data["workloads"][0]
    assert (row["base_timed"], row["new_timed"], row["ratio"]) == ("waited", "queued", None)
    page = Page(written.files["html"].read_text())
    trend = b64decode(page.sources[-1].partition(",")[2]).decode()
    assert "waited for in the other: mul." in page.text
    assert "<!-- add -->" in trend and "<!-- mul -->" not in trend


def test_compare_fails_on_a_regression_and_says_why(project):
    write_run(project.root / "a.json", run_of(steady("x", 1), steady("gone", 1), session="a"))
    write_run(project.root / "b.json", run_of(steady("x", 2), host=replace(TEMPLATE.host, cores=9)))
    done = project.execute(*project.command("compare", "--base=a.json", "--new=b.json"))
    assert done.returncode == 1 and "x takes 2.00 times as long" in done.stderr
    assert "warning: The hosts differ" in done.stderr
    assert re.search(r"^x .* 2\.00 .* regression$", done.stdout, re.M)
    assert "gone: only in the base run" in done.stdout
    stored = json.loads((project.root / "reports/compare.json").read_text())
    assert (stored["verdict"], stored["passed"]) == ("regression", False)

    assert "none.json" in project.refused(
        2, "bad-benchmark", "compare", "--base=a.json", "--new=none.json"
    )
    assert not any((project.root / "reports").iterdir())


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (None, "usage"),
        (A_MANIFEST, "bad-benchmark"),
        (run_of(steady("other", 1)), "not-comparable"),
        (replace(TEMPLATE, backend="gpu"), "not-comparable"),
    ],
)
def test_compare_refuses_results_that_it_cannot_compare(project, other, cause):
    if hasattr(other, "workloads"):
        write_run(file := project.root / "other.json", other)
        other = file
    flags = [f"--new={other}"] if other else []
    project.refused(2, cause, "compare", f"--base={A_RESULT}", *flags)

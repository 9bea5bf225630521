import difflib
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from jaxkiln.base.errors import InputError
from jaxkiln.steps.patching.parse import parse_patch
from tests.project import FOUR, new_file

GIT_HEADER = "diff --git a/jax/constants.py b/jax/constants.py\nindex 1234567..89abcde 100644\n"


def parse(content):
    raw = content if isinstance(content, bytes) else content.encode()
    return parse_patch(Path("p.patch"), "jax", raw)


def test_headers():
    text = (
        "Subject: x\n\napplies-to: >=0.4.34, <0.5\n# Upstream: https://x/commit/ABCDEF1 (merged)\n"
    )
    headers = parse(f"{text}Purpose: Build-Fix\n---\n stat | 2 +-\n\n{FOUR}-- \n2.39.5\n").headers
    assert ("0.4.35" in headers.applies_to, "0.5.0" in headers.applies_to) == (True, False)
    assert (headers.upstream, headers.build_fix) == ("abcdef1", True)
    assert not parse(f"Purpose: go faster\n{FOUR}Applies-To: ==1\n").headers.build_fix
    assert parse(f"{FOUR}Applies-To: ==1\n").headers.applies_to is None


@pytest.mark.parametrize(
    "saved",
    [
        FOUR.replace("\n", "\r\n"),
        "\ufeff" + FOUR,
        FOUR.replace("\n", "\r\n").encode("utf-16"),
        FOUR.rstrip("\n"),
        f"Some prose.\n- a list\n\n{FOUR}\nMore prose.\n",
    ],
    ids=["crlf", "bom", "utf-16", "no-final-newline", "prose"],
)
def test_however_it_was_saved(saved):
    assert parse(saved).diff == FOUR.encode()


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "no diff"),
        ("<html>Not found</html>", "no diff"),
        (FOUR[:-12], "cut short"),
        (FOUR + "+ONE MORE\n", "more lines than it says"),
        (FOUR + "\nprose\n@@ -9 +9 @@\n-a\n+b\n", "belongs to no file"),
        (FOUR + GIT_HEADER, "no change"),
        (FOUR + "--- a/x\n+++ b/x\n", "@@"),
        (GIT_HEADER + "Binary files a/x and b/x differ\n", "--binary"),
        ("Applies-To: banana\n" + FOUR, "Applies-To"),
        ("Applies-To:\n" + FOUR, "Applies-To"),
        ("Patch-Format: 2\n" + FOUR, "newer jaxkiln"),
        ("Upstream: soon\n" + FOUR, "Upstream"),
        (new_file("../outside", "x"), "out of the source tree"),
        (new_file(".git/hooks/post-checkout", "x"), "out of the source tree"),
    ],
)
def test_a_damaged_patch_is_refused(content, says):
    with pytest.raises(InputError, match=says):
        parse(content)


LINES = st.lists(st.sampled_from(["a", "b", "", "-- x", "++ y", "@@ -1 +1 @@", "diff --git a"]))


@given(LINES, LINES, st.integers(0, 3))
def test_any_diff_is_read_exactly(old, new, context):
    assume(old != new)
    text = "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", lineterm="", n=context)) + "\n"
    (change,) = parse(text).changes
    result = [line.encode() for line in old]
    for hunk in reversed(change.hunks):
        start = hunk.old_start - bool(hunk.before)
        assert tuple(result[start : start + len(hunk.before)]) == hunk.before
        result[start : start + len(hunk.before)] = hunk.after
    assert result == [line.encode() for line in new]


@given(st.integers(0, 200), st.integers(0, 40), st.binary(max_size=8))
def test_damage_gives_a_refusal_or_a_patch_and_nothing_else(start, length, noise):
    whole = (GIT_HEADER + FOUR).encode()
    try:
        assert parse(whole[:start] + noise + whole[start + length :]).changes
    except InputError as error:
        assert error.cause == "malformed-patch"

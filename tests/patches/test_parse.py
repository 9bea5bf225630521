import base64
import difflib
import quopri
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from jaxkiln.patches.parse import parse_patch
from jaxkiln.util.errors import InputError
from tests.support.project import FOUR, new_file

GIT_HEADER = "diff --git a/jax/constants.py b/jax/constants.py\nindex 1234567..89abcde 100644\n"
MAIL = f"From {'a' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Four\n"
RENAME = "diff --git a/old b/newer\nsimilarity index 100%\nrename from old\nrename to newer\n"


def encoded(name, encode):
    return f"{MAIL}Content-Transfer-Encoding: {name}\n\n".encode() + encode(FOUR.encode())


def parse(content):
    raw = content if isinstance(content, bytes) else content.encode()
    return parse_patch(Path("p.patch"), "jax", raw)


def test_headers_are_read_from_the_text_before_the_diff():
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
        FOUR.replace("\n", "\r\n")[:-1],
        "\ufeff".encode("utf-16-be") + FOUR.encode("utf-16-be"),
        f"{MAIL}\nWhy.\n---\n jax/constants.py | 2 +-\n\n{FOUR}-- \n2.39.5\n\n",
        encoded("quoted-printable", quopri.encodestring),
        encoded("base64", base64.encodebytes),
        "".join(f"\x1b[1m{line}\x1b[m\n" for line in FOUR.splitlines()),
    ],
    ids=[
        *("crlf", "bom", "utf-16", "no-final-newline", "prose", "cr-at-the-end", "utf-16-be"),
        *("mail", "quoted-printable", "base64", "colours"),
    ],
)
def test_encodings_line_ends_and_mail_wrapping_do_not_change_the_diff(saved):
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
        (FOUR + " SIX = 6\n+ONE MORE\n", "more lines than it says"),
        (FOUR + "@@ -9,3 +", "cut short"),
        (FOUR + "diff --g", "cut short"),
        (f"{MAIL}\n{FOUR}-- \n2.39.5\n\n{MAIL}", "last commit is cut short"),
        (RENAME[:-3], "no change"),
        (RENAME.replace("100%", "90%"), "no change"),
        (FOUR.encode("utf-16")[:-1], "UTF-16"),
        ("--- a/x\n+++ b/\n@@ -0,0 +1 @@\n+x\n", "no name"),
        ("*** a/x\n--- b/x\n***************\n", "diff -u"),
        (f"{FOUR}\nApplies-To: <1\n{RENAME}", "files of their own"),
        (f"Upstream: abcdef1\n{FOUR}\nUpstream: 1234567\n{RENAME}", "files of their own"),
        ("Applies-To: ,\n" + FOUR, "Applies-To"),
        pytest.param(f"Applies-To: <{'9' * 5000}\n{FOUR}", "Applies-To", id="long-number"),
        (new_file("a\\..\\..\\outside", "x"), "out of the source tree"),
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


def test_headers_as_git_show_indents_them():
    assert parse(f"commit {'a' * 40}\n\n    Purpose: build-fix\n\n{FOUR}").headers.build_fix


def test_joined_files_may_each_have_a_bom():
    added = new_file("jax/a.py", "A = 1")
    assert parse(f"\ufeff{FOUR}\ufeff{added}").diff == (FOUR + added).encode()


@pytest.mark.parametrize("old", ["before/jax/a.py", "/dev/null"])
def test_an_added_file_loses_the_folder_that_was_compared(old):
    header = "diff --git before/jax/a.py after/jax/a.py\nnew file mode 100644\n"
    text = f"--- {old}\n+++ after/jax/a.py\n@@ -0,0 +1 @@\n+A = 1\n"
    assert parse(header + text if old == "/dev/null" else text).files == ("jax/a.py",)


def test_the_extracted_diff_parses_to_the_same_changes():
    patch = parse(f"{RENAME}Prose.\n{FOUR}")
    assert parse(patch.diff).changes == patch.changes and len(patch.changes) == 2


def test_a_patch_that_is_cut_inside_a_file_is_refused():
    first = GIT_HEADER + FOUR
    for end in range(len(first) + 1, 2 * len(first) - len("FIVE = 5\n")):
        with pytest.raises(InputError, match=r"p\.patch"):
            parse((first * 2)[:end])


LINES = st.lists(st.sampled_from(["a", "b", "", "-- x", "++ y", "@@ -1 +1 @@", "diff --git a"]))


@given(LINES, LINES, st.integers(0, 3))
def test_any_diff_is_read_exactly(old, new, context):
    assume(old != new)
    text = "\n".join(difflib.unified_diff(old, new, "a/f", "b/f", lineterm="", n=context)) + "\n"
    (change,) = parse(text).changes
    result = [f"{line}\n".encode() for line in old]
    for hunk in reversed(change.hunks):
        start = hunk.old_start - bool(hunk.before)
        assert tuple(result[start : start + len(hunk.before)]) == hunk.before
        result[start : start + len(hunk.before)] = hunk.after
    assert result == [f"{line}\n".encode() for line in new]


@given(st.integers(0, 200), st.integers(0, 40), st.binary(max_size=8))
def test_damage_gives_a_refusal_or_a_patch_and_nothing_else(start, length, noise):
    whole = (GIT_HEADER + FOUR).encode()
    try:
        assert parse(whole[:start] + noise + whole[start + length :]).changes
    except InputError as error:
        assert error.cause == "malformed-patch"

import os

import pytest

from jaxkiln.patches.folder import add_patch, find_patch, load_series
from jaxkiln.util import limits
from jaxkiln.util.errors import InputError
from tests.support.project import FOUR


def names(folder):
    return [patch.name for patch in load_series(folder)]


@pytest.mark.parametrize(
    "name", ["a.diff", "a.PATCH", "très bien.patch", "readme-typo.patch", "a.patch.txt", "a"]
)
def test_a_file_with_a_diff_is_loaded_as_a_patch(tmp_path, name):
    (tmp_path / name).write_text(FOUR, "utf-16")
    assert names(tmp_path) == [name]


def test_backups_and_readmes_are_skipped_even_with_a_diff_in_them(tmp_path, caplog):
    backups = ("~", ".bak", ".orig", ".old", ".save", ".swo", ".~1~", ".disabled")
    others = ("README", "ReadMe.txt", "notes.md", "#a.patch#", ".#a.patch", "__MACOSX/._a.patch")
    (tmp_path / "__MACOSX").mkdir()
    for name in (*others, *(f"a.patch{ending}" for ending in backups)):
        (tmp_path / name).write_text(FOUR)
    assert names(tmp_path) == []
    assert ["a.patch.disabled" in message for message in caplog.messages] == [True]


def test_a_name_is_found_however_its_accents_are_stored(tmp_path):
    (tmp_path / "0001-e\u0301te\u0301.patch").write_text(FOUR)
    (patch,) = series = load_series(tmp_path)
    assert find_patch(series, "été") == patch


def test_a_file_that_diff_left_out_is_announced(tmp_path, caplog):
    (tmp_path / "a.diff").write_text(f"{FOUR}Only in b/jax: new.py\n")
    assert names(tmp_path) == ["a.diff"] and "new.py" in caplog.text


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("gone")])
def test_what_cannot_be_read_is_refused(tmp_path, make):
    make(tmp_path / "a.patch")
    with pytest.raises(InputError, match="not a regular file"):
        load_series(tmp_path)


def test_a_patch_or_series_over_the_size_limit_is_refused(tmp_path, monkeypatch):
    for name in ("a.patch", "b.patch", "big.bin"):
        (tmp_path / name).write_text(FOUR if name != "big.bin" else "")
    os.truncate(tmp_path / "big.bin", 10**11)
    assert names(tmp_path) == ["a.patch", "b.patch"]
    monkeypatch.setattr(limits, "SERIES", 2 * len(FOUR) - 1)
    with pytest.raises(InputError, match="together over the limit"):
        load_series(tmp_path)
    os.truncate(tmp_path / "a.patch", limits.PATCH + 1)
    with pytest.raises(InputError, match=r"a\.patch is over the limit of 32 MB"):
        load_series(tmp_path)


def write(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(FOUR)


def test_a_skipped_patch_gets_a_warning(tmp_path, caplog):
    write(tmp_path, "#31234-fix.patch", ".hidden.patch", "more/fix")
    assert names(tmp_path) == ["#31234-fix.patch"]
    assert ".hidden.patch is hidden" in caplog.text and "more/fix is in a folder" in caplog.text


def test_a_linked_folder_is_like_any_other(tmp_path):
    write(tmp_path, "shared/a.patch", "patches/b.patch")
    (tmp_path / "shared/loop").symlink_to(".")
    (link := tmp_path / "patches/team").symlink_to("../shared")
    with pytest.raises(InputError, match=r"team/a\.patch is in a folder"):
        names(link.parent)
    link = link.rename(link.with_name("jax"))
    assert names(link.parent) == ["a.patch", "b.patch"]
    (tmp_path / "shared").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="link to nothing"):
        names(link.parent)


@pytest.mark.parametrize("place", ["", "jax/"])
def test_a_series_file_is_followed(tmp_path, caplog, place):
    listed = ("z.patch", "off.patch", "new.patch", "sub/a b.patch")
    write(tmp_path, "xla/x.patch", *(place + name for name in listed))
    text = "# Ours\r\nz.patch -p0 # first\r\n\r\n#off.patch\r\nsub/a b.patch"
    (tmp_path / place / "series").write_text(text)
    series = load_series(tmp_path)
    assert [(patch.name, patch.strip) for patch in series] == [
        *(("z.patch", 0), ("a b.patch", 1), ("x.patch", 1))
    ]
    assert ["new.patch is not in" in message for message in caplog.messages] == [True]

    added = add_patch(tmp_path, "jax", "1-last", series, FOUR.encode())
    assert names(tmp_path) == ["z.patch", "a b.patch", added.name, "x.patch"]


def test_the_top_series_file_covers_only_the_folders_that_it_mentions(tmp_path):
    write(tmp_path, "a.patch", "jax/shipped.patch", "xla/x.patch")
    (tmp_path / "series").write_text("a.patch\n# xla/x.patch\n")
    assert names(tmp_path) == ["shipped.patch", "a.patch"]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("gone.patch", "does not exist"),
        ("a.patch -R", "only -pN"),
        ("../a.patch", "outside its folder"),
        ("a.patch\n./a.patch", "twice"),
    ],
)
def test_a_bad_series_file_is_refused(tmp_path, line, says):
    write(tmp_path, "a.patch")
    (tmp_path / "series").write_text(line)
    with pytest.raises(InputError, match=says):
        names(tmp_path)

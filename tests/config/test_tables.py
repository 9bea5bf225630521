"""A repository's configs/data/ extends the bundled tables."""

import datetime

import pytest

from jaxkiln.config import paths, table_merge, tables
from jaxkiln.model.versions import find_release
from jaxkiln.util.errors import InputError

BUNDLED = sorted(paths.bundled("configs", "data").glob("*.toml"))


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Write one of the repository's own tables."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "configs" / "data").mkdir(parents=True)
    return lambda name, text, encoding="utf-8": (folder / name).write_text(text, encoding)


@pytest.mark.parametrize("file", BUNDLED, ids=lambda file: file.stem)
def test_a_copy_of_a_bundled_table_changes_nothing(own, file, caplog):
    before = tables.load(file.stem)
    own(file.name, file.read_text("utf-8") + "# Edited.\n")
    assert tables.load(file.stem) == before
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_new_rows_take_their_place_by_version(own, encoding):
    own(
        "nvidia.toml", '[[cuda]]\r\nversion = "99.0.0"\r\n[[cuda]]\r\nversion = "12.10.0"', encoding
    )
    versions = [row.version for row in tables.nvidia().cuda]
    assert versions[-1] == "99.0.0"
    assert versions[versions.index("12.10.0") + 1] == "13.0.0"


def test_an_own_value_wins_unless_it_is_in_doubt(own):
    before = find_release(tables.nvidia().cuda, "12.4.0")
    own(
        "nvidia.toml",
        '[driver_floors]\n99 = "999.1"\n[[cuda]]\nversion = "12.4.0"\nmax_gcc = 20\nmax_clang = 1\n'
        'unconfirmed = ["max_clang"]\nunread = ["driver"]\n',
    )
    after = find_release(tables.nvidia().cuda, "12.4.0")
    assert (after.max_gcc, after.max_clang, after.driver) == (20, before.max_clang, before.driver)
    assert after.unconfirmed == before.unconfirmed
    assert tables.nvidia().driver_floors.keys() >= {12, 99}


def test_rows_of_any_other_list_merge_by_id():
    bundled = {"conflict": [{"id": "a", "flag": "-x", "why": "old"}, {"id": "b"}]}
    merged = table_merge.merge(
        "other", bundled, {"conflict": [{"id": "a", "why": "new"}, {"id": "c"}]}
    )
    assert merged["conflict"] == [{"id": "c"}, {"id": "a", "flag": "-x", "why": "new"}, {"id": "b"}]


def test_the_later_refresh_date_counts(own):
    bundled = tables.updated()
    own("updated.toml", "date = 2001-01-01")
    assert tables.updated() == bundled
    own("updated.toml", "date = 2999-01-01\n")
    assert tables.updated() == datetime.date(2999, 1, 1)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("nvidia", "[[cuda]\n", "line 1"),
        ("nvidia", '[[cudaa]]\nversion = "1.0"', "Did you mean 'cuda'"),
        ("nvidia", '[cuda]\nversion = "1.0"', "[[cuda]]"),
        ("nvidia", "[[cuda]]\nbranch = 1", "cuda row 1 has no `version`"),
        ("nvidia", "[[cuda]]\nversion = 13.9", "text in quotes"),
        ("nvidia", '[[cuda]]\nversion = "next"', "must be a version"),
        ("nvidia", '[[cuda]]\nversion = "1.0"\ncompute = ["8.6"]', "whole number"),
        ("nvidia", '[[cuda]]\nversion = "1.0"\nunread = 3', "a list"),
        ("nvidia", '[[cuda]]\nversion = "1.0"\n' * 2, "row 2 repeats"),
        ("packages", '[[cap]]\nversions = "old"\nrequirement = "numpy<2"', "`versions`"),
        ("jax-releases", '[[release]]\nversion = "9.0.0"\ntag = "jax-v9.0.0"', ""),
        ("updated", 'date = "today"', "a date"),
    ],
)
def test_a_malformed_table_is_named(own, name, text, words):
    own(f"{name}.toml", text)
    with pytest.raises(InputError) as caught:
        tables.releases()
    assert f"{name}.toml" in caught.value.message
    assert words in caught.value.message


def test_an_unknown_file_or_field_draws_a_warning(own, caplog):
    own("nvidea.toml", "")
    own("nvidia.toml", '[[cuda]]\nversion = "1.0"\nmax_gc = 3')
    tables.nvidia()
    assert "nvidea.toml is ignored" in caplog.text
    assert "Did you mean 'nvidia.toml'" in caplog.text
    assert "Did you mean 'max_gcc'" in caplog.text

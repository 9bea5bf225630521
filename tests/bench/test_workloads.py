import pytest

from jaxkiln.bench.workloads import find_workloads, select
from jaxkiln.util.errors import InputError

SOURCE = """
@variants(on="cpu", kind=["a", "b"], size=[1, 10])
@harness.variants(on="gpu", kind=["a"], size=[1000])
def bench_mul(kind, size): ...
def bench_jit__first_call(): ...
def helper(): ...
"""


def names(folder, *only, backend="cpu"):
    return [workload.name for workload in select(find_workloads([folder], backend), only)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    (tmp_path / "unrelated.py").write_text("print 'no workload, and not even Python 3'")
    return tmp_path


def test_names_come_from_functions_and_their_variants(folder):
    assert names(folder) == ["mul/a/1", "mul/a/10", "mul/b/1", "mul/b/10", "jit/first_call"]
    assert names(folder, backend="gpu") == ["mul/a/1000", "jit/first_call"]


def test_workloads_are_selected_by_name_prefix_or_glob(folder):
    assert names(folder, "mul/a/1") == ["mul/a/1"]
    assert names(folder, "jit", "*/10") == ["mul/a/10", "mul/b/10", "jit/first_call"]
    with pytest.raises(InputError, match=r"'mull'.*mul/a/1, .*jit/first_call"):
        names(folder, "jit", "mull")


def test_a_later_folder_adds_files_and_replaces_those_of_its_names(folder):
    (own := folder / "own").mkdir()
    (own / "more.py").write_text("def bench_more(): ...")
    assert len(find_workloads([folder, own], "cpu")) == 6
    (own / "mine.py").write_text("def bench_other(): ...")
    assert [w.name for w in find_workloads([folder, own], "cpu")] == ["other", "more"]


@pytest.mark.parametrize(
    ("file", "source", "says"),
    [
        ("x.py", "def bench_x(:", "line 1"),
        ("x.py", "@variants(size=SIZES)\ndef bench_x(size): ...", "variants of bench_x"),
        ("x.py", "@variants(size=4)\ndef bench_x(size): ...", "variants of bench_x"),
        ("x.py", "@variants(on='tpu')\ndef bench_x(): ...", "variants of bench_x"),
        ("x.py", "def bench_jit__first_call(): ...", "mine.py has a workload"),
        ("x.v2.py", "def bench_x(): ...", "rename the file"),
    ],
)
def test_a_bad_workload_is_refused(folder, file, source, says):
    (folder / file).write_text(source)
    with pytest.raises(InputError, match=says):
        names(folder)

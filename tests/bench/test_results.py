import shutil
from pathlib import Path

import pytest

from jaxkiln.bench.results import add_to_history, read_history, read_run
from jaxkiln.util.errors import InputError
from tests.stored import A_RESULT
from tests.support.bench_results import TEMPLATE
from tests.support.project import replace_in

A_TIME = str(TEMPLATE.by_name["tanh"].processes[0][0])


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"format": 1', '"format": 3', "upgrade jaxkiln"),
        ('"workloads"', '"wheels"', "workloads"),
        *((A_TIME, bad, "processes") for bad in ("0", "-1", "NaN", "Infinity", '"fast"', "null")),
        ('"crashed"', '"passed"', "no times"),
        ('"name": "crash"', '"name": "tanh"', "same name"),
        ("+00:00", "", "timezone"),
        ("{", "<html>", "Cannot read"),
        pytest.param("{", "[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_damaged_result_is_refused(tmp_path, old, new, says):
    replace_in(file := Path(shutil.copy(A_RESULT, tmp_path)), old, new)
    with pytest.raises(InputError, match=says):
        read_run(file)


def test_a_format_1_result_counts_as_waited_for():
    assert {timing.timed for timing in TEMPLATE.workloads} == {"waited"}
    assert TEMPLATE.by_name["tanh"].latency == TEMPLATE.by_name["tanh"].seconds


def test_a_damaged_history_file_is_skipped_with_a_warning(tmp_path, caplog):
    add_to_history(tmp_path, TEMPLATE)
    (tmp_path / "cut-cpu_bench.json").write_bytes(A_RESULT.read_bytes()[:200])
    assert read_history(tmp_path, "cpu") == [TEMPLATE] and read_history(tmp_path, "gpu") == []
    assert "cut-cpu_bench.json" in caplog.text

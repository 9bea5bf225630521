import json
import shutil
from pathlib import Path

import pytest

from jaxkiln.bench.results import add_to_history, read_history, read_run, run_data
from jaxkiln.util.errors import InputError
from tests.support.bench_results import STORED, TEMPLATE
from tests.support.project import replace_in

FILE = STORED / "cpu_bench.json"
A_TIME = str(TEMPLATE.workloads[0].processes[0][0])


def test_a_format_1_result_opens_whole():
    opened = json.loads(json.dumps(run_data(read_run(FILE))))
    assert json.loads(FILE.read_text()).items() <= opened.items()


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"format": 1', '"format": 2', "upgrade jaxkiln"),
        ('"workloads"', '"wheels"', "workloads"),
        *((A_TIME, bad, "processes") for bad in ("0", "-1", "NaN", "Infinity", '"fast"', "null")),
        ('"crashed"', '"passed"', "no times"),
        ("jit/compile", "attention/256", "same name"),
        ("+00:00", "", "timezone"),
        ("{", "<html>", "Cannot read"),
        pytest.param("{", "[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_damaged_result(tmp_path, old, new, says):
    replace_in(file := Path(shutil.copy(FILE, tmp_path)), old, new)
    with pytest.raises(InputError, match=says):
        read_run(file)


def test_a_damaged_file_is_left_out_of_the_history_aloud(tmp_path, caplog):
    add_to_history(tmp_path, TEMPLATE)
    (tmp_path / "cut-cpu_bench.json").write_bytes(FILE.read_bytes()[:200])
    assert read_history(tmp_path, "cpu") == [TEMPLATE] and read_history(tmp_path, "gpu") == []
    assert "cut-cpu_bench.json" in caplog.text

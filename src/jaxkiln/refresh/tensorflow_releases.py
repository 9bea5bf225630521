"""Rows for TensorFlow's releases, from its wheels on the package index."""

import re
from collections.abc import Sequence

from jaxkiln.config.table_merge import Row
from jaxkiln.index.client import Index, Link
from jaxkiln.model.versions import numbers, series_of
from jaxkiln.refresh import published
from jaxkiln.refresh.changes import Changes, marked

TABLE = ("tensorflow", "release")
_NOT_IN_WHEELS = ("compiler", "compiler_version", "bazel")


def read_index(changes: Changes, index: Index) -> None:
    """Add each series that is newer than the table's, as its newest release describes it."""
    newest = numbers(changes.rows(*TABLE)[-1]["series"])
    by_series = {
        series_of(v): links for v, links in published.releases_of(index, "tensorflow").items()
    }
    for series, links in by_series.items():
        if numbers(series) <= newest:
            continue
        row: Row = {}
        if linux := [link for link in links if re.search(r"linux.*_x86_64\.whl$", link.name)]:
            row["linux"] = _linux_row(index, linux)
        if pythons := published.pythons_of(x for x in links if x.name.endswith("win_amd64.whl")):
            row["windows"] = marked({"python": pythons}, _NOT_IN_WHEELS)
        if row:
            changes.offer(*TABLE, f"TensorFlow {series}", {"series": series, **row})


def _linux_row(index: Index, wheels: Sequence[Link]) -> Row:
    header = published.read_member(index, wheels[0], r".*/cuda_config\.h")
    built_with = re.search(r'#define TF_CUDA_VERSION "(\d+\.\d+)', header)
    _, cudnn = published.cuda_floors(published.requirements_of(index, wheels[0]))
    row = {
        "python": published.pythons_of(wheels),
        "cuda": built_with and built_with[1],
        "cudnn": cudnn and series_of(cudnn),
    }
    return marked(row, (*_NOT_IN_WHEELS, "cuda", "cudnn"))

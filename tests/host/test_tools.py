"""Detecting a container's memory limit, Python interpreters and compilers."""

from pathlib import Path

import pytest
import uv

from jaxkiln.host.compiler import check_clangxx, named_compiler
from jaxkiln.host.machine import resources
from jaxkiln.host.python import find_interpreter
from jaxkiln.model.machine import Python
from jaxkiln.util.errors import HostError
from tests import rig
from tests.support.project import write_script


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/pod/job", "pod/memory.max"), ("4:memory:/pod/job", "memory/memory.limit_in_bytes")],
)
def test_a_containers_memory_limit_counts(tmp_path, membership, file):
    for name, text in {
        "proc/self/cgroup": f"3:cpu:/other\n{membership}\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        f"sys/fs/cgroup/{file}": f"{2**28}\n",
        f"sys/fs/cgroup/{Path(file).parent}/memory.stat": f"file 9\nanon {2**27}\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = resources(tmp_path / "not/yet", tmp_path)
    assert (found.limit_gib, found.available_gib) == (0.25, 0.125)


def test_another_python_is_found_by_its_version(tools, monkeypatch):
    monkeypatch.setenv("PATH", str(rig.PYTHON.parent))
    assert find_interpreter(Python("3.13"), Path(uv.find_uv_bin())).exists()
    with pytest.raises(HostError, match=r"python install 3\.99"):
        find_interpreter(Python("3.99"), Path(uv.find_uv_bin()))


def test_a_compiler_is_identified_by_its_macros_not_its_name(tools, tmp_path):
    clang = named_compiler(str(write_script(tmp_path / "gcc", f'"{rig.COMPILERS}/bin/clang" "$@"')))
    assert (clang.family, clang.version) == ("clang", "14.0.6")
    with pytest.raises(HostError, match=r"clang\+\+"):
        check_clangxx(named_compiler(str(clang.path.rename(tmp_path / "clang-14"))))
    check_clangxx(named_compiler(str(rig.COMPILERS / "bin/clang")))

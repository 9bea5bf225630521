"""What Bazel's actions and repository rules get in place of the user's own environment."""

import json
import sys
from pathlib import Path

import pytest

from tests import rig
from tests.build.test_platforms import host_file
from tests.support.project import origins, write_script

# Runs a task with the first argument in place of /usr/local/bin, /usr/bin and /bin.
WITH_SYSTEM_FOLDER = """
import dataclasses, runpy, sys
from jaxkiln.config import tables

_, folder, *sys.argv = sys.argv
systems = tables.platforms().systems
systems["linux"] = dataclasses.replace(systems["linux"], action_folders=(folder,))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_a_module_compiler_builds_on_a_system_without_python(mini, tools):
    system, module = mini.folder / "system", mini.folder / "module"
    system.mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("python"):
            (system / program.name).symlink_to(program)
    (module / "lib").mkdir(parents=True)
    needs_its_library = f'[ "$LD_LIBRARY_PATH" = {module}/lib ] || exit 127'
    gcc = write_script(module / "bin/gcc", f'{needs_its_library}\nexec {system}/gcc "$@"')
    mini.prefix = [sys.executable, "-c", WITH_SYSTEM_FOLDER, system]
    mini.env |= {"PATH": f"{rig.LAUNCHERS}:{system}", "LD_LIBRARY_PATH": str(module / "lib")}
    assert origins(mini.invoke("build", "--cpu", "--ref=0.4.35", f"--compiler={gcc}")) == ["built"]


def variables(plan):
    (argv,) = (c["argv"] for c in plan["commands"] if "build/build.py" in c["argv"])
    settings = (word.partition("--host_action_env=")[2] for word in argv)
    return dict(setting.split("=", 1) for setting in settings if setting)


@pytest.mark.parametrize(
    ("compiler", "fallback", "libraries"),
    [
        ("/usr/lib/llvm-18/bin/clang", [], None),
        ("/apps/llvm/bin/clang", [], "/apps/lib"),
        ("/usr/lib/llvm-18/bin/clang", ["/apps/python/bin"], "/apps/lib"),
    ],
)
def test_the_library_path_is_passed_only_for_programs_outside_the_distribution(
    project, compiler, fallback, libraries
):
    host = host_file(
        project,
        "rocm",
        compilers=[{"family": "clang", "path": compiler, "version": "18.1.3"}],
        fallback_folders=fallback,
        library_folders=["/apps/lib"],
    )
    found = variables(project.invoke("build", "--dry-run", "--cpu", "--ref=0.6.2", host))
    system = ["/usr/local/bin", "/usr/bin", "/bin"]
    assert found["PATH"].split(":") == [compiler.removesuffix("/clang"), *system, *fallback]
    assert found.get("LD_LIBRARY_PATH") == libraries


def test_a_host_file_records_the_library_folders_that_exist(project):
    project.env["LD_LIBRARY_PATH"] = f":relative:{project.root}:/absent:{project.root}/"
    host = json.loads(project.run_task("doctor", "--profile=quick", "--json").stdout)["host"]
    assert host["library_folders"] == [str(project.root)]

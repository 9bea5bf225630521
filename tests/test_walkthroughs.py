"""Following the README and the tutorial: each command is run, and prints what the page shows."""

import json
import re
import subprocess

import pytest

from jaxkiln.index.settings import read_settings
from tests.support.project import BIN, REPOSITORY, edit

BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These change this machine or the tests' own venv, or would run the tests again. Other tests run
# the launcher, and `install` in a chroot.
NOT_RUN = re.compile(r"sudo |source |\./kiln test|invoke install --driver$")
# What differs from one run or one source to the next: times, commits, hashes and the Python.
VARYING = (r"\d+\.\d\d(?= s\b)", r"(?<=[ p])[0-9a-f]{10,40}\b", r"(?<=python     )3\.\d+")


def steps(page):
    """Each command of the page, with the lines of output that are shown after it."""
    for block in BLOCK.findall((REPOSITORY / page).read_text("utf-8")):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            yield command.partition("  #")[0].strip(), [line for line in shown if line != "..."]


def pattern_of(line):
    parts = re.split("|".join((r"\.\.\.", *VARYING)), line.strip())
    return ".*?".join(r"\s+".join(map(re.escape, re.split(r"\s+", part))) for part in parts)


def follow(page, project, adapt):
    """`adapt` gives a command as this machine can run it, and any exit code that is not shown."""
    project.env["PATH"] = f"{BIN}:{project.env['PATH']}"
    project.env |= read_settings().uv_environment()
    project.env["UV_CACHE_DIR"] = project.uv("cache", "dir").strip()
    project.env["HOME"] = str(project.folder)
    compared = 0
    for command, shown in steps(page):
        if NOT_RUN.match(command):
            assert shown == []
        elif variable := re.fullmatch(r"export (\w+)=(.*)", command):
            project.env[variable[1]] = variable[2]
        else:
            line = command.replace("./kiln", "invoke").replace(
                "~/.cache/jaxkiln", str(project.home)
            )
            line, code = adapt(line)
            merged = {
                "capture_output": False,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
            }
            done = project.execute("bash", "-c", line, **merged)
            output = done.stdout.replace(str(project.root), "/home/user/jaxkiln")
            output = rest = output.replace(str(project.home), "/home/user/.cache/jaxkiln")
            for expected in shown:
                found = re.search(pattern_of(expected), rest)
                assert found, f"$ {command}\ndoes not print {expected!r}:\n{output}"
                rest, compared = rest[found.end() :], compared + 1
            shows_error = any(line.startswith("error [") for line in shown)
            assert done.returncode in ((1, 2, 3) if shows_error else (code,)), (
                f"$ {command}\n{output}"
            )
    assert compared > 10


@pytest.mark.slow
def test_the_readme(project):
    """On real JAX from the package index. The build from source is only planned."""
    fix = edit("jax/__init__.py", "import os as _os", "import os as _os  # patched", line=16)
    (project.folder / "my-fix.patch").write_text(fix)

    def adapt(command):
        is_from_source = "--cudnn" in command
        return command + " --dry-run --host=debian-rtx3060" * is_from_source, 0

    project.env["CUDA_VISIBLE_DEVICES"] = ""
    follow("README.md", project, adapt)


def test_the_tutorial(mini, tools):
    """On the miniature, with real Bazel and nvcc. Host files stand for the GPU machine."""
    page = (REPOSITORY / "docs/tutorial.md").read_text("utf-8")
    (mini.root / "configs/tutorial.toml").write_text(re.search(r"```toml\n([^`]*)", page)[1])
    shown_diff = re.search(r"```diff\n([^`]*)", page)[1]
    assert shown_diff in next(mini.patches.glob("jax/*typename.patch")).read_text()
    bare = json.loads((mini.root / "configs/hosts/debian-rtx3060.json").read_text())
    bare["host"] |= {"driver": None, "pci_gpus": [0x2504]}
    bare["host"] |= {name: [] for name in ("gpus", "toolkits", "cudnn", "compilers")}
    (mini.root / "bare.json").write_text(json.dumps(bare))
    hosts = iter(["bare.json", "debian-rtx3060"])

    def adapt(command):
        if command == "invoke doctor":
            return f"{command} --host={next(hosts)}", 0
        if command.startswith("invoke install"):
            return f"{command} --distro=debian12", 0
        if command.startswith("uv pip install"):  # there is no lock, as gpu_smoke cannot pass
            return command.replace("-r dist/requirements-lock.txt", "--no-deps dist/*.whl"), 0
        return command, int("gpu_smoke" in command)  # which finds no GPU

    mini.env |= {"JAXKILN_COMPUTE": "8.6", "CUDA_VISIBLE_DEVICES": ""}
    follow("docs/tutorial.md", mini, adapt)

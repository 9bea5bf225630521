"""Every command of jaxkiln's that the manual or the help shows is run, on the miniature."""

import re
import shlex
import shutil

import pytest

from jaxkiln.cli.tasks import namespace
from tests import rig
from tests.miniature import git
from tests.miniature.kernels import publish, set_version
from tests.miniature.moving import add_workload, with_numerics, without_bazel
from tests.support.project import BIN, REPOSITORY, Project

README = REPOSITORY / "README.md"
DOCS = sorted((REPOSITORY / "docs").rglob("*.md"))
PAGES = [*DOCS, *REPOSITORY.glob("*.md"), *(REPOSITORY / "patches").rglob("*.md")]
# test_walkthroughs.py follows the other two.
HOW_TOS = [REPOSITORY / "CONTRIBUTING.md", *(page for page in DOCS if page.stem != "tutorial")]
COMMAND = re.compile(r"^\$ (?:.*\| )?(?:\./kiln |invoke |jaxkiln |(?=nox ))(.*)", re.MULTILINE)
# These would change this machine, or take minutes. Other tests run them in full.
AS_DRY_RUN = "^(install|purge|fetch)|--remote-executor|--rocm|--project=tensorflow|--toolkit=local"
ONLY_PARSED = (
    "^(test|bundle|nox -s (lint|speed|coverage))|--bundle|--against=pypi --only|--external"
)
# How a command ends on a host with no GPU, if not with 0.
FAILS = {
    "gpu_smoke|gpu_bench|--backend=gpu": 1,
    "--cudnn=9.5.1 --python=3.9": 2,
    "^audit.*--compute": 1,
}


def shown():
    texts = [page.read_text("utf-8") for page in HOW_TOS]
    examples = (namespace[name].__doc__.partition("Example: ")[2] for name in namespace.task_names)
    texts += [f"$ {example}" for example in examples]
    return list(dict.fromkeys(c.split(" #")[0].strip() for t in texts for c in COMMAND.findall(t)))


@pytest.fixture
def reader(forked, fork, closed_port):
    """Has what the examples speak of: profiles, a set, results, a log, and a commit to find."""
    root = forked.root
    without_bazel(fork)
    with_numerics(fork)
    fork.commit({"tests/fft_test.py": "def test_import():\n    import jax.numpy\n"})
    set_version(fork, "90.0.0", "90.0.0")
    git(fork.path, "tag", "--force", "jax-v0.4.38")
    fork.commit({"jax/broken.py": ""})
    git(fork.path, "branch", "--force", "main")
    del forked.env["JAXKILN_REF"], forked.env["JAXKILN_CPU"]
    for name in ("default", "nightly", "lab"):
        (root / f"configs/{name}.toml").write_text('ref = "main"\n')
    for name in ("default", "cpu", "nightly"):
        (root / f"configs/{name}.lock").unlink()
    add_workload(forked)
    forked.env |= {"JAXKILN_ONLY": "tanh", "JAXKILN_BUDGET": "1"}
    forked.env["JAXKILN_MIRROR"] = f"http://127.0.0.1:{closed_port}"
    forked.env["PATH"] += f":{rig.PYTHON.parent}"
    forked.invoke("build")
    publish(forked.dist, forked.folder / "published")
    forked.env["PIP_FIND_LINKS"] = str(forked.folder / "published")
    forked.invoke("bench")
    for copy in ("old-dist", "downloads"):
        shutil.copytree(forked.dist, root / copy)
    shutil.copy(root / "reports/cpu_bench.json", root / "monday.json")
    (root / "build.log").write_text("gcc: fatal error: Killed signal terminated program cc1plus\n")
    (root / "check.py").write_text(
        "import importlib.util as u\nassert not u.find_spec('jax.broken')"
    )
    (root / "my_tests").mkdir()
    (root / "my_tests/test_mine.py").write_text("def test_import():\n    import jax\n")
    forked.stand_ins = {
        r"/srv/wheels|/mnt/team/jax-wheels": lambda found: f"{forked.folder}{found[0]}",
        "/path/to/set": "old-dist",
        r"\w+\.example\.com(:\d+)?": f"127.0.0.1:{closed_port}",
        "--only=matmul,jit/compile --budget=120": "--only=tanh",
        "1a2b3c4d": "main",
        "--log=-": "--log=build.log",
    }
    return forked


def prepare(project, command):
    if re.match("nox|verify|audit|publish|bench|build --from-manifest", command):
        shutil.rmtree(project.dist)
        shutil.copytree(project.root / "old-dist", project.dist)
    if command.startswith("patch.new"):
        (project.tree() / "jax/mine.py").write_text("MINE = 1\n")
    if command.startswith("compare"):
        project.invoke("bench", "--wheels=old-dist")


def run(command, reader, fresh):
    """What needs no source runs in a `fresh` copy, whose profiles are as shipped."""
    text, _, target = command.partition(" > ")
    for pattern, stand_in in reader.stand_ins.items():
        text = re.sub(pattern, stand_in, text)
    words = shlex.split(text)
    if re.search(ONLY_PARSED, command):
        return (
            fresh.execute(BIN / "nox", *words[1:], "--list")
            if words[0] == "nox"
            else fresh.run_task(*words, "--help")
        )
    if re.search(AS_DRY_RUN, command) and "--dry-run" not in words:
        words.append("--dry-run")
    project = fresh if {"--dry-run", "doctor", "versions"} & {*words} else reader
    if words[0] == "upgrade" and "--profile=quick" not in words:  # its dry run needs the source
        project = reader
    prepare(project, command)
    done = (
        project.execute(BIN / "nox", *words[1:]) if words[0] == "nox" else project.run_task(*words)
    )
    if target and not target.startswith("~"):
        (project.root / target).write_text(done.stdout)
    return done


def test_the_commands_run_as_shown(reader, tmp_path):
    commands, fresh, wrong = shown(), Project(tmp_path / "fresh"), []
    fresh.env["JAXKILN_MIRROR"] = reader.env["JAXKILN_MIRROR"]
    tasks = {task.removesuffix(".apply") for task in namespace.task_names}
    assert tasks <= {command.split()[0] for command in commands}
    for command in commands:
        done = run(command, reader, fresh)
        expected = next((code for pattern, code in FAILS.items() if re.search(pattern, command)), 0)
        if done.returncode != expected:
            wrong.append(f"$ {command}\n{done.returncode}: {done.stderr[-400:]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_each_link_leads_somewhere(page):
    def anchors(file):
        headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for name, anchor in re.findall(
        r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")
    ):
        file = page.parent / name if name else page
        assert file.exists() and (not anchor or anchor in anchors(file)), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    names = [page.relative_to(REPOSITORY).as_posix() for page in DOCS]
    assert [name for name in names if f"({name})" not in README.read_text("utf-8")] == []

"""Folders with spaces and accents, and a git configuration that is far from the default."""

import subprocess
from pathlib import Path

from jaxkiln.build.dry_run import dry_run
from jaxkiln.config.loading import load_request
from tests.support.project import FOUR, Project, replace_in, write_script

CONSTANTS = "jax/constants.py"
SETTINGS = """
[core]
autocrlf = true
abbrev = 12
hooksPath = {hooks}
[init]
templateDir = {hooks}/..
[user]
useConfigOnly = true
[commit]
gpgsign = true
[gpg]
program = {hooks}/pre-commit
[log]
showSignature = true
[diff]
noprefix = true
external = {hooks}/pre-commit
[color]
ui = always
[apply]
whitespace = error
"""
HOOKS = ("pre-commit", "post-checkout", "post-index-change", "reference-transaction")


def odd_git(folder):
    for name in HOOKS:
        write_script(folder / "template/hooks" / name, f"touch {folder}/hook-ran; exit 1")
    (folder / "gitconfig").write_text(SETTINGS.format(hooks=folder / "template/hooks"))
    return {"GIT_CONFIG_GLOBAL": str(folder / "gitconfig")}


def test_odd_paths_and_git_settings_do_not_change_pins_or_patches(upstream, tmp_path):
    def work(project, source, patches):
        flags = (f"--source={source}", "--ref=0.4.38")
        commit = project.invoke("pin", *flags)["commit"]
        (patches := project.root / patches).mkdir()
        (patches / "0001-four.patch").write_text(FOUR)
        tree = project.tree(f"--patches={patches}")
        replace_in(tree / CONSTANTS, "TEN = 10", "TEN = 100 ")
        project.invoke("patch.refresh", "--name=four")
        (tree / "jax/été 2.py").write_text("A = 1\n")
        project.invoke("patch.new", "--name=déjà vu")
        files = {file.name: file.read_bytes() for file in patches.rglob("*.patch")}
        return commit, files, (tree / CONSTANTS).read_bytes()

    odd = Project(tmp_path / "mes données")
    odd.env |= odd_git(tmp_path) | {"JAXKILN_WORK_ROOT": str(tmp_path / "work")}
    result = work(odd, upstream.copy(odd.folder / "sö urce").path, "mes pâtes")
    assert result == work(Project(tmp_path / "plain"), upstream.path, "own")
    assert sorted(result[1]) == ["0001-four.patch", "0002-déjà-vu.patch"]
    assert not (tmp_path / "hook-ran").exists()
    sizes = {area["name"]: area["size"] for area in odd.invoke("clean")["areas"]}
    clones = sum(f.stat().st_size for f in (odd.home / "git").rglob("*") if f.is_file())
    assert sizes["clones and work trees"] > clones


def test_git_calls_in_upstreams_build_ignore_the_users_config(project, fork, tmp_path):
    plan = dry_run(load_request({"profile": "cpu"}))

    def calls(env, name):
        def git(*args):
            return subprocess.check_output(["git", *args], cwd=fork.path, env=project.env | env)

        git("checkout-index", f"--prefix={tmp_path}/{name}/", CONSTANTS)
        return git("show", "-s", "--format=%at-%h"), Path(tmp_path, name, CONSTANTS).read_bytes()

    odd, plain = odd_git(tmp_path), calls({}, "plain")
    assert calls(odd, "odd") != plain
    assert calls(odd | plan.compile.build.env, "native") == plain
    assert calls(odd | plan.build_jax[-1].env, "jax") == plain

"""The miniature's commits: each era of build.py, and each stage of the `typename` fault."""

import base64
import hashlib
import os
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests import rig

HERE = Path(__file__).parent
XLA_COMMIT = "a1" * 20
STALE_XLA_COMMIT = "b2" * 20
OWN_XLA_PATCH = "third_party/xla/level.patch"
SOLVER = "jaxlib/gpu/solver_kernels_ffi.cc"

BROKEN = "  auto s_data = static_cast<solver::RealType<T>::value*>(s->untyped_data());\n"
FIXED = BROKEN.replace("<solver", "<typename solver")
WRAPPED = FIXED.replace("= ", "=\n      ")
ABSENT = "  double* s_data = static_cast<double*>(s->untyped_data());\n"

# name, version, era, Bazel, the line in GesvdImpl, the line in GesvdjImpl
COMMITS = [
    ("jax-v0.4.13", "0.4.13", "monolithic", "6.5.0", ABSENT, ABSENT),
    ("jax-v0.4.30", "0.4.30", "plugin_flags", "6.5.0", ABSENT, ABSENT),
    ("jax-v0.4.33", "0.4.33", "hermetic_flags", "6.5.0", ABSENT, ABSENT),
    ("before-the-line", "0.4.34", "hermetic_flags", "6.5.0", ABSENT, ABSENT),
    ("line-introduced", "0.4.34", "hermetic_flags", "6.5.0", BROKEN, BROKEN),
    ("jax-v0.4.34", "0.4.34", "hermetic_flags", "6.5.0", FIXED, BROKEN),
    ("jax-v0.4.35", "0.4.35", "hermetic_flags", "6.5.0", WRAPPED, BROKEN),
    ("before-the-fix", "0.4.36", "hermetic_flags", "6.5.0", WRAPPED, BROKEN),
    ("the-fix", "0.4.36", "hermetic_flags", "6.5.0", WRAPPED, FIXED),
    ("jax-v0.4.36", "0.4.36", "subcommand_run", "6.5.0", WRAPPED, FIXED),
    ("jax-v0.4.38", "0.4.38", "subcommand_run", "6.5.0", WRAPPED, WRAPPED),
    ("jax-v0.8.1", "0.8.1", "subcommand_build", "7.7.1", WRAPPED, WRAPPED),
]
# On a branch of its own, as upstream's releases are. Its WORKSPACE files have a stale pin.
BZLMOD = "jax-v0.11.1"
_BZLMOD_RC = """\
common --config=bzlmod
common:bzlmod --enable_bzlmod --noenable_workspace --incompatible_use_plus_in_repo_names
common:workspace --noenable_bzlmod --enable_workspace
"""
_STUBBED_MODULES = [
    *("apple_support", "buildozer", "platforms", "protobuf", "rules_cc", "rules_java"),
    *("rules_license", "rules_proto", "rules_python", "zlib"),
]
_PLAIN_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "miniature" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "miniature@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}


def git(folder, *args):
    env = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | _PLAIN_GIT
    done = subprocess.run(
        ["git", "-c", "gc.auto=0", *args], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@dataclass(frozen=True)
class Upstream:
    path: Path
    commits: dict  # by the names in COMMITS

    def copy(self, folder):
        git(self.path, "clone", "--quiet", ".", str(folder))
        return Upstream(folder, self.commits)

    def commit(self, files, subject="Change"):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        git(self.path, "add", "--all")
        git(self.path, "commit", "--quiet", f"--message={subject}")
        return git(self.path, "rev-parse", "HEAD").strip()


def make_upstream(folder):
    upstream = Upstream(folder / "jax", {})
    shutil.copytree(HERE / "files", upstream.path, ignore=shutil.ignore_patterns("__pycache__"))
    git(upstream.path, "init", "--quiet", "--initial-branch=main")

    for name, version, era, bazel, twin, line in COMMITS:
        # From 0.7.1 XLA comes from GitHub's API, which names the top folder in another way.
        from_api = era == "subcommand_build"
        archive = _xla_archive(folder / "api" if from_api else folder, from_api=from_api)
        prefix = '"xla-{commit}".format(commit = XLA_COMMIT)'
        blanks = {
            prefix: '"openxla-xla-{commit}".format(commit = XLA_COMMIT[:7])'
            if from_api
            else prefix,
            "@VERSION@": version,
            "@REDIST@": rig.COMPILERS.as_posix(),
            "@XLA_COMMIT@": XLA_COMMIT,
            "@XLA_SHA256@": hashlib.sha256(archive.read_bytes()).hexdigest(),
            "@XLA_FOLDER@": archive.parent.as_uri(),
            "  // @TWIN@\n": twin,
            "  // @LINE@\n": line,
            "# @BZLMOD@\n": "common --noenable_bzlmod\n" * (bazel >= "7"),
        }
        templates = ("jax/version.py", "third_party/xla/workspace.bzl", SOLVER, ".bazelrc")
        files = {path: _filled(path, blanks) for path in (*templates, "third_party/configure.bzl")}
        # Bazel takes a patch without its final newline, and 0.4.33 has one.
        own_patch = _filled(OWN_XLA_PATCH, {})
        files[OWN_XLA_PATCH] = own_patch.rstrip("\n") if version == "0.4.33" else own_patch
        files[".bazelversion"] = f"{bazel}\n"
        files["build/build.py"] = (HERE / "eras" / f"{era}.py").read_text()
        upstream.commits[name] = upstream.commit(files)
        if name.startswith("jax-v"):
            git(upstream.path, "tag", "--annotate", "--message=Release", name)
    _add_bzlmod_release(upstream, _xla_archive(folder, from_api=False))
    return upstream


def _xla_archive(folder, *, from_api):
    archive = folder / f"{XLA_COMMIT}.tar.gz"
    if not archive.exists():
        folder.mkdir(exist_ok=True)
        top = f"openxla-xla-{XLA_COMMIT[:7]}" if from_api else f"xla-{XLA_COMMIT}"
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(HERE / "xla", top)
    return archive


def _add_bzlmod_release(upstream, archive):
    git(upstream.path, "checkout", "--quiet", "--detach")
    shutil.copytree(HERE / "bzlmod", upstream.path, dirs_exist_ok=True)
    digest = base64.b64encode(hashlib.sha256(archive.read_bytes()).digest()).decode()
    changes = {
        "MODULE.bazel": {"@URL@": archive.as_uri(), "@COMMIT@": XLA_COMMIT, "@DIGEST@": digest},
        ".bazelrc": {"common --noenable_bzlmod\n": _BZLMOD_RC},
        "jax/version.py": {"0.8.1": BZLMOD.removeprefix("jax-v")},
    }
    files = {path: _replaced(upstream.path / path, pairs) for path, pairs in changes.items()}
    files["third_party/xla/workspace.bzl"] = _replaced(
        upstream.path / "third_party/xla/workspace.bzl", {XLA_COMMIT: STALE_XLA_COMMIT}
    )
    # Bazel's own tools depend on these modules, which it would download.
    for name in _STUBBED_MODULES:
        stub = upstream.path / "third_party/modules" / name
        if not stub.exists():
            shutil.copytree(HERE / "files/third_party/stub", stub)
        (stub / "MODULE.bazel").write_text(f'module(name = "{name}")\n')
        files["MODULE.bazel"] += (
            f'\nlocal_path_override(module_name = "{name}", path = "third_party/modules/{name}")\n'
        )
    upstream.commits[BZLMOD] = upstream.commit(files)
    git(upstream.path, "tag", "--annotate", "--message=Release", BZLMOD)
    git(upstream.path, "checkout", "--quiet", "main")


def _filled(path, blanks):
    return _replaced(HERE / "files" / path, blanks)


def _replaced(file, blanks):
    text = file.read_text()
    for blank, value in blanks.items():
        text = text.replace(blank, value)
    return text

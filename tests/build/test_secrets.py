"""A secret is planted in every place that is read, and none may come out anywhere."""

import json
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from jaxkiln.config.formats import read_manifest
from jaxkiln.model.manifest import for_publishing
from jaxkiln.util.secrets import masked, scrubbed, secret_values
from tests.miniature.moving import add_workload, with_numerics, without_bazel
from tests.support.project import findings

# Each secret has this in it, and none has a name or a form that gives it away.
MARK = "zq7xv9"
QUOTED = f'it\'s "{MARK}a" \\{MARK}b'
OPTIONS = (
    f"--repo_env=FROM_FLAG={QUOTED}",
    "--copt=-O1",
    f"--copt=-DLICENCE={MARK}c",
    "--action_env=NAMED",
)
FLAGS = tuple(f"--bazel-options={option}" for option in OPTIONS)


@pytest.fixture
def planted(forked, closed_port):
    (user := forked.folder / "user").mkdir()
    (user / ".bazelrc").write_text(
        f"build --repo_env=GITHUB_PAT={MARK}d --define DB={MARK}e --repo_env=FROM_FLAG=outranked\n"
        f"build:unused --action_env=X={MARK}f\n"
        f"common --repo_env=ALL_PROXY=socks5://me:{MARK}g@127.0.0.1:{closed_port}\n"
        f"startup --host_jvm_args=-Dsome.pin={MARK}h\ntest --test_arg={MARK}i\n"
        f"try-import {user}/more\n"
    )
    (user / "more").write_text(f"build --remote_header='X-Team=Bearer {MARK}j' --define=S=sesame")
    (user / "named").write_text(f"build --define=N={MARK}k")
    server = f"me:{MARK}l@127.0.0.1:{closed_port}"
    with (forked.root / "configs/default.toml").open("a") as profile:
        startup = [f"--bazelrc={user}/named", f"--host_jvm_args=-Dother={MARK}m"]
        profile.write(f"bazel_startup_options = {json.dumps(startup)}\n")
    for name in (".config", ".pip", ".cache"):  # the package index's settings and cache
        if (Path.home() / name).exists():
            (user / name).symlink_to(Path.home() / name)
    forked.env |= {
        "HOME": str(user),
        "NAMED": f"{MARK}n",
        "BAZEL_LINKOPTS": f"-L/{MARK}o",
        "UNLISTED": f"{MARK}p",
        "JAXKILN_STORE": f"http://{server}/sets",
        "JAXKILN_REMOTE_CACHE": f"grpc://{server}",
    }
    return forked


def leaks(pattern, *places):
    """Each place is a text, a file or a folder."""
    texts = {f"text {n}": place for n, place in enumerate(places) if isinstance(place, str)}
    for place in (place for place in places if isinstance(place, Path)):
        assert place.exists()
        files = (file for file in (place, *place.rglob("*")) if file.is_file())
        texts |= {str(file): file.read_bytes().decode("latin-1") for file in files}
    found = {name: re.search(pattern, text) for name, text in texts.items()}
    return {name: m.string[max(0, m.start() - 60) : m.end()] for name, m in found.items() if m}


def run(project, *args, code=0):
    result = project.invoke(*args, code=code)
    assert leaks(f"{MARK}|sesame", json.dumps(result), project.said) == {}
    return result


def test_real_bazel_gets_every_value_and_prints_none_into_our_files(planted, fork):
    rules = (fork.path / "third_party/configure.bzl").read_text()
    seen = planted.folder / "seen"
    note = f"""    ctx.execute(["sh", "-c", 'echo "$GITHUB_PAT|$NAMED|$UNLISTED" > {seen}'])
    ctx.execute(["sh", "-c", 'printenv FROM_FLAG >> {seen}'])
    print(env["GITHUB_PAT"], env["NAMED"], env["FROM_FLAG"], env["ALL_PROXY"])
"""
    rc = (fork.path / ".bazelrc").read_text() + "common --announce_rc\nbuild --subcommands\n"
    start = "    cuda = env.get("
    fork.commit({"third_party/configure.bzl": rules.replace(start, note + start), ".bazelrc": rc})
    log = Path(run(planted, "build", *FLAGS)["log"]).read_text()
    assert seen.read_text() == f"{MARK}d|{MARK}n|\n{QUOTED}\n"
    assert "--repo_env=GITHUB_PAT=***" in log and "-DLICENCE=***" in log and " -O1 " in log
    work = planted.home / "work/default"
    own = [*work.rglob(".jax_configure.bazelrc"), *work.rglob("java.log*"), *work.rglob("*.log")]
    assert leaks(f"{MARK}|sesame", planted.home / "logs", planted.dist, *own) == {}


def test_nightly_publishes_no_secret_and_no_path(planted, fork, closed_port):
    with_numerics(fork)
    script = fork.path / "build/build.py"
    without_bazel(fork)
    fork.commit({"build/build.py": f"{script.read_text()}\nprint(os.environ)"})
    add_workload(planted)
    shared, index = planted.folder / "shared", planted.folder / "index"
    planted.env |= {"JAXKILN_ONLY": "tanh", "JAXKILN_BUDGET": "1", "JAXKILN_STORE": str(shared)}
    planted.env["JAXKILN_BAZEL_OPTIONS"] = f"--define=V={MARK}q --action_env=NAMED"
    shutil.copy(planted.root / "configs/default.toml", planted.root / "configs/nightly.toml")
    run(planted, "build", "--dry-run")
    assert MARK not in planted.run_task("doctor", "--json").stdout
    run(planted, "build", f"--bazel-options=--define V {MARK}r\x01", code=2)
    run(planted, "build", f"--source=http://me:{MARK}s@127.0.0.1:{closed_port}/jax", code=3)
    run(planted, "nightly", f"--index={index}")

    places = (index, shared, planted.dist, planted.root / "reports", planted.home / "logs")
    assert leaks(f"{MARK}|sesame", *places, planted.home / "store") == {}
    assert leaks(re.escape(str(planted.folder)), index, shared) == {}
    manifest = read_manifest(planted.dist)
    assert str(planted.folder) not in repr(replace(manifest, source=None))

    earlier = replace(manifest.flags, bazel_options=OPTIONS, bazelrc=OPTIONS, xla_source=f"/{MARK}")
    assert MARK not in repr(for_publishing(replace(manifest, flags=earlier)))


def test_a_bundle_and_a_manifest_name_the_options_to_give_again(planted, fork):
    calls = 'subprocess.run([a[13:] for a in sys.argv if "_path=" in a][-2:-1] + ["build", ":a"])'
    without_bazel(fork)
    script = (fork.path / "build/build.py").read_text().replace("library =", f"{calls}\nlibrary =")
    fork.commit({"build/build.py": script})
    (bazel := planted.folder / "bazel").write_text("#!/bin/sh\necho bazel 6.5.0\n")
    bazel.chmod(0o755)
    planted.env["JAXKILN_BAZEL"] = str(bazel)
    first = run(planted, "build", *FLAGS)
    assert str(planted.folder) not in json.dumps(first["toolchain"])
    packed = run(planted, "bundle", *FLAGS)["bundle"]
    with tarfile.open(packed) as tar:
        settings = json.load(tar.extractfile("bundle.json"))["settings"]
    assert "--copt=-O1" in settings["bazel_options"]
    assert leaks(f"{MARK}|{re.escape(str(planted.folder))}", Path(packed)) == {}

    del planted.env["JAXKILN_REF"]
    named = f"--bazel-startup-options=--bazelrc={planted.folder}/user/named"
    for origin in (f"--bundle={packed}", "--from-manifest=dist"):
        lacking = run(planted, "build", "--dry-run", origin)
        remedy = findings(lacking)["options-not-recorded"]["remedy"]
        assert "--repo_env=FROM_FLAG=***" in remedy and "--copt=-DLICENCE=***" in remedy
        again = run(planted, "build", "--dry-run", origin, FLAGS[2], FLAGS[0], named)
        assert again["native_key"] == first["native_key"] != lacking["native_key"]
        assert "options-not-recorded" not in findings(again)


@pytest.mark.parametrize(
    "option",
    [
        *("--copt=-O3", "--copt=-march=native", "--host_copt=-Wno-error=unused", "--config=mkl"),
        *("--cxxopt=-std=c++17", "--copt=-DNDEBUG", "--define=with_x=false", "--keep_going"),
        *("--repo_env=HERMETIC_NCCL_VERSION=2.27.7", "--linkopt=-fuse-ld=lld", "--//a:b=true"),
    ],
)
def test_an_ordinary_option_is_shown(option):
    assert masked(option) == option


def test_blanking_leaves_the_words_that_a_diagnosis_needs():
    secrets = secret_values(["--define=on=error", "--repo_env=CC=/usr/bin/gcc", "--novel=memory"])
    line = "/usr/bin/gcc: fatal error: out of memory"
    assert scrubbed(f"{line} on=error --novel memory", secrets) == f"{line} on=*** --novel ***"

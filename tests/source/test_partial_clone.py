"""Sources that lack objects: partial, shallow and damaged clones."""

import os
import shutil

import pytest

from jaxkiln.source import clone, contents
from jaxkiln.util.errors import InputError
from tests.miniature import git
from tests.miniature.moving import without_bazel
from tests.support.project import FOUR, findings, snapshot

LACKS = "source-lacks-files"
SOLVER = "jaxlib/gpu/solver_kernels_ffi.cc"
MOVIE = "docs/movie.gif"
LARGE = "frame\n" * 20_000


@pytest.fixture
def cached():
    return clone.open_clone("jax")


def partial(fork, *options, online=False):
    """A clone of the fork. Unless it is `online`, its remote is gone."""
    git(fork.path, "config", "uploadpack.allowFilter", "true")
    source = fork.path.with_name("partial")
    git(fork.path.parent, "clone", "--quiet", *options, fork.path.as_uri(), str(source))
    if not online:
        git(source, "config", "remote.origin.url", (source / "gone").as_uri())
    return source


def loose_file(fork, revision):
    name = git(fork.path, "rev-parse", revision).strip()
    return fork.path / ".git/objects" / name[:2] / name[2:]


def lose(fork, path):
    """Change a file and remove its new blob from the repository. Returns an undo function."""
    old = (fork.path / path).read_text() if (fork.path / path).exists() else ""
    fork.commit({path: f"{old}\n\n\n"})
    file = loose_file(fork, f"HEAD:{path}")
    aside = file.rename(fork.path.with_name(file.name))
    return lambda: aside.rename(file)


def commits_in(repository, commit):
    return int(git(repository, "rev-list", "--count", commit))


def test_a_build_notes_a_file_that_it_does_not_read(forked, fork):
    fork.commit({MOVIE: LARGE})
    without_bazel(fork)
    source = partial(fork, "--bare", "--filter=blob:limit=100k")
    forked.env["JAXKILN_SOURCE"] = str(source)
    forked.add_patch("0002-four.patch", FOUR)
    before = snapshot(source)
    for flags in (["--dry-run"], [], []):  # the last takes every wheel from the cache
        note = findings(forked.invoke("build", *flags))[LACKS]
        assert note["severity"] == "note" and MOVIE in note["evidence"]
    assert snapshot(source) == before

    # The same native inputs, from a source that lacks one of them.
    fork.commit({SOLVER: (fork.path / SOLVER).read_text() + "// lost\n"})
    blob = loose_file(fork, f"HEAD:{SOLVER}")
    forked.env["JAXKILN_SOURCE"] = str(fork.path)
    forked.invoke("build")
    blob.unlink()
    shutil.rmtree(forked.home / "git")
    assert SOLVER in findings(forked.invoke("build", "--dry-run"))[LACKS]["evidence"]


@pytest.mark.parametrize(
    ("path", "reader"),
    [
        ("jax/constants.py", "the jax wheel"),
        ("LICENSE", "the jax wheel"),
        ("jaxlib/extra.cc", "the compile"),
        ("jax/version.py", "this task"),
    ],
)
def test_a_file_that_is_read_stops_the_build_until_the_source_has_it(forked, fork, path, reader):
    restore = lose(fork, path)
    assert f"{path}, which {reader} reads" in forked.refused(2, LACKS, "build", "--dry-run")
    restore()
    assert LACKS not in findings(forked.invoke("build", "--dry-run"))


def test_a_patch_of_a_missing_file_is_no_conflict(forked, fork):
    lose(fork, "jax/constants.py")
    forked.add_patch("0002-four.patch", FOUR)
    message = forked.refused(2, LACKS, "patch")
    assert "jax/constants.py" in message and "0002-four.patch" in message


def test_a_missing_file_is_no_edit_and_appears_when_the_source_has_it(project, fork):
    restore = lose(fork, MOVIE)
    project.invoke("pin", f"--source={fork.path}", "--ref=main")
    tree = project.tree()
    assert not (tree / MOVIE).exists() and not git(tree, "status", "--porcelain")

    (tree / "jax/new.py").write_text("NEW = 1\n")
    project.invoke("patch.new", "--name=new")
    (saved,) = project.patches.glob("jax/*new.patch")
    assert "jax/new.py" in saved.read_text() and MOVIE not in saved.read_text()

    (tree / MOVIE).parent.mkdir(exist_ok=True)
    (tree / MOVIE).write_text("my own")
    assert MOVIE in project.refused(2, "unsaved-edits", "patch")
    assert MOVIE in project.refused(2, LACKS, "patch.new", "--name=movie")
    (tree / MOVIE).unlink()

    restore()
    assert (project.tree() / MOVIE).read_text() == "\n\n\n"
    assert not git(tree, "diff")


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_checkout_has_its_own_commit_and_a_full_source_adds_the_rest(cached, fork, kind):
    source = partial(fork, f"--filter={kind}")
    newest, old = (clone.fetch(cached, str(source), ref) for ref in ("main", "0.4.35"))
    assert not cached.missing_objects(newest) and clone.is_ancestor(cached, old, newest)
    with pytest.raises(InputError, match="The source lacks"):
        contents.read_text(cached, old, "jax/version.py")
    if kind == "tree:0":
        with pytest.raises(InputError, match="lacks folders"):
            contents.first_parents(cached, newest, old)

    clone.fetch(cached, str(fork.path), "main")
    assert "0.4.35" in contents.read_text(cached, old, "jax/version.py")
    assert contents.first_parents(cached, newest, old)[-1].id == newest


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
@pytest.mark.parametrize("protocol", ["0", "2"])
def test_the_remote_of_a_partial_clone_fills_only_our_clone(
    cached, fork, monkeypatch, kind, protocol
):
    source = partial(fork, "--no-checkout", f"--filter={kind}", online=True)
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'protocol.version={protocol}'")
    before = snapshot(source)
    commit = clone.fetch(cached, str(source), "main")
    assert cached.missing_objects(commit)
    assert clone.local_commit(source, "e" * 40) is None
    clone.download_missing(cached, str(source), commit)
    assert not cached.missing_objects(commit)
    assert snapshot(source) == before


def test_a_remote_that_never_answers_is_given_up(cached, fork, silent_port, monkeypatch, caplog):
    source = partial(fork, "--bare", "--filter=blob:none")
    git(source, "config", "remote.origin.url", f"git://127.0.0.1:{silent_port}/jax")
    monkeypatch.setattr(clone, "_PROMISOR_SECONDS", 0.3)
    caplog.set_level("INFO", "jaxkiln")
    commit = clone.fetch(cached, str(source), "main")
    for _ in range(2):
        clone.download_missing(cached, str(source), commit)
    assert cached.missing_objects(commit) and caplog.text.count("does not answer") == 1


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_url_works_after_a_partial_clone(cached, fork, monkeypatch, kind):
    fork.commit({MOVIE: LARGE})
    source = partial(fork, "--bare", f"--filter={kind}")
    old = clone.fetch(cached, str(source), "main")
    url = "https://127.0.0.1/fork"
    rewrite = f"'url.{fork.path.as_uri()}.insteadOf={url}'"
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", rewrite)
    assert clone.fetch(cached, url, "0.4.35") == fork.commits["jax-v0.4.35"]
    assert not cached.missing_objects(fork.commits["jax-v0.4.35"])

    fork.commit({MOVIE: LARGE + "end\n"})  # which the server sends as a difference
    assert contents.read_text(cached, clone.fetch(cached, url, "main"), MOVIE) == LARGE + "end\n"
    assert contents.read_text(cached, clone.fetch(cached, url, old), MOVIE) == LARGE


def test_a_shallow_source_can_be_deepened(cached, fork):
    source = partial(fork, "--depth=2", online=True)
    commit = clone.fetch(cached, str(source), "main")
    assert commits_in(cached.folder, commit) == commits_in(source, commit)
    git(source, "fetch", "--quiet", "--unshallow")
    clone.fetch(cached, str(source), "main")
    assert commits_in(cached.folder, commit) == commits_in(fork.path, commit) > 2


def test_a_shallow_source_does_not_cut_the_history_that_we_have(cached, fork):
    clone.fetch(cached, str(fork.path), "main")
    fork.commit({"jax/later.py": ""})
    commit = clone.fetch(cached, str(partial(fork, "--depth=1")), "main")
    assert commits_in(cached.folder, commit) == commits_in(fork.path, commit)


@pytest.mark.parametrize("option", ["--no-local", "--shared"])
def test_our_clone_shares_no_file_with_the_source(cached, fork, option):
    source = fork.path.with_name("source")
    git(fork.path.parent, "clone", "--quiet", "--bare", option, str(fork.path), str(source))
    commit = clone.fetch(cached, str(source), "main")
    assert {file.stat().st_nlink for file in cached.folder.rglob("*") if file.is_file()} == {1}
    for folder in (source, fork.path):
        shutil.rmtree(folder)
    assert clone.cached_commit(cached, str(source), commit) == commit
    assert cached.attempt("fsck", "--connectivity-only").ok


@pytest.mark.parametrize("lost", ["HEAD", "HEAD~1"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_missing_commit_is_named_as_damage(cached, fork, lost, is_first):
    if not is_first:
        clone.fetch(cached, str(fork.path), "main")
    for name in "ab":
        fork.commit({name: name})
    file = loose_file(fork, lost)
    file.unlink()
    with pytest.raises(InputError, match=f"is damaged.*{file.name}"):
        clone.fetch(cached, str(fork.path), "main")


def test_a_damaged_object_does_not_enter_our_clone(cached, fork):
    commit = fork.commit({MOVIE: LARGE})
    file = loose_file(fork, f"HEAD:{MOVIE}")
    file.unlink()
    file.touch()
    for _ in range(2):
        assert list(cached.missing_files(clone.fetch(cached, str(fork.path), "main"))) == [MOVIE]
    file.unlink()
    git(fork.path, "hash-object", "-w", MOVIE)
    assert contents.read_text(cached, clone.fetch(cached, str(fork.path), commit), MOVIE) == LARGE


def test_a_damaged_pack_does_not_enter_our_clone(cached, fork):
    fork.commit({MOVIE: os.urandom(200_000).hex()})
    source = partial(fork, "--bare")
    (pack,) = source.glob("objects/pack/*.pack")
    content = bytearray(pack.read_bytes())
    content[len(content) // 2] ^= 0xFF
    pack.chmod(0o644)
    pack.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        clone.fetch(cached, str(source), "main")
    assert not list(cached.folder.glob("objects/pack/*"))


def test_the_export_for_a_bundle_keeps_what_there_is(cached, fork, tmp_path, monkeypatch):
    lose(fork, MOVIE)
    commit = clone.fetch(cached, str(fork.path), "main")
    clone.export(cached, commit, tmp_path / "exported")
    monkeypatch.setenv("JAXKILN_HOME", str(tmp_path / "other"))
    other = clone.open_clone("jax")
    assert clone.fetch(other, str(tmp_path / "exported"), "HEAD") == commit
    assert list(other.missing_files(commit)) == [MOVIE]
    assert commits_in(other.folder, commit) == commits_in(fork.path, commit)

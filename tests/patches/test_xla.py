"""XLA patches and --xla-commit, with real Bazel, with bzlmod on and off."""

import tarfile

import pytest

from jaxkiln.source import archives, clone
from jaxkiln.util.errors import StepError
from tests.build.test_from_source import installed
from tests.miniature import git
from tests.miniature.history import BZLMOD, HERE, OWN_XLA_PATCH, STALE_XLA_COMMIT, XLA_COMMIT
from tests.miniature.moving import Moving
from tests.support.project import XLA_LEVEL, findings, write_script


def test_an_xla_patch_changes_the_value_with_bzlmod_on_and_off(mini, tools):
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    result = mini.invoke("build", "--cpu", f"--ref={BZLMOD}")
    assert result["xla"]["commit"] == XLA_COMMIT
    assert (mini.home / "work/default/bazel/external/xla+").exists()
    assert mini.evaluate(installed(mini), "jax.xla_level()") == 3

    result = mini.invoke("build", "--cpu", "--ref=0.8.1")
    assert (mini.home / "work/default/bazel/external/xla").exists()
    assert mini.evaluate(installed(mini), "jax.xla_level()") == 3


def test_the_pin_follows_the_options_that_turn_bzlmod_off(mini):
    def pin(*flags):
        return mini.invoke("build", "--dry-run", "--cpu", f"--ref={BZLMOD}", *flags, code=3)

    mini.add_patch("xla/level.patch", XLA_LEVEL)
    assert STALE_XLA_COMMIT in str(pin("--bazel-options=--config=workspace"))
    (rc := mini.folder / "own.bazelrc").write_text("common:mine --noenable_bzlmod\n")
    own = f"--bazel-startup-options=--bazelrc={rc}"
    assert STALE_XLA_COMMIT in str(pin(own, "--bazel-options=--config=mine"))
    assert mini.invoke("build", "--dry-run", "--cpu", f"--ref={BZLMOD}", own)["native_key"]


def test_a_bazel_that_ignores_our_xla_stops_the_build_before_it_compiles(mini, tools):
    """This Bazel drops the --override_module option, as a site's wrapper may."""
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    bazel = write_script(
        mini.folder / "tools/bazel",
        'sed -i /override_module/d .jax_configure.bazelrc 2>/dev/null; exec bazel-7.7.1 "$@"',
    )
    flags = ("--cpu", f"--ref={BZLMOD}", f"--bazel={bazel}")
    assert "external/xla+" in mini.refused(1, "xla-override-ignored", "build", *flags)
    assert not list(mini.home.glob("work/default/bazel/execroot/*/bazel-out/**/*.o"))


@pytest.mark.parametrize("ref", ["0.4.33", "0.8.1"])
def test_xla_is_patched_from_githubs_api_and_under_a_patch_with_no_last_newline(mini, ref):
    mini.add_patch("xla/level.patch", XLA_LEVEL)
    result = mini.invoke("patch", f"--ref={ref}")
    assert "return 3;" in (mini.root / result["xla_tree"] / "xla/level.cc").read_text()


def test_an_empty_import_is_refused_and_a_cached_one_is_made_anew(tmp_path):
    with tarfile.open(file := tmp_path / "xla.tar", "w") as tar:
        tar.add(HERE / "xla", "top")
    ours, sha256 = clone.open_clone("xla"), "0" * 64
    with pytest.raises(StepError, match="no file under other"):
        archives.import_archive(ours, file, sha256, "other")
    empty = git(ours.folder, "commit-tree", "-mEmpty", git(ours.folder, "write-tree").strip())
    git(ours.folder, "update-ref", f"refs/archives/{sha256}", empty.strip())
    assert archives.imported(ours, sha256) is None
    assert archives.import_archive(ours, file, sha256, "top") == archives.imported(ours, sha256)


def test_a_backport_that_xla_has_already_is_skipped_and_named(forked, fork):
    xla = Moving(fork).xla
    source = (xla.path / "xla/level.cc").read_text()

    def plan(value):
        commit = xla.commit({"xla/level.cc": source.replace("return 1;", f"return {value};")})
        return "build", "--dry-run", f"--xla-commit={commit}", f"--xla-source={xla.path}"

    assert OWN_XLA_PATCH in findings(forked.invoke(*plan(2)))["xla-backport-skipped"]["evidence"]
    assert OWN_XLA_PATCH in forked.refused(1, "patch-conflict", *plan(5))

"""A prebuilt set's CUDA and NVIDIA packages come from its wheels and the index."""

import pytest

from jaxkiln.build import nvidia_packages
from jaxkiln.build.published_cuda import Plugin, choose_release
from jaxkiln.index.client import Index
from jaxkiln.index.settings import IndexSettings
from jaxkiln.model.versions import series_of
from tests.support.cuda_plugins import RELEASE, publish_release
from tests.support.project import findings

BUILD = ("build", "--profile=quick", f"--ref={RELEASE}")


@pytest.mark.parametrize(
    ("plugin", "gpus", "series", "why"),
    [
        (Plugin("13.4"), [], "13.4", ""),
        (Plugin("13.0"), [90], "13.0", ""),
        (Plugin("13.0"), [100], "13.1", "corrupt"),
        (Plugin("13.0"), [], "13.1", "corrupt"),
        (Plugin("13.0"), [107], "13.4", "this GPU"),
        (Plugin("12.3"), [120], "12.8", "this GPU"),
        (Plugin("12.9"), [100], "12.9", ""),
        (Plugin("12.3", None, ("nvidia-cuda-nvcc-cu12>=12.6.85",)), [80], "12.6", "require"),
        (Plugin("13.70"), [90], "13.70", ""),
        (Plugin(None, None, ("nvidia-cuda-runtime>=13.70.2",)), [], "13.70", ""),
    ],
)
def test_the_release_is_the_plugins_own_or_the_next_that_works(plugin, gpus, series, why):
    version, reason = choose_release(int(series[:2]), plugin, gpus, ())
    assert series_of(version) == series and why in reason and bool(why) == bool(reason)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "series"), [(13700, "13.70"), (40010, "40.1")])
def test_a_release_and_a_cuda_that_are_in_no_table(project, fork, number, series):
    publish_release(project, fork, number, 99_700, ["nvidia-cuda-runtime>=13.0"])
    major = number // 1000
    result = project.invoke(*BUILD, f"--cuda={major}")
    assert result["cuda"]["version"] == f"{series}.0"
    pins = {f"nvidia-cuda-runtime=={series}.*", f"nvidia-cudnn-cu{major}<10,>=9.97"}
    assert pins < set(result["cuda_runtime"])
    plan = project.invoke(*BUILD, f"--cuda={major}", "--dry-run")
    assert plan["native_key"] == result["native_key"]
    new_gpu = project.invoke(*BUILD, f"--cuda={major}", "--dry-run", "--compute=19.0")
    assert new_gpu["cuda"]["version"] == f"{series}.0"


@pytest.mark.slow
def test_a_typed_cuda_is_kept_without_its_yanked_packages(project, fork):
    index = publish_release(project, fork, 12060, 90_101)
    pages = project.folder / "simple/nvidia-cuda-cupti-cu12"
    pages.mkdir(parents=True)
    links = (
        f'<a href="nvidia_cuda_cupti_cu12-{version}-py3-none-any.whl" {attribute}>wheel</a>'
        for version, attribute in (("12.4.99", "data-yanked"), ("12.4.127", ""))
    )
    (pages / "index.html").write_text("".join(links))
    project.invoke(*BUILD)  # gets the packages that build the jax wheel
    project.env |= {"PIP_INDEX_URL": pages.parent.as_uri(), "PIP_EXTRA_INDEX_URL": index.as_uri()}
    result = project.invoke(*BUILD, "--cuda=12.4.0")
    assert {"older-than-built", "runtime-version-yanked"} <= findings(result).keys()
    pins = {"nvidia-cuda-cupti-cu12==12.4.127", "nvidia-cuda-runtime-cu12==12.4.99"}
    assert pins < set(result["cuda_runtime"])


@pytest.mark.parametrize("port", ["closed_port", "silent_port"])
def test_an_index_that_is_down_or_silent_costs_only_a_note(request, monkeypatch, port):
    monkeypatch.setattr(nvidia_packages, "_SECONDS", 0.3)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    url = f"http://127.0.0.1:{request.getfixturevalue(port)}/simple"
    index = Index(IndexSettings(indexes=(url,), retries=0))
    offers, (note,) = nvidia_packages._ask(index, ["nvidia-cublas"])
    assert (offers, note.cause, note.severity) == ({}, "yanked-not-checked", "note")


def test_an_answer_of_the_index_is_reused_only_while_it_is_fresh(tmp_path, monkeypatch):
    def is_yanked(folder="a"):
        index = Index(IndexSettings(indexes=((tmp_path / folder).as_uri(),)))
        offers, _ = nvidia_packages._ask_unless_recent(index, ["dep"])
        return list(offers["dep"].values())

    monkeypatch.setenv("JAXKILN_HOME", str(tmp_path / "home"))
    (page := tmp_path / "a/dep/index.html").parent.mkdir(parents=True)
    assert is_yanked("another-index") == []
    for attribute in ("", "data-yanked"):
        page.write_text(f'<a href="dep-1-py3-none-any.whl" {attribute}>wheel</a>')
        assert is_yanked() == [False]
    monkeypatch.setattr(nvidia_packages, "_FRESH_SECONDS", 0)
    assert is_yanked() == [True]

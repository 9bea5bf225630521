"""versions."""

import json
from datetime import timedelta

import pytest

from jaxkiln.config import tables
from jaxkiln.config.loading import load_request
from jaxkiln.doctor import versions_report
from jaxkiln.doctor.versions import list_versions
from jaxkiln.model.versions import is_older
from tests.support.cuda_plugins import RELEASE, publish_release
from tests.support.project import REPOSITORY, findings

HOST = "debian-rtx3060"


def listing(gpu=None, **flags):
    return list_versions(load_request(flags), gpu, of_published=False)


def host_with(tmp_path, **changes):
    file = json.loads((REPOSITORY / f"configs/hosts/{HOST}.json").read_text())
    (tmp_path / "host.json").write_text(json.dumps(file | {"host": file["host"] | changes}))
    return str(tmp_path / "host.json")


def test_versions_of_the_default_commit_and_of_every_release(project):
    listed = project.invoke("versions", f"--host={HOST}")
    assert listed["exact"] and (listed["cuda"][-1], listed["cudnn"][-1]) == ("12.6.2", "9.5.0")
    assert len(listed["releases"]) > 40
    assert listed["recommended"]["flags"] == ["--cuda=12.4.0", "--cudnn=9.5.0", "--compute=8.6"]
    blackwell = project.invoke("versions", "--gpu=RTX 5090")
    assert blackwell["combinations"] == []
    assert {release["cuda"][0] for release in blackwell["releases"]} <= {"12.8.0", "13.0.0"}
    plan = project.invoke("build", "--dry-run", *blackwell["recommended"]["flags"])
    assert plan["cuda"]["compute"] == ["sm_120"]
    (row,) = (r for r in tables.releases() if r.tag == f"jax-v{plan['version']}")
    assert row.checkout.unread is None
    assert not [cause for cause in findings(plan) if "supported" in cause]


def test_versions_reads_a_commits_own_lists(mini):
    listed = mini.invoke("versions", "--ref=0.4.35")
    assert (listed["cuda"], listed["cudnn"]) == (["12.3.2", "12.4.0"], ["9.1.1", "9.5.0"])


@pytest.mark.parametrize(
    ("gpu", "cuda", "cudnn", "driver", "any_driver"),
    [
        ("H100", "13.0.0", "9.12.0", "580.65.06", "525.60.13"),
        ("B200", "13.1.0", "9.12.0", "580.65.06", "570.86.15"),  # 13.0's cuBLAS is faulty there
        ("RTX 5090", "13.0.0", "9.12.0", "580.65.06", "570.86.16"),
        ("DGX Spark", "13.0.0", "9.12.0", "580.95.05", "580.95.05"),
        ("V100", "12.9.1", "9.10.1", "525.60.13", "525.60.13"),  # JAX refuses 9.8 on several GPUs
    ],
)
def test_the_recommendation_and_the_driver_suit_the_gpu(gpu, cuda, cudnn, driver, any_driver):
    found = listing(gpu, ref="0.11.0")
    best = found.recommended
    assert (best.cuda, best.cudnn, best.driver) == (cuda, cudnn, driver)
    assert found.combinations[0].driver == any_driver
    assert not any(is_older(row.driver, any_driver) for row in found.combinations)


def test_a_release_whose_tag_is_not_its_version_is_recommended_by_its_tag():
    assert listing("GTX 680").recommended.flags[0].startswith("--ref=jaxlib-v")


def test_the_recommendation_runs_on_the_hosts_driver(tmp_path):
    assert listing(ref="0.11.0", host=HOST).recommended.cuda == "12.9.1"
    a100 = [{"name": "A100", "capability": 80, "memory_mib": None}]
    compat = {"path": "/usr/local/cuda/compat", "driver": "580.95.05", "works": True}
    host = host_with(tmp_path, gpus=a100, forward_compat=compat)
    assert listing(ref="0.11.0", host=host).recommended.cuda == "13.0.0"
    too_old = listing(ref="0.11.0", host=host_with(tmp_path, driver="470.256.02"))
    assert "470.256.02, is older" in versions_report.text(too_old, tables.updated())


def test_a_jetson_gets_its_jetpacks_versions():
    flags = listing(host="jetson-orin").recommended.flags
    assert flags[:4] == ("--ref=0.5.3", "--cuda=12.6", "--cudnn=9.3.0", "--toolkit=local")
    assert listing(host="jetson-orin", ref="0.11.0").recommended is None
    assert listing("AGX Orin").recommended is None


def test_the_text_leads_with_the_flags_has_ranges_and_gives_the_tables_age():
    found, today = listing("GTX 1080", ref="0.11.0"), tables.updated() + timedelta(days=40)
    text = versions_report.text(found, today)
    assert text.splitlines()[2].startswith("  jaxkiln build --ref=0.11.0 --cuda=12.9.1 ")
    assert "cuDNN    9.8.0 to 9.10.2\n" in text and "(40 days ago)" in text
    assert versions_report.data(found, today)["tables"]["age_days"] == 40
    assert versions_report.as_ranges([*"123567", "9"], [*"123456789"]) == "1 to 3, 5 to 7, 9"


def test_a_release_in_no_table_is_read_from_its_published_wheels(project, fork):
    publish_release(project, fork, 13700, 99_700)
    listed = project.invoke("versions", "--profile=quick", f"--ref={RELEASE}", "--gpu=B200")
    assert listed["published"] and listed["pythons"] == ["3.11"]
    assert (listed["cuda"], listed["cudnn"]) == (["13.70.0"], ["9.97.0"])
    assert listed["recommended"]["driver"] == "580.65.06"
    assert "--native=prebuilt" in listed["recommended"]["flags"]
    project.refused(2, "no-prebuilt-wheel", "versions", "--native=prebuilt", "--ref=91.0.0")

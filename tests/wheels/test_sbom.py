import json
from dataclasses import replace

import pytest
from cyclonedx.schema import SchemaVersion
from packageurl import PackageURL

from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import Archive
from jaxkiln.model.patch import PatchState
from jaxkiln.wheels.sbom import sbom_text
from tests.support.made_wheels import stored_manifest

pytestmark = pytest.mark.xdist_group("sbom")

SOURCE = stored_manifest()
TYPENAME = SOURCE.patches[0]
CPU = replace(SOURCE, cuda=None, cuda_runtime=(), wheels=SOURCE.wheels[:2])
PREBUILT = replace(
    SOURCE,
    **dict.fromkeys(("source", "era", "bazel", "compiler")),
    source_archive=Archive("jax-0.4.35.tar.gz", "c" * 64),
    cuda=Cuda("12.4.0"),
    patches=(replace(TYPENAME, name="py.patch", files=("jax/x.py",)),),
    wheels=(SOURCE.wheels[0], *(replace(w, origin="prebuilt") for w in SOURCE.wheels[1:])),
    constraints=("numpy<2",),
    cuda_runtime=("nvidia-cuda-nvcc==13.1.*", "nvidia-cufft"),
)
ODD_NAMES = ("a b%.patch", 'ü"<\\>#?:.diff', "\udcff\n.patch")
MANIFESTS = {
    "source": SOURCE,
    "cpu": CPU,
    "monolithic": replace(SOURCE, wheels=SOURCE.wheels[:2]),
    "prebuilt": PREBUILT,
    "unrecorded": replace(PREBUILT, commit=None, xla=None, cuda=None, patches=()),
    "odd": replace(SOURCE, patches=tuple(replace(TYPENAME, name=name) for name in ODD_NAMES)),
}


@pytest.fixture(scope="module")
def validator():
    # Imported here, as it takes seconds and every worker of both runs collects this file.
    from cyclonedx.validation.json import JsonStrictValidator

    return JsonStrictValidator(SchemaVersion.V1_6)


def parts(manifest):
    sbom = json.loads(sbom_text(manifest))
    needs = {entry["ref"]: entry.get("dependsOn", []) for entry in sbom["dependencies"]}
    return {component["bom-ref"]: component for component in sbom["components"]}, needs


@pytest.mark.parametrize("kind", MANIFESTS)
def test_the_sbom_is_valid_and_every_reference_resolves(validator, kind):
    text = sbom_text(MANIFESTS[kind])
    assert validator.validate_str(text) is None
    json.dumps(json.loads(text), ensure_ascii=False).encode()  # no lone surrogates
    components, needs = parts(MANIFESTS[kind])
    assert len(components) == len(json.loads(text)["components"])
    assert set(needs).union(*needs.values()) <= {"set", *components}
    for wheel in MANIFESTS[kind].wheels:
        component = components[f"wheel:{wheel.name}"]
        purl = PackageURL.from_string(component["purl"])
        assert (purl.name, purl.version) == (wheel.name, wheel.version)
        assert purl.qualifiers == {"file_name": wheel.file}
        assert component["hashes"] == [{"alg": "SHA-256", "content": wheel.sha256}]
        assert {"name": "jaxkiln:origin", "value": wheel.origin} in component["properties"]


def test_the_validator_rejects_an_invalid_sbom(validator):
    assert validator.validate_str(sbom_text(SOURCE).replace('"unofficial"', '"mine"')) is not None


def test_the_serial_number_follows_the_content():
    serials = {json.loads(sbom_text(m))["serialNumber"] for m in MANIFESTS.values()}
    assert len(serials) == len(MANIFESTS) and sbom_text(stored_manifest()) == sbom_text(SOURCE)


def test_a_source_build_names_all_that_went_in():
    patches = (
        TYPENAME,
        replace(TYPENAME, name="py.patch", files=("jax/x.py",)),
        replace(TYPENAME, name="x.patch", project="xla"),
        replace(TYPENAME, name="old.patch", state=PatchState.ALREADY_UPSTREAM),
    )
    source = "https://me:secret@github.com/jax-ml/jax.git"
    manifest = replace(SOURCE, patches=patches, native_commit="b" * 40, source=source)
    components, needs = parts(manifest)

    def patched(ref):
        return [patch["diff"]["url"] for patch in components[ref]["pedigree"]["patches"]]

    assert patched("source:jax") == [f"jax/{TYPENAME.name}", "jax/py.patch"]
    assert patched("source:xla") == ["xla/x.patch"]
    assert patched("wheel:jaxlib") == [f"jax/{TYPENAME.name}", "xla/x.patch"]
    assert TYPENAME.sha256 in components["wheel:jaxlib"]["pedigree"]["notes"]
    assert components["wheel:jaxlib"]["pedigree"]["commits"] == [{"uid": "b" * 40}]
    assert components["source:jax"]["purl"] == f"pkg:github/jax-ml/jax@{SOURCE.commit}"
    assert components["source:xla"]["purl"] == f"pkg:github/openxla/xla@{SOURCE.xla.commit}"
    assert "secret" not in sbom_text(manifest)
    used = {
        (components[r]["name"], components[r].get("version"))
        for r in needs["wheel:jax-cuda12-plugin"]
    }
    assert used >= {
        *(("CUDA", "12.4.0"), ("cuDNN", "9.5.0"), ("bazel", "6.5.0"), ("clang", "14.0.6")),
        *(("nvidia-cudnn-cu12", "9.5.0.50"), ("nvidia-nccl-cu12", None)),
        ("jax-cuda12-pjrt", SOURCE.wheels[3].version),
    }
    assert "nvidia:cuda" not in needs["wheel:jaxlib"]
    assert "nvidia:cuda" in parts(MANIFESTS["monolithic"])[1]["wheel:jaxlib"]


def test_nothing_is_claimed_of_how_published_wheels_were_made():
    components, needs = parts(PREBUILT)
    assert "pedigree" not in components["wheel:jaxlib"] and needs["wheel:jaxlib"] == []
    assert "commits" not in components["wheel:jax"]["pedigree"]
    assert components["source:jax"]["hashes"][0]["content"] == "c" * 64
    assert "version" not in components["package:nvidia-cuda-nvcc==13.1.*"]
    assert not any(ref.startswith("tool:") for ref in components)

"""A manifest as a CycloneDX 1.6 SBOM. Built from plain dicts, as the library is slow to import."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxkiln.model.kinds import TITLES, repository_of
from jaxkiln.model.manifest import Manifest, Wheel
from jaxkiln.model.patch import PatchResult
from jaxkiln.upstream.native import applied, external_patches, native_patches
from jaxkiln.util.secrets import public_source

_Json = dict[str, Any]
_SET, _XLA, _CUDA, _CUDNN = "set", "source:xla", "nvidia:cuda", "nvidia:cudnn"
_APACHE = [{"license": {"id": "Apache-2.0"}}]
_GITHUB = re.compile(r"(?:https://|ssh://git@|git@)github\.com[/:]([\w.-]+/[\w.-]+?)(?:\.git)?/?")


def sbom_text(manifest: Manifest) -> str:
    """The SBOM as JSON. The same manifest always gives the same text and serial number."""
    components = [
        *(_wheel(wheel, manifest) for wheel in manifest.wheels),
        *_sources(manifest),
        *_nvidia(manifest),
        *_rocm(manifest),
        *map(_package, dict.fromkeys((*manifest.cuda_runtime, *manifest.constraints))),
        *_toolchain(manifest),
    ]
    tool = {"type": "application", "name": "jaxkiln", "version": manifest.jaxkiln}
    content = _tidy(
        {
            "version": 1,
            "metadata": {
                "timestamp": manifest.created,
                "lifecycles": [{"phase": "build"}],
                "tools": {"components": [tool]},
                "component": _set_component(manifest),
            },
            "components": components,
            "dependencies": list(_dependencies(manifest, [c["bom-ref"] for c in components])),
            # JAX's own Python dependencies are chosen when the set is installed.
            "compositions": [{"aggregate": "incomplete", "dependencies": [_SET]}],
        }
    )
    header = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(content)).urn,
    }
    return json.dumps(header | content, indent=2) + "\n"


def _set_component(manifest: Manifest) -> _Json:
    facts = {
        "profile": manifest.profile,
        "python": manifest.python,
        "platform": manifest.platform,
        "era": manifest.era,
        "native_key": manifest.native_key,
        "compute": manifest.cuda and ",".join(manifest.cuda.compute),
    }
    jax = next((w.version for w in manifest.wheels if w.name == "jax"), manifest.version)
    return _component(
        "library", _SET, f"{manifest.project}-wheel-set", jax, properties=_properties(facts)
    )


def _wheel(wheel: Wheel, manifest: Manifest) -> _Json:
    """A wheel's component. An unchanged published wheel has no pedigree: its commit is unknown."""
    pedigree = None
    if wheel.name == "jax":
        pedigree = _pedigree(_jax_commit(manifest), _patches_of("jax", manifest))
    elif wheel.origin != "prebuilt":
        patches = native_patches(manifest.patches, manifest.version)
        pedigree = _pedigree(manifest.native_commit or manifest.commit, patches)
    elif wheel.replaced:
        patches = native_patches(manifest.patches, manifest.version)
        pedigree = _pedigree(manifest.native_base.commit if manifest.native_base else None, patches)
    facts = {"file": wheel.file, "origin": wheel.origin, "replaced": ",".join(wheel.replaced)}
    return _component(
        "library",
        f"wheel:{wheel.name}",
        wheel.name,
        wheel.version,
        hashes=_hashes(wheel.sha256),
        licenses=_APACHE,
        purl=f"{_pypi(wheel.name, wheel.version)}?file_name={quote(wheel.file)}",
        pedigree=pedigree,
        properties=_properties(facts),
    )


def _sources(manifest: Manifest) -> Iterator[_Json]:
    archive, commit = manifest.source_archive, _jax_commit(manifest)
    source = public_source(manifest.source) or ""
    purl = None
    if archive:
        purl = f"{_pypi('jax', manifest.version)}?file_name={quote(archive.file)}"
    elif (github := _GITHUB.fullmatch(source)) and commit:
        purl = f"pkg:github/{github[1].lower()}@{commit}"
    yield _component(
        "library",
        f"source:{manifest.project}",
        manifest.project,
        commit or manifest.version,
        description=f"{TITLES[manifest.project]}'s sources.",
        hashes=_hashes(archive.sha256 if archive else None),
        licenses=_APACHE,
        purl=purl,
        pedigree=_pedigree(commit, _patches_of(manifest.project, manifest)),
        properties=_properties({"source": source, "tag_commit": archive and manifest.commit}),
    )
    if xla := manifest.xla:
        on_github = re.fullmatch(r"[\w.-]+/[\w.-]+", xla.repository)
        yield _component(
            "library",
            _XLA,
            "xla",
            xla.commit,
            description="XLA's sources, at the commit for this JAX.",
            hashes=_hashes(xla.sha256),
            licenses=_APACHE,
            purl=on_github and f"pkg:github/{xla.repository.lower()}@{quote(xla.commit, safe='')}",
            pedigree=_pedigree(xla.commit, _patches_of("xla", manifest)),
        )
    for project in dict.fromkeys(patch.project for patch in external_patches(manifest.patches)):
        yield _component(
            "library",
            f"source:{project}",
            repository_of(project),
            None,
            description="A Bazel repository, at the version that these sources pin.",
            pedigree=_pedigree(None, _patches_of(project, manifest)),
        )


def _nvidia(manifest: Manifest) -> Iterator[_Json]:
    if (cuda := manifest.cuda) is None:
        return
    use = "built against" if _is_compiled(manifest) else "to be run with"
    for ref, name, version in ((_CUDA, "CUDA", cuda.version), (_CUDNN, "cuDNN", cuda.cudnn)):
        if version:
            yield _component(
                "library",
                ref,
                name,
                version,
                supplier={"name": "NVIDIA"},
                description=f"The {name} that the native wheels are {use}.",
                properties=_properties({"toolkit": cuda.toolkit}),
            )


def _rocm(manifest: Manifest) -> Iterator[_Json]:
    if manifest.rocm:
        yield _component("library", "amd:rocm", "ROCm", manifest.rocm.version)


def _package(line: str) -> _Json:
    """A requirement's component. A range or a wildcard gives no version, only a property."""
    requirement = Requirement(line)
    name = canonicalize_name(requirement.name)
    exact = (s.version for s in requirement.specifier if s.operator in ("==", "==="))
    version = next((version for version in exact if "*" not in version), None)
    return _component(
        "library",
        f"package:{line}",
        name,
        version,
        purl=_pypi(name, version),
        properties=_properties({"requirement": line}),
    )


def _toolchain(manifest: Manifest) -> Iterator[_Json]:
    yield _component("platform", "python", "python", manifest.python)
    if not _is_compiled(manifest):
        return
    family, _, release = (manifest.compiler or "").partition(" ")
    for name, version in (("bazel", manifest.bazel), (family, release)):
        if name and version:
            yield _component("application", f"tool:{name}", name, version, scope="excluded")


def _dependencies(manifest: Manifest, refs: Sequence[str]) -> Iterator[_Json]:
    def with_prefix(*prefixes: str) -> list[str]:
        return [ref for ref in refs if ref.startswith(prefixes)]

    plugins = [ref for ref in with_prefix("wheel:") if ref.endswith("-plugin")]
    pjrts = [ref for ref in with_prefix("wheel:") if ref.endswith("-pjrt")]
    runtime = [f"package:{line}" for line in manifest.cuda_runtime]
    graph = {_SET: with_prefix("wheel:", "package:", "python")}
    for wheel in manifest.wheels:
        ref = f"wheel:{wheel.name}"
        if wheel.name == "jax":
            graph[ref] = with_prefix("source:jax", "wheel:jaxlib")
            continue
        graph[ref] = [] if wheel.origin == "prebuilt" else with_prefix("source:", "tool:")
        if ref in (plugins + pjrts or [ref]):  # with no plugin, CUDA is inside jaxlib
            graph[ref] += [
                *with_prefix("nvidia:", "amd:"),
                *runtime,
                *(pjrts if ref in plugins else ()),
            ]
    for ref, needs in graph.items():
        yield {"ref": ref, "dependsOn": sorted(set(needs))}


def _is_compiled(manifest: Manifest) -> bool:
    return any(wheel.origin != "prebuilt" for wheel in manifest.wheels if wheel.name != "jax")


def _jax_commit(manifest: Manifest) -> str | None:
    """The commit, or None for a build from a release archive, which can differ from its tag."""
    return None if manifest.source_archive else manifest.commit


def _patches_of(project: str, manifest: Manifest) -> list[PatchResult]:
    return [patch for patch in applied(manifest.patches) if patch.project == project]


def _pedigree(commit: str | None, patches: Sequence[PatchResult]) -> _Json:
    """The commit and the patches. CycloneDX has no field for patch hashes, so they go in notes."""
    urls = (f"{p.project}/{quote(p.name, errors='surrogateescape')}" for p in patches)
    return {
        "commits": commit and [{"uid": commit}],
        "patches": [{"type": "unofficial", "diff": {"url": url}} for url in urls],
        "notes": "\n".join(f"{p.project}/{p.name}: diff sha256 {p.sha256}" for p in patches),
    }


def _component(kind: str, ref: str, name: str, version: str | None, **more: object) -> _Json:
    return {"type": kind, "bom-ref": ref, "name": name, "version": version, **more}


def _pypi(name: str, version: str | None) -> str:
    return f"pkg:pypi/{canonicalize_name(name)}" + (f"@{quote(version)}" if version else "")


def _hashes(sha256: str | None) -> list[_Json]:
    is_hash = re.fullmatch(r"[0-9a-fA-F]{64}", sha256 or "")
    return [{"alg": "SHA-256", "content": sha256}] if is_hash else []


def _properties(facts: Mapping[str, object]) -> list[_Json]:
    return [{"name": f"jaxkiln:{key}", "value": str(fact)} for key, fact in facts.items() if fact]


def _tidy(value: Any) -> Any:
    """Drop empty fields, and escape the bytes in file names that are not valid UTF-8."""
    if isinstance(value, dict):
        return {key: tidied for key, item in value.items() if (tidied := _tidy(item))}
    if isinstance(value, list):
        return list(map(_tidy, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value

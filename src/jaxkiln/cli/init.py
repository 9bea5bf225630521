"""init: a repository of the user's own, with one profile, its patches and its workflows."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from jaxkiln.config import locks, paths, tables
from jaxkiln.config.loading import load_request
from jaxkiln.config.profiles import find_profile, read_table
from jaxkiln.config.request import Request
from jaxkiln.config.settings import SETTINGS
from jaxkiln.model.patch import Patch
from jaxkiln.patches.folder import load_series
from jaxkiln.patches.states import is_for
from jaxkiln.upstream import releases
from jaxkiln.util.files import replacing
from jaxkiln.util.secrets import without_credentials

_TEMPLATES = Path(__file__).with_name("templates")
_TABLES_WORKFLOW = ".github/workflows/tables.yml"
_WRITTEN = {
    ".gitignore": "/.nox/\n/.venv/\n/.venv.lock\n/dist/\n/reports/\n__pycache__/\n",
    ".gitattributes": "kiln text eol=lf\n*.cmd text eol=crlf\npatches/** -text\n",
}


@dataclass(frozen=True)
class WrittenFiles:
    profile: str
    requirement: str
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


def write_repository(folder: Path, profile: str | None = None) -> WrittenFiles:
    """Write what the profile needs, and keep any file that is there already."""
    # The files describe the profile, and not this shell's variables.
    request = load_request({"profile": profile or _present_profile(folder)}, fixed=SETTINGS)
    files = WrittenFiles(request.profile, _own_requirement())
    for name, content in list(_files(request, files.requirement)):
        if (target := folder / name).exists() or target.is_symlink():
            files.kept.append(name)
            continue
        with replacing(target) as scratch:
            scratch.write_bytes(content if isinstance(content, bytes) else content.encode())
            if name == "kiln":
                scratch.chmod(0o755)
        files.written.append(name)
    return files


def _present_profile(folder: Path) -> str:
    """The profile that the folder has, so that running `init` again adds no other."""
    names = {file.stem for file in folder.glob("configs/*.toml")}
    if "default" in names or (folder / "configs/default.lock").exists():
        return "default"
    return min(names, default="quick")


def _files(request: Request, requirement: str) -> Iterator[tuple[str, bytes | str]]:
    yield "README.md", _filled("README.md", request)
    for file in (find_profile(request.profile), locks.file_of(request.profile)):
        if file.exists():
            yield f"configs/{file.name}", file.read_bytes()
    patches = _needed_patches(request)
    for patch in patches:
        yield f"patches/{patch.project}/{patch.path.name}", patch.content
    if not patches:  # without the folder, jaxkiln's own patches would be used
        yield f"patches/{request.project}/.gitkeep", ""
    for name in ("kiln", "kiln.cmd"):
        yield name, paths.bundled(name).read_bytes()
    yield "jaxkiln.txt", f"# The jaxkiln that ./kiln installs.\n{requirement}\n"
    for name in ("tasks.py", "noxfile.py"):
        yield name, _filled(name, request)
    yield from _WRITTEN.items()
    yield ".github/workflows/pull-request.yml", _pull_request_workflow(request)
    yield _TABLES_WORKFLOW, paths.bundled(_TABLES_WORKFLOW).read_bytes()
    if request.sources.repin:
        yield ".github/workflows/nightly.yml", _nightly_workflow(request)
        yield ".github/actionlint.yaml", paths.bundled(".github/actionlint.yaml").read_bytes()


def _needed_patches(request: Request) -> list[Patch]:
    """jaxkiln's own patches, less those that their headers rule out for the profile."""
    if lock := locks.pinned(request.profile):
        version: str | None = lock.version
    else:
        version = releases.published_version(tables.releases(), request.profile_ref.ref)
    return [
        patch
        for patch in load_series(paths.bundled("patches"), request.project)
        if (request.may_compile or not patch.headers.build_fix)
        and (version is None or is_for(patch, version))
    ]


def _pull_request_workflow(request: Request) -> str:
    if request.profile_host or request.project == "tensorflow":
        job = "job-self-hosted.yml"
    else:
        job = "job-source.yml" if request.may_compile else "job-prebuilt.yml"
    return _filled("pull-request.yml", request) + _filled(job, request)


def _nightly_workflow(request: Request) -> str:
    text = paths.bundled(".github/workflows/nightly.yml").read_text("utf-8")
    text = text.replace("JAXKILN_PROFILE: nightly", f'JAXKILN_PROFILE: "{request.profile}"')
    if pythons := _named_pythons(request):
        text = re.sub(r"WHEEL_PYTHONS: .*", f'WHEEL_PYTHONS: "{" ".join(pythons)}"', text)
    if request.backend == "cpu":
        text = text.replace("gpu_smoke", "cpu_smoke").replace(", gpu]", "]")
    return text


def _filled(template: str, request: Request) -> str:
    pythons = dict.fromkeys([*(p for p in _named_pythons(request) if p != "3.12"), "3.12"])
    values = {
        "PROFILE": request.profile,
        "PROJECT": request.project,
        "SMOKE": f"{request.backend}_smoke",
        "PYTHONS": f"\n{' ' * 12}".join(pythons),
    }
    text = (_TEMPLATES / f"{template}.txt").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], text)


def _named_pythons(request: Request) -> list[str]:
    """The versions in the profile's `python`, as uv and setup-python spell them."""
    setting = str(read_table(find_profile(request.profile)).get("python", ""))
    return re.findall(r"3\.\d+t?", setting.replace("-ft", "t"))


def _own_requirement() -> str:
    """By where this copy came from. A bare name would fetch whatever the index has under it."""
    installed = metadata.distribution("jaxkiln")
    if (record := installed.read_text("direct_url.json")) is None:  # from an index of the user's
        return f"jaxkiln=={installed.version}"
    origin = json.loads(record)
    url = without_credentials(origin["url"])
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"jaxkiln @ {url}"

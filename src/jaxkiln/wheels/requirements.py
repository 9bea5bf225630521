"""The packages that a wheel set needs beside its own wheels."""

import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxkiln.model.checkout import Checkout
from jaxkiln.model.findings import Finding
from jaxkiln.model.machine import Cuda
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.table_rows import Cap, Nvidia
from jaxkiln.model.versions import find_release, series_of

Offers = Mapping[Version, bool]  # a package's versions on the index, and whether each is yanked

CONSTRAINTS = "constraints.txt"
MARK = "# Written by jaxkiln."  # starts each text that the manifest does not account for
_SYS_PLATFORMS = {"linux": "linux", "darwin": "darwin", "windows": "win32"}
_LIBRARIES = ("cublas", "cufft", "cusolver", "cusparse")
_NUMBERED_LIKE_CUDA = ("cuda-cupti", "cuda-nvcc", "cuda-nvrtc", "cuda-runtime")


def caps_for(checkout: Checkout, caps: Iterable[Cap]) -> tuple[str, ...]:
    """The version limits on dependencies that apply to this project and version."""
    of_project = (cap for cap in caps if cap.project == checkout.project)
    return tuple(
        cap.requirement for cap in of_project if checkout.version in SpecifierSet(cap.versions)
    )


def without_nvidia(caps: Iterable[str]) -> tuple[str, ...]:
    return tuple(cap for cap in caps if not cap.startswith("nvidia-"))


def cuda_runtime(
    cuda: Cuda,
    nvidia: Nvidia,
    declared: Sequence[str],
    caps: Iterable[str],
    offers: Mapping[str, Offers] | None = None,
) -> tuple[tuple[str, ...], tuple[Finding, ...]]:
    """NVIDIA's packages for this CUDA, within what the wheels declare and what JAX can import.

    `declared` holds the Requires-Dist lines of the set's native wheels. `offers` is by package.
    """
    if cuda.major < 11:
        notice = f"NVIDIA has no Python packages for CUDA {cuda.version}."
        return (), (Finding("no-runtime-packages", "note", notice, "use the installed toolkit."),)

    limits = nvidia_limits([*declared, *caps])
    lines, findings = [], []
    for package, pin in sorted(_pins(cuda, nvidia, declared).items()):
        limit, offered = limits.get(package, SpecifierSet()), (offers or {}).get(package, {})
        if pin and _is_withdrawn(pin, limit, offered):
            lines.append(package + _in_place_of(pin, limit, offered))
            notice = f"NVIDIA has withdrawn {package} {pin}, so the set requires {lines[-1]}."
            findings.append(Finding("runtime-version-yanked", "note", notice, ""))
        # A pin such as 13.1.* is within the limit if the newest version that it matches is.
        elif pin and pin.replace("*", "999") in limit:
            lines.append(f"{package}=={pin}")
        else:
            lines.append(f"{package}{limit}")
            if pin:
                notice = f"These wheels need {package}{limit}, so the requested {pin} is not used."
                remedy = (
                    "to keep to one release, choose a --cuda and --cudnn that this JAX supports."
                )
                findings.append(Finding("runtime-version-replaced", "warning", notice, remedy))
    return tuple(lines), tuple(findings)


def pinned_packages(cuda: Cuda, nvidia: Nvidia, declared: Sequence[str]) -> list[str]:
    pins = _pins(cuda, nvidia, declared) if cuda.major >= 11 else {}
    return [package for package, pin in pins.items() if pin]


def nvidia_limits(lines: Iterable[str]) -> dict[str, SpecifierSet]:
    """Merge the requirements on each of NVIDIA's packages, keeping only the tightest bounds."""
    merged: dict[str, SpecifierSet] = {}
    for requirement in map(Requirement, lines):
        if (name := canonicalize_name(requirement.name)).startswith("nvidia-"):
            merged[name] = merged.get(name, SpecifierSet()) & requirement.specifier
    return {name: _tightest(limit) for name, limit in merged.items()}


def cudnn_cap(cuda: Cuda, gpus: Sequence[int], nvidia: Nvidia) -> list[str]:
    """A limit that keeps an unpinned cuDNN below the first that drops one of these GPUs."""
    dropping = (r for r in nvidia.cudnn if gpus and (r.min_compute or 0) > min(gpus))
    first = next((row for row in dropping if cuda.major in row.cuda_majors), None)
    return [f"nvidia-cudnn-cu{cuda.major}<{series_of(first.version)}"] if first else []


def nvidia_requirements_in(setup_py: str, cuda: Cuda) -> list[str]:
    """The plugin's NVIDIA requirements, read from its setup.py before the wheel exists."""
    pattern = r"[\"'](nvidia-[a-z-]+?)(-cu(?:\d+|\{\w+\})|\{\w+\})(\{\w+\})?([<>=!\d., ]*)[\"']"
    lines = []
    for name, suffix, _, limits in re.findall(pattern, setup_py):
        has_suffix = cuda.major < 13 or suffix.startswith("-cu")
        package = f"{name}-cu{cuda.major}" if has_suffix else name
        lines.append(package + limits)
    return lines


def exact_pin(name: str, version: str) -> str:
    """Pin exactly this version. `==1.0` would accept an installed 1.0+p1; `===1.0` does not."""
    return f"{name}{'==' if '+' in version else '==='}{version}"


def requirements_text(wheels: Sequence[tuple[str, str]], others: Sequence[str]) -> str:
    """The set's requirements.txt. `wheels` pairs each exact pin with its file.

    pip resolves `--find-links .` relative to the requirements file.
    """
    lines = ["# Install this set with: pip install -r requirements.txt", "--find-links ."]
    lines += [f"{pin}  # {file}" for pin, file in wheels]
    return "\n".join([*lines, *others, ""])


def set_requirements(manifest: Manifest) -> list[str]:
    """The exact pins of the set's wheels, and the limits on the packages that they need."""
    pins = [exact_pin(wheel.name, wheel.version) for wheel in manifest.wheels]
    return [*pins, *manifest.constraints, *manifest.cuda_runtime]


def constraints_text(lines: Sequence[str], *, beside_wheels: bool) -> str:
    """A constraints file. With it, an installer never replaces the set to suit another package."""
    header = f"{MARK} To add a package and keep the set: pip install -c {CONSTRAINTS} PACKAGE"
    return "\n".join([header, *(["--find-links ."] if beside_wheels else []), *lines, ""])


def marker_values(platform: str) -> dict[str, str]:
    """The values of the environment markers (PEP 508) on a platform such as linux-x86_64."""
    system, _, machine = platform.partition("-")
    if system not in _SYS_PLATFORMS:
        return {}
    machine = machine.upper() if system == "windows" else machine
    return {"sys_platform": _SYS_PLATFORMS[system], "platform_machine": machine}


def platform_marker(platform: str) -> str:
    return " and ".join(f"{name} == '{value}'" for name, value in marker_values(platform).items())


def _tightest(limit: SpecifierSet) -> SpecifierSet:
    bounds = [str(bound) for bound in limit if bound.operator not in (">=", "<")]
    for operator, choose in ((">=", max), ("<", min)):
        if versions := sorted(bound.version for bound in limit if bound.operator == operator):
            bounds.append(operator + choose(reversed(versions), key=Version))
    return SpecifierSet(",".join(bounds))


def _is_withdrawn(pin: str, limit: SpecifierSet, offered: Offers) -> bool:
    """True if the version is yanked, excluded by name, or offered only as a post-release."""
    if any(bound.operator == "!=" and bound.version == pin for bound in limit):
        return True
    if matching := list(SpecifierSet(f"=={pin}").filter(offered)):
        return all(offered[version] for version in matching)
    return any(version.is_postrelease and version.base_version == pin for version in offered)


def _in_place_of(pin: str, limit: SpecifierSet, offered: Offers) -> str:
    """The nearest good version of the same X.Y, or else a range: installers skip yanked files."""
    series, wanted = SpecifierSet(f"=={series_of(pin)}.*"), Version(pin.removesuffix(".*"))
    good = [v for v in (series & limit).filter(offered) if not (offered[v] or v.is_prerelease)]
    if good:
        newer = [version for version in good if version > wanted]
        return f"=={min(newer) if newer else max(good)}"
    is_all_yanked = any(series.filter(offered))
    return str(limit & (f"!={pin}" if is_all_yanked else series))


def _pins(cuda: Cuda, nvidia: Nvidia, declared: Iterable[str]) -> dict[str, str | None]:
    """Each package with its version in this release, or None. The wheels' own names are used."""
    release = find_release(nvidia.cuda, cuda.version)
    versions: dict[str, str | None] = dict(release.wheels) if release else {}
    if not versions:
        versions = {
            **dict.fromkeys(_LIBRARIES),
            **dict.fromkeys(_NUMBERED_LIKE_CUDA, f"{cuda.series}.*"),
        }
        if cuda.major >= 13:  # split off from nvcc, which does not pin it
            versions["nvvm"] = f"{cuda.series}.*"
    suffix = f"-cu{cuda.major}" if cuda.major < 13 else ""
    names = {re.sub(r"^nvidia-|-cu\d+$", "", name): name for name in nvidia_limits(declared)}
    pins = {names.get(part, f"nvidia-{part}{suffix}"): pin for part, pin in versions.items()}
    cudnn = find_release(nvidia.cudnn, cuda.cudnn) if cuda.cudnn else None
    unlisted = cuda.cudnn and ".".join(cuda.cudnn.split(".")[:3]) + ".*"
    pins[names.get("cudnn", f"nvidia-cudnn-cu{cuda.major}")] = (cudnn and cudnn.full) or unlisted
    return {**dict.fromkeys(names.values()), **pins}

"""Which versions pass the rules, and so what to suggest for one that does not."""

from dataclasses import replace

from jaxkiln.compat.ground import Ground
from jaxkiln.compat.rules import NAMES, Objection, Product, objections
from jaxkiln.model.common import Cuda, Finding
from jaxkiln.model.versions import nearest, numbers


def check_versions(cuda: Cuda, ground: Ground) -> list[Finding]:
    """Every objection, each with the nearest valid choices."""
    findings = _findings("cuda", cuda, ground)
    # cuDNN is judged beside the CUDA that is suggested, or it could be blamed for CUDA's fault.
    if any(finding.severity == "error" for finding in findings):
        cuda = replace(cuda, version=next(iter(_suggested("cuda", cuda, ground)), cuda.version))
    return findings + _findings("cudnn", cuda, ground) + _unchecked(cuda, ground)


def valid(product: Product, cuda: Cuda, ground: Ground, *, strictly: bool = False) -> list[str]:
    """The versions of `product` that draw no error beside the rest; `strictly`, no warning."""
    releases = getattr(ground.nvidia, product)
    if cuda.toolkit == "hermetic":
        listed = ground.lists and getattr(ground.lists, product)
        candidates = listed or [release.hermetic for release in releases if release.hermetic]
    else:
        candidates = [release.version for release in releases]

    def passes(version: str) -> bool:
        tried = (
            replace(cuda, version=version) if product == "cuda" else replace(cuda, cudnn=version)
        )
        against = (o for o in objections(product, tried, ground) if o.change)
        return not any(strictly or objection.severity == "error" for objection in against)

    return sorted(filter(passes, candidates), key=numbers)


def _findings(product: Product, cuda: Cuda, ground: Ground) -> list[Finding]:
    found = objections(product, cuda, ground)
    is_refused = any(objection.severity == "error" for objection in found)
    return [
        Finding(o.cause, o.severity, o.text + _listing(o, cuda, ground), _remedy(o, cuda, ground))
        for o in found
        if not (o.cause == "version-unknown" and is_refused)
    ]


def _suggested(product: Product, cuda: Cuda, ground: Ground) -> list[str]:
    choices = valid(product, cuda, ground, strictly=True) or valid(product, cuda, ground)
    return nearest(cuda.version if product == "cuda" else cuda.cudnn or "", choices)


def _listing(objection: Objection, cuda: Cuda, ground: Ground) -> str:
    choices = objection.change and objection.lists_choices and valid(objection.change, cuda, ground)
    return f" Valid: {', '.join(choices)}." if choices else ""


def _remedy(objection: Objection, cuda: Cuda, ground: Ground) -> str:
    if (product := objection.change) is None:
        return f"{objection.advice}."
    if flags := [f"--{product}={choice}" for choice in _suggested(product, cuda, ground)]:
        way = f"pass {' or '.join(flags)}"
    else:
        way = f"no {NAMES[product]} fits the rest of this request, so choose another --ref"
    return f"{way}, {objection.advice}." if objection.advice else f"{way}."


def _unchecked(cuda: Cuda, ground: Ground) -> list[Finding]:
    checkout, lists = ground.checkout, ground.lists
    if cuda.toolkit != "hermetic" or checkout is None or (lists and lists.exact):
        return []
    if (cuda.version, cuda.cudnn) in [(d.cuda, d.cudnn) for d in checkout.defaults]:
        return []
    notice = "The lists of CUDA and cuDNN versions that this commit can download are not at hand."
    remedy = "if Bazel rejects a version, it lists the valid ones."
    return [Finding("hermetic-lists-not-checked", "note", notice, remedy)]

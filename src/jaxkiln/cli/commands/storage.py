"""bundle and clean."""

from dataclasses import asdict
from pathlib import Path

from jaxkiln.cli import options, render
from jaxkiln.cli.runner import Flags, Outcome
from jaxkiln.config import paths, values
from jaxkiln.config.loading import load_request, setting
from jaxkiln.model.request import Request
from jaxkiln.util.files import in_units


def request_of(flags: Flags) -> Request:
    """From the bundle if one is named, and otherwise from the profile."""
    if file := options.path(flags, "bundle"):
        from jaxkiln.bundle.request import request_from

        return request_from(file, flags)
    return load_request(flags)


def bundle(flags: Flags) -> Outcome:
    from jaxkiln.bundle.pack import make_bundle

    request = load_request(flags)
    target = request.out if flags.get("out") else Path.cwd()
    if target.is_dir():
        target /= f"jaxkiln-{request.profile}.tar"
    with_nvidia = not options.system_cuda(flags)
    packed = make_bundle(request, target, with_nvidia=with_nvidia)
    render.announce_findings(packed.findings)
    size, findings = target.stat().st_size, [asdict(finding) for finding in packed.findings]
    data = {"bundle": target, "size": size, "commit": packed.plan.commit, "findings": findings}
    return Outcome(data, f"{target} ({in_units(size)})\nOn the offline host: build --bundle=FILE")


def clean(flags: Flags) -> Outcome:
    from jaxkiln.store import clean as store_clean

    max_age = setting("older_than", flags.get("older_than"), values.age)
    max_size = setting("max_size", flags.get("max_size"), values.size)
    dry_run = bool(flags.get("dry_run"))
    usage = store_clean.clean(max_age=max_age, max_size=max_size, dry_run=dry_run)
    sizes, verb = {**usage.sizes, **usage.kept}, "would go" if dry_run else "evicted"
    lines = [f"In {paths.home()}:"]
    for area, size in sizes.items():
        gone = f"{in_units(usage.evicted[area])} {verb}" if usage.evicted[area] else ""
        remark = "never evicted" if area in usage.kept else gone
        lines.append(f"  {area:<22} {in_units(size):>10}  {remark}".rstrip())
    lines.append(f"  {'total':<22} {in_units(sum(sizes.values())):>10}")
    if usage.in_use:
        lines.append(f"{in_units(usage.in_use)} was left, since a running task may be using it.")
    if max_age is None and max_size is None:
        lines.append("To evict: --older-than=30d, or --max-size=50GB.")
    areas = [
        {"name": name, "size": size, "evicted": usage.evicted[name]} for name, size in sizes.items()
    ]
    data = {"home": paths.home(), "areas": areas, "total": sum(sizes.values())}
    return Outcome(
        data | {"evicted": usage.evicted.total(), "in_use": usage.in_use}, "\n".join(lines)
    )

"""A plan and a finished wheel set, as text and as JSON."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from jaxkiln.model.findings import by_severity, finding_text
from jaxkiln.model.machine import Compiler
from jaxkiln.model.manifest import Manifest
from jaxkiln.model.plan import Compile, Plan
from jaxkiln.util.shell import Step, script
from jaxkiln.util.text import labelled_rows
from jaxkiln.wheels.install_hint import install_hint


def plan_data(plan: Plan) -> dict[str, object]:
    """The plan as JSON data."""
    jobs, steps = plan.toolchain.jobs if plan.toolchain else None, plan.compile
    return {
        "commit": plan.commit,
        "version": plan.checkout.version,
        "era": plan.checkout.era,
        "project": plan.checkout.project,
        "platform": plan.platform,
        "python": plan.python.version,
        "cuda": plan.cuda and asdict(plan.cuda),
        "rocm": plan.rocm and asdict(plan.rocm),
        "bazel": plan.checkout.bazel if jobs else None,
        "native_key": plan.native_key,
        "native_base": plan.base and asdict(plan.base),
        "jobs": jobs.count if jobs else 0,
        "jobs_reason": jobs.reason if jobs else None,
        "compile_first": [path for _, path in steps.first] if steps else [],
        "patches": [asdict(patch) for patch in plan.patches],
        "wheels": [asdict(wheel) for wheel in plan.wheels],
        "commands": [asdict(command) for command in plan.commands],
        "fetch_commands": [asdict(command) for command in plan.fetch_commands],
        "compile_first_commands": [asdict(c) for c in steps.first_commands] if steps else [],
        "findings": [asdict(finding) for finding in plan.findings],
    }


def plan_text(plan: Plan) -> str:
    """The plan as a dry run prints it: summary, wheels, steps and findings."""
    findings = "\n".join(map(finding_text, by_severity(plan.findings)))
    parts = (plan_summary(plan), _wheel_rows(plan), script(list(_steps(plan))), findings)
    return "\n\n".join(filter(None, parts))


def compared_with(original: Manifest, repeated: Manifest) -> tuple[bool, str]:
    """Whether a repeated build gave the same bytes, and a sentence that says so."""
    before = {wheel.sha256 for wheel in original.wheels}
    if others := [wheel.name for wheel in repeated.wheels if wheel.sha256 not in before]:
        return False, f"These wheels differ from the manifest's: {', '.join(others)}."
    return True, "Each wheel has the hash that the manifest records."


def wheel_set_text(manifest: Manifest, out: Path) -> str:
    lines = []
    for wheel in manifest.wheels:
        lines.append(f"{wheel.origin:<9} {out / wheel.file}")
        lines += [f"{'':<9}   replaced {member}" for member in wheel.replaced]
    backend = " --backend=gpu" if manifest.cuda or manifest.rocm else ""
    where = "" if out == Path.cwd() / "dist" else f" --wheels={shlex.quote(str(out))}"
    lines.append(f"Not tested yet: the task `verify{backend}{where}` does that.")
    lines.append(install_hint(out))
    return "\n".join(lines)


def plan_summary(plan: Plan) -> str:
    cuda, tools = plan.cuda, plan.toolchain
    compiler, steps = tools and tools.compiler, plan.compile
    rows: dict[str, object] = {
        plan.checkout.project: plan.checkout.version
        + (f" at {plan.commit}" if plan.commit else ""),
        "native": _origin(plan),
        "python": plan.python.version,
        "cuda": cuda and cuda.version + (f", {cuda.toolkit}" if cuda.toolkit else ""),
        "cudnn": cuda and cuda.cudnn,
        "compute": cuda and ",".join(cuda.compute),
        "rocm": plan.rocm and " ".join([plan.rocm.version, *plan.rocm.targets]),
        "bazel": steps and tools and f"{plan.checkout.bazel}, {tools.bazel}",
        "compiler": compiler and _compiler(compiler),
        "jobs": steps and tools and f"{tools.jobs.count}, {tools.jobs.reason}",
        "first": steps and ", ".join(path for _, path in steps.first),
    }
    return labelled_rows(rows)


def _origin(plan: Plan) -> str:
    origin, base = plan.native_wheels[0].origin, plan.base
    if origin == "built":
        return f"from source, {plan.checkout.era} era"
    if origin == "cached":
        return "cached, from the wheel cache"
    if base is None:
        return origin
    if base.key:
        return f"{origin}, on the cached wheels k{base.key[:10]}"
    return f"{origin}, {'on ' if origin == 'partial' else ''}the published {base.release}"


def _compiler(compiler: Compiler) -> str:
    if compiler.version == "unknown":
        return f"{compiler.path}, version unknown"
    return f"{compiler.family} {compiler.version}, {compiler.path}"


def _wheel_rows(plan: Plan) -> str:
    names = [f"{w.name} {w.version}{w.label and '+'}{w.label}" for w in plan.wheels]
    width = max(map(len, names))
    rows = (f"{name:<{width}}  {w.origin}" for name, w in zip(names, plan.wheels, strict=True))
    return labelled_rows({"wheels": f"\n{'':<11}".join(rows)})


def _steps(plan: Plan) -> Iterator[Step]:
    if plan.fetch_commands:
        title = "In a scratch folder, fetch the external repositories that are patched"
        yield Step(title, plan.fetch_commands)
    if plan.build_jax:
        yield Step("Make a venv with the tools that build the jax wheel", plan.build_jax[:-1])
        yield Step("Build the jax wheel", plan.build_jax[-1:])
    if plan.compile:
        yield from (step for step in _compile_steps(plan.compile) if step.commands)
    elif plan.native_wheels[0].origin == "cached" or (plan.base and plan.base.key):
        yield Step("Take the native wheels from the wheel cache")
    else:
        yield Step("Download the published native wheels")
    yield Step("Label and audit the wheels, and write them to the output folder")


def _compile_steps(steps: Compile) -> Iterator[Step]:
    yield Step("Make a venv for upstream's build scripts", steps.prepare)
    yield Step("Configure the build", steps.configure)
    title = "To fail early, record the build's Bazel options and try the patched code first"
    yield Step(title, steps.first_commands)
    if steps.is_partial:
        title = "Record the build's Bazel options, then compile only the patched libraries"
        yield Step(title, [steps.rehearsal], is_main=True)
    else:
        yield Step("Compile the native wheels", [steps.build], is_main=True)
    yield Step("Package the native wheels", steps.package)
    yield Step("Stop Bazel's server", [steps.shutdown])

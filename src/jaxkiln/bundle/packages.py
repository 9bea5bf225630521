"""The Python packages that a build and its smoke tests install."""

import logging
from pathlib import Path

from packaging.requirements import Requirement

from jaxkiln.build import commands
from jaxkiln.build.plan import Facts
from jaxkiln.build.runner import Runner
from jaxkiln.config import tables
from jaxkiln.model.checkout import Feature
from jaxkiln.model.common import Command
from jaxkiln.model.plan import Plan
from jaxkiln.patches.trees import Tree
from jaxkiln.smoke.venv import interpreter
from jaxkiln.source import contents
from jaxkiln.wheels import label, requirements

log = logging.getLogger(__name__)

_PLUGIN_SETUP = ("jax_plugins/cuda/plugin_setup.py", "jaxlib/setup.py")


def for_smoke_tests(
    plan: Plan, source: Tree, wheels: list[Path], *, with_nvidia: bool
) -> list[str]:
    """`wheels` are those of the set that exist already; the others are known by their sources."""
    declared = [line for wheel in wheels for line in label.declared_requirements(wheel)]
    ours = {spec.name for spec in plan.wheels}
    needed = [
        str(requirement)
        for requirement in map(Requirement, declared)
        if requirement.name.replace("_", "-") not in ours and "extra" not in str(requirement.marker)
    ]
    caps = requirements.caps_for(plan.checkout, tables.packages().caps)
    if plan.cuda and with_nvidia:
        if len(wheels) == 1:
            texts = (contents.read_text(source.git, source.record.tree, p) for p in _PLUGIN_SETUP)
            declared += requirements.nvidia_named_in(next(filter(None, texts), ""), plan.cuda)
        needed += requirements.cuda_runtime(plan.cuda, tables.nvidia(), declared, caps)[0]
    return [*needed, *requirements.without_nvidia(caps)]


def download(facts: Facts, for_tests: list[str], folder: Path, runner: Runner) -> None:
    """With pip, since uv cannot save wheels."""
    log.info("Downloading Python packages")
    checkout, host, stage = facts.sources.checkout, facts.host, facts.work.stage
    for_packer = [*facts.packages.wheel_builders, *checkout.build_requires]
    groups = [(host.python, for_packer), (facts.python, for_tests)]
    if facts.request.may_compile and Feature.HERMETIC_PYTHON not in checkout.features:
        groups.append(
            (facts.python, list(commands.build_python_requirements(checkout, facts.packages)))
        )
    venv = stage / "pip"
    steps = list(commands.venv(venv, host.python, ["pip"], host, facts.work))
    for python, names in (group for group in groups if group[1]):
        target = (f"--python-version={'.'.join(map(str, python.numbers))}", f"--abi={python.abi}")
        argv = ("-Im", "pip", "download", "--only-binary=:all:", f"--dest={folder}", *target)
        steps.append(Command((str(interpreter(venv)), *argv, "--", *names), stage))
    runner.run_uv(steps, "Downloading Python packages")

"""Building the jax wheel from the patched tree."""

import logging
from pathlib import Path

from jaxkiln.build.runner import Runner
from jaxkiln.model.plan import Plan
from jaxkiln.model.workdir import Workdir
from jaxkiln.patches.trees import Tree
from jaxkiln.source import contents
from jaxkiln.wheels import collect, label

log = logging.getLogger(__name__)


def build_jax_wheel(plan: Plan, source: Tree, work: Workdir, runner: Runner) -> Path:
    assert plan.jax_wheel
    log.info("Building jax %s", label.full_version(plan.jax_wheel))
    contents.export(source.git, source.record.tree, work.jax_source)
    *preparing, packing = plan.build_jax
    runner.make_venv(work.packer, preparing, "Building the jax wheel")
    runner.run_uv([packing], "Building the jax wheel")
    raw = collect.pick(work.raw_jax_wheel, plan.jax_wheel, plan.python, runner.log_file)
    return label.relabel(raw, plan.jax_wheel, (), work.finished_wheels)

"""Real aarch64 Python and JAX, under qemu-user."""

import json
import sys

import pytest

from tests import rig
from tests.ports.foreign import Machine
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.xdist_group("aarch64")


def test_doctor_reads_the_machine(aarch64):
    report = aarch64.task("doctor", "--profile=quick")
    assert report["host"]["platform"] == "linux-aarch64" and report["host"]["cores"] >= 1


def test_a_dry_run_plans_for_the_machine(aarch64):
    words = ("build", "--profile=quick", "--dry-run")
    here = Machine((sys.executable,), aarch64.folder, aarch64.env).task(*words)
    there = aarch64.task(*words)
    assert there["commit"] == here["commit"] and there["native_key"] != here["native_key"]
    assert any(f"--python={rig.AARCH64_PYTHON}" in c["argv"] for c in there["commands"])


def test_the_smoke_checks_pass_on_real_jax(aarch64):
    events = aarch64.folder / "events"
    script = REPOSITORY / "benchmarks/smoke.py"
    # Under emulation, LLVM's optimiser would take longer than all else in the checks.
    env = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    aarch64.run(*aarch64.python, "-I", script, "cpu", events, **env)
    first, *later = map(json.loads, events.read_text().splitlines())
    checks = [event for event in later if "status" in event]
    assert {"import", "jit", "grad", "svd"} < set(first["planned"])
    outcomes = [(check["name"], check["status"], check["message"]) for check in checks]
    assert outcomes == [(name, "passed", "") for name in first["planned"]]

"""Invoke's entry point. The tasks are in src/jaxkiln/cli/tasks.py."""

import os
import sys
from pathlib import Path

try:
    from jaxkiln.cli.tasks import namespace
except ModuleNotFoundError:
    # This Invoke comes from another environment. The launcher has the right one.
    launcher = str(Path(__file__).with_name("kiln"))
    os.execv(sys.executable, [sys.executable, launcher, *sys.argv[1:]])

__all__ = ["namespace"]

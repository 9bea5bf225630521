"""A host file may have been edited, and its words go into a plan's commands."""

import re
from dataclasses import asdict

from jaxkiln.host.probes import Probe
from jaxkiln.util.errors import InputError

_VERSION = (r"[0-9]{1,9}(\.[0-9]{1,9})*", "a version number")
_PYTHON = (r"[23]\.[0-9]{1,2}(-ft)?", "a version such as 3.12")
_TARGET = (r"gfx[0-9a-f]{3,4}", "a target such as gfx90a")
_AMOUNT = (r"[0-9]{1,15}(\.[0-9]+)?(e-[0-9]+)?", "an amount")
_PATH = (r"(/|[A-Za-z]:/).*", "an absolute path")


def check_recorded(probe: Probe, name: str) -> None:
    rocm, python = probe.rocm(None, None), probe.host.python
    amounts = {
        k: str(v) for k, v in asdict(probe.resources()).items() if isinstance(v, int | float)
    }
    for key, value, (pattern, kind) in (
        ("home", probe.home.as_posix(), _PATH),
        *((key, value, _AMOUNT) for key, value in amounts.items()),
        ("python", python.version, _PYTHON),
        ("python", python.executable.as_posix() if python.executable else None, _PATH),
        ("driver", probe.driver.version, _VERSION),
        *(("cudnn", cudnn.version, _VERSION) for cudnn in probe.cudnns(None, (), None)),
        *(("toolkits", toolkit.nvcc, _VERSION) for toolkit in probe.toolkits(None)),
        ("rocm", rocm.version if rocm else None, _VERSION),
        *(("rocm", gpu, _TARGET) for gpu in (rocm.gpus if rocm else ())),
    ):
        if value is not None and not re.fullmatch(pattern, value):
            raise InputError(
                "bad-host-file",
                f"`{key}` in the host file {name} has {value!r}, which is not {kind}.",
                remedy="correct it, or make the file on that machine with `doctor --json > FILE`.",
            )

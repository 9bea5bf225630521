"""What -march=native goes by."""

import platform
import re
import sys
from pathlib import Path

from jaxkiln.util import process

_FIELDS = re.compile(
    r"^(?:vendor_id|cpu family|model|flags|Features|CPU (?:implementer|part)|cpu|isa)\s*:.*",
    re.MULTILINE,
)


def describe_cpu() -> list[str]:
    """The model and features of each kind of core."""
    if sys.platform == "linux":
        return sorted(set(_FIELDS.findall(Path("/proc/cpuinfo").read_text("utf-8", "replace"))))
    if sys.platform == "darwin":
        return [process.ask("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string") or ""]
    return [platform.processor()]

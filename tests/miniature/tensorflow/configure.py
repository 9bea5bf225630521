"""As upstream, a variable that is set skips its question. Here an open question fails."""

import os
import subprocess
import sys
from pathlib import Path

CUDA_NAMES = "@CUDA_NAMES@"


def answer(name):
    return os.environ.get(name) or sys.exit(f"Please specify {name}:")


def wanted(name):
    return {"1": True, "0": False}[answer(name)]


needed = Path(".bazelversion").read_text().strip()
if needed not in subprocess.check_output(["bazel", "--version"], text=True):
    sys.exit(f"Please upgrade your bazel installation to version {needed} or higher to build TF!")

for name in ("TF_NEED_ROCM", "TF_SET_ANDROID_WORKSPACE", "USE_DEFAULT_PYTHON_LIB_PATH"):
    wanted(name)
lines = [
    f"build --repo_env=PYTHON_BIN_PATH={answer('PYTHON_BIN_PATH')}",
    f"build:opt --copt={answer('CC_OPT_FLAGS')}",
    f"build --copt=-DWITH_XLA={int(wanted('TF_ENABLE_XLA'))}",
]
# @CLANG@
if wanted("TF_NEED_CUDA"):
    form = "build:cuda --repo_env" if "HERMETIC" in CUDA_NAMES else "build --action_env"
    lines += [f"{form}={name}={answer(name)}" for name in CUDA_NAMES.split()]
    if wanted("TF_CUDA_CLANG"):
        lines.append("build --config=cuda_clang")
Path(".tf_configure.bazelrc").write_text("\n".join(lines) + "\n")

"""`build.py build`, which builds wheel targets and copies whatever a glob matches."""

import shutil
from pathlib import Path

from tools import common

PACKAGES = {
    "jaxlib": "jaxlib",
    "jax-cuda-plugin": "jax_cuda12_plugin",
    "jax-cuda-pjrt": "jax_cuda12_pjrt",
    "jax-rocm-plugin": "jax_rocm_plugin",
    "jax-rocm-pjrt": "jax_rocm_pjrt",
}

parser = common.new_parser()
build = parser.add_subparsers(required=True).add_parser("build", allow_abbrev=False)
common.add_flags(build, "--python_version", "--clang_path", "--cuda_compute_capabilities")
build.add_argument("--wheels", default="jaxlib")
for name in ("--rocm_version", "--rocm_path", "--rocm_amdgpu_targets"):
    build.add_argument(name)
args = parser.parse_args()

# With no --clang_path upstream downloads a clang; here Bazel takes the compiler on PATH.
common.write_rc(common.subcommand_options(args, args.clang_path))
is_release = any(option.endswith("ML_WHEEL_TYPE=release") for option in args.bazel_options)
suffix = "" if is_release else "dev0+selfbuilt"
Path(args.output_path).mkdir(parents=True, exist_ok=True)
for package in (PACKAGES[wheel] for wheel in args.wheels.split(",")):
    common.run_in_shell(args, "build", f"//jaxlib/tools:{package}_wheel")
    pattern = f"{package.replace('rocm', 'rocm*')}*{suffix}-*.whl"
    for wheel in Path("bazel-bin/jaxlib/tools/dist").glob(pattern):
        shutil.copy2(wheel, args.output_path)

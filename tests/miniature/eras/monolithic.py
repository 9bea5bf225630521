"""One jaxlib, with the host's compiler, Python and CUDA."""

import numpy  # noqa: F401  (this era needs it in the Python that runs the script)
from tools import common

parser = common.new_parser()
common.add_flags(
    parser, "--python_bin_path", "--cuda_path", "--cudnn_path", "--cuda_compute_capabilities"
)
parser.add_argument("--enable_cuda", action="store_true")
args = parser.parse_args()

cuda = common.host_cuda_options(args) if args.enable_cuda else []
common.write_rc([*common.python_options(None), *cuda, *args.bazel_options])
target = "build_cuda_jaxlib" if args.enable_cuda else "build_wheel"
common.run_targets(args, [f"//jaxlib/tools:{target}"], [])

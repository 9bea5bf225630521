"""Bazel supplies CUDA, and the host clang."""

from tools import common

parser = common.new_parser()
common.add_flags(parser, "--python_version", "--clang_path", "--cuda_compute_capabilities")
parser.add_argument("--gpu_plugin_cuda_version", choices=["12"])
for switch in ("--enable_cuda", "--build_gpu_plugin", "--nouse_clang"):
    parser.add_argument(switch, action="store_true")
args = parser.parse_args()

options = common.python_options(args.python_version)
if not args.nouse_clang:
    options += common.repo_env(CC=common.find_clang(args.clang_path))
if args.enable_cuda:
    options += ["--config=cuda", *common.repo_env(HERMETIC_CUDA_VERSION=args.cuda_version)]
    options += common.hermetic_cuda_options(args)
common.write_rc(options)
wheels = common.RUN_TARGETS if args.build_gpu_plugin else ["jaxlib"]
common.run_targets(args, [common.RUN_TARGETS[wheel] for wheel in wheels], args.bazel_options)

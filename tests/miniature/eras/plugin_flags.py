"""The host's CUDA, in plugin wheels."""

from tools import common

parser = common.new_parser()
common.add_flags(parser, "--python_version", "--clang_path", "--cuda_compute_capabilities")
parser.add_argument("--cuda_path")
parser.add_argument("--cudnn_path")
parser.add_argument("--gpu_plugin_cuda_version", choices=["11", "12"])
for switch in ("--enable_cuda", "--build_gpu_plugin", "--use_clang"):
    parser.add_argument(switch, action="store_true")
args = parser.parse_args()

clang = common.repo_env(CC=args.use_clang and common.find_clang(args.clang_path))
cuda = common.host_cuda_options(args) if args.enable_cuda else []
common.write_rc([*common.python_options(args.python_version), *clang, *cuda])
targets = list(common.RUN_TARGETS.values())
common.run_targets(args, targets if args.build_gpu_plugin else targets[:1], args.bazel_options)

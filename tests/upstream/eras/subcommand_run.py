"""`build.py build`, which runs a packing script through a shell."""

from tools import common

TARGETS = {**common.RUN_TARGETS, "jaxlib": "//jaxlib/tools:build_wheel"}

parser = common.new_parser()
build = parser.add_subparsers(required=True).add_parser("build", allow_abbrev=False)
common.add_flags(build, "--python_version", "--clang_path", "--cuda_compute_capabilities")
build.add_argument("--wheels", default="jaxlib")
args = parser.parse_args()

options = common.subcommand_options(args, common.find_clang(args.clang_path))
common.write_rc(options)
for wheel in args.wheels.split(","):
    # The options are in the rc file and on the command line, as in 0.4.36 to 0.6.0.
    script = (TARGETS[wheel], "--", f'--output_path="{args.output_path}"')
    common.run_in_shell(args, "run", *options, *script)

"""`build.py build`, which runs a packing script through a shell."""

from tools import common

TARGETS = {**common.RUN_TARGETS, "jaxlib": "//jaxlib/tools:build_wheel"}

parser = common.new_parser()
build = parser.add_subparsers(required=True).add_parser("build", allow_abbrev=False)
common.add_flags(build, "--python_version", "--clang_path", "--cuda_compute_capabilities")
build.add_argument("--wheels", default="jaxlib")
args = parser.parse_args()

for wheel in args.wheels.split(","):
    # As in 0.4.36 to 0.4.38, a wheel has its own options, in the rc file and as arguments.
    args.wheels = wheel
    options = common.subcommand_options(args, common.find_clang(args.clang_path))
    common.write_rc(options)
    script = (TARGETS[wheel], "--", f'--output_path="{args.output_path}"')
    common.run_in_shell(args, "run", *options, *script)

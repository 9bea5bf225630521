"""What the build.py of every era shares."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

RUN_TARGETS = {
    "jaxlib": "//jaxlib/tools:build_wheel",
    "jax-cuda-plugin": "//jaxlib/tools:build_gpu_kernels_wheel",
    "jax-cuda-pjrt": "//jaxlib/tools:build_gpu_plugin_wheel",
}


def new_parser():
    return argparse.ArgumentParser(allow_abbrev=False)


def add_flags(parser, *names):
    """The flags of every era, and those in `names`, each of which takes a value."""
    for name in ("--bazel_path", "--cuda_version", "--cudnn_version", *names):
        parser.add_argument(name)
    parser.add_argument("--output_path", default=str(Path("dist").absolute()))
    parser.add_argument("--bazel_options", action="append", default=[])
    parser.add_argument("--bazel_startup_options", action="append", default=[])


def find_bazel(asked):
    """Like upstream, this falls through to any other Bazel."""
    for candidate in (asked, "bazel"):
        if candidate and shutil.which(candidate):
            return candidate
    sys.exit("Cannot find or download a suitable version of bazel.")


def find_clang(asked):
    return asked or shutil.which("clang") or sys.exit("clang cannot be found on the PATH.")


def repo_env(**variables):
    return [f'--repo_env={name}="{value}"' for name, value in variables.items() if value]


def python_options(version):
    running = "{}.{}".format(*sys.version_info)
    return repo_env(PYTHON_BIN_PATH=sys.executable, HERMETIC_PYTHON_VERSION=version or running)


def host_cuda_options(args):
    if not (args.cuda_path and args.cudnn_path):
        sys.exit("Could not find any cuda.h")
    toolkit = repo_env(CUDA_TOOLKIT_PATH=args.cuda_path)
    capabilities = repo_env(TF_CUDA_COMPUTE_CAPABILITIES=args.cuda_compute_capabilities)
    return ["--config=cuda", *toolkit, *capabilities]


def hermetic_cuda_options(args):
    return repo_env(
        HERMETIC_CUDNN_VERSION=args.cudnn_version,
        HERMETIC_CUDA_COMPUTE_CAPABILITIES=args.cuda_compute_capabilities,
    )


def subcommand_options(args, clang):
    options = [*python_options(args.python_version), *repo_env(CC=clang)]
    if "cuda" in args.wheels:
        options += ["--config=cuda", *repo_env(HERMETIC_CUDA_VERSION=args.cuda_version)]
        options += hermetic_cuda_options(args)
    if "rocm" in args.wheels:
        options += ["--config=rocm", f"--action_env=ROCM_PATH={args.rocm_path}"]
        if args.rocm_amdgpu_targets:
            options.append(f"--action_env=TF_ROCM_AMDGPU_TARGETS={args.rocm_amdgpu_targets}")
    return [*options, *args.bazel_options]


def write_rc(options):
    Path(".jax_configure.bazelrc").write_text("".join(f"build {option}\n" for option in options))


def run_targets(args, targets, options):
    """The flag eras: an argument list for each wheel, and then the server is stopped."""
    bazel = [find_bazel(args.bazel_path), *args.bazel_startup_options]
    for target in targets:
        command = [*bazel, "run", *options, target, "--", f"--output_path={args.output_path}"]
        subprocess.run(command, cwd="build", check=True)
    subprocess.run([*bazel, "shutdown"], cwd="build", check=True)


def run_in_shell(args, *words):
    """The subcommand eras: the words joined by spaces, with no quoting."""
    command = " ".join([find_bazel(args.bazel_path), *args.bazel_startup_options, *words])
    if code := subprocess.run(command, shell=True).returncode:
        raise RuntimeError(f"Command failed with return code {code}")

"""Turns configure's answers into constants. REDIST stands for the CUDA that Bazel downloads."""

REDIST = "@REDIST@"

_NAMES = [
    "CUDA_TOOLKIT_PATH",
    "HERMETIC_CUDA_COMPUTE_CAPABILITIES",
    "ML_WHEEL_TYPE",
    "PYTHON_BIN_PATH",
    "TF_CUDA_COMPUTE_CAPABILITIES",
    "TF_NEED_CUDA",
    "TF_NEED_TENSORRT",
    "TF_PYTHON_VERSION",
    "USE_HERMETIC_CC_TOOLCHAIN",
    "WHEEL_NAME",
]

def _settings(ctx):
    env = {name: ctx.os.environ.get(name, "") for name in _NAMES}
    if env["TF_NEED_TENSORRT"] == "1":
        fail("TensorRT is not installed")
    if env["USE_HERMETIC_CC_TOOLCHAIN"] == "1":
        fail("The miniature has no compiler to download, and the host's was not asked for")
    env["NVCC"] = (env["CUDA_TOOLKIT_PATH"] or REDIST) + "/bin/nvcc"
    env["GPU"] = env["HERMETIC_CUDA_COMPUTE_CAPABILITIES"] or env["TF_CUDA_COMPUTE_CAPABILITIES"]
    ctx.file("BUILD")
    ctx.file("env.bzl", "ENV = %r\n" % env)

settings = repository_rule(implementation = _settings, environ = _NAMES)

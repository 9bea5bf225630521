"""A wheel as a script for `bazel run`, and as an output of `bazel build`."""

load("@config//:config.bzl", "PYTHON", "PYTHON_TAG", "SUFFIX", "VERSION")

git_hash = rule(implementation = lambda ctx: [], build_setting = config.string(flag = True))

def wheel(name, payload, run_by, built_by = None, unpacked = []):
    tag = ("py3-none" if "pjrt" in name else PYTHON_TAG + "-" + PYTHON_TAG) + "-linux_x86_64"
    inputs = ["pack.py", "//:jax/version.py"] + payload
    words = ["'%s'" % PYTHON] + ["$(location %s)" % file for file in inputs]
    words += ["--name=" + name, "--tag=" + tag]
    native.sh_binary(name = run_by, srcs = ["run.sh"], data = inputs + unpacked, args = words)
    if built_by:
        native.genrule(
            name = built_by,
            srcs = inputs + unpacked,
            outs = ["dist/%s-%s%s-%s.whl" % (name, VERSION, SUFFIX, tag)],
            cmd = " ".join(words + ["--version=" + VERSION + SUFFIX, "--output_path=$(@D)"]),
        )

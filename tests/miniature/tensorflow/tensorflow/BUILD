load("@settings//:env.bzl", "ENV")

package(default_visibility = ["//visibility:public"])

cc_binary(
    name = "libtensorflow.so",
    srcs = ["core.cc"],
    linkshared = True,
)

genrule(
    name = "kernel",
    srcs = ["kernel.cu"],
    outs = ["kernel.fatbin"],
    cmd = "%s --fatbin -gencode=arch=%s,code=%s $< -o $@" % (
        ENV["NVCC"],
        ENV["GPU"].replace("sm_", "compute_"),
        ENV["GPU"],
    ),
)

filegroup(
    name = "payload",
    srcs = [
        "ops.py",
        ":libtensorflow.so",
    ] + ([":kernel"] if ENV["TF_NEED_CUDA"] else []),
)

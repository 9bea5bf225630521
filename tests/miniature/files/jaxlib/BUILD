load("@config//:config.bzl", "GENCODE", "NVCC")

package(default_visibility = ["//visibility:public"])

cc_binary(
    name = "libsolver.so",
    srcs = ["gpu/solver_kernels_ffi.cc"],
    linkshared = True,
    deps = ["@xla"],
)

genrule(
    name = "kernel",
    srcs = ["cuda/kernel.cu"],
    outs = ["kernel.fatbin"],
    cmd = "'%s' --fatbin %s $< -o $@" % (NVCC, GENCODE),
)

cc_library(
    name = "xla",
    srcs = ["xla/level.cc"],
    alwayslink = True,
    visibility = ["//visibility:public"],
)

cc_library(
    name = "units",
    srcs = ["units.cc"],
    alwayslink = True,
    visibility = ["//visibility:public"],
)

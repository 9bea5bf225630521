# Added to jaxlib/tools/BUILD.bazel. The wheels hold the settings that a compiler would have got.

load("@config//:config.bzl", "ROCM")

ROCM_MAJOR_VERSION = ROCM["major"]

genrule(
    name = "rocm_settings",
    outs = ["settings.txt"],
    cmd = "echo %s %s > $@" % (ROCM["toolchain"], ROCM["targets"]),
)

[
    wheel(
        name = "jax_rocm%s_%s" % (ROCM_MAJOR_VERSION, kind),
        built_by = "jax_rocm_%s_wheel" % kind,
        payload = [":rocm_settings"],
        run_by = "build_rocm_" + kind,
    )
    for kind in ("plugin", "pjrt")
]

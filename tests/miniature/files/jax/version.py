import os

_version = "@VERSION@"
_minimum_jaxlib_version = "@VERSION@"


def version_for_build():
    if os.environ.get("WHEEL_VERSION_SUFFIX"):
        return _version + os.environ["WHEEL_VERSION_SUFFIX"]
    if os.environ.get("JAX_RELEASE") and not os.environ.get("JAX_NIGHTLY"):
        return _version
    return f"{_version}.dev20240101"

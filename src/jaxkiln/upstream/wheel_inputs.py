"""Which files of JAX's tree setuptools reads to make the jax wheel."""

_PACKAGING = ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md")
_LICENSES = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "AUTHORS")  # packed with any ending


def is_jax_wheel_input(path: str) -> bool:
    if "/" in path:
        return path.startswith("jax/")
    return path in _PACKAGING or path.startswith(_LICENSES)

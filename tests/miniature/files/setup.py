import runpy

from setuptools import setup

version = runpy.run_path("jax/version.py")
setup(
    name="jax",
    version=version["version_for_build"](),
    packages=["jax"],
    python_requires=">=3.10",
    install_requires=[f"jaxlib>={version['_minimum_jaxlib_version']},<={version['_version']}"],
)

"""Two external repositories for the miniature's jaxlib, from external/.

scale_archive is declared as XLA declares gloo or Eigen: with bzlmod, by a module extension.
com_example_units is like abseil: with bzlmod it is a module, and its own name is units-cpp.
"""

import tarfile

from tests.miniature.history import HERE, git

_WORKSPACE = """
load("//third_party/deps:repo.bzl", "repositories")
load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")

repositories()

http_archive(name = "com_example_units", urls = ["{units}"], strip_prefix = "top")
"""
_MODULE = """
deps = use_extension("//third_party/deps:extension.bzl", "deps")
use_repo(deps, "never_used", "scale_archive")

bazel_dep(name = "units-cpp", repo_name = "com_example_units")
archive_override(module_name = "units-cpp", urls = ["{units}"], strip_prefix = "top")
"""


def add_dependencies(fork, start):
    """Make the branch `deps`: the commit named `start`, with jaxlib linking both repositories."""
    git(fork.path, "checkout", "--quiet", "-B", "deps", fork.commits[start])
    urls = {}
    for name in ("scale", "units"):
        with tarfile.open(archive := fork.path.with_name(f"{name}.tar.gz"), "w:gz") as tar:
            tar.add(HERE / "external" / name, "top")
        urls[name] = archive.as_uri()
    files = {
        f"third_party/deps/{file.name}": file.read_text().replace("@SCALE_URL@", urls["scale"])
        for file in (HERE / "external/third_party/deps").iterdir()
    }
    for name, more in (("WORKSPACE", _WORKSPACE), ("MODULE.bazel", _MODULE)):
        if (fork.path / name).exists():
            files[name] = (fork.path / name).read_text() + more.format(**urls)
    both = '"@xla", "@scale_archive//:scale", "@com_example_units//:units"'
    files["jaxlib/BUILD"] = (fork.path / "jaxlib/BUILD").read_text().replace('"@xla"', both)
    return fork.commit(files)

"""Installing the tools that run on this machine as they are. Each is given its empty folder."""

import os
import shlex
import shutil
import time
from pathlib import Path

from tests import rig
from tests.rig.sources import install_conda, run, unpack_deb, uv

# The miniature's builds end before the optimising compiler pays off. This halves their CPU time.
_BRIEF_JVM = "--host_jvm_args=-XX:TieredStopAtLevel=1 --host_jvm_args=-Xverify:none"
_CLASSES = "classes.jsa"


async def debian(folder, packages):
    if os.geteuid():
        raise PermissionError("a chroot takes root")
    await unpack_deb("debootstrap", folder / "tool")
    mirror = os.environ.get("JAXKILN_DEBIAN_MIRROR", "").split()
    await run(
        *(folder / "tool/usr/sbin/debootstrap", "--variant=minbase"),
        *(f"--include={','.join(packages)}", "bookworm", rig.DEBIAN, *mirror),
        cwd=folder,
        DEBOOTSTRAP_DIR=str(folder / "tool/usr/share/debootstrap"),
        PATH=f"{os.environ['PATH']}:/usr/sbin:/sbin",
    )
    for cache in (rig.DEBIAN / "var/cache/apt", rig.DEBIAN / "var/lib/apt/lists"):
        for file in filter(Path.is_file, list(cache.rglob("*"))):
            file.unlink()


async def nginx(folder, packages):
    await unpack_deb(*packages, folder)
    await run(rig.NGINX, "-v")  # it takes its libraries from the host


async def buildgrid(folder, packages):
    await uv("venv", "--no-project", "--python", rig.PYTHON, folder)
    await uv("pip", "install", "--compile-bytecode", "--python", folder, *packages)


async def bazel(folder, packages):
    await install_conda(folder, packages)
    # Bazel takes its install for corrupt unless the files' dates lie years ahead.
    future = time.time() + 9.9 * 365 * 86400
    for file in (folder / "share/bazel/install").rglob("*"):
        if file.is_file():
            os.utime(file, (future, future))
    await _archive_classes(folder)


async def _archive_classes(folder):
    """Save the classes that a small build loads, ready parsed for each later server."""
    workspace, loaded = folder / "workspace", folder / "classes.txt"
    shutil.copytree(Path(__file__).parents[1] / "miniature/files/third_party/stub", workspace / "s")
    stubs = ("bazel_skylib", "rules_cc", "rules_java", "rules_python")
    lines = [f'local_repository(name = "{name}", path = "s")\n' for name in stubs]
    (workspace / "WORKSPACE").write_text("".join(lines))
    (workspace / "BUILD").write_text('genrule(name = "g", outs = ["o"], cmd = "touch $@")\n')
    start = (
        *(folder / "bin/bazel-real", "--ignore_all_rc_files", *_BRIEF_JVM.split()),
        *(f"--output_user_root={folder}/share/bazel", f"--output_base={folder}/output"),
        f"--host_jvm_args=-XX:DumpLoadedClassList={loaded}",
    )
    offline = ("--noenable_bzlmod", "--experimental_repository_disable_download")
    try:
        await run(*start, "build", *offline, ":g", cwd=workspace, JAVA_HOME=f"{folder}/lib/jvm")
    finally:
        await run(*start, "shutdown", cwd=workspace, JAVA_HOME=f"{folder}/lib/jvm")
    # From a list, because Bazel 6's Java 11 cannot save them as it exits.
    (server,) = folder.glob("share/bazel/install/*/A-server.jar")
    await run(
        *(folder / "lib/jvm/bin/java", "-Xshare:dump", "-XX:TieredStopAtLevel=1", "-cp", server),
        *(f"-XX:SharedClassListFile={loaded}", f"-XX:SharedArchiveFile={folder / _CLASSES}"),
    )


def write_bazel_launcher(name):
    """conda-forge's own splits arguments at spaces."""
    real, user_root, java = (
        shlex.quote(str(rig.ROOT / name / part))
        for part in ("bin/bazel-real", "share/bazel", "lib/jvm")
    )
    options = _BRIEF_JVM
    if (classes := rig.ROOT / name / _CLASSES).exists():
        options += " " + shlex.quote(f"--host_jvm_args=-XX:SharedArchiveFile={classes}")
    text = (
        f"#!/bin/sh\nexport JAVA_HOME={java}\n"
        f'[ "$1" = --version ] && exec {real} --version\n'
        f'exec {real} --output_user_root={user_root} {options} "$@"\n'
    )
    launcher = rig.LAUNCHERS / name
    if not launcher.exists() or launcher.read_text("utf-8") != text:  # tests may be running it
        launcher.parent.mkdir(exist_ok=True)
        launcher.write_text(text, "utf-8")
        launcher.chmod(0o755)

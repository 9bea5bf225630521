"""install and purge with real dpkg, apt, rpm, dnf and sudo, in a Debian chroot."""

import fcntl
import json
import os
import shutil
import signal
import time

import pytest

from jaxkiln.install.cache import find_damage
from tests import rig
from tests.support.nvidia.chroot import Chroot
from tests.support.nvidia.files import CUDA_DEB, CUDNN_DEB
from tests.support.nvidia.repositories import CUDNN_RPM, make_downloads
from tests.support.project import BIN, REPOSITORY, write_script

pytestmark = pytest.mark.xdist_group("chroot")

CUDA, BOTH = ("--cuda=12.4.0",), ("--cuda=12.4.0", "--cudnn=9.5.1")
TOOLKIT = {"cuda-repo-debian12-12-4-local", "cuda-toolkit-12-4", "cuda-nvcc-12-4", "build-basics"}
RUNFILE = "printf '#!/bin/sh\\nrm /usr/bin/nvidia-*\\n' > /usr/bin/nvidia-uninstall\n"
RUNFILE += 'chmod +x /usr/bin/nvidia-uninstall; echo "$@" > /usr/bin/nvidia-smi'


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    if rig.missing("debian") or os.geteuid():
        pytest.skip("left out for want of a Debian chroot; `./kiln test --rig` makes one, as root")
    chroot = Chroot(tmp_path_factory.mktemp("workshop") / "root")
    chroot.downloads = make_downloads(chroot)
    return chroot


@pytest.fixture
def system(workshop, project, server):
    """A Debian whose only source is a folder, and a project that installs into it."""
    chroot = Chroot(project.folder / "root")
    shutil.copytree(workshop / "srv/debian", chroot / "srv/debian")
    chroot.write("etc/apt/sources.list", "deb [trusted=yes] file:///srv/debian bookworm main\n")
    server.files |= workshop.downloads
    project.env |= {"JAXKILN_MIRROR": server.url, "JAXKILN_ROOT": str(chroot.root)}
    assert "sbin" not in project.env["PATH"]
    yield chroot
    shutil.rmtree(chroot.root)


def wait_for(file):
    deadline = time.monotonic() + 120
    while not (file.exists() and file.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_fetch_install_install_again_and_purge(system, project, server):
    before = system.state()
    project.invoke("fetch", *BOTH, "--distro=debian12")
    downloads = len(server.requests)

    result = project.invoke("install", *BOTH, "--yes")
    added = system.packages().keys() - before["debs"].keys()
    assert added >= TOOLKIT | {"cudnn9-cuda-12"} and not any("driver" in name for name in added)
    assert "release 12.4" in system.sh("/usr/local/cuda-12.4/bin/nvcc --version")
    assert "contrib" in (system / "etc/apt/sources.list.d/jaxkiln-contrib.list").read_text()
    assert result["environment"][0].startswith("export PATH=/usr/local/cuda-12.4/bin$")
    assert "docs.nvidia.com/cuda/eula" in project.said and "dpkg -i" in project.said
    system.sh("apt-get update --error-on=any")

    installed = system.state()
    assert project.invoke("install", *BOTH)["changed"] == []
    assert system.state() == installed and len(server.requests) == downloads

    assert project.invoke("purge", "--dry-run")["changed"] == [] and system.state() == installed
    assert set(project.invoke("purge", "--yes")["changed"]) >= added
    assert system.state() == before
    assert project.invoke("purge")["steps"] == []
    system.sh("apt-get update --error-on=any")


def test_install_and_purge_with_rpm_and_dnf(system, project):
    system.write("etc/dnf/vars/releasever", "9")
    system.write("etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    (system / "etc/yum.repos.d").mkdir(exist_ok=True)
    before = system.state()
    project.invoke("install", *BOTH, "--distro=rhel9", "--yes")
    installed = system.state()
    assert {"cuda-nvcc-12-4-12.4.99-1.x86_64", "cudnn9-cuda-12-9.5.1.17-1.x86_64"} < set(
        installed["rpms"]
    )
    assert project.invoke("install", *BOTH, "--distro=rhel9")["changed"] == []
    (database := system / "var/lib/rpm").rename(system / "moved")
    database.touch()
    project.refused(1, "purge-failed", "purge", "--yes")
    database.unlink()
    (system / "moved").rename(database)
    project.invoke("purge", "--yes")
    assert system.state() == before


@pytest.mark.parametrize("path", [CUDNN_DEB, CUDNN_RPM])
def test_a_real_package_that_is_cut_anywhere_fails_the_structure_check(workshop, tmp_path, path):
    whole, file = workshop.downloads[path], tmp_path / "file"
    for length in [*range(0, len(whole) - 1, 37), len(whole)]:
        file.write_bytes(whole[:length])
        assert (find_damage(file, path) is None) == (length == len(whole))


def test_nothing_happens_without_consent(system, project, server):
    before = system.state()
    project.invoke("install", *BOTH, "--dry-run")
    for answer in ("", "n\n"):
        done = project.execute(BIN / "invoke", "install", *CUDA, input=answer)
        assert done.returncode == 2 and "cuda-toolkit-12-4" in done.stderr
    assert system.state() == before and server.requests == []
    done = project.execute(BIN / "invoke", "install", *CUDA, input="y\n")
    assert "export PATH=/usr/local/cuda-12.4/bin" in done.stdout


def test_a_user_who_is_not_root_goes_through_sudo(system, project, server):
    target = ("--target", system / "opt/kiln", "--python-version=3.11", "--link-mode=copy")
    project.uv("pip", "install", *target, REPOSITORY)
    system.sh("useradd --create-home user; chmod -R a+rX /opt/kiln")
    before = system.state()

    def as_user(*args):
        argv = ("python3", "-m", "jaxkiln", *args, f"--mirror={server.url}", "--yes", "--json")
        env = {"HOME": "/home/user", "PYTHONPATH": "/opt/kiln", "path": "/usr/bin:/bin"}
        done = system.execute("sh", "-c", 'cd; umask 077; "$@"', "-", *argv, user="user", **env)
        return done.returncode, json.loads(done.stdout)

    code, refused = as_user("install", *CUDA)
    assert (code, refused["error"]["cause"], server.requests) == (3, "root-needed", [])

    system.write("etc/sudoers.d/user", "Defaults logfile=/sudo.log\nuser ALL=NOPASSWD: ALL\n")
    code, result = as_user("install", *BOTH)
    assert code == 0 and system.packages().keys() >= TOOLKIT, result
    as_root = (system / "sudo.log").read_text()
    assert "apt-get" in as_root and not any(word in as_root for word in ("python", "bin/nvcc"))
    assert system.sh("find /home/user -user root") == ""
    assert as_user("purge")[0] == 0 and system.state() == before


def test_it_waits_for_the_dpkg_lock(system, project):
    with (system / "var/lib/dpkg/lock-frontend").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        install = project.start("install", *CUDA, "--yes")
        assert any("Waiting for another package manager" in line for line in install.stderr)
    install.communicate()
    assert install.returncode == 0 and system.packages().keys() >= TOOLKIT


@pytest.mark.parametrize("next_task", ["install", "purge"])
def test_after_dpkg_is_killed_halfway(system, project, next_task):
    before = system.state()
    (system / "hold").touch()
    with project.start("install", *BOTH, "--yes") as install:
        wait_for(system / "held")
        dpkg = int((system / "held").read_text())
        install.kill()
        os.kill(dpkg, signal.SIGKILL)
        (system / "hold").unlink()
    assert system.packages()["cuda-nvcc-12-4"][1] != "ii"
    if next_task == "install":
        (system / "etc/apt/sources.list.d/cuda-debian12-12-4-local.list").unlink()
        project.invoke("install", *BOTH, "--yes")
        assert {system.packages()[name][1] for name in {*TOOLKIT, "cudnn9-cuda-12"}} == {"ii"}
    project.invoke("purge", "--yes")
    assert system.state() == before


def test_a_driver_comes_only_with_the_flag_and_goes_with_the_purge(system, project):
    before = system.state()
    project.invoke("install", *CUDA, "--yes")
    added = project.invoke("install", *CUDA, "--driver", "--yes")["changed"]
    assert set(added) == {"cuda-drivers", "nvidia-kernel-dkms", "glx-alternative-nvidia"}
    assert "reboot" in project.said
    project.invoke("purge", "--driver", "--yes")
    assert system.packages().keys() - before["debs"].keys() == TOOLKIT

    runfile = write_script(project.folder / "NVIDIA-Linux-x86_64-550.127.05.run", RUNFILE)
    project.invoke("install", *CUDA, f"--driver={runfile}", "--yes")
    assert (system / "usr/bin/nvidia-smi").read_text() == "--silent\n"
    project.invoke("purge", "--yes")
    assert system.state() == before and not (system / "usr/bin/nvidia-smi").exists()


def test_purge_leaves_a_driver_that_was_there_and_what_others_need(system, project):
    system.sh("apt-get update; apt-get install -y nvidia-driver; apt-mark auto nvidia-driver")
    project.invoke("install", *CUDA, "--driver", "--yes")
    system.sh("apt-get install -y needs-build-basics")
    findings = project.invoke("purge", "--yes")["findings"]
    left = system.packages().keys()
    assert left >= {"nvidia-driver", "cuda-drivers", "needs-build-basics"}
    assert left & TOOLKIT == {"build-basics"} and "build-basics" in findings[0]["evidence"]

    system.sh("dpkg --purge needs-build-basics")
    assert project.invoke("purge", "--yes")["changed"] == ["build-basics"]


def test_a_toolkit_that_someone_else_installed_is_left_alone(system, project, server):
    project.invoke("install", *CUDA, "--yes")
    project.env["JAXKILN_HOME"] = str(project.folder / "another-home")
    theirs, asked = system.state(), len(server.asked(CUDA_DEB))
    project.invoke("install", *BOTH, "--yes")
    project.invoke("purge", "--yes")
    assert system.state() == theirs and len(server.asked(CUDA_DEB)) == asked


def test_a_new_cudnn_replaces_the_old_one(system, project):
    before = system.state()
    for version in ("9.5.1", "9.5.0", "9.5.1"):
        project.invoke("install", f"--cudnn={version}", "--yes")
        assert system.packages()["libcudnn9-cuda-12"][0].startswith(version)
    assert project.invoke("purge", "--cuda=12.4")["steps"] == []
    project.invoke("purge", "--cudnn=9.5", "--yes")
    assert system.state() == before


def test_ubuntu_gets_the_pin_file_and_no_contrib(system, project):
    system.write("usr/lib/os-release", 'ID=ubuntu\nVERSION_ID="22.04"\n')
    before = system.state()
    project.invoke("install", *CUDA, "--yes")
    added = system.state()["files"].keys() - before["files"].keys()
    assert "etc/apt/preferences.d/cuda-repository-pin-600" in added and "contrib" not in str(added)
    project.invoke("purge", "--yes")
    assert system.state() == before


def test_a_toolkit_that_does_not_run_fails_the_check(system, project):
    project.invoke("install", *CUDA, "--yes")
    system.write("usr/local/cuda-12.4/bin/nvcc", "#!/bin/sh\nexit 1\n")
    assert "does not run" in project.refused(1, "install-not-verified", "install", *CUDA)


def test_a_failure_of_apt_is_diagnosed(system, project):
    system.write("etc/apt/sources.list", "")
    error = project.invoke("install", *CUDA, "--yes", code=1)["error"]
    assert "build-basics" in error["message"] or "unmet dependencies" in error["message"]

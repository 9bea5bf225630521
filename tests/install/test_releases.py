"""Installers' names, apt's sources, and what a purge may remove."""

import json
from dataclasses import replace

import pytest

from jaxkiln.config import tables
from jaxkiln.config.loading import load_request, value_of
from jaxkiln.install import releases
from jaxkiln.install.fetch import Fetcher, target_system
from jaxkiln.install.packages import Package, contrib_source, is_driver, removable
from jaxkiln.install.releases import InstallRequest, choose_items, choose_platform, distro_of
from jaxkiln.model.machine import System
from jaxkiln.util.errors import InputError

UBUNTU = System(
    {"ID": "ubuntu", "VERSION_ID": "22.04"}, "x86_64", "", None, False, False, None, False, ()
)
WSL, JETSON = replace(UBUNTU, wsl=True), replace(UBUNTU, jetson=True, machine="aarch64")
ORIN = replace(JETSON, l4t="36.4.3")
THOR = replace(JETSON, l4t="38.2.1", os_release={"ID": "ubuntu", "VERSION_ID": "24.04"})


@pytest.mark.parametrize(
    ("flags", "system", "name"),
    [
        (
            "cuda=12.6.2 distro=Debian-12",
            UBUNTU,
            "debian12-12-6-local_12.6.2-560.35.03-1_amd64.deb",
        ),
        ("cuda=12.4 arch=arm64", UBUNTU, "ubuntu2204-12-4-local_12.4.0-550.54.14-1_arm64.deb"),
        ("cuda=13.4.1", UBUNTU, "ubuntu2204-13-4-local_13.4.1-1_amd64.deb"),
        ("cuda=13.0.2 distro=rhel9", UBUNTU, "rhel9-13-0-local-13.0.2_580.95.05-1.x86_64.rpm"),
        ("cuda=12.4.0", WSL, "wsl-ubuntu-12-4-local_12.4.0-1_amd64.deb"),
        ("cuda=12.4.0 distro=wsl-ubuntu", UBUNTU, "wsl-ubuntu-12-4-local_12.4.0-1_amd64.deb"),
        ("cuda=12.6.0", JETSON, "tegra-repo-ubuntu2204-12-6-local_12.6.0-1_arm64.deb"),
        ("cuda=13.0.2", THOR, "ubuntu2404-13-0-local_13.0.2-580.95.05-1_arm64.deb"),
        ("cudnn=9.3.0", ORIN, "cudnn-local-tegra-repo-ubuntu2204-9.3.0_1.0-1_arm64.deb"),
        ("cudnn=9.12.0", THOR, "cudnn-local-repo-ubuntu2404-9.12.0_1.0-1_arm64.deb"),
        ("cudnn=9.5.1", WSL, "cudnn-local-repo-ubuntu2204-9.5.1_1.0-1_amd64.deb"),
        ("cudnn=9.5.1 distro=rhel9", UBUNTU, "cudnn-local-repo-rhel9-9.5.1-1.0-1.x86_64.rpm"),
    ],
)
def test_the_name_of_an_installer(flags, system, name):
    given = dict(flag.split("=") for flag in flags.split())
    named = tuple(product for product in ("cuda", "cudnn") if product in given)
    install_request = InstallRequest(load_request(given), named, value_of("arch", given))
    (item,), _ = choose_items(install_request, tables.nvidia())
    found = releases.repository(
        "", item, choose_platform(install_request, system, tables.installers(), tables.jetsons())
    ).name
    assert found in (name, f"cuda-repo-{name}", f"cuda-{name}")


@pytest.mark.parametrize(
    ("l4t", "cuda", "archive", "repository"),
    [
        ("36.4.3", "12.6.0", "linux-aarch64", "arm64"),
        (None, "12.6.0", "linux-aarch64", "arm64"),
        *((l4t, "13.0.0", "linux-sbsa", "sbsa") for l4t in ("38.1", "38.4", "39.2", "45.0", None)),
    ],
)
def test_jetpack_7_takes_the_builds_for_arm_servers(l4t, cuda, archive, repository):
    def fetcher(method):
        asked = InstallRequest(load_request({"cuda": cuda, "method": method}), ("cuda",))
        return Fetcher.for_request(asked, replace(JETSON, l4t=l4t))

    assert (
        f"/{repository}/cuda-ubuntu2204.pin" in releases.pin_file("", fetcher("deb").platform).url
    )
    files = {k: {"relative_path": k, "sha256": "0" * 64} for k in ("linux-aarch64", "linux-sbsa")}
    redist, text = fetcher("redist"), json.dumps({"cuda_nvcc": files})
    (found,) = releases.archives(
        releases.Remote("x/m.json"), text, redist.items[0], redist.platform, tables.installers()
    )
    assert found.name == archive


def test_a_chroots_jetpack_counts_and_an_old_one_has_no_cuda_13(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/nv_tegra_release").write_text("# R36 (release), REVISION: 4.3, GCID: 1")
    flags = {"cuda": "13.0.0", "method": "redist"}
    asked = InstallRequest(load_request(flags), ("cuda",), "aarch64")
    with pytest.raises(InputError, match="needs JetPack 7"):
        Fetcher.for_request(asked, target_system(tmp_path))


@pytest.mark.parametrize(
    ("os_release", "tag"),
    [
        ({"ID": "rocky", "VERSION_ID": "9.4"}, "rhel9"),
        ({"ID": "linuxmint", "VERSION_ID": "22", "UBUNTU_CODENAME": "noble"}, "ubuntu2404"),
        ({"ID": "debian", "VERSION_CODENAME": "trixie"}, "debian13"),
        ({"ID": "arch"}, None),
    ],
)
def test_nvidias_tag_for_a_distribution(os_release, tag):
    assert distro_of(os_release, tables.installers()) == tag


STANZA = """Types: deb
# old
URIs: http://mirror/debian
Suites: bookworm
Components: main
Signed-By: /k
"""


def test_contrib_keeps_the_address_and_key_of_main():
    vendor = {
        "a.list": "deb http://vendor/apt bookworm main\n#deb http://mirror/debian bookworm contrib"
    }
    name, text = contrib_source(vendor | {"debian.sources": STANZA}, "bookworm")
    assert name.endswith(".sources") and text == STANZA.replace("main", "contrib").replace(
        "# old\n", ""
    )
    line = {"sources.list": "deb [signed-by=/k] http://mirror/debian bookworm main # note"}
    assert (
        contrib_source(line, "bookworm")[1]
        == "deb [signed-by=/k] http://mirror/debian bookworm contrib\n"
    )
    assert contrib_source({"d.sources": STANZA.replace("main", "main contrib")}, "bookworm") is None
    assert contrib_source({"d.sources": STANZA + "Enabled: no\n"}, "bookworm") is None


def test_a_package_stays_while_another_needs_it_and_nothing_else_provides_that():
    installed = {
        "theirs": Package("1", needs=(("virtual",), ("spare", "also-theirs"))),
        "also-theirs": Package("1"),
        "needed": Package("1", needs=(("below",),), provides=("virtual",)),
        "below": Package("1"),
        "spare": Package("1", needs=(("below",),)),
    }
    assert removable(["needed", "below", "spare", "gone"], installed) == ["spare"]


def test_toolkit_packages_are_not_mistaken_for_a_driver():
    drivers = ["cuda-drivers-550", "nvidia-open", "nvidia-driver-535", "libnvidia-compute-550"]
    others = [
        "cuda-driver-dev-12-4",
        "cuda-nvml-dev-12-4",
        "nvidia-container-toolkit",
        "libcudart12",
    ]
    assert list(filter(is_driver, drivers + others)) == drivers

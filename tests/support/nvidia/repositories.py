"""Signed local-repo packages, made with the real tools inside a chroot.

They follow NVIDIA's install guide and public listings of its packages, not a real package.
"""

from tests.support.nvidia.files import (
    CUDA_DEB,
    CUDNN_DEB,
    MD5_LIST,
    cudnn_header,
    md5_list,
    nvcc_script,
)

CUDA_RPM = (
    "/compute/cuda/12.4.0/local_installers/cuda-repo-rhel9-12-4-local-12.4.0_550.54.14-1.x86_64.rpm"
)
CUDNN_RPM = "/compute/cudnn/9.5.1/local_installers/cudnn-local-repo-rhel9-9.5.1-1.0-1.x86_64.rpm"
OLDER_CUDNN_DEB = CUDNN_DEB.replace("9.5.1", "9.5.0")
PIN = "/compute/cuda/repos/ubuntu2204/x86_64/cuda-ubuntu2204.pin"
NVCC = {"usr/local/cuda-12.4/bin/nvcc": nvcc_script()}
# While /hold exists, configuring this package waits, so that a test can stop dpkg halfway.
_WAITS = "#!/bin/sh\nwhile [ -e /hold ]; do echo $PPID > /held; sleep 0.1; done\n"


def make_downloads(workshop):
    """NVIDIA's files by path. The workshop's /srv becomes a small Debian with main and contrib."""
    workshop.sh("gpg --batch --passphrase '' --quick-generate-key 'Stand-in' rsa2048 sign never")
    try:
        _distribution(workshop)
        cuda = {CUDA_DEB: _cuda_deb(workshop), CUDA_RPM: _cuda_rpm(workshop)}
        cuda[CUDA_DEB.replace("debian12", "ubuntu2204")] = cuda[CUDA_DEB]
        return cuda | {
            MD5_LIST: md5_list(cuda),
            CUDNN_DEB: _cudnn_deb(workshop, "9.5.1.17"),
            OLDER_CUDNN_DEB: _cudnn_deb(workshop, "9.5.0.50"),
            CUDNN_RPM: _cudnn_rpm(workshop),
            PIN: b"Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n",
        }
    finally:
        workshop.sh("gpgconf --kill all")


def _deb(workshop, folder, name, version="1.0", depends="", files=None):
    control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMaintainer: Stand-in\n"
    control += f"Depends: {depends}\n" * bool(depends) + "Description: A stand-in\n"
    tree = f"/build/{name}_{version}"
    for path, content in {"DEBIAN/control": control, **(files or {})}.items():
        workshop.write(f"{tree}/{path}", content)
    workshop.sh(f"mkdir -p {folder}; dpkg-deb -Zgzip --root-owner-group -b {tree} {folder}")


def _distribution(workshop):
    main, contrib = "/srv/debian/pool/main", "/srv/debian/pool/contrib"
    _deb(workshop, main, "build-basics")
    _deb(workshop, main, "needs-build-basics", depends="build-basics")
    _deb(workshop, main, "nvidia-driver", "535.1", files={"usr/bin/nvidia-smi": "#!/bin/sh\n"})
    _deb(workshop, contrib, "glx-alternative-nvidia")
    workshop.sh(
        "cd /srv/debian; for part in main contrib; do index=dists/bookworm/$part/binary-amd64;"
        "mkdir -p $index; apt-ftparchive packages pool/$part > $index/Packages; done;"
        "apt-ftparchive release dists/bookworm > /Release; mv /Release dists/bookworm"
    )


def _local_repo(workshop, name, version, key, packages):
    tree = f"/build/{name}_{version}"
    for package in packages:
        _deb(workshop, f"{tree}/var/{name}", *package)
    workshop.sh(
        f"cd {tree}/var/{name}; apt-ftparchive packages . > Packages;"
        "apt-ftparchive release . > /Release; gpg --clearsign -o InRelease /Release;"
        f"gpg --export > {key}"
    )
    source = f"etc/apt/sources.list.d/{name.replace('-repo', '')}.list"
    line = f"deb [signed-by=/usr/share/keyrings/{key}] file:///var/{name} /\n"
    _deb(workshop, "/out", name, version, files={source: line, "DEBIAN/conffiles": f"/{source}\n"})
    return (workshop / f"out/{name}_{version}_amd64.deb").read_bytes()


def _cuda_deb(workshop):
    driver = "550.54.14-1"
    packages = [
        ("cuda-nvcc-12-4", "12.4.99-1", "build-basics", NVCC | {"DEBIAN/postinst": _WAITS}),
        ("cuda-toolkit-12-4", "12.4.0-1", "cuda-nvcc-12-4"),
        ("nvidia-kernel-dkms", driver, "glx-alternative-nvidia"),
        ("cuda-drivers", driver, "nvidia-kernel-dkms"),
        ("cuda", "12.4.0-1", "cuda-toolkit-12-4, cuda-drivers"),
    ]
    name = "cuda-repo-debian12-12-4-local"
    return _local_repo(workshop, name, f"12.4.0-{driver}", "cuda-7A3B9C1D-keyring.gpg", packages)


def _cudnn_deb(workshop, full):
    version, header = f"{full}-1", {"usr/include/cudnn_version.h": cudnn_header(full)}
    packages = [
        ("libcudnn9-cuda-12", version),
        ("libcudnn9-dev-cuda-12", version, f"libcudnn9-cuda-12 (= {version})", header),
        ("cudnn9-cuda-12", version, f"libcudnn9-dev-cuda-12 (= {version})"),
        ("cudnn9-cuda-11", version),
    ]
    name, key = f"cudnn-local-repo-debian12-{full[:5]}", f"cudnn-local-E5{full[-2:]}-keyring.gpg"
    return _local_repo(workshop, name, "1.0-1", key, packages)


def _rpm(workshop, folder, name, version, requires="", files=None):
    tree, spec = f"/build/rpm/{name}", f"/build/rpm/{name}.spec"
    for path, content in (files or {}).items():
        workshop.write(f"{tree}/{path}", content)
    (workshop / tree).mkdir(parents=True, exist_ok=True)
    owned = [*(files or ()), *(f"var/{folder.name}" for folder in (workshop / tree).glob("var/*"))]
    listed = (f"/{path}\n" for path in owned)
    workshop.write(
        spec,
        f"Name: {name}\nVersion: {version}\nRelease: 1\nSummary: A stand-in\nLicense: none\n"
        + f"Requires: {requires}\n" * bool(requires)
        + f"AutoReqProv: no\n%description\n%install\ncp -a {tree}/. %buildroot\n%files\n"
        + "".join(listed),
    )
    file = f"{name}-{version}-1.x86_64.rpm"
    workshop.sh(
        f"rpmbuild -bb {spec}; mkdir -p {folder}; mv /root/rpmbuild/RPMS/x86_64/{file} {folder};"
        f"rpmsign -D '_gpg_name Stand-in' -D '__gpg /usr/bin/gpg' --addsign {folder}/{file}"
    )
    return (workshop / folder / file).read_bytes()


def _local_rpm(workshop, name, version, packages):
    folder = f"/build/rpm/{name}/var/{name}"
    for package in packages:
        _rpm(workshop, folder, *package)
    workshop.sh(f"createrepo_c {folder}; gpg --armor --export > {folder}/7A3B9C1D.pub")
    label = name.replace("-repo", "")
    repo = f"[{label}]\nname={label}\nbaseurl=file:///var/{name}\nenabled=1\ngpgcheck=1\n"
    return _rpm(workshop, "/out", name, version, files={f"etc/yum.repos.d/{label}.repo": repo})


def _cuda_rpm(workshop):
    packages = [
        ("cuda-nvcc-12-4", "12.4.99", "", NVCC),
        ("cuda-toolkit-12-4", "12.4.0", "cuda-nvcc-12-4"),
    ]
    return _local_rpm(workshop, "cuda-repo-rhel9-12-4-local", "12.4.0_550.54.14", packages)


def _cudnn_rpm(workshop):
    header = {"usr/include/cudnn_version.h": cudnn_header("9.5.1")}
    packages = [
        ("libcudnn9-devel-cuda-12", "9.5.1.17", "", header),
        ("cudnn9-cuda-12", "9.5.1.17", "libcudnn9-devel-cuda-12"),
    ]
    return _local_rpm(workshop, "cudnn-local-repo-rhel9-9.5.1", "1.0", packages)

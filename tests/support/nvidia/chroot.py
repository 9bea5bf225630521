"""A throwaway copy of the rig's Debian."""

import os
import shutil
import subprocess

from tests import rig

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Chroot:
    def __init__(self, root):
        """/usr is hard-linked where it can be: package managers replace files, never edit them."""
        self.root = root
        root.mkdir()
        others = [entry for entry in rig.DEBIAN.iterdir() if entry.name != "usr"]
        subprocess.run(["cp", "-a", *others, root], check=True)
        if subprocess.run(["cp", "-al", rig.DEBIAN / "usr", root], capture_output=True).returncode:
            shutil.rmtree(root / "usr", ignore_errors=True)
            subprocess.run(["cp", "-a", rig.DEBIAN / "usr", root], check=True)

    def __truediv__(self, inner):
        return self.root / inner.lstrip("/")

    def execute(self, *argv, user="root", path=PATH, **env):
        program = shutil.which("chroot", path=f"{os.environ['PATH']}:{PATH}")
        command = [program, f"--userspec={user}", self.root, *argv]
        env = {"PATH": path, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"} | env
        return subprocess.run(command, env=env, capture_output=True, text=True, input="")

    def sh(self, script):
        done = self.execute("sh", "-ec", script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def write(self, inner, content):
        file = self / inner
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        file.chmod(0o755 if content[:2] == "#!" else 0o644)

    def packages(self):
        listing = self.sh("dpkg-query -W -f '${Package} ${Version} ${db:Status-Abbrev}\\n'")
        return {line.split()[0]: line.split()[1:] for line in listing.splitlines()}

    def state(self):
        """All that an install and a purge together must leave as it was."""
        places = ("etc/apt", "etc/yum.repos.d", "usr/share/keyrings", "usr/local", "var/tmp")
        files = (file for place in places for file in (self / place).rglob("*") if file.is_file())
        return {
            "debs": self.packages(),
            "rpms": sorted(self.sh("rpm -qa").split()),
            "files": {str(file.relative_to(self.root)): file.read_bytes() for file in files},
            "repositories": [
                *self.root.glob("var/cud*/*"),
                *self.root.glob("var/lib/apt/lists/_var*"),
            ],
        }

"""A fork whose branch `main` moves on from a release, and a project that is pinned there."""

from tests.miniature import git

LINES = "jax/lines.py"
OTHER = "jax/other.py"


class Topic:
    def __init__(self, project, fork):
        self.project, self.fork = project, fork
        git(fork.path, "checkout", "--quiet", "-B", "main", fork.commits["jax-v0.4.38"])
        text = "".join(f"L{number} = {number}\n" for number in range(1, 41))
        files = {LINES: text, OTHER: text, "CHANGELOG.md": "# Log\n", "tests/a_test.py": "a\n"}
        self.start = fork.commit(files)
        for file in (*project.root.glob("configs/*.*"), *project.patches.rglob("*.patch")):
            file.unlink()
        self.add_profile("default")

    def add_profile(self, name):
        text = f'# Ours\nref = "{self.start}"  # pinned\nsource = "{self.fork.path}"\n'
        (self.project.root / f"configs/{name}.toml").write_text(text)
        self.project.invoke("pin", f"--profile={name}")

    def commit(self, changes, subject="Change"):
        """`changes` maps a path to its text, or to the new values of some of its lines."""
        files = {}
        for path, change in changes.items():
            if isinstance(change, dict):
                lines = (self.fork.path / path).read_text().splitlines()
                for number, value in change.items():
                    lines[number - 1] = f"L{number} = {value}"
                change = "\n".join([*lines, ""])
            files[path] = change
        return self.fork.commit(files, subject)

    def release(self, version):
        file = self.fork.path / "jax/version.py"
        text = file.read_text().replace('_version = "0.4.38"', f'_version = "{version}"')
        git(self.fork.path, "tag", f"jax-v{version}", self.commit({"jax/version.py": text}))

    def add_patch(self, name, changes, header=""):
        """A patch against the first commit, as `git diff` writes it."""
        git(self.fork.path, "checkout", "--quiet", "--detach", self.start)
        diff = git(self.fork.path, "diff", self.start, self.commit(changes))
        git(self.fork.path, "checkout", "--quiet", "main")
        return self.project.add_patch(f"jax/{name}.patch", header + diff)

    def patched(self, *flags, path=LINES):
        """The lines of the patched file that do not have their first value."""
        lines = (self.project.tree(*flags) / path).read_text().splitlines()
        pairs = (line.removeprefix("L").split(" = ") for line in lines)
        return {int(number): value for number, value in pairs if number != value}

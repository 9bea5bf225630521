import os

import pytest

from jaxkiln.util.files import sha256_of
from tests.support.made_wheels import make_wheel


@pytest.fixture
def public(tmp_path, monkeypatch):
    """The only configured index. It has jaxlib for two platforms, and a jax that is not ours."""
    root = tmp_path / "public"
    make_wheel(root / "jax", "jax", "0.4.36")
    for version in ("0.4.33", "0.4.35", "0.4.36"):
        for tag in ("py3-none-any", "cp312-none-macosx_11_0_arm64"):
            make_wheel(root / "jaxlib", "jaxlib", version, tag)
    for project in root.iterdir():
        links = [f'<a href="{w.name}#sha256={sha256_of(w)}">x</a>' for w in project.iterdir()]
        (project / "index.html").write_text("\n".join(links))
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "TWINE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, root.as_uri())
    return root

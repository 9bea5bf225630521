import subprocess

from tests.support.project import BIN

NOXFILE = """
import logging, nox
import jaxkiln.cli.sessions

@nox.session(venv_backend="none")
def mine(session):
    library = logging.getLogger("some.library")
    library.debug("a font")
    library.info("a font cache")
    library.warning("a real problem")
    session.log("the session's line")
"""


def test_a_session_shows_only_the_warnings_of_other_libraries(tmp_path):
    (tmp_path / "noxfile.py").write_text(NOXFILE)
    said = subprocess.run([BIN / "nox", "-s", "mine"], cwd=tmp_path, capture_output=True, text=True)
    assert "a real problem" in said.stderr and "the session's line" in said.stderr
    assert "font" not in said.stderr

import sys

from jaxkiln.util import process
from jaxkiln.util.command import Command


def test_a_programs_output_is_logged_without_queries(tmp_path):
    for line in ("Failed to fetch: https://a.test/s/?t=SECRET", "Retrying: /s/?t=SECRET"):
        command = Command((sys.executable, "-c", f"print({line!r})"), tmp_path)
        process.run_logged(command, tmp_path / "log")
    logged = (tmp_path / "log").read_text()
    assert "Failed to fetch: https://a.test/s/\n" in logged
    assert "SECRET" not in logged

from jaxkiln.smoke import pytest_run
from tests.support.project import write_script


def test_a_pytest_that_dies_without_a_report_has_failed(tmp_path):
    python = write_script(tmp_path / "python", "kill -SEGV $$")
    found = pytest_run.Pytest(python, tmp_path, 1, 5, tmp_path / "log").run("core", ["a.py"], {})
    assert (found.passed, found.failures) == (0, ("core.pytest: ended with signal SIGSEGV",))
    assert b"SIGSEGV" in pytest_run.junit([found])


def test_free_memory_is_that_of_the_visible_gpus(tmp_path, monkeypatch):
    body = "echo A100, GPU-1a, 8192 MiB; echo A100, GPU-2b, 2048 MiB"
    monkeypatch.setenv("PATH", str(write_script(tmp_path / "nvidia-smi", body).parent))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert pytest_run.free_gpu_gib() == [8, 2]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert pytest_run.free_gpu_gib() == [2]

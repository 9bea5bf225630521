from jaxkiln.bisect.journal import Journal, Step
from jaxkiln.bisect.judge import Criterion

STEP = Step(
    commit="a" * 40, xla=None, lender=None, verdict="good", reason="", log=None, compiled=False
)


def test_steps_from_workloads_that_were_timed_another_way_are_dropped(tmp_path, caplog):
    file, today = tmp_path / "steps.json", Criterion("cpu", benchmark=("matmul",)).workloads("jax")
    Journal(file).add(STEP)  # with no hashes, as 0783662 wrote it
    assert Journal(file, Criterion("cpu", command="true").workloads("jax")).steps == [STEP]
    assert Journal(file, today).steps == [] and "the way they are timed" in caplog.text
    Journal(file, today).add(STEP)
    assert Journal(file, today).steps == [STEP]

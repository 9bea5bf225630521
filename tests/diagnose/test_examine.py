import gzip
import io
import sys

import pytest

from jaxkiln.diagnose.examine import diagnose_log, explain
from jaxkiln.util.errors import InputError
from tests.logs import FOLDER, diagnosed

KILLED = "gcc: fatal error: Killed signal terminated program cc1plus\n"
TYPO = "a.cc:1:16: error: 'nope' was not declared in this scope\n"
FULL = "ERROR: write (No space left on device)\n"
SUCCESS = "INFO: Build completed successfully, 9 total actions\n"
NO_DEVICE = "E cuda_driver.cc:268] failed call to cuInit: CUDA_ERROR_NO_DEVICE\n"
FALLBACK = "An NVIDIA GPU may be present, but a CUDA-enabled jaxlib is not installed.\n"
NO_CUDNN = "W dso_loader.cc:64] Could not load dynamic library 'libcudnn.so.8'\n"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch\n"


def causes(log):
    return [(finding.cause, finding.severity) for finding in diagnosed(log).findings]


def explained(tmp_path, log, **options):
    (tmp_path / "log").write_text(log)
    return explain(tmp_path / "log", summary="It failed.", cause="ours", remedy="try.", **options)


@pytest.mark.parametrize("log", [NO_DEVICE + MISMATCH + FULL, NO_DEVICE + FULL + MISMATCH])
def test_a_cause_replaces_its_symptom(log):
    assert causes(log) == [("driver-library-mismatch", "error"), ("disk-full", "error")]


@pytest.mark.parametrize(
    ("log", "order"),
    [
        (KILLED + TYPO, ["compiler-oom-killed", "undeclared-name"]),
        (TYPO + KILLED, ["undeclared-name", "compiler-oom-killed"]),
        (
            KILLED + "a.cc:1:1: error: need 'typename'\n",
            ["compiler-oom-killed", "missing-typename"],
        ),
        (
            KILLED + "a.cc:(.text+0x5): undefined reference to `f'\n",
            ["compiler-oom-killed", "missing-symbol"],
        ),
    ],
)
def test_a_compile_error_is_listed_in_log_order_and_forbids_a_retry(log, order):
    diagnosis = diagnosed(log)
    assert [finding.cause for finding in diagnosis.findings] == order
    assert diagnosis.retry is None


def test_a_build_that_succeeds_turns_earlier_errors_into_warnings():
    assert causes(TYPO + KILLED + SUCCESS) == [("compiler-oom-killed", "warning")]
    assert causes(KILLED + SUCCESS + FULL) == [
        ("disk-full", "error"),
        ("compiler-oom-killed", "warning"),
    ]
    assert diagnosed(KILLED + SUCCESS).retry is None


def test_an_unreachable_cache_is_not_blamed_for_a_compile_error():
    log = "ERROR: Failed to query remote execution capabilities: UNAVAILABLE\n" + TYPO
    assert causes(log + "INFO: 4 processes: 4 internal.\n") == [
        ("undeclared-name", "error"),
        ("remote-cache-unreachable", "warning"),
    ]


def test_a_compile_error_is_the_compilers_own_line_with_its_context():
    log = (
        "WARNING: Download from https://mirror/a failed: GET returned 404 Not Found\n"
        "INFO: Found 1 target...\n"
        "ERROR: BUILD:2:11: Compiling a.cc failed: (Exit 1): gcc failed: error executing command\n"
        "  (cd /b && \\\n  exec env - \\\n    TOKEN=hunter2 \\\n"
        "a.cc: In function 'int f()':\n"
        f"{TYPO}"
        "    1 | int f(){return nope;}\n"
        "      |                ^~~~\n"
        "Target //:a failed to build\n"
        "b.cc:1:1: error: a later one\n"
    )
    (finding,) = diagnosed(log).findings
    lines = log.splitlines()
    assert finding.cause == "undeclared-name"
    assert finding.evidence.splitlines() == [lines[2], *lines[6:10]]


def test_a_stated_error_is_preferred_to_one_that_is_only_passed_on():
    log = "ERROR: An error occurred during the fetch of repository 'a':\n" + "frame\n" * 20
    assert "no luck" in diagnosed(log + "Error in fail: no luck\n").findings[0].evidence


def test_the_end_of_a_long_error_line_is_kept():
    evidence = diagnosed(f"ERROR: {'-Idir ' * 500}: No space left on device\n").findings[0].evidence
    assert evidence.startswith("ERROR: -Idir") and evidence.endswith("No space left on device")


@pytest.mark.parametrize(
    "secret",
    [
        "https://me:hunter2@host/a",
        "https://hunter2@host/a",
        "https://me:hunter2/x@host/a",
        "grpcs://me:hunter2@host",
        "https://host/a?X-Amz-Signature=hunter2&b=1",
        "--remote_header=Authorization=Bearer hunter2",
    ],
)
@pytest.mark.parametrize("line", ["Error downloading [{}] to a", "ValueError: {}", "just {}"])
def test_evidence_shows_no_secret(tmp_path, line, secret):
    error = explained(tmp_path, line.format(secret))
    assert "hunter2" not in str(error.as_json())
    assert "host" in error.message or "--remote_header" in error.message


def test_a_known_cause_replaces_the_callers(tmp_path):
    error = explained(tmp_path, FULL, guess=False)
    assert error.cause == "disk-full" and "JAXKILN_HOME" in error.remedy
    assert error.message == f"It failed.\n  {FULL}The whole log: {tmp_path / 'log'}"
    finding = {"cause": "disk-full", "severity": "error", "evidence": FULL.strip()}
    blank = {"missing": None, "file": None, "owner": None, "repository": None, "patches": ()}
    findings = [{**finding, "remedy": error.remedy, **blank}]
    assert error.details == {"log": str(tmp_path / "log"), "findings": findings}


@pytest.mark.parametrize("guess", [True, False])
@pytest.mark.parametrize(
    ("log", "options", "quote"),
    [
        (TYPO, {"use_rules": False}, "nope"),
        (FULL, {"use_rules": False}, "No space"),
        (FULL + "KeyError: 'x'\n", {"start": len(FULL)}, "KeyError"),
        (KILLED + SUCCESS + "\n" * 3 + "it just stops\n", {}, "it just stops"),
    ],
)
def test_the_callers_cause_is_used_if_no_rule_matches(tmp_path, log, options, quote, guess):
    error = explained(tmp_path, log, guess=guess, **options)
    assert (error.cause, error.remedy) == ("ours", "try.")
    assert (quote in error.message) is guess
    first = error.details["findings"][0]
    assert first["cause"] == "unknown" and quote in first["evidence"]


def test_a_general_kind_gives_its_remedy_and_keeps_the_callers_cause(tmp_path):
    error = explained(tmp_path, TYPO)
    assert error.cause == "ours" and error.remedy.endswith("The missing symbol is nope.")
    assert error.details["findings"][0]["cause"] == "undeclared-name"


@pytest.mark.parametrize("survived", [NO_DEVICE, FALLBACK, NO_CUDNN])
@pytest.mark.parametrize(
    ("fatal", "cause"),
    [
        ("ValueError: shapes (2,) and (3,) differ\n", "unknown"),
        ("AttributeError: module 'jax' has no attribute 'devices2'\n", "missing-python-attribute"),
        (TYPO, "undeclared-name"),
    ],
)
def test_a_fatal_error_outranks_what_the_program_survived(survived, fatal, cause):
    first, second = diagnosed(survived + fatal).findings
    assert (first.cause, first.severity, second.severity) == (cause, "error", "warning")
    assert fatal.strip() in first.evidence


def test_a_crash_outranks_a_fall_back_to_the_cpu():
    assert causes(NO_DEVICE + "Illegal instruction (core dumped)\n") == [
        ("illegal-instruction", "error"),
        ("cuinit-failed", "warning"),
    ]


def test_a_fatal_cause_comes_before_a_logged_one():
    assert causes(NO_DEVICE + FULL) == [("disk-full", "error"), ("cuinit-failed", "error")]


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        (NO_CUDNN, "cuda-library-not-loadable"),
        ("E0101 00:00:00.0 1 cuda_dnn.cc:1] Something new went wrong\n", "cudnn-init-failed"),
    ],
)
def test_look_at_the_errors_above_is_followed(root, cause):
    end = "XlaRuntimeError: DNN library initialization failed. Look at the errors above."
    (finding,) = diagnosed(root + "frame\n" * 30 + end).findings
    assert finding.cause == cause and root.strip() in finding.evidence and end in finding.evidence


@pytest.mark.parametrize(
    "log",
    [
        "W a.cc:1] ptxas does not support CC 9.0\n{gap}UNIMPLEMENTED: ptxas too old\n",
        "E a.cc:1] something odd\n{gap}RuntimeError: no kernel image is available\n",
        "{gap}W a.cc:1] something odd\nRuntimeError: no kernel image is available\n",
        "The following packages have unmet dependencies:\n a : Depends: b\n",
        "error: Failed to fetch a\n  Caused by: something odd\nINFO: {gap}",
    ],
)
def test_the_evidence_has_the_first_sign_of_a_cause_and_the_rest_of_its_message(log):
    evidence = diagnosed(log.format(gap="text\n" * 20)).findings[0].evidence
    assert evidence.splitlines() == log.replace("INFO: ", "").format(gap="").splitlines()


def test_both_ends_of_a_chain_of_unknown_exceptions_are_shown():
    log = "KeyError: 'first'\n" + "frame\n" * 30 + "ValueError: last\n"
    (finding,) = diagnosed(log).findings
    assert "first" in finding.evidence and "last" in finding.evidence


def test_a_log_is_read_from_a_file_or_from_standard_input(monkeypatch):
    file = FOLDER / "bazel/disk-full.log"
    piped = io.TextIOWrapper(io.BytesIO(gzip.compress(file.read_bytes())))
    monkeypatch.setattr(sys, "stdin", piped)
    assert diagnose_log("-") == diagnose_log(str(file))
    assert diagnose_log(str(file))[0].cause == "disk-full"


def test_an_empty_log_shows_no_failure():
    assert causes("") == [("none", "note")]


@pytest.mark.parametrize("source", ["missing.log", ".", "~no-such-user/a.log", "-"])
def test_a_log_that_cannot_be_read_is_bad_input(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError) as refusal:
        diagnose_log(source)
    assert refusal.value.cause == "bad-log" and "--log" in refusal.value.remedy


@pytest.mark.parametrize(
    ("log", "cause", "shown"),
    [
        ("x.sh: line 3: tput: command not found\nOddError: no\n", "unknown", "OddError"),
        (
            "x.sh: line 3: xxd: command not found\n"
            "subprocess.CalledProcessError: Command 'x.sh' returned non-zero exit status 127.\n",
            "missing-command",
            "xxd",
        ),
        ("ERROR packer(139): the recipe is odd\n", "unknown", "recipe is odd"),
        ("W0101 10:00:00.0 1 a.cc:9] Failed to open the odd device\n", "unknown", "odd device"),
        ("W a/b.cc:9] unable to create the odd thing\n", "unknown", "odd thing"),
        ('Traceback (most recent call last):\n  File "a.py", line 1, in f\n', "unknown", "a.py"),
        ("12 passed, 0 failed.\n", "none", "no error"),
        ("ERROR: one odd thing\n" + "text\n" * 20 + "ERROR: so we stop\n", "unknown", "so we stop"),
    ],
)
def test_a_line_in_no_known_form_is_shown_and_no_cause_is_guessed(log, cause, shown):
    first = diagnosed(log).findings[0]
    assert first.cause == cause and shown in first.evidence

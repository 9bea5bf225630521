import codecs
import gzip
import io
import random
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxkiln.diagnose import reading
from jaxkiln.diagnose.examine import examine
from tests.logs import SAMPLES, diagnosed

FULL = "ERROR: write (No space left on device)\n"


def each_line(template):
    return lambda log: "".join(template.format(line) for line in log.splitlines()).encode()


FORMS = {
    "crlf": each_line("{}\r\n"),
    "no-break": lambda log: log.replace(" ", "\u00a0"),
    "colour": lambda log: log.replace("rror", "rror\x1b[0m\x1b[K").replace(" ", " \x1b[1;31m"),
    "redrawn": each_line("\r\x1b[1A\x1b[K{}\r"),
    "github": each_line("2026-01-02T03:04:05.1234567Z {}\n"),
    "gh": each_line("build (3.11)\tRun kiln\t2026-01-02T03:04:05.1234567Z {}\n"),
    "gitlab": each_line("2026-01-02T03:04:05.123456Z 01E {}\n"),
    "jenkins": each_line("[2026-01-02T03:04:05.123Z] {}\n"),
    "buildkite": each_line("\x1b_bk;t=1767323045123\x07{}\n"),
    "docker": each_line("#12 345.6 {}\n"),
    "powershell": lambda log: codecs.BOM_UTF16_LE + log.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda log: codecs.BOM_UTF16_BE + log.encode("utf-16-be"),
    "utf-16-unmarked": lambda log: log.encode("utf-16-le"),
    "utf-8-marked": lambda log: log.encode("utf-8-sig"),
    "gzip": lambda log: gzip.compress(log.encode()),
    "gzip-of-utf-16": lambda log: gzip.compress(log.encode("utf-16")),
    "gzip-in-parts": lambda log: gzip.compress(log[:9].encode()) + gzip.compress(log[9:].encode()),
    "no-last-newline": lambda log: log.rstrip("\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_log_changes_no_finding(form):
    for case in SAMPLES:
        assert diagnosed(FORMS[form](case.log)).findings == diagnosed(case.log).findings, case.name


def test_invalid_bytes_hide_no_cause():
    for case in SAMPLES:
        damaged = b"\xfe\x80\n" + case.log.encode().replace(b"o", b"o\xff")
        if case.cause != "unknown":
            assert diagnosed(damaged).findings[0].cause == case.cause, case.name


@settings(max_examples=60)
@given(st.lists(st.sampled_from(SAMPLES), min_size=1, max_size=3), st.integers(40, 900), st.data())
def test_where_the_blocks_are_cut_changes_nothing(cases, size, data):
    form = FORMS[data.draw(st.sampled_from(["crlf", "powershell", "gzip"]))]
    log = form("".join(case.log for case in cases))
    whole = diagnosed(log)
    with mock.patch.object(reading, "CHUNK_BYTES", size):
        assert diagnosed(log) == whole


@given(st.sampled_from([b"", b"\x1f\x8b", b"\xff\xfe", b"error: "]), st.binary(max_size=200))
def test_any_bytes_give_a_printable_finding(start, rest):
    evidence = diagnosed(start + rest).findings[0].evidence
    assert evidence.replace("\n", "").isprintable()


def test_a_truncated_gzip_log_is_diagnosed_and_reported_as_truncated():
    archive = gzip.compress(FULL.encode() + random.Random(0).randbytes(9000).hex().encode())
    for damaged in (archive[:2000], archive[:-8] + bytes(8)):
        assert [f.cause for f in diagnosed(damaged).findings] == ["disk-full", "log-truncated"]


@pytest.mark.parametrize("shift", range(-40, 1, 8))
def test_an_error_is_found_and_quoted_across_a_cut_in_a_long_line(shift):
    log = "x" * (reading.LONGEST_LINE + shift) + FULL.strip() + "y" * 100_000
    (finding,) = diagnosed(log).findings
    assert "No space left on device" in finding.evidence and len(finding.evidence) < 700


def test_splitting_a_long_line_exposes_no_password():
    url = " https://me:hunter2hunter2@host/a"
    for start in range(reading.LONGEST_LINE - 1060, reading.LONGEST_LINE + 10, 7):
        stream = io.BytesIO(f"{'x' * start}{url} {'y' * 20_000}".encode())
        assert b"hunter" not in b"".join(reading.read_lines(stream))


@pytest.mark.slow
@pytest.mark.parametrize("unit", [b"[1 / 2] Compiling a.cc; 3s local\n", b"-Ione/long/line "])
def test_memory_does_not_grow_with_the_log(tmp_path, unit):
    peaks = []
    for megabytes in (2, 8):
        log = unit * (megabytes * 10**6 // len(unit)) + FULL.encode()
        (tmp_path / "log").write_bytes(gzip.compress(log, 1))
        tracemalloc.start()
        try:
            assert examine(tmp_path / "log").findings[0].cause == "disk-full"
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 3 * 10**6

"""Logs with their model-labelled causes."""

import io
import tomllib
from dataclasses import dataclass
from pathlib import Path

from jaxkiln.diagnose.examine import examine_stream

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    name: str
    log: str
    cause: str
    severity: str
    retry: str | None
    key: str
    missing: str | None


def cases(table):
    rows = tomllib.loads((FOLDER / f"{table}.toml").read_text("utf-8"))["case"]
    return [
        Case(
            row.get("file", f"{table}-{number}-{row['cause']}"),
            row.get("log") or (FOLDER / row["file"]).read_text("utf-8"),
            row["cause"],
            row.get("severity", "error"),
            row.get("retry"),
            row.get("key", ""),
            row.get("missing"),
        )
        for number, row in enumerate(rows)
    ]


def diagnosed(log):
    return examine_stream(io.BytesIO(log.encode() if isinstance(log, str) else log))


SAMPLES = cases("samples")
TABLES = ("reports", "excerpts", "wordings", "field-cases", "kinds", "lookalikes")
ALL = [*SAMPLES, *(case for table in TABLES for case in cases(table))]

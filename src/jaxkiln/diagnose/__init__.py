"""Naming the cause of a failure from its log."""

from jaxkiln.diagnose.examine import Diagnosis, examine, examine_stream, explain

__all__ = ["Diagnosis", "examine", "examine_stream", "explain"]

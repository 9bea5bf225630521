"""The nightly run: re-pin, build, test, and compare with the baseline."""

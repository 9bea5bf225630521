"""Files as past releases stored them. Other tests take them as examples of their formats."""

from pathlib import Path

STORED = Path(__file__).with_name("0783662")
A_MANIFEST = STORED / "cuda/manifest.json"
A_RESULT = next(STORED.glob("home/history/bench/*.json"))  # one workload passed, one crashed

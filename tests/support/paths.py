"""Where things are, whatever folder a test is in."""

from pathlib import Path

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
ROOT = TESTS.parent
EXAMPLES = ROOT / "examples"
STAND_INS = SUPPORT / "stand_ins"
FORMAT_1 = SUPPORT / "snapshots" / "format-1.json"

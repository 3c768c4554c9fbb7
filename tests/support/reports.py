"""A log, a token and the command, for tests of what is shared."""

import subprocess
import sys

from tests.support.command_line import cudawhy_says
from tests.support.paths import EXAMPLES

LABEL = (EXAMPLES / "bad-label.log").read_text()
# In pieces, so that no scanner takes them for real ones.
HF = "hf_" + "aB3d" * 8


def command(*arguments, given=None):
    """With bytes for its standard input, it runs in a process of its own, as `run` must."""
    if given is None:
        return cudawhy_says(*arguments).stdout
    done = subprocess.run([sys.executable, "-m", "cudawhy", *map(str, arguments)], input=given, capture_output=True)
    return done.stdout.decode()

"""Small programs that run beside the user's. Each uses the standard library alone."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_RUN_IT = "import os; exec(open(os.environ['HELPER'], 'rb').read())"


def start_helper(name: str, setting: str = "", words: Sequence[str] = (), **options: Any) -> "subprocess.Popen[bytes]":
    """Its command line is just the words, so that `pkill -f cudawhy` does not match it. The setting goes in SETTING."""
    return subprocess.Popen(
        [os.path.realpath(sys.executable), "-I", "-S", "-c", _RUN_IT, *words],
        env={**os.environ, "HELPER": os.path.join(os.path.dirname(__file__), f"{name}.py"), "SETTING": setting},
        cwd="/",
        bufsize=0,
        **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options},
    )

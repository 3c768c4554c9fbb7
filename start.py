"""Runs cudawhy, or its tests, from a checkout. The first call sets up .venv beside this file.

python start.py explain examples/bad-label.log
python start.py test [PYTEST ARGUMENTS]
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
ON_THE_CORES = ("-n", "auto", "--maxprocesses", "16", "--dist", "worksteal")  # tests/conftest.py has the exceptions


def set_up(extras: str) -> None:
    stamp, project = VENV / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Setting up {VENV} ...", file=sys.stderr)
    for command, hint in (
        ([sys.executable, "-m", "venv", str(VENV)], "On Debian and Ubuntu, install python3-venv."),
        ([str(PYTHON), "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"], "pip's reason is above."),
    ):
        if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr):
            sys.exit(f"Set-up failed. {hint}")
    stamp.write_bytes(project)


def main(arguments: "list[str]") -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 - this file is the first thing that an old Python runs
        sys.exit("cudawhy needs Python 3.10 or later.")
    testing = arguments[:1] == ["test"]
    set_up("[test]" if testing else "[port]" if arguments[:1] == ["port"] else "")
    if not testing and sys.platform != "win32":  # so that no signal or descriptor stops here
        os.execv(PYTHON, [str(PYTHON), "-m", "cudawhy", *arguments])
    signal.signal(signal.SIGINT, lambda number, frame: None)  # Ctrl-C is for the child, which has an answer to give
    if testing:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start cudawhy a thousand times
        return subprocess.call([str(PYTHON), "-m", "pytest", *ON_THE_CORES, *arguments[1:]], cwd=ROOT)
    return subprocess.call([str(PYTHON), "-m", "cudawhy", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

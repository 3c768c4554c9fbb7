"""Runs small programs under `cudawhy run`."""

import contextlib
import json
import os
import select
import struct
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

RUN = [sys.executable, "-m", "cudawhy", "run"]
BAD_LABEL = "torch.nn.functional.cross_entropy(torch.ones(2, 3), torch.tensor([0, 3]))"


class Result(NamedTuple):
    status: int
    output: str
    errors: str
    report: dict

    @property
    def first(self):
        assert self.report["findings"], self.errors[-3000:]
        return self.report["findings"][0]

    @property
    def notes(self):
        return " ".join(self.report["notes"])


def write(folder, source, name="job.py"):
    (folder / name).write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")


def run(folder, source, *words, program=("job.py",), python=sys.executable, **options):
    """The words are cudawhy's options."""
    write(folder, source)
    command = [*RUN, "--python", str(python), "--report", "report.json", *words, *program]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=300, **options)
    assert (folder / "report.json").exists(), done.stderr[-3000:]
    return Result(done.returncode, done.stdout, done.stderr, json.loads((folder / "report.json").read_text()))


def line_of(folder, text):
    lines = (folder / "job.py").read_text().splitlines()
    return {"file": "job.py", "line": next(number for number, line in enumerate(lines, 1) if text in line)}


def buffered(**more):
    """The environment of a user's shell."""
    return {**{name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}, **more}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


def state_of(pid):
    """Linux's letter for it, such as T for stopped. Z also for one that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


class Terminal:
    """A command in a session of its own, with a real pseudo-terminal as its controlling one."""

    def __init__(self, command, folder):
        self.outer, inner = os.openpty()
        self.resize(31, 97)
        self.shown, self._seen = "", 0
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command],
            cwd=folder,
            env=buffered(TERM="xterm", NO_COLOR="1", PS1="ready> ", HISTFILE=""),
            **dict.fromkeys(("stdin", "stdout", "stderr"), inner),
        )
        os.close(inner)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        os.close(self.outer)
        self.process.kill()
        self.process.wait()

    def resize(self, rows, columns):
        import fcntl
        import termios

        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.outer, keys.encode())

    def _read(self):
        assert select.select([self.outer], [], [], 60)[0], self.shown
        self.shown += os.read(self.outer, 1 << 16).decode(errors="replace")

    def expect(self, text):
        """After whatever was expected before."""
        while (at := self.shown.find(text, self._seen)) < 0:
            self._read()
        self._seen = at + len(text)
        return self

    def finish(self):
        with contextlib.suppress(OSError):  # a terminal's way to end
            while True:
                self._read()
        return self.process.wait(), self.shown.replace("\r\n", "\n")

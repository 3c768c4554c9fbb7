"""Starts servers, waits for them, and ends them."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

_given_out = set()


def free_port():
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _given_out:
            _given_out.add(port)
            return port


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or pytest.skip(f"needs {name}")


def until(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Daemons:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cw"))  # short, as a socket's path must be
        self.folder.chmod(0o755)
        self.running = {}

    def start(self, name, command, variables):
        with (self.folder / f"{name}.out").open("a") as log:
            self.running[name] = subprocess.Popen(
                list(map(str, command)),
                env=variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def until(self, condition, what):
        def met():
            for name, process in self.running.items():
                assert process.poll() is None, (self.folder / f"{name}.out").read_text()[-3000:]
            return condition()

        return until(met, what)

    def signal(self, name, number):
        with suppress(ProcessLookupError):
            os.killpg(self.running[name].pid, number)

    def kill(self, name):
        self.signal(name, signal.SIGKILL)
        self.running.pop(name).wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for name in reversed(list(self.running)):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)

"""Runs a child that may hang or crash, and keeps what it said until then."""

import contextlib
import json
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import time
from typing import IO, Any, Dict, List, NamedTuple, Optional, Sequence

from . import bundle

_MARK = b"\x1ecudawhy "  # sets a report apart from whatever sitecustomize or a library prints
_MAX_OUTPUT = 32 << 20
_KEPT_TEXT = 200000
_MOST_SILENCES = 10  # a child that keeps talking is cut off after this many timeouts
_POLL = 0.05
_WATCHER_PATIENCE = 5
_writing = threading.Lock()
_watchers: List[threading.Thread] = []


class ChildResult(NamedTuple):
    reports: Dict[str, Any]
    text: str
    status: Optional[int]  # None where it was cut off; negative for a signal


def report(**values: Any) -> None:
    """Hands values to the parent at once, since the next call may never return."""
    data = b"\n" + _MARK + json.dumps(values).encode() + b"\n"
    with _writing:
        try:
            while data:
                data = data[os.write(1, data) :]
        except BrokenPipeError:  # the process could otherwise end before its watcher has acted
            for watcher in _watchers:
                watcher.join(_WATCHER_PATIENCE)
            raise


def leave_with_the_parent(leader: bool) -> None:
    """A parent that is killed cannot cut a hung child off. Its end of the pipe closes, however it dies."""

    def watch() -> None:
        if sys.platform == "linux":
            pipe = select.poll()
            pipe.register(1, select.POLLERR)
            pipe.poll()
            os.kill(0 if leader else os.getpid(), signal.SIGKILL)  # 0 is the group that the parent made for it

    _watchers.append(threading.Thread(target=watch, daemon=True))
    _watchers[-1].start()


def run_module(
    python: str,
    module: str,
    arguments: Dict[str, Any],
    timeout: float,
    variables: Optional[Dict[str, str]] = None,
    leader: bool = False,
) -> ChildResult:
    return run([python, "-B", "-"], timeout, bundle.script(module, arguments, leader), variables, leader)


def run(
    command: Sequence[str],
    timeout: float,
    given: bytes = b"",
    variables: Optional[Dict[str, str]] = None,
    leader: bool = False,
) -> ChildResult:
    """Cuts the child off after `timeout` seconds of silence. A `leader` takes its descendants with it."""
    leader = leader and os.name == "posix"
    child = subprocess.Popen(
        list(command),
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=dict(os.environ, **(variables or {})),
        start_new_session=leader,
    )
    chunks: "queue.Queue[bytes]" = queue.Queue()
    threading.Thread(target=_feed, args=(child.stdin, given), daemon=True).start()
    threading.Thread(target=_drain, args=(child.stdout, chunks), daemon=True).start()
    try:
        output = _listen(child, chunks, timeout)
        status = child.poll()
    finally:
        with contextlib.suppress(OSError):
            if leader and sys.platform != "win32":
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.5)  # a process stuck inside the driver outlives even SIGKILL
    return _parsed(output, status)


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with contextlib.suppress(OSError), pipe:
        while data:
            data = data[os.write(pipe.fileno(), data) :]


def _drain(pipe: IO[bytes], chunks: "queue.Queue[bytes]") -> None:
    size = 0
    with contextlib.suppress(OSError), pipe:
        for chunk in iter(lambda: os.read(pipe.fileno(), 1 << 16), b""):
            size += len(chunk)
            if size < _MAX_OUTPUT:
                chunks.put(chunk)
    chunks.put(b"")


def _listen(child: "subprocess.Popen[bytes]", chunks: "queue.Queue[bytes]", timeout: float) -> bytes:
    parts: List[bytes] = []
    start = heard = time.monotonic()
    ended = None
    while time.monotonic() < min(heard + timeout, start + timeout * _MOST_SILENCES):
        try:
            chunk = chunks.get(timeout=_POLL)
        except queue.Empty:
            if child.poll() is not None:  # a descendant may keep the pipe open
                ended = ended or time.monotonic()
                if time.monotonic() > ended + 1:
                    break
            continue
        if not chunk:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(timeout)
            break
        parts.append(chunk)
        heard = time.monotonic()
    return b"".join(parts)


def _parsed(output: bytes, status: Optional[int]) -> ChildResult:
    reports: Dict[str, Any] = {}
    text = []
    for line in output.split(b"\n"):
        if line.startswith(_MARK):
            with contextlib.suppress(ValueError):  # cut in the middle
                reports.update(json.loads(line[len(_MARK) :].decode()))
        elif line.strip():
            text.append(line.rstrip(b"\r"))
    return ChildResult(reports, b"\n".join(text).decode("utf-8", "replace"), status)


def ending(result: ChildResult) -> str:
    """How a child that did not finish came to its end."""
    if result.status is None:
        return "hung"
    names = {-number.value: number.name for number in signal.Signals}
    return "crashed with " + names.get(result.status, f"exit code {result.status}")


def tool(command: Sequence[str], timeout: float) -> Dict[str, Any]:
    """What a program printed. Its messages are asked for in English."""
    try:
        result = run(command, timeout, variables={"LC_ALL": "C"})
    except OSError as error:
        return {"command": " ".join(command), "text": error.strerror or str(error), "status": 127}
    return {"command": " ".join(command), "text": result.text[-_KEPT_TEXT:], "status": result.status}

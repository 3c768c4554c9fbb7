"""Whether the run that an environment names is still going. sbatch, tmux and daemons keep an environment for longer."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from typing import Iterator

_MARK = "running"


@contextlib.contextmanager
def marked(folder: str) -> Iterator[None]:
    """By something that the system itself withdraws if cudawhy is killed, and that no other machine can see."""
    path = os.path.join(folder, _MARK)
    if sys.platform == "win32":
        descriptor = os.open(path, os.O_CREAT | os.O_TEMPORARY)
    else:
        os.mkfifo(path)
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield
    finally:
        os.close(descriptor)


def is_over(folder: str) -> bool:
    path = os.path.join(folder, _MARK)
    if sys.platform == "win32":
        return not os.path.exists(path)
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # a named pipe opens only while it has a reader
    except OSError as error:
        if error.errno is None:  # a signal handler's TimeoutError
            raise
        return error.errno not in (errno.EMFILE, errno.ENFILE)
    return False

"""Lets an engine clean up after itself when the process is told to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Stopped(BaseException):
    pass


@contextmanager
def cleaning_up(clean: Callable[[], None]) -> Iterator[None]:
    """Calls `clean` however the block ends. A signal ends the block, and has its usual effect only after `clean`."""
    received: list[int] = []
    cleaning = False

    def stop(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1 and not cleaning:
            raise _Stopped

    previous: dict[int, Any] = {}
    try:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup; None was not set from Python
                previous[number] = signal.signal(number, stop)
        yield
    except _Stopped:
        pass
    finally:
        cleaning = True
        try:
            clean()
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # the program's own handler let it go on, but there is no answer to go on with

"""Sends the program each signal that cudawhy got and the program did not.

A terminal or a scheduler signals the whole group, and `kill` just one process, and the receiver cannot tell which.
This process is in the group too, with every signal blocked: what it has also had, the program has had.
It reads a byte for each signal of cudawhy's. It also watches for the two that cudawhy cannot catch.
"""

import contextlib
import os
import select
import signal
import time

STOPPING = 0  # in place of a signal's number: cudawhy is about to stop, because the program has
_DELAY = 0.05  # seconds, for a scheduler that signals one process after another
_MEMORY = 0.5  # a signal that cudawhy has not told of by then was not sent to it
_TICK = 0.1


def _is_stopped(pid: int) -> bool | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b") ")[2].startswith(b"T")
    return None


class Forwarder:
    def __init__(self, cudawhy: int, program: int) -> None:
        self._cudawhy, self._program = cudawhy, program
        self._waiting: list[tuple[int, float]] = []  # signals that cudawhy had, with their times
        self._had: list[tuple[int, float]] = []  # signals that this process had
        self._following = False  # cudawhy is stopped because the program is
        self._holding = False  # the program is stopped because cudawhy is
        self._stopped_since: float | None = None
        self._stops = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

    def run(self) -> None:
        while True:
            if select.select([0], [], [], _DELAY / 5 if self._waiting else _TICK)[0]:
                if not (numbers := os.read(0, 4096)):  # cudawhy was killed, or it would have ended this process
                    return os.kill(self._program, signal.SIGKILL)
                for number in numbers:
                    self._told_of(number)
            while pending := signal.sigpending():
                self._got(signal.sigwait(pending))
            now = time.monotonic()
            while self._waiting and now - self._waiting[0][1] > _DELAY:
                self._send(self._waiting.pop(0)[0])
            self._had = [(number, now if self._following else at) for number, at in self._had if now - at < _MEMORY]
            self._match_states(now)
            self._hand_over_the_terminal()

    def _told_of(self, number: int) -> None:
        if number == STOPPING:
            self._following = True
            return
        if number == signal.SIGCONT:
            self._following = False
        self._discard_for(number)
        if _remove(self._had, number):
            self._to_its_own_group(number)
        else:
            self._waiting.append((number, time.monotonic()))

    def _discard_for(self, number: int) -> None:
        """A stop discards a pending SIGCONT and the reverse, so this process may never see the earlier one."""
        discarded = self._stops if number == signal.SIGCONT else (signal.SIGCONT,) if number in self._stops else ()
        self._waiting = [one for one in self._waiting if one[0] not in discarded]

    def _got(self, number: int) -> None:
        self._discard_for(number)
        if not _remove(self._waiting, number):
            return self._had.append((number, time.monotonic()))
        if number < getattr(signal, "SIGRTMIN", signal.NSIG):  # the kernel merges those that come close together
            self._waiting = [one for one in self._waiting if one[0] != number]
        self._to_its_own_group(number)

    def _send(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(self._program, number)
        self._holding = self._holding and number != signal.SIGCONT

    def _match_states(self, now: float) -> None:
        if not _is_stopped(self._cudawhy):
            self._stopped_since = None
            if self._holding and not self._waiting:
                self._send(signal.SIGCONT)
        elif self._following:
            if not _is_stopped(self._program):  # someone has continued or killed it alone
                self._following = False
                os.kill(self._cudawhy, signal.SIGCONT)
        elif self._stopped_since is None:  # it may be the last of the group to be continued
            self._stopped_since = now
        elif now - self._stopped_since > _DELAY and not self._holding:
            self._send(signal.SIGSTOP)
            self._holding = True

    def _has_left_the_group(self) -> bool:
        """As `timeout` does. Without cudawhy the program would have led the group, and so could not have left it."""
        with contextlib.suppress(OSError):
            return os.getpgrp() == self._cudawhy and os.getpgid(self._program) == self._program
        return False

    def _to_its_own_group(self, number: int) -> None:
        if self._has_left_the_group():
            with contextlib.suppress(OSError):
                os.killpg(self._program, number)

    def _hand_over_the_terminal(self) -> None:
        if self._has_left_the_group():
            with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
                if os.tcgetpgrp(terminal.fileno()) == self._cudawhy:
                    os.tcsetpgrp(terminal.fileno(), self._program)
                    os.killpg(self._program, signal.SIGCONT)  # it may have tried to read already


def _remove(signals: list[tuple[int, float]], number: int) -> bool:
    first = next((one for one in signals if one[0] == number), None)
    if first:
        signals.remove(first)
    return bool(first)


if __name__ == "__main__":
    Forwarder(*map(int, os.environ["SETTING"].split())).run()

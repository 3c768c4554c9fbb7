"""Explains the uncaught error that ends a script."""

import atexit
import contextlib
import sys
from types import TracebackType

_UNDER_RUN = "_cudawhy_injected"


class LastWords:
    installed: "LastWords | None" = None

    def __init__(self, watch_stderr: bool) -> None:
        from cudawhy.integrations.stderr_capture import StderrTap

        self._tap = StderrTap() if watch_stderr else None
        self._previous, self._spoke = sys.excepthook, False
        sys.excepthook = self._hook
        atexit.register(self._at_exit)

    def _hook(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        printed = self._printed()
        self._previous(kind, error, trace)
        self._explain(error, printed)

    def _at_exit(self) -> None:
        """A library such as rich may have replaced the hook without calling it."""
        if not self._spoke and not hasattr(sys, "ps1") and sys.excepthook != self._hook:
            self._explain(getattr(sys, "last_value", None), self._printed())

    def _printed(self) -> bytes:
        return self._tap.take() if self._tap else b""

    def _explain(self, error: BaseException | None, printed: bytes) -> None:
        self._spoke = True
        with contextlib.suppress(Exception):
            if not isinstance(error, Exception):
                return
            from cudawhy.commands.guard import is_explained
            from cudawhy.integrations.process_errors import ProcessErrors
            from cudawhy.render.as_text import render

            diagnosis = ProcessErrors().explain("the script", error, printed).diagnosis
            if diagnosis.failed and not is_explained(error):
                print(f"\n{render(diagnosis)}", end="", file=sys.stderr, flush=True)


def install_hook(watch_stderr: bool) -> None:
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        shell.extension_manager.load_extension("cudawhy")
    elif LastWords.installed is None and _UNDER_RUN not in sys.modules:  # `cudawhy run` gives the answer itself
        LastWords.installed = LastWords(watch_stderr)

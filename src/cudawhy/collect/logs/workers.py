"""Runs one function over many items in threads or in forked processes, and in the caller where there are none."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# More would only add memory: the caller cannot take in their results any faster.
MAX_THREADS, MAX_PROCESSES = 4, 8
# No threads (Pyodide), no semaphores (AWS Lambda), a limit on processes, or a daemon, which may have no children.
_UNAVAILABLE = (RuntimeError, OSError, ImportError, AssertionError, futures.TimeoutError)
_START_SECONDS = 10
_inherited: Callable[[Any], Any]  # a forked worker's function, which then needs no pickling


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    count = min(os.cpu_count() or 1, MAX_THREADS)
    with futures.ThreadPoolExecutor(count) as pool:
        yield from _in_order(work, items, lambda item: pool.submit(work, item), count + 1)


def in_processes(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """They start with all that this process has prepared."""
    # A fork copies locks that another thread may hold, and macOS's libraries do not survive one.
    may_fork = sys.platform == "linux" and threading.active_count() == 1
    count = min(len(os.sched_getaffinity(0)), MAX_PROCESSES, len(items)) if may_fork else 1
    if count < 2 or not (pool := _forked(work, count)):
        yield from map(work, items)
        return
    try:
        yield from _in_order(work, items, lambda item: pool.submit(_work_on, item), 2 * count)
    finally:
        pool.shutdown(cancel_futures=True)


def _in_order(
    work: Callable[[Item], Result], items: Iterable[Item], submit: Callable[[Item], futures.Future[Result]], ahead: int
) -> Iterator[Result]:
    """What the pool does not take or deliver is done here. Unlike `Executor.map`, it reads only so far `ahead`."""
    pending: deque[tuple[Item, futures.Future[Result] | None]] = deque()

    def oldest() -> Result:
        item, future = pending.popleft()
        return work(item) if not future or isinstance(future.exception(), futures.BrokenExecutor) else future.result()

    usable = True
    for item in items:
        try:
            pending.append((item, submit(item) if usable else None))
        except _UNAVAILABLE:
            pending.append((item, None))
            usable = False
        if len(pending) > ahead:
            yield oldest()
    while pending:
        yield oldest()


def _forked(work: Callable[[Any], Any], count: int) -> futures.Executor | None:
    import multiprocessing

    others = multiprocessing.active_children()
    try:
        pool = futures.ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_worker, (work,))
        pool.submit(int).result(_START_SECONDS)
    except _UNAVAILABLE:
        for child in set(multiprocessing.active_children()).difference(others):  # else exit would wait for them
            child.kill()
        return None
    return pool


def _start_worker(work: Callable[[Any], Any]) -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(0)

    global _inherited
    _inherited = work
    gc.freeze()  # a collection would copy every page that is shared with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(RuntimeError):
        threading.Thread(target=end_with_parent, daemon=True).start()


def _work_on(item: Any) -> Any:
    return _inherited(item)

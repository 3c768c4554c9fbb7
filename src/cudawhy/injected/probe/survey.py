"""The probe's entry: looks at everything at once, and reports each part as it is done."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Callable, Dict, List, Optional

from . import host, kernel_log, packages, toolchain
from .children import ending, report, run_module, tool

_HEARTBEAT = 1.0
_LONGEST_PART = 4  # in timeouts


def main(wanted: List[str], timeout: float) -> None:
    look(wanted, timeout, max(timeout, 3) * _LONGEST_PART, report)
    os._exit(0)  # a thread may be stuck in the kernel


def look(wanted: List[str], timeout: float, longest: float, report: Callable[..., None]) -> None:
    """`timeout` is the wait for one call, and `longest` for all."""
    report(python=packages.interpreter(), host=host.describe())
    linux = sys.platform == "linux"
    every_part: Dict[str, Callable[[], Any]] = {
        "modules": packages.torch_family,
        "packages": packages.installed,
        "extension_cache": packages.extension_cache,
        "libraries": packages.preloaded_nccl,
        "toolchain": lambda: toolchain.describe(timeout),
        "nvml": lambda: _driver_library("nvml", timeout),
        "cuda": lambda: _driver_library("cuda", timeout),
        "smi": lambda: _if_present("nvidia-smi", "-L", timeout=timeout),
        "dcgm": lambda: _if_present("dcgmi", "health", "--check", timeout=timeout),
        "kernel": lambda: host.kernel_view() if linux else None,
        "kernel_log": lambda: kernel_log.read(timeout) if linux else None,
    }
    failures = dict.fromkeys(wanted, "it did not finish in time")

    def attempt(name: str) -> None:
        try:
            report(**{name: every_part[name]()})
            del failures[name]
        except Exception as error:  # one odd file must not cost the other answers
            failures[name] = f"{type(error).__name__}: {error}"

    pool = ThreadPoolExecutor(len(every_part))  # never shut down, which would wait for a part that is stuck
    attempts, deadline = [pool.submit(attempt, name) for name in wanted], time.monotonic() + longest
    while wait(attempts, _HEARTBEAT).not_done and time.monotonic() < deadline:
        report()
    report(failures=dict(failures))


def _driver_library(module: str, timeout: float) -> Dict[str, Any]:
    """In a process of its own, as a call into a broken driver may crash or never return."""
    result = run_module(sys.executable, module, {}, timeout)
    answer = result.reports
    if "call" not in answer:
        raise RuntimeError(result.text.rpartition("\n")[2] or "Python " + ending(result))
    if answer["call"]:
        answer["ending"] = ending(result)
    return answer


def _if_present(program: str, *arguments: str, timeout: float) -> Optional[Dict[str, Any]]:
    return tool([program, *arguments], timeout) if shutil.which(program) else None

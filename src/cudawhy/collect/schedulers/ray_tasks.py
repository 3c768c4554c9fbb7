"""Runs the probe in a task on each node, over a connection to Ray that is already open."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cudawhy.collect.schedulers import protocol
from cudawhy.collect.schedulers.options import Options
from cudawhy.collect.schedulers.ray_history import lives
from cudawhy.collect.schedulers.ray_nodes import Entry, chosen
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Machine, Node

# Ray may blank CUDA_VISIBLE_DEVICES for a task that asks for no GPU. With this, the node's own value stays.
_KEEP_THE_GPUS = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
_FOR_THE_WAY_BACK = 2  # seconds


def _errand() -> Callable[..., tuple[str, int | None]]:
    """Ray sends a nested function by value. It must use nothing of this module, which the nodes cannot import."""

    def cudawhy_preflight(
        python: str | None, arguments: list[str], variables: dict[str, str], timeout: float, most: int
    ) -> tuple[str, int | None]:
        import contextlib
        import os
        import subprocess
        import sys
        import threading

        python = os.path.expanduser(python or sys.executable)
        try:
            child = subprocess.Popen(
                [os.path.join(python, "bin", "python") if os.path.isdir(python) else python, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot run {python}: {error.strerror}", 127
        output = bytearray()

        def listen() -> None:
            while child.stdout and (chunk := os.read(child.stdout.fileno(), 1 << 16)):
                output.extend(chunk)
                del output[:-most]

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(timeout)
        status = child.poll()
        with contextlib.suppress(OSError, AttributeError):  # Windows has no groups
            os.killpg(child.pid, 9)
        child.kill()
        listener.join(1)
        return output.decode("utf-8", "replace"), status

    return cudawhy_preflight


def ask_every_node(ray: Any, order: Options, progress: Callable[[str], None]) -> protocol.Gathered:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes, notes = chosen(_entries(ray), lives(ray), order)
    # A task that asks for nothing also starts on a node whose CPUs and GPUs are all reserved.
    task = ray.remote(num_cpus=0, num_gpus=0, max_retries=0, runtime_env=_KEEP_THE_GPUS)(_errand())
    given = (order.python, list(protocol.ARGUMENTS), {protocol.VARIABLE: protocol.packed(order)}, order.timeout)
    machines = [_dead(node, entry, order) for node, entry in nodes if not entry["Alive"]]
    waiting: dict[Any, Node] = {}
    failures: dict[Node, Exception | None] = {}
    try:
        for node in (node for node, entry in nodes if entry["Alive"]):
            pinned = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False))
            waiting[pinned.remote(*given, protocol.LARGEST_OUTPUT)] = node
        deadline = time.monotonic() + order.timeout + _FOR_THE_WAY_BACK
        while waiting and (left := deadline - time.monotonic()) > 0:
            progress(f"waiting for {len(waiting):,} of {len(nodes):,} nodes")
            for done in ray.wait(list(waiting), num_returns=len(waiting), timeout=min(left, 0.5))[0]:
                node = waiting.pop(done)
                try:
                    output, status = ray.get(done)
                except ray.exceptions.RayError as error:
                    failures[node] = error
                else:
                    machines.append(protocol.opened(node, order, output, status))
    finally:
        for late in waiting:
            with suppress(Exception):
                ray.cancel(late, force=True)
    failures |= dict.fromkeys(waiting.values())
    now = {entry["NodeID"]: entry for entry in _entries(ray)} if failures else {}
    machines += (_failed(node, now.get(node.id), error, order, ray) for node, error in failures.items())
    return protocol.Gathered(machines, notes)


def _entries(ray: Any) -> list[Entry]:
    try:
        return list(ray.nodes())
    except (ray.exceptions.RayError, OSError) as error:
        raise InputError(f"Ray does not list its nodes: {str(error)[:300]}") from None


def _dead(node: Node, entry: Entry, order: Options) -> Machine:
    return protocol.silent(node, order, "down", entry.get("DeathReasonMessage") or "the node is dead")


def _failed(node: Node, entry: Entry | None, error: Exception | None, order: Options, ray: Any) -> Machine:
    if entry and not entry["Alive"]:
        return _dead(node, entry, order)
    if error is None:
        return protocol.silent(node, order, "hung")
    unprepared = isinstance(error, ray.exceptions.RuntimeEnvSetupError)
    return protocol.silent(node, order, "unstarted" if unprepared else "died", str(error))

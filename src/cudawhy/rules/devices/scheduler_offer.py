"""Whether the scheduler offers the GPUs that a node has. The reverse is in hardware/gpu_count.py."""

from collections.abc import Iterator

from cudawhy.engine.machine_view import MachineView, gpus, scheduler_of, seen
from cudawhy.engine.registry import Stage, rule
from cudawhy.model.diagnosis import Cause
from cudawhy.model.machine import Node
from cudawhy.model.results import Doubt, Found, Note, Result
from cudawhy.model.steps import EditFile, OperateNode

_OFFER_THEM = {
    "ray": OperateNode("Ray counts a node's GPUs once, as it starts. Start it again there, with the right --num-gpus."),
    "kubernetes": OperateNode("Read the log of the NVIDIA device plugin's pod on that node, and restart that pod."),
    "slurm": EditFile("Have an administrator correct the node's Gres in slurm.conf and gres.conf.", root=True),
}


@rule(Stage.SCHEDULER)
def as_advertised(view: MachineView, found: Found) -> Iterator[Result]:
    node, count = view.machine.node, len(view.usable)
    if not node or any(gpu.mig_devices is not None for gpu in view.managed):
        return
    if node.offer_unread:
        yield Doubt(f"it is not known whether {scheduler_of(node)} offers the node's GPUs, as {node.offer_unread}")
    if node.advertised is None:
        in_the_driver = sum(device.driver == "nvidia" for device in view.on_bus)
        if node.scheduler == "kubernetes" and 0 < count < in_the_driver and not found:
            yield Doubt(f"the pod saw {count} of the node's {in_the_driver} GPUs")
        return
    yield from _against_the_offer(node, node.advertised, view, found)


def _against_the_offer(node: Node, offered: int, view: MachineView, found: Found) -> Iterator[Result]:
    count, who, expected = len(view.usable), scheduler_of(node), view.machine.request.expect_gpus or 0
    evidence = [seen(who, f"it offers {gpus(offered)}"), *([seen("CUDA", f"it counts {gpus(count)}")] if count else [])]
    fix = [_OFFER_THEM[node.scheduler]] if node.scheduler in _OFFER_THEM else None
    present = max(len(view.on_bus), len(view.managed))
    if offered < (node.capacity or 0):
        summary = f"{who} counts {gpus(node.capacity or 0)}, and offers {offered}: it holds the rest to be unhealthy"
        next_step = "The log of NVIDIA's device plugin or DRA driver on that node names the Xid. So does --kernel-log."
        if not found:
            yield view.likely(Cause.GPU_NOT_DETECTED, summary, evidence, None, next_step)
    elif not count:
        return
    elif offered < expected <= count:
        summary = f"{expected} GPUs are expected, and {who} offers {offered} of the {count} that are there"
        yield view.certain(Cause.GPU_HIDDEN, summary, evidence, fix)
    elif not offered and node.scheduler == "kubernetes":
        summary = f"{who} offers none of the node's {gpus(count)}"
        next_step = "Run `kubectl describe node` for it, and `kubectl get resourceslices` if the cluster uses DRA."
        yield view.likely(Cause.GPU_HIDDEN, summary, evidence, fix, next_step)
    elif offered < count:
        yield Note(f"{who} offers {offered} of the {count} GPUs that are there.")
    elif node.scheduler == "kubernetes" and offered > view.advertised:
        yield Note(f"{who} offers {offered} GPUs where there are {count}, as it does with time-slicing.")
    elif view.on_bus and present < offered and not found:
        yield Note(f"{who} counts {offered} GPUs, and the node has {present}. This job has all that it was given.")

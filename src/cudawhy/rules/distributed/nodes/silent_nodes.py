"""A node that gave no answer, or none about its GPUs."""

from collections.abc import Sequence
from dataclasses import replace

from cudawhy.engine.machine_view import scheduler_of, seen
from cudawhy.engine.registry import CAUSES, layer_of
from cudawhy.engine.setup import Setup
from cudawhy.model.checkup import Checkup
from cudawhy.model.diagnosis import Cause, Confidence, Finding
from cudawhy.model.facts import Fact
from cudawhy.model.machine import NO_DRIVER_IN_THE_POD, Node
from cudawhy.model.steps import Inspect
from cudawhy.repair.wording import diagnose, worded

_ASK = {
    "slurm": "Ask Slurm about it: `sinfo -R`, and `scontrol show node` with its name.",
    "kubernetes": "Ask Kubernetes about it: `kubectl describe node` with its name.",
    "ray": "Ask Ray about it: `ray status -v`, and raylet.out among that node's logs.",
}
_LOOK = Inspect("If you can log in to it, see whether its driver answers. Else reboot it.", "timeout 60 nvidia-smi")
_LAST_WORDS = Inspect(
    "If it has restarted, read the kernel's last words. Run this there.", "sudo journalctl -k -b -1 | cudawhy"
)
_ITS_DAEMON = Inspect(
    "If you can log in to it, see whether slurmd runs there. Else reboot it.", "systemctl status slurmd"
)
# These say nothing against the node itself.
_NOT_ASKED = {"unstarted": "the probe could not be started", "unread": "the probe's answer could not be fetched"}
_GIVE_THE_POD_THE_DRIVER = (
    "A pod gets the driver from NVIDIA's container runtime, or else by asking for GPUs that are free. Name that "
    "runtime's class with --runtime-class (`kubectl get runtimeclass` lists them), or run again when the node is idle."
)


def unanswered(node: Node, printed: Sequence[Fact]) -> Checkup:
    """`printed` is what came in place of an answer. A container's runtime may name the driver's fault there."""
    named = [
        replace(one, host=node.name, location=None)
        for one in (diagnose(printed).findings if printed else ())
        if layer_of(one.cause) in ("node", "install") and one.confidence is not Confidence.POSSIBLE
    ]
    explained = named if node.silence in ("unstarted", "died") else []
    if not explained and node.silence in _NOT_ASKED:
        said = " ".join(node.said.splitlines()[-3:]).rstrip(".")
        return Checkup(works=None, summary=f"{_NOT_ASKED[node.silence]} ({said}), so the node was not checked")
    finding = explained[0] if explained else _lost(node)
    return worded(Checkup((finding,), works=False, summary=finding.summary), Setup(()))


def _lost(node: Node) -> Finding:
    who, ask = scheduler_of(node), _ASK.get(node.scheduler, CAUSES[Cause.NODE_LOST].next)
    source = who if node.silence in ("down", "refused") else "the probe"
    evidence = [seen(source, line) for line in node.said.splitlines()[-3:]]
    if node.silence == "refused":
        summary, confidence, fix = f"{who} cannot start a task on the node", Confidence.LIKELY, _ITS_DAEMON
    elif node.silence == "down":
        summary, confidence, fix = f"{who} has lost the node", Confidence.CERTAIN, _LAST_WORDS
    elif node.silence == "hung":
        summary, confidence, fix = f"the node gave no answer in {node.timeout:g} s", Confidence.LIKELY, _LOOK
        ask = f"Rerun with --timeout {4 * node.timeout:g}, in case it is only slow. {ask}"
    elif node.silence == "died":
        summary, confidence, fix = "the probe died on the node before it answered", Confidence.LIKELY, _LOOK
    else:
        summary, confidence, fix = "the node answered with something that is no snapshot", Confidence.LIKELY, _LOOK
    return Finding(Cause.NODE_LOST, confidence, summary, host=node.name, evidence=tuple(evidence), fix=(fix,), next=ask)


def unseen(unchecked: Sequence[str], checkup: Checkup) -> Checkup:
    """The probe ran, and could not ask CUDA or NVML. A fault that it saw in other ways is answer enough."""
    if checkup.findings:
        return checkup
    advice = (_GIVE_THE_POD_THE_DRIVER,) if NO_DRIVER_IN_THE_POD in unchecked else ()
    summary = "the probe could not ask the driver, so the node's GPUs were not checked"
    return replace(checkup, notes=(*checkup.notes, *advice), works=None, summary=summary)

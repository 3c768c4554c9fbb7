"""What a GPU needs before it is used again, as its driver or Kubernetes says it."""

from dataclasses import replace

from cudawhy.knowledge.messages import MESSAGES
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Action, Confidence, Finding
from cudawhy.model.facts import Signal
from cudawhy.model.steps import Inspect, OperateNode, ResetGpu
from cudawhy.rules.case import Case, explains

_ACTIONS = {"needs-reboot": Action.REBOOT, "needs-drain": Action.RETRY, "needs-imex": Action.FIX_SETUP}


def state_finding(signals: list[Signal], case: Case) -> Finding:
    """The catalogue's best reading of a GPU's state, with the action that a request names."""
    return replace(case.as_catalogued(signals)[0], action=_ACTIONS.get(signals[0].key))


@explains(*_ACTIONS)
def requested(signals: list[Signal], case: Case) -> list[Finding]:
    return [state_finding(signals, case)]


@explains("gpus-withheld")
def withheld(signals: list[Signal], case: Case) -> list[Finding]:
    host = signals[0].origin.host
    summary = "Kubernetes counts {capacity} GPUs, and offers {offered}: it holds the rest to be unhealthy"
    # The reader takes only a name that Kubernetes allows, so it may go into a command.
    pods = "kubectl get pods --all-namespaces" + (f" --field-selector spec.nodeName={host}" if host else "")
    fix = [
        Inspect("Find the pod of NVIDIA's device plugin on that node. Its log names the GPU and the Xid.", pods),
        OperateNode(
            "Mend what that Xid calls for, and then delete the pod: the plugin never takes a GPU back by itself."
        ),
    ]
    next_step = "Pass that pod's log, or the node's `dmesg -T`."
    return [
        case.finding(
            Cause.GPU_NOT_DETECTED,
            Confidence.LIKELY,
            summary.format_map(signals[0].values),
            signals,
            (),
            fix,
            next_step,
        )
    ]


def is_for_the_whole_node(finding: Finding) -> bool:
    """Any request but a reset shows on every GPU of the node, though one alone is broken."""
    return finding.cause is Cause.GPU_NEEDS_RESET and finding.action in _ACTIONS.values()


def with_a_reboot(finding: Finding) -> Finding:
    others = (step for step in finding.fix if not isinstance(step, ResetGpu))
    return replace(finding, action=Action.REBOOT, fix=(*MESSAGES["needs-reboot"].fix, *others))

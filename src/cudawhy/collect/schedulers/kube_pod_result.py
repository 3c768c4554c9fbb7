"""What a pod's status and log say of its node."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cudawhy.collect.schedulers import protocol
from cudawhy.collect.schedulers.kube_api import Api, ApiError
from cudawhy.collect.schedulers.kube_manifest import CONTAINER
from cudawhy.collect.schedulers.options import Options
from cudawhy.model.machine import NO_DRIVER_IN_THE_POD, Machine, Node

Pod = Mapping[str, Any]
# The kubelet's reasons for a container that is only on its way. Any other is an error.
_STARTING = (None, "ContainerCreating", "PodInitializing")
_NEVER_RAN = ("StartError", "ContainerCannotRun")


def _state(pod: Pod) -> Mapping[str, Any]:
    """By name, since a mesh may add containers of its own."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((one.get("state", {}) for one in statuses if one["name"] == CONTAINER), {})


def is_over(pod: Pod) -> bool:
    state = _state(pod)
    stuck = state.get("waiting", {}).get("reason") not in _STARTING
    return stuck or "terminated" in state or pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _words(status: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message"))))


def machine_of(api: Api, node: Node, pod: Pod, order: Options) -> Machine:
    """For a pod that is over, or whose time is."""
    state, status = _state(pod), pod.get("status", {})
    ended = state.get("terminated")
    if ended and ended.get("reason") in _NEVER_RAN:
        return protocol.silent(node, order, "unstarted", _words(ended))
    if not ended and "running" not in state:
        if is_over(pod):
            return protocol.silent(node, order, "unstarted", _words(status) or _words(state.get("waiting", {})))
        if state:
            said = f"{_words(state.get('waiting', {}))} after {order.timeout:g} s. A large image needs more --timeout"
            return protocol.silent(node, order, "unstarted", said)
        return protocol.silent(node, order, "hung", "its kubelet has not taken up the pod")
    try:
        path = f"{api.pods}/{pod['metadata']['name']}/log"
        output = api.call("GET", path, container=CONTAINER, limitBytes=protocol.LARGEST_OUTPUT).decode(
            "utf-8", "replace"
        )
    except ApiError as error:
        return protocol.silent(node, order, "unread" if ended else "hung", str(error))
    code = ended.get("exitCode", 0) if ended else None
    ending = f"{_words(status) or _words(ended)}, exit code {code}" if ended and code else ""
    return _unless_blind(protocol.opened(node, order, output, code, ending))


def _unless_blind(machine: Machine) -> Machine:
    """Without NVIDIA's runtime a pod has no driver, which says nothing against a node whose own is loaded."""
    cuda, nvml, kernel = machine.cuda, machine.nvml, machine.kernel
    if not (cuda and cuda.load_error and nvml and nvml.load_error):
        return machine
    if kernel and kernel.bus is not None and not kernel.version and "nvidia" not in kernel.modules:
        return machine
    return replace(machine, cuda=None, nvml=None, unchecked=(NO_DRIVER_IN_THE_POD, *machine.unchecked))

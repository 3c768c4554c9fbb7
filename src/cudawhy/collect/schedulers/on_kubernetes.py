"""Gathers the snapshots through Kubernetes."""

import json
import secrets
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from cudawhy.collect.schedulers import protocol
from cudawhy.collect.schedulers.cleanup import cleaning_up
from cudawhy.collect.schedulers.kube_api import Api, ApiError
from cudawhy.collect.schedulers.kube_manifest import manifest
from cudawhy.collect.schedulers.kube_nodes import Target, chosen
from cudawhy.collect.schedulers.kube_pods import Pods
from cudawhy.collect.schedulers.options import Options
from cudawhy.model.errors import InputError
from cudawhy.model.machine import NO_DRIVER_IN_THE_POD, Machine, Node
from cudawhy.model.text import one_line

_RIGHTS = (("create", ""), ("list", ""), ("delete", ""), ("get", "log"))
_USUAL_CLASS = "nvidia"


def gather(order: Options, progress: Callable[[str], None]) -> protocol.Gathered:
    progress("asking Kubernetes for its nodes")
    api = Api(order.namespace)
    targets, notes = chosen(api, order)
    machines = [protocol.silent(target.node, order, "down", target.down) for target in targets if target.down]
    if up := [target for target in targets if not target.down]:
        _check_rights(api)
        found, refusal = _visit(api, order, {target.node: target.requests[0] for target in up}, progress)
        if again := [target for target in up if _needs_a_second_pod(target, found[target.node.name])]:
            second, refused_too = _visit(api, order, {target.node: target.requests[1] for target in again}, progress)
            refusal = refusal and refused_too
            for target in again:
                pair = found[target.node.name], second[target.node.name]
                found[target.node.name] = _the_better(*(pair if target.requests[1] else pair[::-1]))
        if refusal:
            raise InputError(refusal)
        machines += found.values()
    return protocol.Gathered(machines, notes)


def _visit(
    api: Api, order: Options, requests: Mapping[Node, int], progress: Callable[[str], None]
) -> tuple[dict[str, Machine], str]:
    """Each node's answer, and the reason if no pod could be made."""
    run = secrets.token_hex(4)
    pods = Pods(api, order, run, _manifests(api, order, run, requests))

    def clean() -> None:
        pods.clean()
        if pods.left_behind:  # said at once, as an error or a signal may leave no answer to put it in
            print(f"cudawhy: {one_line(pods.left_behind)}", file=sys.stderr)

    with cleaning_up(clean):
        return {machine.name: machine for machine in pods.visit(progress)}, pods.refusal


def _needs_a_second_pod(target: Target, machine: Machine) -> bool:
    if not target.requests[1:]:
        return False
    return _unstarted(machine) is not None if target.requests[0] else NO_DRIVER_IN_THE_POD in machine.unchecked


def _unstarted(machine: Machine) -> str | None:
    return machine.node.said if machine.node and machine.node.silence == "unstarted" else None


def _the_better(without_gpus: Machine, with_gpus: Machine) -> Machine:
    """A pod without the driver still sees the PCI bus and the kernel."""
    if (why := _unstarted(with_gpus)) is None:
        return with_gpus
    if NO_DRIVER_IN_THE_POD not in without_gpus.unchecked:
        return without_gpus
    refused = f"the GPUs through a pod that asks for them, as it did not start: {one_line(why)}"
    return replace(without_gpus, unchecked=(*without_gpus.unchecked, refused))


def dry_run(order: Options, as_json: bool) -> str:
    """With --nodes, it needs no cluster."""
    api, names = None, list(order.nodes)
    try:
        api = Api(order.namespace)
    except InputError:
        if not names:
            raise
    nodes = {Node(name): 0 for name in names}
    if api:
        nodes = {target.node: target.requests[0] for target in chosen(api, order)[0] if not target.down}
    pods = list(_manifests(api, order, secrets.token_hex(4), nodes).values())
    if as_json:
        return json.dumps({"apiVersion": "v1", "kind": "List", "items": pods}, indent=2) + "\n"
    import yaml

    return yaml.safe_dump_all(pods, sort_keys=False, explicit_start=True)


def _manifests(api: Api | None, order: Options, run: str, requests: Mapping[Node, int]) -> dict[Node, dict[str, Any]]:
    namespace = api.namespace if api else order.namespace or "default"
    runtime_class, probe = order.runtime_class or (_usual_class(api) if api else None), protocol.packed(order)
    return {
        node: manifest(order, run, index, node.name, namespace, runtime_class, probe, gpus)
        for index, (node, gpus) in enumerate(requests.items())
    }


def _usual_class(api: Api) -> str | None:
    try:
        api.call("GET", f"/apis/node.k8s.io/v1/runtimeclasses/{_USUAL_CLASS}")
    except ApiError:
        return None
    return _USUAL_CLASS


def _check_rights(api: Api) -> None:
    """First, so that no pod is made which could not be read or deleted."""
    lacking = []
    for verb, part in _RIGHTS:
        asked = {"namespace": api.namespace, "verb": verb, "resource": "pods", "subresource": part}
        review = {"spec": {"resourceAttributes": asked}}
        answer = api.json("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        if not answer.get("status", {}).get("allowed"):
            lacking.append(f"{verb} pods{part and '/'}{part}")
    if lacking:
        raise InputError(
            f"these credentials may not {', '.join(lacking)} in the namespace {api.namespace}. Name another with "
            "--namespace, or ask for a role that allows it"
        )

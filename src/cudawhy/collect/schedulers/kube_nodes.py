"""Which of a Kubernetes cluster's nodes to check, and what it says of them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from cudawhy.collect.schedulers.kube_api import Api, ApiError
from cudawhy.collect.schedulers.kube_dra import Offer, offers_by_dra
from cudawhy.collect.schedulers.options import Options
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Node

GPU = "nvidia.com/gpu"
# A node whose driver or device plugin is down offers no GPU, and still has these. The plugin's own chart goes by them.
_LABELS = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")
_OF_GPUS = re.compile(r"nvidia\.com/(gpu|mig-)")
# Google's own device plugin runs on the nodes with the first label, unless they have the second (`gke-plugin`).
_ON_GKE, _WITHOUT_GKES_PLUGIN = "cloud.google.com/gke-accelerator", "gke-no-default-nvidia-gpu-device-plugin"
_SHARED_ON_GKE = "cloud.google.com/gke-gpu-sharing-strategy"  # a container may then ask for only one share


class Target(NamedTuple):
    node: Node
    down: str = ""  # why
    requests: tuple[int, ...] = (0,)  # the GPUs that its pod asks for, and that a second does if the first cannot check


def chosen(api: Api, order: Options) -> tuple[list[Target], list[str]]:
    """With notes."""
    try:
        entries = {entry["metadata"]["name"]: entry for entry in api.items("/api/v1/nodes")}
    except ApiError as error:
        if error.status != 403:
            raise
        if not order.nodes:
            raise InputError(f"{error}. Ask for that right, or name the nodes with --nodes") from None
        note = "Not checked: what Kubernetes offers on each node, as these credentials may not list nodes."
        return [Target(Node(name, "kubernetes")) for name in dict.fromkeys(order.nodes)], [note]
    order.refuse_unknown(entries, "this cluster")
    by_dra = offers_by_dra(api)
    names = order.nodes or [name for name, entry in entries.items() if _has_gpus(entry) or name in (by_dra or ())]
    if not names:
        raise InputError(f"no node of this cluster offers {GPU}, or has a label for it. Name some with --nodes")
    return [_target(entries[name], by_dra, named=bool(order.nodes)) for name in dict.fromkeys(names)], []


def _has_gpus(entry: Mapping[str, Any]) -> bool:
    labels, capacity = entry["metadata"].get("labels", {}), entry.get("status", {}).get("capacity", {})
    labelled = _ON_GKE in labels or any(labels.get(label) == "true" for label in _LABELS)
    return labelled or any(map(_OF_GPUS.match, capacity))


def _target(entry: Mapping[str, Any], by_dra: Mapping[str, Offer] | None, named: bool) -> Target:
    name, labels = entry["metadata"]["name"], entry["metadata"].get("labels", {})
    status, unread = entry.get("status", {}), ""
    offer = Offer(_count(status.get("allocatable", {})), _count(status.get("capacity", {})))
    wanted = offer.advertised or 0
    if wanted and _SHARED_ON_GKE in labels:
        offer, wanted = Offer(None, None), 1
    elif offer.advertised == 0 and by_dra is not None:
        offer = by_dra.get(name, offer)
    elif offer.capacity == 0:
        offer, unread = Offer(None, None), "these credentials may not list resourceslices, where DRA counts them"
    addresses = (one["address"] for one in status.get("addresses", ()) if one["type"] == "InternalIP")
    # Whoever names a cordoned node wants a verdict on it, as after a repair.
    cordoned = bool(entry.get("spec", {}).get("unschedulable")) and not named
    node = Node(
        name, "kubernetes", "", next(addresses, ""), offer.advertised, offer.capacity, cordoned, offer_unread=unread
    )
    must_ask = _ON_GKE in labels and labels.get(_WITHOUT_GKES_PLUGIN) != "true"
    return Target(node, _why_down(entry), (0,) if not wanted else (wanted, 0) if must_ask else (0, wanted))


def _count(resources: Mapping[str, str]) -> int | None:
    """None where GPUs are offered under other names, as shares or as MIG instances."""
    others = any(_OF_GPUS.match(name) and name != GPU and value != "0" for name, value in resources.items())
    count = resources.get(GPU, "0")
    return int(count) if count.isdecimal() and not others else None


def _why_down(entry: Mapping[str, Any]) -> str:
    for one in entry.get("status", {}).get("conditions", ()):
        if one["type"] == "Ready" and one["status"] != "True":
            return f"Ready={one['status']} {one.get('reason', '')}: {one.get('message', '')}"
    return ""

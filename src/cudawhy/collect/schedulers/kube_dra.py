"""The GPUs that a cluster offers through dynamic resource allocation (DRA), which no node's own status counts."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from cudawhy.collect.schedulers.kube_api import Api, ApiError

_DRIVER = "gpu.nvidia.com"  # `dra-driver`
_VERSIONS = ("v1", "v1beta2", "v1beta1")


class Offer(NamedTuple):
    advertised: int | None
    capacity: int | None


def offers_by_dra(api: Api) -> dict[str, Offer] | None:
    """For each node. None where these credentials may not ask."""
    for version in _VERSIONS:
        try:
            slices = list(
                api.items(f"/apis/resource.k8s.io/{version}/resourceslices", fieldSelector=f"spec.driver={_DRIVER}")
            )
        except ApiError as error:
            if error.status == 403:
                return None if _serves_dra(api) else {}
            if error.status != 404:
                raise
        else:
            return _by_node(one["spec"] for one in slices)
    return {}


def _serves_dra(api: Api) -> bool:
    """A server refuses before it looks whether the path exists."""
    return any(group["name"] == "resource.k8s.io" for group in api.json("GET", "/apis").get("groups", ()))


def _by_node(slices: Iterable[Mapping[str, Any]]) -> dict[str, Offer]:
    newest: dict[tuple[str, str], int] = {}
    devices: dict[str, list[Mapping[str, Any]]] = {}
    for one in sorted(slices, key=lambda one: -one["pool"].get("generation", 0)):
        node, generation = one.get("nodeName"), one["pool"].get("generation", 0)
        if node and newest.setdefault((node, one["pool"]["name"]), generation) == generation:
            devices.setdefault(node, []).extend(device.get("basic", device) for device in one.get("devices", ()))
    return {node: _offer(own) for node, own in devices.items()}


def _offer(devices: list[Mapping[str, Any]]) -> Offer:
    """MIG instances and GPUs for virtual machines are listed too, and then the counts say nothing."""
    if any(device.get("attributes", {}).get("type", {}).get("string") != "gpu" for device in devices):
        return Offer(None, None)
    healthy = [device for device in devices if all(taint["effect"] == "None" for taint in device.get("taints", ()))]
    return Offer(len(healthy), len(devices))

"""What Ray's head remembers of its nodes, and `ray.nodes()` leaves out. Ray's private names are here alone."""

from typing import Any, NamedTuple

_PATIENCE = 10


class Life(NamedTuple):
    gpus: int
    start: int
    end: int  # 0 while it lives


def lives(ray: Any) -> dict[str, Life]:
    """By each node's id, from GcsNodeInfo in Ray's gcs.proto. Empty in a release or a client that has no such call."""
    try:
        records = ray._private.worker.global_worker.gcs_client.get_all_node_info(timeout=_PATIENCE).values()
        return {
            one.node_id.hex(): Life(int(one.resources_total.get("GPU", 0)), one.start_time_ms, one.end_time_ms)
            for one in records
        }
    except Exception:  # without it, every dead node is reported
        return {}

"""The scheduler's own commands for taking nodes out of service. cudawhy prints them, and never runs them."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum

from cudawhy.model.hostlist import folded
from cudawhy.model.steps import IsolateNode, Rerun, Step


class Scheduler(str, Enum):
    SLURM = "slurm"
    KUBERNETES = "kubernetes"
    RAY = "ray"


# Only a plain name may go from a log into a command.
_PLAIN = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_ADDRESS = re.compile(r"[\d.]+")
_RAY_ID = re.compile(r"[0-9a-f]{56}")
_UNKNOWN = "NODE"


def isolating_steps(
    scheduler: Scheduler | None, hosts: Iterable[str], reason: str, ray_ids: Mapping[str, str] | None = None
) -> list[Step]:
    """`reason` is a few words, such as a cause's id. `ray_ids` has Ray's id of each host, where that is known."""
    hosts = list(dict.fromkeys(hosts))
    if not hosts or scheduler is None:
        return []
    reason = re.sub(r"[^\w .:-]", "", reason, flags=re.ASCII)[:80]
    it = "it" if len(hosts) == 1 else "them"
    node = "the node" if len(hosts) == 1 else "the nodes"
    if scheduler is Scheduler.RAY:
        return _on_ray(hosts, reason, ray_ids or {}, node)
    names = [host for host in hosts if _PLAIN.fullmatch(host) and not _ADDRESS.fullmatch(host)]
    blank = "" if len(names) == len(hosts) else f" Put the scheduler's name for {it} in place of {_UNKNOWN}."
    names += [_UNKNOWN] if blank else []
    if scheduler is Scheduler.KUBERNETES:
        return [IsolateNode(f"Keep new pods off {node}.{blank}", f"kubectl cordon {' '.join(names)}", root=True)]
    listed = folded(name.partition(".")[0] for name in names)  # Slurm goes by short names
    listed = f"'{listed}'" if "[" in listed else listed
    text = f"Drain {node}, as an operator.{blank}"
    return [
        IsolateNode(text, f"scontrol update NodeName={listed} State=DRAIN Reason='cudawhy: {reason}'", root=True),
        Rerun(f"Or, as a user, submit the job again without {it}.", f"sbatch --exclude={listed} YOUR_JOB.sh"),
    ]


def _on_ray(hosts: list[str], reason: str, ids: Mapping[str, str], node: str) -> list[Step]:
    known = [found for host in hosts if _RAY_ID.fullmatch(found := ids.get(host, host))]
    if len(known) < len(hosts):
        return [IsolateNode(f"Take {node} out of the Ray cluster: run this there, unless it is the head.", "ray stop")]
    drain = "ray drain-node --node-id {} --reason DRAIN_NODE_REASON_PREEMPTION --reason-message 'cudawhy: {}'"
    command = drain.format(known[0], reason)
    if len(known) > 1:
        command = f"for id in {' '.join(known)}; do {drain.format('$id', reason)}; done"
    return [IsolateNode(f"Drain {node}, so that Ray starts nothing more there.", command)]

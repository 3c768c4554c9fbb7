"""What Slurm, Kubernetes and Ray say of jobs, pods and nodes."""

from collections.abc import Iterator
from itertools import islice

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.errors import InputError
from cudawhy.model.hostlist import expanded
from cudawhy.model.process_facts import Alias, Managed, NodeEvent

TRIGGERS = (
    "node failure",
    "on failed node",
    "due to failure of node",
    "not responding",
    "now responding",
    "unexpectedly rebooted",
    "nodenotready",
    "successfully assigned",
    "marked dead",
    "node has died",
)
TABLE_TRIGGERS = ("nominated node", "namespace:  ")
_HOSTS = r"(?P<hosts>[\w.\[\],-]*[\w\]])"
_LOSSES = (
    ("node failure on", rf"Node failure on {_HOSTS}"),
    ("due to node failure", r"DUE TO NODE FAILURE"),  # the host that this line names is the job's first
    ("on failed node", rf"Killing \S+ on failed node {_HOSTS}"),
    ("due to failure of node", rf"due to failure of node {_HOSTS}"),
    ("not responding", rf"\bNodes {_HOSTS} not responding"),
    ("not responding", rf"(?m)^Not responding \S+ \d{{4}}-\S+ {_HOSTS}"),  # sinfo -R
    ("unexpectedly rebooted", rf"\bNode {_HOSTS} unexpectedly rebooted"),
    ("nodenotready", rf"\bNode {_HOSTS} status is now: NodeNotReady"),
    ("nodenotready", rf"NodeNotReady (?:pod|node)/{_HOSTS} "),
    (
        "marked dead",
        r"node id: (?P<hosts>\w+) and (?:address|ip): (?P<address>\S+) (?:and node name: \S+ )?has been marked dead",
    ),
    ("node has died", r"node has died\. Node Id: (?P<hosts>\w+)"),
)
_RECOVERIES = (
    ("now responding", rf"\bNode {_HOSTS} now responding"),
    ("nodeready", rf"\bNode {_HOSTS} status is now: NodeReady"),
)
MANAGED = (
    ("slurm", "cancelled at", r"\*\*\* (?:JOB|STEP) (\d+)(?:\.\w+)? ON "),
    ("slurm", "stepid=", r"StepId=(\d+)"),
    ("slurm", "slurm_job", r"SLURM_JOB_?ID ?[=:] ?(\d+)"),
    ("slurm", "srun: ", r"srun: "),
    ("slurm", "slurmstepd", r"slurmstepd"),
    ("slurm", "jobid=", r"JobId=\d"),
    ("ray", "ray", r"ray::\w|ray\.exceptions\.|ray\.train\.|\(raylet"),
    ("ray", "world_rank=", r"world_rank=\d+, local_rank"),
    ("kubernetes", "kubelet", r"kubelet"),
)
_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"
_ADDRESS = r"\d+\.\d+\.\d+\.\d+"
_PODS = (
    ("successfully assigned", rf"Successfully assigned {_NAME}/(?P<pod>{_NAME}) to (?P<node>{_NAME})"),
    (  # kubectl get pods -o wide
        "nominated node",
        rf"(?m)(?P<pod>{_NAME}) \d+/\d+ \S+ \d+ (?:\(\w+ ago\) )?\w+ "
        rf"(?:(?P<address>{_ADDRESS})|\S+) (?P<node>{_NAME}) ",
    ),
    (  # kubectl describe pod
        "namespace: ",
        rf"(?m)^Name: (?P<pod>{_NAME})\nNamespace: .*\n(?:.*\n){{0,5}}?Node: (?P<node>{_NAME})/",
    ),
    (  # kubectl get pods -o json, or yaml
        "nodename: ",
        rf"(?m)^name: (?P<pod>{_NAME})\nnamespace: .*\n(?:(?!kind: Pod$|namespace: ).*\n){{0,1500}}?"
        rf"nodeName: (?P<node>{_NAME})",
    ),
)


def read(passage: Passage) -> Iterator[NodeEvent | Managed | Alias]:
    for marks, recovered in ((_LOSSES, False), (_RECOVERIES, True)):
        for gate, pattern in marks:
            for match in passage.find(gate, pattern):
                origin, told = passage.origin(match.start()), match.groupdict()
                yield from [Alias(origin, told["hosts"], told["address"])] if told.get("address") else []
                yield NodeEvent(origin, _hosts(told.get("hosts", "")), recovered)
    for scheduler, matches in passage.find_each(MANAGED):
        jobs = {match[1] if match.re.groups else None: match for match in matches}
        yield from (Managed(passage.origin(match.start()), scheduler, job) for job, match in jobs.items())
    # Only Ray's prefix gives a line its process id.
    yield from islice((Managed(passage.origin(start), "ray") for line, start in passage.lines() if line.pid), 1)
    for gate, pattern in _PODS:
        for index, match in enumerate(passage.find(gate, pattern)):
            origin = passage.origin(match.start())
            yield from [] if index else [Managed(origin, "kubernetes")]
            yield Alias(origin, match["pod"], match["node"])
            yield from [Alias(origin, match["address"], match["node"])] if match.groupdict().get("address") else []


def _hosts(listed: str) -> tuple[str, ...]:
    try:
        return tuple(expanded(listed))
    except InputError:
        return ()

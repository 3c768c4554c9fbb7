"""A whole node that is gone."""

from cudawhy.engine.registry import Trait, add_cause
from cudawhy.model.diagnosis import Action, Cause
from cudawhy.model.steps import CONTAINER, LINUX, Inspect, Rerun

add_cause(
    Cause.NODE_LOST,
    "cluster",
    "A whole node died, hangs or does not answer, with no evidence yet of why. Your program is seldom at fault.",
    "a node may have gone down",
    Rerun("Run the job again on other nodes, from its last checkpoint."),
    Inspect(
        "If the node has restarted, read the kernel's last words from before that. Run this there.",
        "sudo journalctl -k -b -1 | cudawhy",
        on=LINUX + CONTAINER,
    ),
    Inspect("If it is still down, check its power and network, or ask the provider whether it was pre-empted."),
    next="Ask the scheduler why it lost the node: `sinfo -R`, `kubectl describe node NODE` or `ray status -v`.",
    traits=Trait.OF_NO_GPU,
    action=Action.RETRY,
)

"""A GPU that is too hot, or short of power."""

from cudawhy.engine.registry import Trait, add_cause, add_state
from cudawhy.model.diagnosis import Action, Cause, Confidence
from cudawhy.model.steps import Inspect, OperateNode
from cudawhy.rules.common_steps import NEW_RUNTIME, ON_HOST

add_cause(
    Cause.GPU_OVERHEATED,
    "node",
    "The GPU is too hot or short of power, so it slows down or shuts off.",
    "the GPU may be overheating",
    Inspect(
        "Check fans, dust and airflow, and for a power brake the cables and the supply.",
        "nvidia-smi -q -d TEMPERATURE,POWER,PERFORMANCE",
        on=ON_HOST,
    ),
    OperateNode(
        "Until then, an administrator can lower the power limit with `nvidia-smi -pl WATTS`.", on=ON_HOST, root=True
    ),
    NEW_RUNTIME,
    next="Watch `nvidia-smi dmon` under load.",
    traits=Trait.SLOWS_ONLY,
    action=Action.FIX_SETUP,
    parts="card",
    setup_change="check the cooling",
)

add_state(
    "thermal",
    [Cause.GPU_OVERHEATED],
    "the GPU is slowing itself down for heat or power",
    r"(hw|sw) thermal slowdown  : active",
    r"hw power brake slowdown  : active",
    r"hw slowdown  : active",
    r"_thermal_slowdown>active",
    r"hw_power_brake_slowdown>active",
    r"due to thermal violation in gpu",
    r"thermal violations totaling",
    source="nvidia-smi smi-captures dcgm",
    confidence=Confidence.LIKELY,
)

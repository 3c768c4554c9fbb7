"""The display's limit on how long a kernel may run."""

from cudawhy.engine.registry import add_cause, add_fault
from cudawhy.model.diagnosis import Action, Cause
from cudawhy.model.steps import LINUX, WINDOWS, WSL, ChangeCode, OperateNode

add_cause(
    Cause.WATCHDOG_TIMEOUT,
    "node",
    "A GPU that drives a display ends any kernel that runs for more than a few seconds.",
    "the display's watchdog may have ended a long kernel",
    ChangeCode("Make each kernel shorter with a smaller batch, or compute on a GPU with no display attached."),
    OperateNode(
        "Or stop the desktop while you train. This closes your session.",
        "sudo systemctl isolate multi-user.target",
        on=LINUX,
    ),
    OperateNode(
        "Or raise the limit to 60 seconds as administrator, and restart Windows.",
        r"reg add HKLM\SYSTEM\CurrentControlSet\Control\GraphicsDrivers /v TdrDelay /t REG_DWORD /d 60",
        on=WINDOWS + WSL,
        root=True,
    ),
    next="See whether nvidia-smi shows 'On' under Disp.A for this GPU.",
    action=Action.FIX_SETUP,
)

add_fault(
    "watchdog",
    [Cause.WATCHDOG_TIMEOUT],
    "the display's watchdog ended a kernel that ran too long",
    source="cudart-13.5",
    codes=["cudaErrorLaunchTimeout"],
    sticky=True,
)

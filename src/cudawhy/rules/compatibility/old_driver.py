"""A driver that is too old for the build."""

from cudawhy.engine.context import Context
from cudawhy.engine.registry import Stage, Trait, add_cause, add_fault, add_symptom, explains
from cudawhy.model.diagnosis import Cause, Confidence, Finding, certain_if
from cudawhy.model.facts import Signal, Topic
from cudawhy.model.steps import COLAB, CONTAINER, LINUX, WINDOWS, WSL, Inspect, Install, Rerun, UpdateDriver
from cudawhy.rules.common_steps import ASK_COMPAT, CHECK_THERE
from cudawhy.rules.compatibility.drivers import newer_driver, past_its_last_driver
from cudawhy.tables.rows import dotted
from cudawhy.tables.toolkits import oldest_driver

add_cause(
    Cause.DRIVER_TOO_OLD,
    "install",
    "The NVIDIA driver is older than the CUDA that this build carries.",
    "the driver may be too old for this build",
    Inspect(
        "Without root: install a torch built for the 'CUDA Version' that nvidia-smi shows, or an older one. "
        "This prints the command, given the card's name and the 'Driver Version' from nvidia-smi:",
        f"{ASK_COMPAT} --driver VERSION",
    ),
    UpdateDriver("Or update the driver and reboot. On Ubuntu:", "sudo ubuntu-drivers install", on=LINUX),
    UpdateDriver(
        "Or update the Windows driver from https://www.nvidia.com/drivers. Never install one inside WSL.",
        on=WINDOWS + WSL,
        root=True,
    ),
    UpdateDriver(
        "The driver is the host's: update it there, or take an image for an older CUDA.", on=CONTAINER, root=True
    ),
    Rerun("The driver is fixed. Delete the runtime to get the preinstalled torch back.", on=COLAB),
    next="Compare nvidia-smi's 'CUDA Version' with torch.version.cuda.",
    next_after_check=CHECK_THERE,
    traits=Trait.DISABLES_CUDA,
    parts="driver runtime",
)

add_fault(
    "card-above-driver",
    [Cause.DRIVER_TOO_OLD, Cause.GPU_TOO_OLD],
    "the installed driver does not know this card",
    r"installed in this system is not supported by the",
    source="closed-modules open-modules",
    confidence=Confidence.LIKELY,
)
add_fault(
    "driver-too-old",
    [Cause.DRIVER_TOO_OLD],
    "the driver is older than this build's CUDA needs",
    r"nvidia driver on your system is too old",
    r"cuda driver version is insufficient",
    r"unsatisfied condition: cuda>=",
    r"this container was built for nvidia driver release.{0,200}?compatibility mode is unavailable",
    source="torch-source container-toolkit report-ngc-old-driver cudart-13.5",
    codes=["cudaErrorInsufficientDriver", "cudaErrorCallRequiresNewerDriver"],
    disabling=True,
)
add_fault(
    "ptx-too-new",
    [Cause.DRIVER_TOO_OLD],
    "the driver is older than the toolkit that wrote this kernel's PTX, so it cannot compile it",
    r"ptx was compiled with an unsupported toolchain",
    source="cudart-13.5",
    codes=["cudaErrorUnsupportedPtxVersion"],
    fix=[
        UpdateDriver(
            "Update the driver until nvidia-smi's 'CUDA Version' is at least the CUDA that the failing package "
            "was built with.",
            root=True,
        ),
        Install(
            "Without root: install that package's build for an older CUDA, or compile it here, so "
            "that no PTX is needed."
        ),
    ],
)
add_symptom(
    "invalid-image",
    [Cause.DRIVER_TOO_OLD, Cause.EXTENSION_ARCH_MISMATCH],
    "the driver cannot load a compiled kernel, usually because a newer CUDA made it",
    source="cudart-13.5 cuda-h-13.5",
    codes=["cudaErrorInvalidKernelImage", "CUDA_ERROR_INVALID_IMAGE", "cudaErrorInvalidPtx"],
    confidence=Confidence.LIKELY,
    next="Compare nvidia-smi's 'CUDA Version' with torch.version.cuda. "
    "Triton brings a compiler of its own, which TRITON_PTXAS_PATH replaces.",
)


@explains("driver-too-old")
def driver_too_old(signals: list[Signal], context: Context) -> list[Finding]:
    setup = context.setup
    if stranded := past_its_last_driver(setup.torch_cuda, setup):
        return context.explained_by(signals, Stage.CARDS) or [context.with_its_settings(stranded, signals)]
    if found := context.explained_by(signals, Stage.CARDS, Stage.DRIVER_AND_BUILD, proven=True):
        return found
    summary = f"{setup.driver_name if setup.driver else 'the driver'} is too old for this torch"
    if not setup.driver and setup.torch_cuda and (needed := oldest_driver(setup.torch_cuda, setup.system)):
        summary += f", whose CUDA {dotted(setup.torch_cuda)} needs driver {needed[0]} or later"
    # The runtime says the same when there is no driver at all.
    others = [] if "too old" in signals[0].origin.text or setup.driver else [Cause.DRIVER_MISSING, Cause.GPU_HIDDEN]
    confidence = certain_if(setup.has(Topic.DRIVER_CUDA) and not others)
    facts = setup.origins(Topic.DRIVER, Topic.TORCH)
    return context.candidates([Cause.DRIVER_TOO_OLD, *others], signals, confidence, summary, facts, newer_driver(setup))

"""The numbers in NVML's and libcuda's answers (`nvml-h`, `cuda-h-13.5`). The tests hold them against the headers."""

from enum import IntEnum


class NvmlError(IntEnum):
    NO_PERMISSION = 4
    INSUFFICIENT_POWER = 8
    DRIVER_NOT_LOADED = 9
    IRQ_ISSUE = 11
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    OPERATING_SYSTEM = 17
    LIB_RM_VERSION_MISMATCH = 18
    GPU_NOT_FOUND = 28
    UNKNOWN = 999


class CudaError(IntEnum):
    OUT_OF_MEMORY = 2
    STUB_LIBRARY = 34
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    NOT_FOUND = 500
    SYSTEM_NOT_READY = 802
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
    MPS_CONNECTION_FAILED = 805
    UNKNOWN = 999


class ComputeMode(IntEnum):
    PROHIBITED = 2
    EXCLUSIVE_PROCESS = 3


class FabricState(IntEnum):
    NOT_STARTED = 1
    IN_PROGRESS = 2
    COMPLETED = 3


class Slowdown(IntEnum):
    HW_SLOWDOWN = 0x08
    SW_THERMAL_SLOWDOWN = 0x20
    HW_THERMAL_SLOWDOWN = 0x40
    HW_POWER_BRAKE_SLOWDOWN = 0x80


class RecoveryAction(IntEnum):
    GPU_RESET = 1
    NODE_REBOOT = 2
    DRAIN_P2P = 3
    DRAIN_AND_RESET = 4
    RECOVER_IMEX_DOMAIN = 5
    BUS_RESET = 6
    SYSTEM_REBOOT = 7


def recovery_message(words: str) -> str | None:
    """The catalogue's key for a recovery action, as NVML, nvidia-smi or Xid 154 names it. None where none is due."""
    words = words.lower()
    if words == "none":
        return None
    keys = (("reboot", "needs-reboot"), ("imex", "needs-imex"), ("reset", "needs-reset"), ("p2p", "needs-drain"))
    return next((key for word, key in keys if word in words), "needs-reset")


def name_of(number: int, kind: type[IntEnum]) -> str:
    return next((member.name for member in kind if member == number), f"code {number}")

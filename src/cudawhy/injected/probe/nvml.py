"""Asks NVML, the library behind nvidia-smi, about each GPU. The tests hold every declaration against nvml.h."""

import os
import sys
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char,
    c_char_p,
    c_int,
    c_longlong,
    c_ubyte,
    c_uint,
    c_ulonglong,
    c_void_p,
)
from ctypes import create_string_buffer as new_buffer
from typing import Any, Dict, List, Optional

from .children import report
from .library import ABSENT, Library, in_system32, load, string_of


class PciInfo(Structure):
    _fields_ = (
        ("busIdLegacy", c_char * 16),
        ("domain", c_uint),
        ("bus", c_uint),
        ("device", c_uint),
        ("pciDeviceId", c_uint),
        ("pciSubSystemId", c_uint),
        ("busId", c_char * 32),
    )


class Memory(Structure):
    _fields_ = (("total", c_ulonglong), ("free", c_ulonglong), ("used", c_ulonglong))


class Utilization(Structure):
    _fields_ = (("gpu", c_uint), ("memory", c_uint))


class GpuFabricInfo(Structure):
    _fields_ = (("clusterUuid", c_ubyte * 16), ("status", c_int), ("cliqueId", c_uint), ("state", c_ubyte))


class FieldValue(Structure):
    _fields_ = (
        ("fieldId", c_uint),
        ("scopeId", c_uint),
        ("timestamp", c_longlong),
        ("latencyUsec", c_longlong),
        ("valueType", c_int),
        ("nvmlReturn", c_int),
        ("value", c_ulonglong),
    )


_COUNT = POINTER(c_uint)
PROTOTYPES: Dict[str, List[Any]] = {
    "nvmlInit_v2": [],
    "nvmlSystemGetDriverVersion": [c_char_p, c_uint],
    "nvmlDeviceGetCount_v2": [_COUNT],
    "nvmlDeviceGetHandleByIndex_v2": [c_uint, POINTER(c_void_p)],
    "nvmlDeviceGetName": [c_void_p, c_char_p, c_uint],
    "nvmlDeviceGetUUID": [c_void_p, c_char_p, c_uint],
    "nvmlDeviceGetPciInfo_v3": [c_void_p, POINTER(PciInfo)],
    "nvmlDeviceGetCudaComputeCapability": [c_void_p, POINTER(c_int), POINTER(c_int)],
    "nvmlDeviceGetMemoryInfo": [c_void_p, POINTER(Memory)],
    "nvmlDeviceGetUtilizationRates": [c_void_p, POINTER(Utilization)],
    "nvmlDeviceGetComputeMode": [c_void_p, POINTER(c_int)],
    "nvmlDeviceGetComputeRunningProcesses_v3": [c_void_p, _COUNT, c_void_p],
    "nvmlDeviceGetComputeRunningProcesses": [c_void_p, _COUNT, c_void_p],
    "nvmlDeviceGetTotalEccErrors": [c_void_p, c_int, c_int, POINTER(c_ulonglong)],
    "nvmlDeviceGetRemappedRows": [c_void_p, _COUNT, _COUNT, _COUNT, _COUNT],
    "nvmlDeviceGetRetiredPagesPendingStatus": [c_void_p, POINTER(c_int)],
    "nvmlDeviceGetCurrentClocksEventReasons": [c_void_p, POINTER(c_ulonglong)],
    "nvmlDeviceGetCurrentClocksThrottleReasons": [c_void_p, POINTER(c_ulonglong)],
    "nvmlDeviceGetMigMode": [c_void_p, _COUNT, _COUNT],
    "nvmlDeviceGetMaxMigDeviceCount": [c_void_p, _COUNT],
    "nvmlDeviceGetMigDeviceHandleByIndex": [c_void_p, c_uint, POINTER(c_void_p)],
    "nvmlDeviceGetNvLinkState": [c_void_p, c_uint, POINTER(c_int)],
    "nvmlDeviceGetGpuFabricInfo": [c_void_p, POINTER(GpuFabricInfo)],
    "nvmlDeviceGetFieldValues": [c_void_p, c_int, POINTER(FieldValue)],
}
NVML_ERROR_INSUFFICIENT_SIZE = 7
NVML_ERROR_GPU_IS_LOST = 15
NVML_ERROR_RESET_REQUIRED = 16
NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1
NVML_VOLATILE_ECC = 0
NVML_DEVICE_NAME_V2_BUFFER_SIZE = 96
NVML_NVLINK_MAX_LINKS = 36
NVML_FI_DEV_GET_GPU_RECOVERY_ACTION = 230


def main() -> None:
    if sys.platform == "win32":
        before_dch = os.path.join(os.environ.get("PROGRAMFILES", ""), "NVIDIA Corporation", "NVSMI", "nvml.dll")
        names = [in_system32("nvml.dll"), before_dch]
    else:
        names = ["libnvidia-ml.so.1"]
    nvml = load(names, PROTOTYPES)
    if nvml:
        status = nvml.call("nvmlInit_v2")
        report(status=status)
        if status == 0:
            report(version=_string(nvml, "nvmlSystemGetDriverVersion"))
            gpus: List[Dict[str, Any]] = []
            for index in range(nvml.number("nvmlDeviceGetCount_v2") or 0):
                gpus.append(_gpu(nvml, index))
                report(gpus=gpus)
    report(call="", gpu="")


def _string(nvml: Library, name: str, *device: c_void_p) -> str:
    buffer = new_buffer(NVML_DEVICE_NAME_V2_BUFFER_SIZE)
    return string_of(buffer) if nvml.call(name, *device, buffer, len(buffer)) == 0 else ""


def _gpu(nvml: Library, index: int) -> Dict[str, Any]:
    device, pci, memory, load_now = c_void_p(), PciInfo(), Memory(), Utilization()
    nvml.gpu = ""
    status = nvml.call("nvmlDeviceGetHandleByIndex_v2", index, byref(device))
    if status:
        return {"index": index, "status": status}
    if nvml.call("nvmlDeviceGetPciInfo_v3", device, byref(pci)) == 0:
        nvml.gpu = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}"
    status = nvml.call("nvmlDeviceGetMemoryInfo", device, byref(memory))
    has_load = nvml.call("nvmlDeviceGetUtilizationRates", device, byref(load_now)) == 0
    slices = _mig_devices(nvml, device)
    return {
        "index": index,
        "status": status if status in (NVML_ERROR_GPU_IS_LOST, NVML_ERROR_RESET_REQUIRED) else 0,
        "address": nvml.gpu,
        "name": _string(nvml, "nvmlDeviceGetName", device),
        "uuid": _string(nvml, "nvmlDeviceGetUUID", device),
        "capability": nvml.numbers("nvmlDeviceGetCudaComputeCapability", device),
        "memory": memory.total if status == 0 else None,
        "free_memory": memory.free if status == 0 else None,
        "utilization": load_now.gpu if has_load else None,
        "compute_mode": nvml.number("nvmlDeviceGetComputeMode", device),
        "processes": sum(_processes(nvml, part) for part in slices or [device]),
        "mig_devices": None if slices is None else len(slices),
        **_health(nvml, device),
    }


def _mig_devices(nvml: Library, device: c_void_p) -> Optional[List[c_void_p]]:
    if not nvml.number("nvmlDeviceGetMigMode", device):
        return None
    indexes = range(nvml.number("nvmlDeviceGetMaxMigDeviceCount", device) or 0)
    handles = (nvml.number("nvmlDeviceGetMigDeviceHandleByIndex", device, index) for index in indexes)
    return [c_void_p(handle) for handle in handles if handle]


def _processes(nvml: Library, device: c_void_p) -> int:
    """With no room for the list, NVML gives just its length."""
    count = c_uint(0)
    status = nvml.call("nvmlDeviceGetComputeRunningProcesses_v3", device, byref(count), None)
    if status == ABSENT:
        status = nvml.call("nvmlDeviceGetComputeRunningProcesses", device, byref(count), None)
    return max(count.value, 1) if status == NVML_ERROR_INSUFFICIENT_SIZE else 0


def _health(nvml: Library, device: c_void_p) -> Dict[str, Any]:
    rows = nvml.numbers("nvmlDeviceGetRemappedRows", device) or [0, 0, 0, 0]
    slowdown = nvml.number("nvmlDeviceGetCurrentClocksEventReasons", device)
    if slowdown is None:
        slowdown = nvml.number("nvmlDeviceGetCurrentClocksThrottleReasons", device)
    links = [nvml.number("nvmlDeviceGetNvLinkState", device, link) for link in range(NVML_NVLINK_MAX_LINKS)]
    fabric, action = GpuFabricInfo(), FieldValue(fieldId=NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
    has_fabric = nvml.call("nvmlDeviceGetGpuFabricInfo", device, byref(fabric)) == 0
    has_action = nvml.call("nvmlDeviceGetFieldValues", device, 1, byref(action)) == 0 and action.nvmlReturn == 0
    return {
        "uncorrected_errors": nvml.number(
            "nvmlDeviceGetTotalEccErrors", device, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC
        ),
        "repair_pending": bool(rows[2] or nvml.number("nvmlDeviceGetRetiredPagesPendingStatus", device)),
        "repair_failed": bool(rows[3]),
        "slowdown": slowdown or 0,
        "links_up": sum(bool(link) for link in links),
        "fabric_state": fabric.state if has_fabric else 0,
        "fabric_status": fabric.status if has_fabric else 0,
        "recovery_action": action.value & 0xFFFFFFFF if has_action else 0,  # a union, which holds an unsigned int
    }

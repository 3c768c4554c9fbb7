"""Asks CUDA's driver library which GPUs a job would see. It makes no context, so it takes no GPU's memory."""

import sys
from ctypes import POINTER, c_char_p, c_int, c_uint, create_string_buffer
from typing import Any, Dict, List

from .children import report
from .library import Library, in_system32, load, string_of

PROTOTYPES: Dict[str, List[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetPCIBusId": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
}
CU_DEVICE_ATTRIBUTE_COMPUTE_MODE = 20
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


def main() -> None:
    cuda = load([in_system32("nvcuda.dll") if sys.platform == "win32" else "libcuda.so.1"], PROTOTYPES)
    if cuda:
        number = cuda.number("cuDriverGetVersion")
        report(version=f"{number // 1000}.{number % 1000 // 10}" if number else "")
        status = cuda.call("cuInit", 0)
        report(status=status)
        if status == 0:
            report(gpus=[_gpu(cuda, index) for index in range(cuda.number("cuDeviceGetCount") or 0)])
    report(call="", gpu="")


def _gpu(cuda: Library, index: int) -> Dict[str, Any]:
    device, name, address = c_int(), create_string_buffer(256), create_string_buffer(32)
    status = cuda.call("cuDeviceGet", device, index)
    if status:
        return {"index": index, "status": status}

    def attribute(which: int) -> int:
        value = c_int()
        cuda.call("cuDeviceGetAttribute", value, which, device)
        return value.value

    cuda.call("cuDeviceGetName", name, len(name), device)
    cuda.call("cuDeviceGetPCIBusId", address, len(address), device)
    major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    return {
        "index": index,
        "name": string_of(name),
        "address": string_of(address).lower().rpartition(".")[0][-10:],
        "capability": [major, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)] if major else None,
        "compute_mode": attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE),
    }

"""The C compiler holds the probe's declarations, and the numbers that the rules read, against NVIDIA's headers."""

import ctypes
import re
import subprocess

import pytest

from cudawhy.injected.probe import cuda, nvml
from cudawhy.tables import nvml as numbers
from tests.support.machines import HEADERS, needs_gcc

pytestmark = needs_gcc
PREFIXES = {
    numbers.NvmlError: "NVML_ERROR_",
    numbers.CudaError: "CUDA_ERROR_",
    numbers.ComputeMode: "NVML_COMPUTEMODE_",
    numbers.FabricState: "NVML_GPU_FABRIC_STATE_",
    numbers.RecoveryAction: "NVML_GPU_RECOVERY_ACTION_",
}


def holds(claims):
    source = "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <stddef.h>\n#include <cuda.h>\n#include <nvml.h>\n"
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["gcc", "-fsyntax-only", "-w", f"-I{HEADERS}", "-x", "c", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr == ""


def test_the_compiler_would_notice():
    assert not holds(["NVML_ERROR_GPU_IS_LOST == 16"])


def test_numbers():
    claims = [f"{prefix}{member.name} == {member.value}" for kind, prefix in PREFIXES.items() for member in kind]
    claims += [
        f"nvmlClocksThrottleReason{one.name.title().replace('_', '')} == {one.value}" for one in numbers.Slowdown
    ]
    claims += [f"CU_COMPUTEMODE_{mode.name} == {mode.value}" for mode in numbers.ComputeMode]
    constants = {name: value for name, value in (vars(nvml) | vars(cuda)).items() if re.match("NVML_|CU_", name)}
    del constants["NVML_NVLINK_MAX_LINKS"]  # it grows with each generation
    assert holds([*claims, *(f"{name} == {value}" for name, value in constants.items())])


@pytest.mark.parametrize("layout", [nvml.PciInfo, nvml.Memory, nvml.Utilization, nvml.GpuFabricInfo, nvml.FieldValue])
def test_layouts(layout):
    name = f"nvml{layout.__name__}_t"
    claims = [f"sizeof({name}) == {ctypes.sizeof(layout)}"]
    for field, kind in layout._fields_:
        claims.append(f"offsetof({name}, {field}) == {getattr(layout, field).offset}")
        claims.append(f"sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}")
    assert holds(claims)


@pytest.mark.parametrize(("module", "header"), [(nvml, "nvml.h"), (cuda, "cuda.h")])
def test_parameters(module, header):
    text, claims = (HEADERS / header).read_text(), []
    for name, kinds in module.PROTOTYPES.items():
        listed = re.search(rf"(?:DECLDIR|CUDAAPI) {name}\(([^)]*)\);", text)[1]
        declared = [re.sub(r"\w+$", "", part.strip()) for part in listed.split(",") if part != "void"]
        for theirs, ours in zip(declared, kinds, strict=True):
            claims.append(f"sizeof({theirs}) == {ctypes.sizeof(ours)}")
            if isinstance(ours._type_, type):
                claims.append(f"sizeof(*({theirs})0) == {ctypes.sizeof(ours._type_)}")
    assert len(claims) > len(module.PROTOTYPES) and holds(claims)

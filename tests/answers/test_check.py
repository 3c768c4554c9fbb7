"""`check` on stand-in machines. The answer kept is that for its saved file, with this computer taken out."""

import pytest

import cudawhy
from tests.support.answers import answer, make_portable
from tests.support.machines import OLD_SYMBOL, address, library, needs_gcc, write, xid

pytestmark = needs_gcc
A100 = {"gpu": "A100"}
STATES = {
    "healthy": {"expect_gpus": 2},
    "ecc": {"FAKE1_ECC": 2},
    "remap-failed": {"FAKE1_REMAP_FAILED": 1},
    "hot": {"FAKE1_SLOWDOWN": 0x48},
    "needs-reset": {"FAKE1_RECOVERY": 1},
    "lost": {"FAKE1_MEMORY_STATUS": 15},
    "nvlink": {"FAKE1_LINKS": 11, "FAKE_FABRIC": 3},
    "one-missing": {"FAKE_COUNT": 1, "expect_gpus": 2},
    "prohibited": {"FAKE_MODE": 2},
    "mig-without-instance": {"FAKE_MIG": 0},
    "fabric-manager": {"FAKE_CUDA_STATUS": 802, "FAKE_FABRIC": 2},
    "unknown-error": {"FAKE_CUDA_STATUS": 999},
    "stub": {"FAKE_CUDA_STATUS": 34},
    "crash": {"FAKE_CRASH": "cuInit"},
    "hidden": {"CUDA_VISIBLE_DEVICES": ""},
    "old-driver": {"FAKE_DRIVER": "470.256.02", "FAKE_CUDA": 11040},
    "mixed-cards": {"FAKE1_ARCH": 61, "FAKE1_NAME": "NVIDIA GeForce GTX 1080"},
    "other-card-too-old": {"gpu": "GTX 1080"},
    "other-card-and-driver": {"gpu": "K80", "driver": "535.104.05"},
    "other-card-unknown": {"gpu": "RTX 3099"},
}


def xid_119(machine):
    machine.with_gpus(2).kernel_log(xid(1, 119))


def no_gpu(machine):
    pass


def no_module(machine):
    machine.on_the_bus(address(0), driver="nouveau")


def module_differs(machine):
    machine.with_gpus(number="580.95.05")
    return {"FAKE_NVML_STATUS": 18, "FAKE_CUDA_STATUS": 804}


def container_without_gpus(machine):
    machine.kernel_module(2)
    write(machine.root / ".dockerenv")


def login_node(machine):
    machine.program("sbatch", "")


def wsl(machine):
    write(machine.root / "proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2")


def cpu_build(machine):
    machine.with_gpus().module("torch", "2.8.0+cpu")


def no_torch(machine):
    (machine.with_gpus().site / "torch/__init__.py").unlink()


def pip_over_conda(machine):
    write(machine.prefix / "conda-meta/pytorch-2.1.2-py3.11_cpu_0.json", "{}")
    return A100


def preloaded_library(machine):
    file = library(machine.folder / "cuda/libnccl.so.2.18.3", ["other"], soname="libnccl.so.2")
    return {**A100, "LD_PRELOAD": file}


def missing_library(machine):
    (machine.site / "nvidia/cudnn/lib/libcudnn.so.9").unlink()
    return A100


def companion_for_another_cuda(machine):
    machine.module("torchvision", "0.23.0+cu118")
    machine.package("torchvision", "0.23.0+cu118", machine.extension(machine.site / "torchvision/_C.so"))
    return A100


def extension_for_another_card(machine):
    machine.package("ops", "1.2", machine.extension(machine.site / "ops/_C.so", archs=[70]))
    machine.toolkit("11.8", gcc=11)
    return A100


def extension_for_another_torch(machine):
    write(machine.project / "setup.py")
    machine.extension(machine.project / "ops.so", uses=[OLD_SYMBOL])
    return A100


def extension_over_th(machine):
    write(machine.project / "nms/build.py", "from torch.utils.ffi import create_extension\n")
    library(machine.project / "nms/_ext/_nms.so", uses=["THFloatTensor_data"])
    return A100


def compiler_too_new(machine):
    machine.toolkit("12.8", gcc=15)
    return A100


SETUPS = [xid_119, no_gpu, no_module, module_differs, container_without_gpus, login_node, wsl, cpu_build, no_torch]
SETUPS += [pip_over_conda, preloaded_library, missing_library, companion_for_another_cuda, compiler_too_new]
SETUPS += [extension_for_another_card, extension_for_another_torch, extension_over_th]


def checked(machine, options):
    saved = machine.folder / "check.json"
    assert machine.check(save=saved, **options) == cudawhy.explain(saved)
    make_portable(saved, machine.folder)
    return answer("explain", saved.name)


@pytest.mark.parametrize("name", STATES)
def test_state(name, machine, snapshot):
    assert checked(machine.with_gpus(2), STATES[name]) == snapshot


@pytest.mark.parametrize("set_up", SETUPS)
def test_setup(set_up, machine, snapshot):
    assert checked(machine, set_up(machine) or {}) == snapshot

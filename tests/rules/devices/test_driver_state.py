"""The hardware and the driver, through the real ctypes path into a stand-in compiled against NVIDIA's headers."""

import json
import re
import shutil

import pytest

import cudawhy
from tests.support.machines import DRIVER, address, commands, is_clear, needs_gcc, only, outcome, proof, write, xid

pytestmark = needs_gcc


def test_a_healthy_node_gets_a_short_all_clear(machine):
    machine.with_gpus(8).program("nvidia-smi", "echo 'GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-0000aaaa)'")
    machine.kernel_log((0, f"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {DRIVER}"), xid(0, 45))
    result = machine.check(expect_gpus=8)
    assert is_clear(result)
    stack = {layer.name: layer.text for layer in result.stack}
    assert stack["card"] == "8 x NVIDIA A100-SXM4-80GB (sm_80)"
    assert stack["driver"] == f"{DRIVER}, for CUDA up to 13.0"
    assert stack["torch"] == "2.8.0+cu128, with code for sm_70 to sm_120"
    assert stack["libraries"] == "cuBLAS 12.8.4.1, cuDNN 9.10.2.21, NCCL 2.27.3"


@pytest.mark.parametrize(
    ("state", "notes"),
    [
        ({"FAKE_SLOWDOWN": 0x08}, []),
        ({"FAKE1_SLOWDOWN": 0x20}, ["for heat"]),
        ({"FAKE1_LINKS": 0}, []),  # cards with bridges, and no switch
        ({"FAKE_FABRIC": 3}, []),
        ({"FAKE_MODE": 3}, []),
        ({"FAKE_PROCESSES": 2}, []),
        ({"FAKE0_MODE": 3, "FAKE0_PROCESSES": 1}, ["cuda:0 is in exclusive mode"]),
        ({"FAKE_MIG": 3}, []),
        ({"FAKE1_MIG": 0}, ["MIG mode with no instance"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, []),
        ({"CUDA_VISIBLE_DEVICES": "GPU-1111,GPU-0000"}, []),
        ({"CUDA_VISIBLE_DEVICES": "0,5,1"}, ["gives 1 GPU: '5' names none"]),
        ({"CUDA_VISIBLE_DEVICES": "0", "FAKE1_REMAP_FAILED": 1}, ["which this process does not use"]),
        ({"FAKE1_STATUS": 4, "SLURM_JOB_ID": 7, "SLURM_GPUS_ON_NODE": 1}, []),
    ],
    ids=str,
)
def test_what_works_is_no_finding(machine, state, notes):
    assert is_clear(machine.with_gpus(2).check(**state), *notes)


def test_an_old_driver_with_fewer_functions(machine):
    machine.with_gpus(old=True)
    assert outcome(machine.check(FAKE_MODE=3, FAKE_PROCESSES=1)) == ("gpu-busy", "likely")
    assert outcome(machine.check(FAKE_SLOWDOWN=0x40)) == ("gpu-overheated", "likely")
    assert is_clear(machine.check())


@pytest.mark.parametrize(
    ("state", "expected", "command"),
    [
        ({"FAKE_MODE": 2}, ("gpu-busy", "certain"), "sudo nvidia-smi -i 0 -c DEFAULT"),
        ({"FAKE_MIG": 0}, ("gpu-hidden", "certain"), "sudo nvidia-smi -mig 0"),
        ({"FAKE_CUDA_STATUS": 802, "FAKE_FABRIC": 2}, ("fabric-manager-down", "certain"), "nvidia-fabricmanager"),
        ({"FAKE_CUDA_STATUS": 802}, ("fabric-manager-down", "likely"), "nvidia-fabricmanager"),
        ({"FAKE_FABRIC": 3, "FAKE_FABRIC_STATUS": 23}, ("fabric-manager-down", "likely"), "nvidia-fabricmanager"),
        ({"FAKE_CUDA_STATUS": 802, "SLURM_JOB_ID": 1}, ("fabric-manager-down", "likely"), "nvidia-fabricmanager"),
        ({"FAKE_CUDA_STATUS": 805}, ("gpu-busy", "likely"), "nvidia-cuda-mps-control -d"),
        ({"FAKE_CUDA_STATUS": 2}, ("host-out-of-memory", "likely"), "ulimit -v"),
        ({"FAKE_CUDA_STATUS": 500}, ("library-missing", "likely"), ""),
        ({"FAKE_CUDA_STATUS": 999}, ("driver-state-broken", "likely"), "rmmod nvidia_uvm"),
        ({"FAKE_CUDA_STATUS": 34}, ("library-conflict", "certain"), "unset LD_LIBRARY_PATH"),
        ({"FAKE_NVML_STATUS": 4, "FAKE_CUDA_STATUS": 100}, ("gpu-hidden", "likely"), "ls -l /dev/nvidia*"),
        *(
            ({"CUDA_VISIBLE_DEVICES": value}, ("gpu-hidden", "certain"), "unset CUDA_VISIBLE_DEVICES")
            for value in ("", "-1", "3", '"0"', "all", "0,0", "GPU-9999", "cuda:0")
        ),
    ],
    ids=str,
)
def test_why_no_gpu_can_be_used(machine, state, expected, command):
    result = machine.with_gpus().check(**state)
    assert outcome(result) == expected
    assert command in "\n".join(commands(only(result)))


def test_no_gpu_at_all_is_not_told_to_install_a_driver(machine):
    write(machine.root / ".dockerenv")
    finding = only(machine.check())
    assert (finding.cause, commands(finding)) == ("driver-missing", ['cudawhy check --gpu "NAME"'])
    assert "no NVIDIA GPU" in finding.summary


def test_for_another_card_the_driver_is_never_called(machine):
    result = machine.with_gpus().check(gpu="T4", FAKE_CRASH="cuInit", FAKE_NVML_STATUS=18, CUDA_VISIBLE_DEVICES="")
    assert is_clear(result)
    assert "driver" not in [layer.name for layer in result.stack]


@pytest.mark.parametrize(
    ("bound_to", "built", "secure_boot", "expected", "words"),
    [
        ("", False, False, ("driver-missing", "certain"), "ubuntu-drivers install"),
        ("", True, False, ("driver-missing", "certain"), "sudo modprobe nvidia"),
        ("", True, True, ("driver-missing", "likely"), "mokutil --import"),
        ("nouveau", True, False, ("driver-missing", "certain"), "blacklist nouveau"),
        ("nouveau", True, True, ("driver-missing", "likely"), "mokutil --import"),
        ("vfio-pci", True, False, ("gpu-hidden", "certain"), "virtual machine"),
    ],
)
def test_a_card_without_the_module(machine, bound_to, built, secure_boot, expected, words):
    machine.on_the_bus(address(0), driver=bound_to)
    index = "kernel/drivers/video/fbdev/nvidia/nvidiafb.ko:\n" + "updates/dkms/nvidia.ko.zst:\n" * built
    write(machine.root / "lib/modules/6.8.0-45-generic/modules.dep", index)
    variable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
    write(machine.root / variable, bytes([6, 0, 0, 0, secure_boot]))
    result = machine.check()
    assert outcome(result) == expected
    assert words in str(only(result)) and "A100" in proof(only(result))


def test_a_kernel_update_left_the_module_behind(machine):
    machine.on_the_bus(address(0), driver="")
    machine.driver_libraries()
    write(machine.root / "lib/modules/6.8.0-45-generic/modules.dep", "kernel/fs/xfs.ko:\n")
    finding = only(machine.check(FAKE_NVML_STATUS=9, FAKE_CUDA_STATUS=100))
    assert "no module for the running kernel, 6.8.0-45-generic" in finding.summary


def test_with_no_driver_torch_is_still_judged_for_the_card_on_the_bus(machine):
    machine.on_the_bus(address(0), kind="0x030000", device="0x1b80", driver="")
    result = machine.check()
    assert [finding.cause for finding in result.findings] == ["driver-missing", "gpu-too-old"]
    assert "no later than 580" in result.findings[0].fix[-1].text


def test_the_module_and_the_library_differ(machine):
    machine.with_gpus(number="580.95.05")
    finding = only(machine.check(FAKE_NVML_STATUS=18, FAKE_CUDA_STATUS=804))
    assert finding.summary == f"the loaded kernel module is driver {DRIVER}, and the driver's library is 580.95.05"
    assert (finding.cause, commands(finding)[0]) == ("driver-library-mismatch", "sudo reboot")


def test_forward_compatibility(machine):
    machine.with_gpus().driver_libraries("590.48.01", "cuda/compat", only=["cuda"])
    assert is_clear(machine.check(FAKE_DRIVER="470.256.02"))
    refused = only(machine.check(FAKE_CUDA_STATUS=804))
    assert commands(refused) == [f"export LD_LIBRARY_PATH={machine.folder / 'driver'}"]


def test_a_driver_too_old_for_torch(machine):
    result = machine.with_gpus().check(FAKE_DRIVER="470.256.02", FAKE_CUDA=11040)
    assert outcome(result) == ("driver-too-old", "certain")
    assert "cu118" in "".join(commands(only(result)))
    assert is_clear(machine.check(FAKE_DRIVER="535.104.05", FAKE_CUDA=12020))


def test_the_driver_without_its_cuda_library(machine):
    result = machine.with_gpus(only=["nvml"]).check()
    assert outcome(result) == ("library-missing", "certain")
    write(machine.root / ".dockerenv")
    assert "compute,utility" in only(machine.check(NVIDIA_DRIVER_CAPABILITIES="utility")).fix[0].text


def test_without_the_module_for_unified_memory(machine):
    (machine.with_gpus().root / "dev/nvidia-uvm").unlink()
    assert commands(only(machine.check(FAKE_CUDA_STATUS=999))) == ["sudo nvidia-modprobe -u -c 0"]


def with_files_denied(machine, names, state, **denial):
    """Root may open anything, so the refusal is written into the snapshot."""
    machine.check(save=machine.folder / "snapshot.json", **state)
    snapshot = json.loads((machine.folder / "snapshot.json").read_text())
    for file in snapshot["machine"]["kernel"]["device_files"]:
        file.update({"usable": False, **denial} if re.search(names, file["path"]) else {})
    return cudawhy.explain(json.dumps(snapshot))


def test_device_files_that_this_process_may_not_open(machine):
    machine.with_gpus()
    by_mode = with_files_denied(machine, "", {"FAKE_NVML_STATUS": 4, "FAKE_CUDA_STATUS": 100}, group="video")
    assert commands(only(by_mode)) == ['sudo usermod -aG video "$USER"']
    cut_off = {"FAKE_NVML_STATUS": 999, "FAKE_CUDA_STATUS": 100}
    assert "DeviceAllow" in only(with_files_denied(machine, "", cut_off, open_to_all=True)).fix[0].text
    write(machine.root / ".dockerenv")
    assert "Restart the container" in only(with_files_denied(machine, "", cut_off, open_to_all=True)).fix[0].text


def test_any_scheduler_may_keep_gpus_back(machine):
    assert is_clear(with_files_denied(machine.with_gpus(4), "[123]", {"FAKE_COUNT": 1}, open_to_all=True))


def test_a_gpu_that_was_given_and_is_gone(machine):
    machine.with_gpus(4).variables["FAKE_COUNT"] = "3"
    job = {"SLURM_JOB_ID": 5, "SLURM_GPUS_ON_NODE": 4}
    assert only(machine.check(**job, CUDA_VISIBLE_DEVICES="0,1,2,3")).summary.startswith("this job was given 4 GPUs")
    assert is_clear(machine.check(**job, CUDA_VISIBLE_DEVICES="1"))
    write(machine.root / ".dockerenv")
    assert only(machine.check()).summary == "this container was given 4 GPUs, and CUDA sees 3"
    assert only(machine.check(FAKE_COUNT=4, FAKE3_NOT_IN_CUDA=1, FAKE3_RECOVERY=1)).gpu == address(3)
    machine.on_the_bus(address(3), answers=False)
    assert outcome(machine.check(**job, CUDA_VISIBLE_DEVICES="0,1,2,3")) == ("gpu-fell-off-bus", "certain")


def test_mps_shares_an_exclusive_gpu(machine):
    write(machine.with_gpus().root / "tmp/nvidia-mps/control")
    assert is_clear(machine.check(FAKE_MODE=3, FAKE_PROCESSES=1))


def test_the_drivers_libraries_off_the_path(machine):
    machine.kernel_module(1)
    write(machine.root / "usr/local/nvidia/lib64/libcuda.so.1")
    finding = only(machine.check(KUBERNETES_SERVICE_HOST="10.0.0.1"))
    assert commands(finding)[0].startswith("export LD_LIBRARY_PATH=/usr/local/nvidia/lib64")


def test_a_laptops_card_that_is_switched_off(machine):
    machine.on_the_bus(address(0), driver="", answers=False)
    write(machine.root / "proc/modules", "bbswitch 1 0 - Live 0x0\n")
    assert outcome(machine.check()) == ("gpu-hidden", "likely")


@pytest.mark.parametrize(
    ("mark", "variables", "words"),
    [
        (".dockerenv", {}, "docker run --gpus all"),
        ("run/.containerenv", {}, "--device nvidia.com/gpu=all"),
        (".singularity.d/env", {}, "--nv"),
        ("none", {"KUBERNETES_SERVICE_HOST": "10.0.0.1"}, "a limit of nvidia.com/gpu"),
        ("none", {"SLURM_JOB_ID": "77"}, "srun --gres=gpu:1"),
    ],
)
def test_a_place_that_was_not_given_the_gpu(machine, mark, variables, words):
    machine.kernel_module(2)
    write(machine.root / mark)
    result = machine.check(**variables)
    assert outcome(result) == ("gpu-hidden", "certain")
    assert words in str(only(result).fix)


def test_a_login_node(machine):
    machine.program("sbatch", "")
    assert commands(only(machine.check())) == ["srun --gres=gpu:1 cudawhy check", 'cudawhy check --gpu "NAME"']


def test_a_container_with_one_gpu_of_eight(machine):
    machine.with_gpus(1).kernel_module(8)
    write(machine.root / ".dockerenv")
    assert is_clear(machine.check())
    assert outcome(machine.check(expect_gpus=8)) == ("gpu-hidden", "likely")
    cut_off = {"FAKE_NVML_STATUS": 999, "FAKE_CUDA_STATUS": 100}
    assert "Restart the container" in only(machine.check(**cut_off)).fix[0].text
    machine.kernel_log(xid(5, 79))
    assert is_clear(machine.check(), f"Another GPU of this host, {address(5)}")
    assert outcome(machine.check(**cut_off)) == ("gpu-fell-off-bus", "likely")


def test_wsl(machine):
    release = machine.root / "proc/sys/kernel/osrelease"
    write(release, "4.4.0-19041-Microsoft")
    assert commands(only(machine.check())) == ["wsl --set-version NAME 2"]
    write(release, "5.15.167.4-microsoft-standard-WSL2")
    assert "wsl --update" in commands(only(machine.check()))
    write(machine.root / "dev/dxg")
    machine.driver_libraries()
    assert is_clear(machine.check())
    assert "WSL's own" in only(machine.check(FAKE_NVML_STATUS=9, FAKE_CUDA_STATUS=100)).summary


def test_cards_that_the_driver_rightly_leaves(machine):
    machine.with_gpus().on_the_bus(address(1), kind="0x030000", device="0x128b", driver="")
    machine.on_the_bus(address(2), driver="vfio-pci")
    machine.on_the_bus(address(3), kind="0x040300", driver="snd_hda_intel")
    assert is_clear(machine.check(), "has dropped the GeForce GT 710", "vfio-pci has it")


def test_a_blackwell_card_with_the_proprietary_module(machine):
    machine.with_gpus().kernel_module(1, flavour="x86_64 Kernel Module")
    machine.on_the_bus(address(0), kind="0x030000", device="0x2b85")
    assert commands(only(machine.check(FAKE_COUNT=0))) == ["sudo apt install nvidia-driver-580-open"]
    machine.kernel_module(1, "550.54.14", "x86_64 Kernel Module")
    machine.on_the_bus(address(1), device="0x2b85", driver="")
    assert commands(only(machine.check())) == ["sudo apt install nvidia-driver-570-open"]
    machine.on_the_bus(address(1), device="0x2b85", driver="vfio-pci")
    assert is_clear(machine.check(), "vfio-pci has it")


def test_a_mixed_pair_of_cards(machine):
    result = machine.with_gpus(2).check(FAKE1_ARCH=61, FAKE1_NAME="NVIDIA GeForce GTX 1080")
    assert outcome(result) == ("gpu-too-old", "certain")
    assert commands(only(result))[0] == "export CUDA_VISIBLE_DEVICES=0"
    assert is_clear(machine.check(FAKE1_ARCH=61, CUDA_VISIBLE_DEVICES="0"))


@pytest.mark.parametrize(
    ("fault", "words", "gpu"),
    [
        ({"FAKE_HANG": "nvmlInit_v2"}, "nvmlInit_v2 gave no answer in 2 s", None),
        ({"FAKE_HANG": "cuInit"}, "cuInit gave no answer in 2 s", None),
        ({"FAKE1_HANG": "nvmlDeviceGetMemoryInfo"}, "nvmlDeviceGetMemoryInfo gave no answer", address(1)),
        ({"FAKE_CRASH": "cuInit"}, "cuInit crashed with SIGSEGV", None),
    ],
    ids=str,
)
def test_a_driver_call_that_hangs_or_crashes(machine, fault, words, gpu):
    machine.extension(machine.project / "stale.so", archs=[52])
    result = machine.with_gpus(2).check(timeout=2, trial=True, **fault)
    first, second = result.findings
    assert (first.cause, first.gpu, second.cause) == ("driver-state-broken", gpu, "extension-arch-mismatch")
    assert words in proof(first)


def test_an_nvidia_smi_that_hangs_is_cut_off_with_its_children(machine):
    pid = machine.folder / "pid"
    machine.with_gpus().program("nvidia-smi", f"{shutil.which('sleep')} 600 & echo $! >{pid}; wait")
    assert "nvidia-smi -L gave no answer" in proof(only(machine.check(timeout=2)))
    state = machine.run(shutil.which("cat"), f"/proc/{pid.read_text().strip()}/stat").stdout
    assert not state or ") Z " in state

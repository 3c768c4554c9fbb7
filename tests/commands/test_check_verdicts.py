"""`check` neither says "works" over a fault or a gap, nor fails a healthy machine."""

import json
import shutil

import pytest

import cudawhy
from cudawhy.collect.machine import binaries
from cudawhy.collect.machine.find_binaries import ENVIRONMENT
from tests.support.hardware_reports import RESET_OR_REBOOT, ended_by, link_error, recovery
from tests.support.machines import SUFFIX, address, commands, is_clear, needs_gcc, only, outcome, write, xid

pytestmark = needs_gcc
CONTAINED = "pid=812, Contained: SM (0x1). RST: No, D-RST: No"
SLOT_CARD = "NVIDIA A100 80GB PCIe"


def test_every_xid_that_calls_for_a_reset_fails_the_node(machine):
    path = machine.folder / "snapshot.json"
    machine.with_gpus(2).check(save=path)
    snapshot = json.loads(path.read_text())
    for cause, codes in RESET_OR_REBOOT.items():
        for code in codes:
            snapshot["machine"]["kernel_log"]["lines"] = [{"age": 60, "text": xid(1, code)[1]}]
            finding = only(cudawhy.explain(json.dumps(snapshot)))
            assert (finding.cause, finding.gpu) == (cause, address(1)), code


def test_the_severity_of_a_link_error(machine):
    mild, fatal = (xid(1, 145, text=link_error(145, severity)) for severity in ("Nonfatal", "Fatal"))
    machine.with_gpus(2).kernel_log(mild, xid(1, 45, text=ended_by(145)), mild)
    assert is_clear(machine.check())
    machine.kernel_log(mild, fatal, mild)
    assert only(machine.check()).cause == "nvlink-failure"


def test_a_request_for_a_reboot_is_one_finding(machine):
    machine.with_gpus(4).kernel_log(*(xid(gpu, 154, text=recovery("Node Reboot Required")) for gpu in range(4)))
    assert commands(only(machine.check(FAKE_RECOVERY=2))) == ["sudo reboot"]
    assert only(machine.check(FAKE_RECOVERY=2, FAKE3_MEMORY_STATUS=15)).gpu == address(3)
    assert only(machine.check(FAKE_RECOVERY=2, FAKE3_MEMORY_STATUS=15, CUDA_VISIBLE_DEVICES="0")).gpu == address(0)


def test_a_contained_memory_error_leaves_the_gpu_fit(machine):
    machine.with_gpus(2).kernel_log(xid(1, 94, text=CONTAINED))
    assert is_clear(machine.check(), "Restart the job")
    assert is_clear(machine.check(FAKE1_ECC=1), "Restart the job")
    assert outcome(machine.check(FAKE1_ECC=1, FAKE1_PENDING=1)) == ("gpu-memory-failure", "certain")
    assert only(machine.check(FAKE0_ECC=1)).gpu == address(0)
    machine.kernel_log(
        *(xid(1, 94, text=CONTAINED.replace("D-RST: No", f"D-RST: {due}")) for due in ("No", "Yes", "No"))
    )
    assert only(machine.check()).cause == "gpu-memory-failure"


def test_an_xid_that_cannot_be_judged_leaves_the_verdict_open(machine):
    machine.with_gpus().kernel_log(xid(0, 199))
    result = machine.check()
    assert (result.works, result.exit_code) == (None, 3) and "Xid 199" in result.summary


def test_no_link_is_up_behind_a_switch(machine):
    machine.with_gpus(2)
    assert is_clear(machine.check(FAKE_LINKS=0))
    assert only(machine.check(FAKE_LINKS=0, FAKE_FABRIC=3)).cause == "nvlink-failure"
    machine.on_the_bus("0000:c1:00", kind="0x068000", driver="nvidia-nvswitch")
    assert only(machine.check(FAKE_LINKS=0)).cause == "nvlink-failure"
    assert is_clear(machine.check(FAKE_LINKS=0, FAKE_MIG=2))


def test_links_that_no_bridge_joins_are_rightly_down(machine):
    down = "echo '| Overall Health | Failure |'; echo '| -> NVLINK system | Failure |'"
    down += '; echo "| | GPU 2\'s NvLink link 0 is currently down |"'
    machine.with_gpus(3).program("dcgmi", down)
    assert is_clear(machine.check(FAKE_NAME=SLOT_CARD, FAKE_LINKS=0))
    assert is_clear(machine.check(FAKE_NAME=SLOT_CARD, FAKE2_LINKS=0))
    assert only(machine.check(FAKE_NAME=SLOT_CARD, FAKE2_LINKS=11)).cause == "nvlink-failure"
    assert only(machine.check(FAKE2_LINKS=0)).cause == "nvlink-failure"
    machine.program("dcgmi", f"{down}; echo '| -> PCIe system | Failure |'")
    assert machine.check(FAKE_NAME=SLOT_CARD, FAKE_LINKS=0).unexplained


@pytest.mark.parametrize(
    ("program", "said"), [("dmesg", "[    0.000000] Starting gVisor..."), ("journalctl", "-- No entries --")]
)
def test_a_kernel_log_that_is_not_the_kernels(machine, program, said):
    machine.with_gpus().program(program, f"echo '{said}'; echo '[    2.100000] Ready!'")
    (machine.root / "dev/kmsg").unlink()
    shutil.rmtree(machine.root / "proc/driver")
    assert is_clear(machine.check(), "Not checked: Xids")


@pytest.mark.parametrize(
    ("given", "path", "text"),
    [
        (1, "proc/1/cgroup", "0::/"),
        (7, "var/run/secrets/kubernetes.io/serviceaccount/token", ""),
        (7, "proc/self/mountinfo", "91 80 8:1 /var/lib/kubelet/pods/5e1f/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw"),
        (7, "proc/self/mountinfo", "92 81 0:5 /nvidiactl /dev/nvidiactl ro,nosuid - devtmpfs udev rw"),
    ],
)
def test_a_pod_that_was_entered_without_its_variables(machine, given, path, text):
    machine.with_gpus(given).kernel_module(8)
    write(machine.root / path, text)
    assert is_clear(machine.check())


def test_a_host_that_lost_a_gpu_is_not_taken_for_a_pod(machine):
    machine.with_gpus(7).kernel_module(8)
    assert only(machine.check()).gpu == address(7)


@pytest.mark.parametrize("gone", [f"_C{SUFFIX}", "lib/libtorch_global_deps.so", "lib"])
def test_a_torch_with_files_missing(machine, gone):
    path = machine.site / "torch" / gone
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    finding = only(machine.check(gpu="H100"))
    assert finding.cause == "library-missing" and "install torch==2.8.0" in "".join(commands(finding))


def test_a_torch_for_another_python_or_without_its_dependencies(machine):
    write(machine.site / "torch/__init__.py", "from typing_extensions import ParamSpec\nfrom torch._C import *\n")
    assert "typing_extensions cannot be found" in only(machine.check(gpu="H100")).summary
    write(machine.site / "typing_extensions.py")
    assert is_clear(machine.check(gpu="H100"))
    (machine.site / f"torch/_C{SUFFIX}").rename(machine.site / "torch/_C.cpython-35m-x86_64-linux-gnu.so")
    assert f"_C{SUFFIX} cannot be found" in only(machine.check(gpu="H100")).summary


def test_the_fix_mends_all_that_is_named(machine):
    write(machine.site / "torch/lib/libc10.so")
    (machine.site / "nvidia/cudnn/lib/libcudnn.so.9").unlink()
    finding = only(machine.check(gpu="H100"))
    assert "libcudnn.so.9 cannot be found, and libc10.so is damaged" in finding.summary
    assert all(words in "".join(commands(finding)) for words in ("nvidia-cudnn-cu12==9.10", "install torch==2.8.0"))


def test_an_environment_that_was_not_read_to_its_end(machine, monkeypatch):
    monkeypatch.setattr(binaries, "ENVIRONMENT", ENVIRONMENT._replace(entries=3))
    result = machine.check(gpu="H100", save=machine.folder / "saved.json")
    assert (result.works, result.exit_code) == (None, 3) and "Not checked: the rest of" in result.notes[-1]
    assert cudawhy.explain(machine.folder / "saved.json").exit_code == 3

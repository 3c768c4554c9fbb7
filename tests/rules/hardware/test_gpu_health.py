"""`check` on a node with a faulty GPU, through a stand-in driver."""

import json

import pytest

import cudawhy
from tests.support.machines import address, is_clear, needs_gcc, only, outcome, proof, xid

pytestmark = needs_gcc
LOST = 15


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"FAKE2_ECC": 2}, ("gpu-memory-failure", "likely")),
        ({"FAKE2_PENDING": 1}, ("gpu-memory-failure", "certain")),
        ({"FAKE2_PENDING": 1, "FAKE_ARCH": 70}, ("gpu-memory-failure", "certain")),
        ({"FAKE2_REMAP_FAILED": 1, "FAKE2_ECC": 9}, ("gpu-memory-failure", "certain")),
        ({"FAKE2_SLOWDOWN": 0x48}, ("gpu-overheated", "likely")),
        ({"FAKE2_SLOWDOWN": 0x88}, ("gpu-overheated", "likely")),
        *(({"FAKE2_RECOVERY": action}, ("gpu-needs-reset", "certain")) for action in (1, 2, 5, 9)),
        ({"FAKE2_RECOVERY": 1, "FAKE2_ECC": 2}, ("gpu-memory-failure", "likely")),
        ({"FAKE2_MEMORY_STATUS": 16}, ("gpu-needs-reset", "certain")),
        ({"FAKE2_MEMORY_STATUS": LOST}, ("gpu-fell-off-bus", "certain")),
        ({"FAKE2_LINKS": 11, "FAKE_FABRIC": 3}, ("nvlink-failure", "likely")),
        ({"FAKE2_NOT_IN_CUDA": 1}, ("gpu-not-detected", "likely")),
    ],
    ids=str,
)
def test_the_one_bad_gpu_is_named(machine, fault, expected):
    result = machine.with_gpus(4).check(**fault)
    assert outcome(result) == expected
    assert (only(result).gpu, result.works) == (address(2), False)


def test_seven_of_eight(machine):
    machine.with_gpus(8).variables["FAKE_COUNT"] = "7"
    finding = only(machine.check(expect_gpus=8))
    assert (finding.cause, finding.gpu) == ("gpu-not-detected", address(7))
    assert "8 on the PCI bus, 8 in the driver, 7 in NVML, 7 in CUDA" in proof(finding)
    machine.kernel_log(xid(7, 119), xid(7, 154))
    finding = only(machine.check(expect_gpus=8))
    assert (finding.cause, finding.confidence, finding.gpu) == ("gpu-firmware-failure", "certain", address(7))
    assert "7 in NVML" in proof(finding) and finding.host


def test_a_gpu_that_even_the_bus_has_lost(machine):
    machine.with_gpus(7)
    assert is_clear(machine.check())
    assert outcome(machine.check(expect_gpus=8)) == ("gpu-not-detected", "certain")
    assert outcome(machine.check(expect_gpus=4, CUDA_VISIBLE_DEVICES="0,1")) == ("gpu-hidden", "certain")


def test_a_missing_gpu_is_not_folded_into_another_gpus_fault(machine):
    result = machine.with_gpus(7).check(expect_gpus=8, FAKE1_PENDING=1)
    assert {finding.cause for finding in result.findings} == {"gpu-memory-failure", "gpu-not-detected"}


@pytest.mark.parametrize("status", [LOST, 999])
def test_a_gpu_off_the_bus_is_one_finding(machine, status):
    machine.with_gpus(4).on_the_bus(address(3), answers=False)
    machine.kernel_log(xid(3, 79), (0, f"NVRM: GPU {address(3)}.0: GPU has fallen off the bus."))
    finding = only(machine.check(expect_gpus=4, FAKE3_STATUS=status))
    assert (finding.cause, finding.confidence, finding.gpu) == ("gpu-fell-off-bus", "certain", address(3))


def test_nvidia_smi_stands_in_for_nvml(machine):
    report = "GPU 00000000:10:00.0\n    Remapped Rows\n        Remapping Failure Occurred        : Yes"
    machine.with_gpus(only=["cuda"])
    blind = machine.check()
    assert (blind.works, blind.exit_code) == (None, 3) and "the GPUs' health" in blind.summary
    machine.program("nvidia-smi", f"[ $1 = -q ] && echo '{report}'; exit 0")
    assert outcome(machine.check()) == ("gpu-memory-failure", "certain")


def test_dcgm(machine):
    machine.with_gpus().program("dcgmi", "echo '| Overall Health            | Healthy |'")
    assert is_clear(machine.check())
    machine.program("dcgmi", "echo 'Error: Health watches not enabled. Please enable watches.'; exit 253")
    assert is_clear(machine.check(), "Not checked: DCGM")
    machine.program("dcgmi", "echo '| Overall Health | Failure |'; echo '|   -> Errors | Something new |'")
    assert machine.check().unexplained[0].source == "dcgmi health --check"
    machine.program(
        "dcgmi", "echo '| Overall Health | Failure |'; echo \"| GPU 0's NvLink link 3 is currently down |\""
    )
    assert outcome(machine.check()) == ("nvlink-failure", "likely")


def test_xids_on_a_gpu_that_answers(machine):
    machine.with_gpus(2).kernel_log(xid(1, 48))
    assert outcome(machine.check(save=machine.folder / "saved.json")) == ("gpu-memory-failure", "likely")
    snapshot = json.loads((machine.folder / "saved.json").read_text())
    snapshot["machine"]["kernel_log"]["lines"][0]["age"] += 3 * 86400
    assert is_clear(cudawhy.explain(json.dumps(snapshot)), "Over a day ago")
    machine.kernel_log(xid(1, 31), (0, f"NVRM: GPU {address(0)}.0: RmInitAdapter failed! (0x23:0x65:1426)"))
    assert is_clear(machine.check(), "Xid 31")


def test_a_flood_does_not_push_out_the_xid_that_began_it(machine):
    machine.with_gpus().kernel_log(xid(0, 119), *[xid(0, 45)] * 5000)
    assert only(machine.check()).cause == "gpu-firmware-failure"


@pytest.mark.parametrize(("program", "prefix"), [("dmesg", ""), ("journalctl", "node-3 kernel: ")])
def test_other_sources_of_the_kernel_log(machine, program, prefix):
    (machine.with_gpus().root / "dev/kmsg").unlink()
    machine.program("dmesg", "echo 'dmesg: read kernel buffer failed: Operation not permitted'; exit 1")
    assert is_clear(machine.check(), "Not checked: Xids")
    machine.program(program, f"echo '[99999999.5] {prefix}{xid(0, 119)[1]}'")
    assert only(machine.check()).cause == "gpu-firmware-failure"

import pytest

import cudawhy
from tests.support.samples import LABEL, LIB, OOM, TIMEOUT, best, causes, traceback, verdict, xid

ORDINAL = "RuntimeError: CUDA error: invalid device ordinal"
UNDER_RAY = traceback(ORDINAL, (f"{LIB}/ray/train/torch/config.py", "__enter__", "torch.cuda.set_device(device)"))
TABLE = """\
| NVIDIA-SMI 535.104.05             Driver Version: 535.104.05   CUDA Version: 12.2     |
|   0  NVIDIA A100-SXM4-40GB          On  | 00000000:07:00.0 Off |                 {} |
| {}   31C    P0              52W / 400W |      4MiB / 40960MiB |      0%      Default |
"""
QUERY = """\
GPU 00000000:4E:00.0
    ECC Errors
        Volatile
            DRAM Correctable              : 7
            DRAM Uncorrectable            : {}
        Aggregate
            DRAM Uncorrectable            : 3
"""
XML = """\
<gpu id="00000000:4E:00.0">
    <volatile>
        <dram_uncorrectable>{}</dram_uncorrectable>
    </volatile>
    <aggregate>
        <dram_uncorrectable>3</dram_uncorrectable>
"""
DCGM = """\
| Diagnostic                | Result                                         |
| memory                    | Fail                                           |
| Warning: GPU3             | {}
"""


def test_a_firmware_xid_explains_rays_missing_ordinal():
    (finding,) = cudawhy.explain(UNDER_RAY, xid(119)).findings
    assert (finding.cause, finding.confidence, finding.host, finding.gpu) == (
        "gpu-firmware-failure",
        "certain",
        "gpu07",
        "0000:3b:00",
    )
    assert (finding.evidence[-1].text, finding.evidence[-1].remark) == (ORDINAL, "a consequence")


def test_without_the_xid_it_is_the_node_or_the_program():
    assert causes(UNDER_RAY)[:2] == ["gpu-not-detected", "device-index-invalid"]
    assert "nvidia-smi -L" in best(UNDER_RAY).next
    assert "cuda:3" in best(traceback(ORDINAL, ("net.py", "build", 'model.to("cuda:3")'))).summary


def test_the_earliest_xid_explains_the_later_ones():
    assert causes(xid(79) + xid(119) + xid(154)) == ["gpu-fell-off-bus"]


def test_each_broken_gpu_has_its_finding():
    findings = cudawhy.explain(xid(79) + xid(48, gpu="0000:5e:00")).findings
    assert [(f.cause, f.gpu) for f in findings] == [
        ("gpu-fell-off-bus", "0000:3b:00"),
        ("gpu-memory-failure", "0000:5e:00"),
    ]


def test_an_xid_before_a_reboot_explains_nothing():
    diagnosis = cudawhy.explain(xid(79) + "Mar  3 05:00:00 gpu07 kernel: Linux version 6.8.0-31-generic\n")
    assert diagnosis.findings == ()
    assert "before the last reboot" in diagnosis.notes[0]


def test_an_xid_on_another_host_explains_a_timeout_but_no_local_error():
    assert causes(TIMEOUT, xid(79)) == ["gpu-fell-off-bus"]
    assert causes(f"gpu12: {ORDINAL}\n", xid(79))[0] == "device-index-invalid"


def test_a_programs_own_fault_comes_before_an_xid():
    assert causes(LABEL, xid(43)) == ["label-out-of-range"]
    assert causes(OOM, xid(79)) == ["out-of-memory", "gpu-fell-off-bus"]
    assert verdict(xid(31)) == "kernel-memory-fault likely"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nvidia-nvswitch2: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30 LTSSM Fault Up", ["nvlink-failure"]),
        ("nvidia-nvswitch2: SXid (PCI:0000:c1:00.0): 12028, Non-fatal, Link 30 egress", []),
        (xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 01"), []),
        (xid(45, "Ch 00000004 caused by previous Xid 149"), ["nvlink-failure"]),
        (xid(63), []),
    ],
)
def test_severity_on_the_line(line, expected):
    assert causes(line) == expected


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        (TABLE.format(2, "N/A"), TABLE.format(0, "ERR!")),
        (QUERY.format(1), QUERY.format(0)),
        (XML.format(1), XML.format(0)),
    ],
)
def test_only_volatile_uncorrectable_errors_count(bad, good):
    assert causes(bad) == ["gpu-memory-failure"]
    assert best(bad).gpu in ("0000:07:00", "0000:4e:00")
    assert cudawhy.explain(good).exit_code == 0


def test_dcgm_wraps_its_reasons_across_rows():
    assert causes(DCGM.format("GPU 3 had uncorrectable memory errors and row r |\n|   | emapping failed. |")) == [
        "gpu-memory-failure"
    ]
    assert cudawhy.explain(DCGM.format("something new |")).unexplained[0].line == 2


def test_the_kernels_kill_counts_only_if_the_job_did_not_die_otherwise():
    kill = "Mar  3 01:00:00 gpu07 kernel: Out of memory: Killed process 4411 ({}) total-vm:9kB\n"
    assert verdict(kill.format("python3")) == "host-out-of-memory certain"
    assert verdict(kill.format("chrome")) == "host-out-of-memory likely"
    diagnosis = cudawhy.explain(kill.format("python3"), traceback(ORDINAL))
    assert diagnosis.findings[0].cause == "device-index-invalid"
    assert "lack of RAM" in diagnosis.notes[0]

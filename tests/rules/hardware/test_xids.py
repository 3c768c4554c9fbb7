"""Each Xid gets the answer that NVIDIA's catalogue gives it, and only the GPU at fault is blamed."""

import pytest

import cudawhy
from cudawhy.tables.codes import xid_codes
from tests.support.hardware_reports import RESET_OR_REBOOT, ended_by, link_error, recovery, report
from tests.support.job_logs import commands, noted, raised, rank_logs, written
from tests.support.samples import causes, traceback, xid

OTHER_FAULTS = (54, 59, 94, 166, 167, 169, 171, 172, 173)  # the catalogue has another action for these, or none
LINK_ERROR = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
BYSTANDER = ((145, link_error(145, "Nonfatal")), (45, ended_by(145)))
BROKEN_LINK = (149, link_error(149, "Fatal"))
CONTAINED = "pid=77, name=python, Contained: SM (0x1). RST: {}, D-RST: {}"


def logged(*lines, **place):
    return "".join(xid(*line, **place) for line in lines)


def answer(*texts):
    return [(one.cause.value, one.gpu, one.action) for one in cudawhy.explain(*texts).findings]


def test_the_whole_table():
    found = {code: causes(xid(code)) for kind, code in xid_codes() if kind == "xid"}
    of_the_node = {code: cause for code, (cause, *_) in filter(lambda one: one[1], found.items())}
    assert {code for code, cause in of_the_node.items() if cause == "kernel-memory-fault"} == {13, 31, 43}
    assert all(of_the_node.get(code) for code in OTHER_FAULTS)
    assert {code: cause for code, cause in of_the_node.items() if code not in (13, 31, 43, *OTHER_FAULTS)} == {
        code: cause for cause, codes in RESET_OR_REBOOT.items() for code in codes
    }


def test_a_reset_is_the_cause_only_where_no_other_fits():
    assert causes(xid(109) + xid(119)) == ["gpu-firmware-failure"]
    assert causes(xid(31) + xid(109)) == ["gpu-needs-reset"]


@pytest.mark.parametrize(
    ("asked", "command"),
    [
        ("GPU Reset Required", "--gpu-reset"),
        ("Drain and Reset", "--gpu-reset"),
        ("Node Reboot Required", "sudo reboot"),
        ("Drain P2P", "gpu_recovery_action"),
        ("Recover IMEX Domain", "nvidia-imex"),
    ],
)
def test_the_recovery_that_the_driver_asks_for(asked, command):
    diagnosis = cudawhy.explain(xid(154, recovery(asked)))
    assert [(one.cause, one.gpu) for one in diagnosis.findings] == [("gpu-needs-reset", "0000:3b:00")]
    assert command in commands(diagnosis)[0]


def test_the_last_request_stands():
    asked, withdrawn = xid(154, recovery("Drain P2P")), xid(154, recovery("None", "Drain P2P"))
    assert causes(asked + withdrawn) == []
    assert causes(asked + withdrawn + asked) == ["gpu-needs-reset"]


def test_a_reboot_that_every_gpu_asks_for_is_one_fault():
    everywhere = "".join(xid(154, recovery("Node Reboot Required"), gpu=f"0000:{gpu}b:00") for gpu in range(1, 9))
    assert answer(everywhere) == [("gpu-needs-reset", None, "reboot")]
    assert answer(xid(79, gpu="0000:5b:00") + everywhere) == [("gpu-fell-off-bus", "0000:5b:00", None)]
    assert answer(everywhere + xid(119)) == [("gpu-firmware-failure", "0000:3b:00", "reboot")]
    assert commands(cudawhy.explain(xid(119) + everywhere)) == ["sudo reboot"]
    assert causes(report().replace("Action                   : None", "Action : Reboot")) == ["gpu-needs-reset"]


def test_a_contained_memory_error_needs_only_a_restart():
    contained, job = xid(94, CONTAINED.format("No", "No")), traceback("CUDA error: uncorrectable ECC error encountered")
    assert answer(contained) == answer(job, contained) == [("gpu-memory-failure", "0000:3b:00", "retry")]
    assert commands(cudawhy.explain(job, contained)) == []
    for graver in (xid(94, CONTAINED.format("No", "Yes")), xid(48), xid(154, recovery("Drain and Reset"))):
        assert "--gpu-reset" in commands(cudawhy.explain(contained + graver))[0]


@pytest.mark.parametrize(
    "others", [BYSTANDER, BYSTANDER[1:], [(154, recovery("Drain P2P"))]], ids=["both", "45", "154"]
)
@pytest.mark.parametrize(
    "job", [{}, rank_logs(), rank_logs({1: raised(1, LINK_ERROR)})], ids=["alone", "hang", "error"]
)
def test_one_broken_link_in_a_rack_drains_one_node(tmp_path, job, others):
    def kernel_log(node):
        lines = [("0000:18:00", *BROKEN_LINK)] * (node == 3) + [("0000:2a:00", *line) for line in others]
        return "".join(
            f"[Sun Mar  1 14:03:00 2026] NVRM: Xid (PCI:{gpu}): {code}, {text}\n" for gpu, code, text in lines
        )

    found = cudawhy.explain(
        written(tmp_path, job | {f"dmesg-gpu-0{node}.txt": kernel_log(node) for node in range(1, 5)})
    )
    assert [(one.cause, one.host, one.gpu) for one in found.findings] == [("nvlink-failure", "gpu-03", "0000:18:00")]
    assert noted(found, "gpu-[01-02,04] are what a healthy GPU logs")


def test_bystanders_are_not_drained_for_want_of_the_culprits_log(tmp_path):
    alone = cudawhy.explain(logged(*BYSTANDER))
    assert alone.findings == () and noted(alone, "the other nodes in this NVLink domain")
    assert answer(traceback(LINK_ERROR), logged(*BYSTANDER)) == [("nvlink-failure", "0000:3b:00", "retry")]
    kernel_log = logged(*BYSTANDER, host="gpu-01").replace("Mar  3 04:27:08", "Mar  1 14:03:00")
    found = cudawhy.explain(written(tmp_path, rank_logs({1: raised(1, LINK_ERROR)}) | {"gpu-01/kern.log": kernel_log}))
    assert (found.findings[0].action, commands(found)) == ("retry", [])


def test_a_fatal_line_counts_among_any_number_that_are_not():
    flood = "".join(
        xid(145, f"{link_error(145, 'Nonfatal')} 0x{number * 2654435761:x}", host=f"gpu{number % 18:02}")
        for number in range(9000)
    )
    fatal = [xid(145, link_error(145, "Fatal"), host=host) for host in ("gpu04", "gpu11")]
    assert causes(logged(BYSTANDER[0]) + fatal[0] + logged(*BYSTANDER)) == ["nvlink-failure"]
    assert {one.host for one in cudawhy.explain(flood.join(["", *fatal, ""])).findings} == {"gpu04", "gpu11"}

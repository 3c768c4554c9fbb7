"""What a node's own log, dcgmi and the scheduler's events explain, and what they do not."""

import json
import shlex

import pytest

import cudawhy
from tests.support.job_logs import (
    LAUNCH_FAILURE,
    OUT_OF_MEMORY,
    blame,
    commands,
    explain,
    gpu_of,
    host_of,
    noted,
    on,
    one_log,
    pid_of,
    raised,
    rank_logs,
    written,
    xid,
)

FAILED = {9: raised(9, LAUNCH_FAILURE)}
SRUN = {"slurm-5521.out": "srun: Job step aborted: Waiting up to 32 seconds for job step to finish.\n"}
LAST_MONTH = "Tue Feb  3 08:00:00 2026"


@pytest.fixture
def read(tmp_path):
    return lambda files: cudawhy.explain(written(tmp_path, files))


@pytest.mark.parametrize("name", ["dmesg-gpu-03.txt", "gpu-03/dmesg.log", "nodes/gpu-03.kern.log", "gpu-03.txt"])
def test_a_kernel_log_belongs_to_the_host_in_its_path(read, name):
    found = read(rank_logs(FAILED) | {name: xid(9)})
    assert blame(found) == on("gpu-fell-off-bus", 9)
    assert found.findings[0].confidence == "certain"
    assert found.summary.endswith("reboot the node.")


def test_a_journal_names_the_host_on_each_line(read):
    line = "Mar 01 14:03:00 {}.example.org kernel: {}"
    journal = line.format("gpu-01", xid(0, 63).partition("] ")[2]) + line.format("gpu-03", xid(9).partition("] ")[2])
    found = read(rank_logs() | {"central.log": journal})
    assert (found.findings[0].cause, found.findings[0].ranks, found.findings[0].gpu) == (
        "gpu-fell-off-bus",
        (9,),
        gpu_of(9),
    )


def test_an_xid_names_the_rank_where_all_only_timed_out(read):
    assert blame(read(rank_logs() | {"dmesg-gpu-04.txt": xid(14)})) == on("gpu-fell-off-bus", 14)


def test_an_old_xid_on_another_host_is_a_note(read):
    found = read(rank_logs(FAILED) | {"dmesg-gpu-01.txt": xid(2, 48, LAST_MONTH), "dmesg-gpu-03.txt": xid(9)})
    assert [one.host for one in found.findings] == ["gpu-03"]
    assert noted(found, "before the job")


@pytest.mark.parametrize("code", [13, 31, 43, 45, 63])
def test_a_harmless_xid_on_another_host_takes_no_blame(read, code):
    found = read(rank_logs({9: raised(9, OUT_OF_MEMORY)}) | {"dmesg-gpu-01.txt": xid(2, code, pid=77)})
    assert [(one.cause, one.host) for one in found.findings] == [("out-of-memory", "gpu-03")]


def test_an_old_xid_does_not_explain_a_hang(read):
    found = read(rank_logs({9: ""}) | {"dmesg-gpu-03.txt": xid(9, at=LAST_MONTH)})
    assert blame(found) == on("collective-timeout", 9)


@pytest.mark.parametrize("space", [" ", "\N{NO-BREAK SPACE}"])
def test_last_months_xid_does_not_hide_todays(read, space):
    found = read(rank_logs() | {"dmesg-gpu-03.txt": (xid(8, at=LAST_MONTH) + xid(9)).replace(" ", space)})
    assert len(found.findings) == 1
    assert blame(found) == on("gpu-fell-off-bus", 9)


def test_a_kernel_log_in_another_time_zone_still_counts(read):
    found = read(rank_logs(FAILED) | {"dmesg-gpu-03.txt": xid(9, at="Sun Mar  1 06:03:00 2026")})
    assert blame(found) == on("gpu-fell-off-bus", 9)


def test_a_dead_gpu_outside_the_job_explains_nothing(read):
    found = read(rank_logs({9: ""}) | {"dmesg-gpu-77.txt": xid(0)})
    assert blame(found) == on("collective-timeout", 9)
    assert noted(found, "the job did not run on that host")


def test_the_other_ends_of_a_dead_gpus_links_are_not_blamed(read):
    found = read(rank_logs(FAILED) | {"dmesg-gpu-03.txt": xid(8, 74) + xid(10, 74) + xid(9)})
    assert [(one.cause, one.gpu) for one in found.findings] == [("gpu-fell-off-bus", gpu_of(9))]


def test_two_nodes_that_fail_together_are_both_named(read):
    found = read(rank_logs() | {"dmesg-gpu-01.txt": xid(1), "dmesg-gpu-04.txt": xid(14)})
    assert {(one.host, one.rank) for one in found.findings} == {("gpu-01", 1), ("gpu-04", 14)}


def test_the_kernels_kill_is_tied_to_a_rank_by_its_pid(read):
    kills = "".join(
        f"[Sun Mar  1 14:03:0{at} 2026] Out of memory: Killed process {pid} (python) total-vm:9000kB, anon-rss:800kB\n"
        for at, pid in enumerate((312, pid_of(6)))
    )
    found = read(rank_logs({6: ""}) | {"dmesg-gpu-02.txt": kills})
    assert blame(found) == ("host-out-of-memory", (6,), "gpu-02", None)
    assert found.findings[0].confidence == "certain"


def test_a_failed_dcgmi_diagnostic_names_its_host(read):
    table = "| Diagnostic | Result |\n| GPU Memory | {} |\n"
    failure = "Fail - GPU: 1 |\n| Warning | GPU 1 had uncorrectable memory errors and row remapping failed."
    results = {f"dcgmi-diag-gpu-0{node}.txt": table.format("Pass - All") for node in (1, 2, 4)}
    found = read(rank_logs(FAILED) | results | {"dcgmi-diag-gpu-03.txt": table.format(failure)})
    assert blame(found)[:3] == ("gpu-memory-failure", (9,), "gpu-03")
    assert found.summary.endswith("replace the GPU.")


def test_a_gpu_past_repair_is_replaced_though_a_reset_is_pending_too(read):
    rows = "Remapped Rows\n Uncorrectable Error : 3\n Pending : Yes\n Remapping Failure Occurred : Yes\n"
    found = read(rank_logs(FAILED) | {"gpu-03/nvidia-smi.txt": f"GPU 0000{gpu_of(9)}.0\n{rows}"})
    assert blame(found) == on("gpu-memory-failure", 9)
    assert found.findings[0].action == "replace"


@pytest.mark.parametrize(
    ("codes", "action"), [((79,), "reboot"), ((119,), "reset"), ((48, 63), "reset"), ((48, 64), "replace")]
)
def test_the_xids_decide_between_reset_reboot_and_replace(read, codes, action):
    found = read(rank_logs(FAILED) | {"dmesg-gpu-03.txt": "".join(xid(9, code) for code in codes)})
    assert (found.findings[0].ranks, found.findings[0].action) == ((9,), action)


def test_dcgmis_json_is_read_like_its_table(read):
    warning = {"warning": "GPU 1 had uncorrectable memory errors and row remapping failed.", "error_id": 80}
    test = {"name": "Page Retirement/Row Remap", "results": [{"gpu_id": "1", "status": "Fail", "warnings": [warning]}]}
    results = {"DCGM GPU Diagnostic": {"test_categories": [{"category": "Deployment", "tests": [test]}]}}
    found = read(rank_logs(FAILED) | {"dcgmi-gpu-03.json": json.dumps(results, indent="\t")})
    assert blame(found) == on("gpu-memory-failure", 9)


def test_slurm_names_the_lost_node_and_not_the_one_that_ran_the_script(read):
    text = one_log(dict.fromkeys(range(8, 12), "")) + (
        "srun: error: Node failure on gpu-03\n"
        "slurmstepd: error: *** JOB 5521 ON gpu-01 CANCELLED AT 2026-03-01T14:13:30 DUE TO NODE FAILURE, SEE SLURMCTLD "
        "LOG FOR DETAILS ***\n"
    )
    assert blame(read({"slurm-5521.out": text})) == ("node-lost", (8, 9, 10, 11), "gpu-03", None)


def test_a_lost_node_whose_output_never_arrived_gets_the_missing_ranks(read):
    files = {name: text for name, text in rank_logs().items() if "gpu-02" not in text}
    found = read(files | {"slurmctld.log": "[2026-03-01T14:04:10.002] error: Nodes gpu-02 not responding\n"})
    assert blame(found) == ("node-lost", (4, 5, 6, 7), "gpu-02", None)


def test_sinfo_names_the_lost_node_and_is_no_job_of_its_own(read):
    rows = "REASON  USER  TIMESTAMP  NODELIST\nNot responding  slurm  2026-03-01T14:05:00 gpu-02\n"
    found = read(
        rank_logs(dict.fromkeys(range(4, 8), "")) | {"sinfo.txt": rows + "fan  root  2026-01-07T17:00:00 gpu-90\n"}
    )
    assert (blame(found), len(found.findings)) == (("node-lost", (4, 5, 6, 7), "gpu-02", None), 1)


def test_a_lost_node_explains_a_vague_error():
    found = cudawhy.explain("what():  CUDA error: unknown error\nsrun: error: Node failure on gpu-03\n")
    assert blame(found) == ("node-lost", None, "gpu-03", None)


def test_the_host_that_all_the_others_cannot_reach_is_named(read):
    def complaint(rank, peer):
        return (
            f"{host_of(rank)}:{pid_of(rank)}:7 [0] transport/net_ib.cc:1698 NCCL WARN NET/IB : Got completion from "
            f"peer 10.9.0.{peer}<41822> with error 12, opcode 0, len 0, vendor err 129\n"
        )

    found = read(
        rank_logs(dict.fromkeys(range(16), "") | {4: complaint(4, 3), 8: complaint(8, 2), 12: complaint(12, 3)})
    )
    assert blame(found) == ("network-failure", (8, 9, 10, 11), "gpu-03", None)
    assert "ibstat" in commands(found)[0]


def test_under_slurm_the_fix_drains_the_node(read):
    found = read(rank_logs(FAILED) | {"dmesg-gpu-03.txt": xid(9)} | SRUN)
    drain = shlex.split(commands(found)[0])
    assert {"scontrol", "update", "NodeName=gpu-03", "State=DRAIN"} <= set(drain)
    assert any("--exclude=gpu-03" in command for command in commands(found))
    assert not any("kubectl" in command for command in commands(found))


def test_a_programs_fault_drains_no_node(read):
    found = read(rank_logs({9: raised(9, OUT_OF_MEMORY)}) | SRUN)
    assert blame(found) == on("out-of-memory", 9)
    assert not any("scontrol" in command for command in commands(found))


def test_no_command_is_run(tmp_path, monkeypatch):
    for name in ("scontrol", "kubectl", "sudo"):
        written(tmp_path, {f"bin/{name}": f"#!/bin/sh\n: > {tmp_path}/ran\n"})
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    logs = written(tmp_path / "logs", rank_logs(FAILED) | {"dmesg-gpu-03.txt": xid(9)} | SRUN)
    assert "scontrol" in explain(logs).stdout
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("host", ["gpu-03;reboot", "$(reboot)", "--all", "a'b c"])
def test_a_host_name_from_a_log_stays_one_word_in_a_command(read, host):
    lines = [json.dumps({"hostname": host, "rank": 9, "message": line}) for line in (LAUNCH_FAILURE, xid(9).strip())]
    found = read(rank_logs({9: ""}) | {"node.jsonl": "\n".join(lines)} | SRUN)
    assert found.findings
    for command in (step.command for one in found.findings for step in one.fix if "scontrol" in (step.command or "")):
        words = list(shlex.shlex(command, posix=True, punctuation_chars=True))
        assert not {";", "(", "--all"} & set(words), command

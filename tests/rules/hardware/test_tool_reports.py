"""`explain` on what nvidia-smi and kubectl print. A long log must give the answer of a short one."""

import json

import pytest

import cudawhy
from tests.support.hardware_reports import (
    HUNG,
    bus,
    nodes_as_json,
    nodes_as_yaml,
    nodes_described,
    query,
    query_rows,
    report,
    table,
    xml,
)
from tests.support.samples import OOM, progress, verdict

MEMORY, RESET, HUNG_GPU = "gpu-memory-failure", "gpu-needs-reset", "gpu-firmware-failure"
ECC = "ecc.errors.uncorrected.volatile.total"


def blamed(text):
    """The best cause for each GPU or host."""
    findings = cudawhy.explain(text).findings
    return {one.gpu or one.host: one.cause.value for one in reversed(findings)}


def among(healthy, odd):
    """Past the first block of a log that is too long to be parsed whole, between many healthy reports."""
    return healthy * (1_200_000 // len(healthy)) + odd + healthy * (100_000 // len(healthy) + 1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (HUNG, HUNG_GPU),
        ({"fan": "ERR!", "power": "ERR!"}, HUNG_GPU),
        ({"temp": "ERR!"}, HUNG_GPU),
        ({"load": "ERR!"}, HUNG_GPU),
        ({"ecc": "ERR!"}, HUNG_GPU),
        ({"ecc": 2}, MEMORY),
    ],
    ids=str,
)
def test_the_table(fields, cause):
    assert blamed(table(6, **fields)) == blamed(among(table(), table(6, **fields))) == {bus(6): cause}


@pytest.mark.parametrize("form", [report, xml])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"performance_state": "Unknown Error"}, HUNG_GPU),
        ({"gpu_temp": "ERR!"}, HUNG_GPU),
        ({"fan_speed": "Unknown Error", "power_draw": "Unknown Error"}, HUNG_GPU),
        ({"gpu_temp": "GPU requires reset"}, RESET),
        ({"gpu_temp": "GPU is lost"}, "gpu-fell-off-bus"),
        ({"gpu_recovery_action": "Drain and Reset"}, RESET),
        ({"dram_uncorrectable": "3"}, MEMORY),
        ({"remapped_row_pending": "Yes"}, MEMORY),
        ({"clocks_event_reason_hw_thermal_slowdown": "Active"}, "gpu-overheated"),
        ({"status": "Insufficient Resources"}, "fabric-manager-down"),
    ],
    ids=str,
)
def test_the_full_report(form, fields, cause):
    assert blamed(form(5, **fields)) == blamed(among(form(), form(5, **fields))) == {bus(5): cause}


@pytest.mark.parametrize(
    "text",
    [table(), report(), xml(), report(2, addressing_mode="Unknown Error"), "npm ERR! code 1\nnpm ERR! path\n" * 3],
    ids=["table", "report", "xml", "a field that tells nothing", "npm"],
)
def test_a_healthy_node(text):
    short, long = map(cudawhy.explain, (text, among(text, "")))
    assert (short.exit_code, short.notes, long.exit_code) == (0, (), 0)


@pytest.mark.parametrize("text", [table(1, fan="ERR!"), table(1, power="ERR!"), report(1, fan_speed="Unknown Error")])
def test_one_sensor_that_fails_is_a_note(text):
    diagnosis = cudawhy.explain(text)
    assert diagnosis.exit_code == 0 and "fan or its power draw" in diagnosis.notes[0]


def test_a_hung_gpu_does_not_take_the_place_of_a_programs_own_error():
    assert verdict(table(3, **HUNG) + OOM) == "out-of-memory certain"


@pytest.mark.parametrize(
    ("column", "usual", "value", "cause"),
    [
        (ECC, "0", "37", MEMORY),
        ("ecc.errors.uncorrected.volatile.dram", "[N/A]", "1", MEMORY),
        ("ecc.errors.uncorrected.aggregate.sram.thresholdExceeded", "No", "Yes", MEMORY),
        ("remapped_rows.pending", "No", "Yes", MEMORY),
        ("remapped_rows.failure", "0", "1", MEMORY),
        ("retired_pages.pending", "No", "Yes", MEMORY),
        ("reset_status.reset_required", "No", "Yes", RESET),
        ("gpu_recovery_action", "None", "Reboot", RESET),
        ("clocks_throttle_reasons.hw_thermal_slowdown", "Not Active", "Active", "gpu-overheated"),
        ("clocks_event_reasons.active", "0x0000000000000005", "0x0000000000000088", "gpu-overheated"),
        ("fabric.state", "Completed", "In Progress", "fabric-manager-down"),
        ("utilization.gpu [%]", "97 %", "[Unknown Error]", HUNG_GPU),
        ("pstate", "P0", "[GPU requires reset]", RESET),
        ("ecc.errors.uncorrected.aggregate.total", "0", "9", None),
        ("ecc.errors.corrected.volatile.total", "0", "9", None),
        ("remapped_rows.uncorrectable", "0", "2", None),
        ("clocks_event_reasons.sw_power_cap", "Not Active", "Active", None),
    ],
)
def test_a_query(column, usual, value, cause):
    looping = query(column, usual) + among(query_rows(usual), query_rows(usual, 5, value))
    assert blamed(query(column, usual, 5, value)) == blamed(looping) == ({"5": cause} if cause else {})


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda line: f"2026-03-01 14:03:00,120 INFO monitor: {line}",
        lambda line: json.dumps({"log": line + "\n", "stream": "stdout", "time": "2026-03-01T14:03:00Z"}),
        lambda line: ",".join(f'"{cell}"' for cell in line.split(", ")) + "\r",
    ],
    ids=["logged", "docker", "spreadsheet"],
)
def test_a_query_that_another_program_passed_on(rewrite):
    head, usual, odd = (
        "".join(rewrite(line) + "\n" for line in text.splitlines())
        for text in (query(ECC, 0), query_rows(0), query_rows(0, 2, 4) + query_rows(0, 6, 4))
    )
    assert blamed(head + odd) == blamed(head + among(usual, odd)) == {"2": MEMORY, "6": MEMORY}


def test_queries_that_take_turns():
    other = query("remapped_rows.correctable, fabric.state", "2, Completed")
    assert blamed(among(query(ECC, 0) + other, query(ECC, 0, 7, 1))) == {"7": MEMORY}


def test_the_columns_of_a_query_in_any_number_and_order():
    assert blamed(f"{ECC}, pci.bus_id\n0, 00000000:1A:00.0\n2, 00000000:2A:00.0\n") == {bus(1): MEMORY}
    assert blamed(f"{ECC}\n0\n2\n") == {None: MEMORY}
    assert blamed(f"$ nvidia-smi --query-gpu=index,{ECC} --format=csv,noheader\n0, 0\n1, 2\n") == {"1": MEMORY}
    assert blamed("0, NVIDIA A10, [Unknown Error], [Unknown Error]\n") == {None: HUNG_GPU}


def test_the_lines_after_a_query_are_not_its_rows():
    assert blamed(f"index, {ECC}\n0, 0\nstep 5, 37\n") == blamed(f"{ECC}\n0\nstarting\n37\n") == {}
    assert blamed(query(ECC, 0) + "1, 200, 37, 4\n" + progress(3)) == {}


@pytest.mark.parametrize("form", [nodes_described, nodes_as_json, nodes_as_yaml])
def test_a_node_that_offers_fewer_gpus_than_it_has(form):
    (finding,) = cudawhy.explain(form([8, 7, 8])).findings
    assert (finding.cause, finding.host) == ("gpu-not-detected", "gpu-01")
    assert "counts 8 GPUs, and offers 7" in finding.summary
    assert finding.fix[0].command.endswith("spec.nodeName=gpu-01")
    assert cudawhy.explain(form([8, 8])).exit_code == 0
    many = [{150: 7, 151: 0, 180: 7}.get(number, 8) for number in range(200)]
    assert blamed(form(many)) == dict.fromkeys(("gpu-150", "gpu-151", "gpu-180"), "gpu-not-detected")


def test_a_query_that_is_run_again_and_again():
    """Its header is the longest line, as a wrapped one would be."""
    assert blamed(query(ECC, 0) * 3 + query(ECC, 0, 0, 5)) == {"0": MEMORY}


def test_nodes_as_json_on_one_line():
    assert blamed(json.dumps(json.loads(nodes_as_json([8, 7]))) + "\n") == {"gpu-01": "gpu-not-detected"}

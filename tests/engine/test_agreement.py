"""Given the same card, driver and torch, `explain`, `check` and `compat` give the same answer."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import cudawhy
from cudawhy.commands.check.facts import checkup_of
from cudawhy.model.machine import Machine, Module, Request
from cudawhy.tables.builds import builds
from cudawhy.tables.rows import dotted
from cudawhy.tables.typical_cards import TYPICAL_CARDS

CARDS = [names[0] for names in TYPICAL_CARDS.values()]
BUILDS = {str(build): dotted(build.cuda) for build in builds() if build.system == "linux"} | {"2.4.0+cpu": "None"}
DRIVERS = ["390.157", "418.96", "450.51", "470.82", "525.147", "535.104", "570.86", "580.95", "595.45"]
NO_GPU = "RuntimeError: No CUDA GPUs are available\n"


def causes(answer):
    return [finding.cause for finding in answer.findings]


@settings(max_examples=400)
@given(st.sampled_from(CARDS), st.sampled_from(DRIVERS), st.sampled_from(sorted(BUILDS)))
@example("Tesla K80", "535.104", "1.13.1+cu117")
def test_the_three_commands_agree(gpu, driver, torch):
    facts = {"gpu": gpu, "driver": driver, "torch": torch}
    asked = cudawhy.compat(**facts, os="linux")
    checked = checkup_of(
        Machine(Request((gpu,), driver), modules=(Module("torch", "/srv/torch", torch, BUILDS[torch]),))
    )
    explained = cudawhy.explain("The job was submitted.\n", **facts)
    assert causes(checked)[:1] == causes(explained)[:1] == causes(asked)[:1]
    assert checked.works == asked.works
    if asked.findings:
        assert checked.summary == explained.findings[0].summary == asked.summary
    if asked.findings and "+cpu" not in torch:  # a CPU build has another error
        assert causes(cudawhy.explain(NO_GPU, **facts))[0] in causes(asked)


@pytest.mark.parametrize(
    ("log", "flags"),
    [
        (NO_GPU, {"gpu": "K80", "driver": "535"}),
        (f"GPU 0: Tesla K80\nNvidia driver version: 535.104.05\n{NO_GPU}", {}),
    ],
)
def test_a_card_that_the_driver_has_dropped_explains_why_no_gpu_is_seen(log, flags):
    (finding,) = cudawhy.explain(log, **flags).findings
    assert (finding.cause, finding.confidence) == ("gpu-too-old", "certain")
    assert finding.fix[0].command == "sudo apt install nvidia-driver-470"
    assert finding.fix[0].needs_root


def test_a_driver_that_lists_the_card_outranks_the_table():
    assert not cudawhy.explain("GPU 0: Tesla K80\nNvidia driver version: 535.104.05\n").findings


@pytest.mark.parametrize(
    ("error", "causes_in_order"),
    [
        ("RuntimeError: CUDA error: unspecified launch failure", ["gpu-fell-off-bus"]),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", ["gpu-fell-off-bus"]),
        ("RuntimeError: No CUDA GPUs are available", ["gpu-fell-off-bus"]),
        ("========= Invalid __global__ read of size 4 bytes", ["kernel-memory-fault", "gpu-fell-off-bus"]),
        ("OSError: CUDA_HOME environment variable is not set.", ["toolkit-missing", "gpu-fell-off-bus"]),
    ],
)
def test_a_lost_gpu_explains_the_same_errors_of_one_process_and_of_a_rank(error, causes_in_order):
    kernel = "[812.1] NVRM: Xid (PCI:0000:3b:00): 79, pid=812, GPU has fallen off the bus.\n"
    assert causes(cudawhy.explain(f"{error}\n", kernel)) == causes_in_order
    ranks = f"[rank0]: step 1 loss=0.9\n[rank1]: step 1 loss=0.9\n[rank1]: {error}\n"
    incident = cudawhy.explain(ranks, kernel)
    assert isinstance(incident, cudawhy.Incident) and causes(incident)[0] == causes_in_order[0]

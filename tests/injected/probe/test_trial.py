"""The trial, with the real CPU torch doing the sums of a GPU that misbehaves on request."""

import os
import sys

import pytest

import cudawhy
from tests.support.machines import address, is_clear, library, needs_gcc, only, outcome, proof
from tests.support.real_tools import needs

pytestmark = [needs_gcc, needs("torch")]


@pytest.fixture
def node(machine):
    return machine.with_gpus(3).with_a_torch_that_computes()


def shown_to_the_trial(node):
    log = node.folder / "imports"
    return log.read_text().split() if log.exists() else []


def test_healthy_gpus_share_one_process(node):
    result = node.check(trial=True)
    assert is_clear(result)
    assert (result.summary, shown_to_the_trial(node)) == ("torch 2.8.0+cu128 runs on this machine", ["0,1,2"])
    assert result.stack[-1].text.endswith("right on 3 GPUs")


def test_no_trial_never_imports_torch(node):
    done = node.cli("check", "--python", node.python, "--no-trial")
    assert (done.returncode, shown_to_the_trial(node)) == (0, [])
    assert "no trial was run" in done.stdout


def test_busy_and_exclusive_gpus_are_not_even_shown_to_it(node):
    result = node.check(trial=True, CUDA_VISIBLE_DEVICES="2,GPU-1111,0", FAKE2_PROCESSES=1, FAKE0_MODE=3)
    assert is_clear(result, "No trial on cuda:0: it is busy", "No trial on cuda:2: it is in exclusive mode")
    assert shown_to_the_trial(node) == ["GPU-1111"]


@pytest.mark.parametrize(
    "state", [{"FAKE_LOAD": 90}, {"FAKE_FREE_MB": 300}, {"FAKE_MIG": 2, "FAKE_PROCESSES": 1}], ids=str
)
def test_a_busy_gpu_whose_processes_cannot_be_seen(node, state):
    assert is_clear(node.check(trial=True, **state), "No trial on cuda:0, cuda:1, cuda:2")
    assert shown_to_the_trial(node) == []


@pytest.mark.parametrize(
    ("fault", "step", "expected", "words"),
    [
        ("wrong", 1, ("gpu-memory-failure", "likely"), "kernel: differs from the CPU's result"),
        ("nan", 3, ("gpu-memory-failure", "likely"), "convolution: differs from the CPU's result by nan"),
        ("crash", 2, ("driver-state-broken", "likely"), "matrix product: crashed with SIGSEGV"),
        ("raise", 1, ("gpu-memory-failure", "certain"), "uncorrectable ECC error"),
    ],
)
def test_one_gpu_fails_and_the_next_is_still_tried(node, fault, step, expected, words):
    error = "CUDA error: uncorrectable ECC error encountered"
    result = node.check(trial=True, FAKE1_TRIAL=fault, FAKE_STEP=step, FAKE_ERROR=error)
    assert (outcome(result), only(result).gpu) == (expected, address(1))
    assert words in proof(only(result))
    assert (shown_to_the_trial(node), os.listdir(node.project)) == (["0,1,2", "2"], [])


@pytest.mark.parametrize(
    ("error", "step", "cause"),
    [
        ("GET was unable to find an engine to execute this computation", 3, "library-conflict"),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", 2, "library-conflict"),
        ("CUDA error: out of memory", 1, "driver-state-broken"),
    ],
)
def test_an_error_that_hints_at_memory_is_no_excuse_on_an_empty_gpu(node, error, step, cause):
    state = {"trial": True, "CUDA_VISIBLE_DEVICES": "0", "FAKE_TRIAL": "raise", "FAKE_STEP": step, "FAKE_ERROR": error}
    assert only(node.check(**state)).cause == cause
    if step == 1:
        assert is_clear(node.check(**state, FAKE_FREE_MB=1200), "its memory is full")


def test_a_hang_is_cut_off(node):
    result = node.check(trial=True, timeout=5, FAKE1_TRIAL="hang")
    assert (only(result).summary, only(result).gpu) == ("cuda:1 hangs in the trial's kernel", address(1))


def test_an_import_that_fails(node):
    assert outcome(node.check(trial=True, FAKE_TRIAL="crash at import")) == ("library-conflict", "likely")
    result = node.check(trial=True, FAKE_TRIAL="raise at import", FAKE_ERROR="No module named 'sympy'")
    assert (result.findings, result.works) == ((), False)
    assert result.unexplained[0].text == "import torch: ImportError: No module named 'sympy'"


def test_a_failure_that_was_foretold_is_evidence(node):
    error = "CUDA error: no kernel image is available for execution on the device"
    finding = only(
        node.check(trial=True, FAKE_ARCH=61, FAKE_COUNT=1, FAKE_TRIAL="raise", FAKE_ERROR=error, SLURM_JOB_ID=1)
    )
    assert finding.cause == "gpu-too-old" and error in proof(finding)


def test_a_passed_trial_outweighs_a_suspicion(node):
    stranger = library(node.folder / "libcublas.so.12.1.3.1", ["cublasCreate_v2", "more"], soname="libcublas.so.12")
    assert outcome(node.check(LD_PRELOAD=stranger)) == ("library-conflict", "likely")
    assert is_clear(node.check(trial=True, LD_PRELOAD=stranger), "The trial passes, though LD_PRELOAD")


@pytest.mark.gpu
def test_on_a_real_gpu():
    python = os.environ.get("CUDAWHY_CUDA_PYTHON", sys.executable)
    if not (os.path.exists("/proc/driver/nvidia/version") or os.path.exists("/dev/dxg")):
        pytest.skip("there is no NVIDIA GPU")
    result = cudawhy.check(python)
    assert result.works, result
    assert result.stack[-1].name == "trial"

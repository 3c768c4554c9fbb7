import pytest

import cudawhy
from tests.support.samples import ASSERTED, LABEL, LIB, advice, best, causes, notebook, stream, traceback, verdict

LOOKUP = (
    "Indexing.cu:1308: indexSelectLargeIndex: block: [4,0,0], thread: [1,0,0] Assertion `srcIndex < "
    "srcSelectDimSize` failed.\n"
)
GATHER = (
    "ScatterGatherKernel.cu:365: operator(): block: [0,0,0], thread: [1,0,0] Assertion `idx_dim >= 0 && idx_dim < "
    'index_size && "index out of bounds"` failed.\n'
)
EMBEDDING = (f"{LIB}/torch/nn/functional.py", "embedding", "return torch.embedding(weight, input, padding_idx)")
REFUSED = (
    "RuntimeError: CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm( handle, opa, opb, m, n, k)`\n"
)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (LABEL + traceback(ASSERTED), "label-out-of-range certain"),
        (LOOKUP + traceback(ASSERTED, EMBEDDING), "embedding-index-out-of-range certain"),
        (LOOKUP + traceback(ASSERTED, ("net.py", "forward", "y = x.index_select(0, i)")), "index-out-of-bounds likely"),
        (LOOKUP, "embedding-index-out-of-range likely"),
        (GATHER + traceback(ASSERTED), "index-out-of-bounds certain"),
        (GATHER + traceback(ASSERTED, ("net.py", "encode", "F.one_hot(y, 5)")), "label-out-of-range likely"),
        (traceback(ASSERTED, EMBEDDING), "embedding-index-out-of-range likely"),
        (traceback(ASSERTED, ("gen.py", "pick", "torch.multinomial(p, 1)")), "invalid-probability likely"),
    ],
)
def test_the_assertion_and_the_frames_name_the_operation(log, expected):
    assert verdict(log) == expected


def test_a_bare_assertion_lists_the_candidates_and_how_to_tell():
    findings = cudawhy.explain(ASSERTED).findings
    assert [f.cause for f in findings] == ["label-out-of-range", "embedding-index-out-of-range", "index-out-of-bounds"]
    assert {f.confidence for f in findings} == {"possible"}
    assert "CUDA_LAUNCH_BLOCKING=1" in findings[0].next
    assert "Restart the process" in advice(findings[0])
    assert "does nothing for a prebuilt wheel" in advice(findings[0])


def test_an_assertion_printed_after_the_traceback_still_outranks_cublas():
    log = (
        traceback("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        + LABEL * 32
    )
    (finding,) = cudawhy.explain(log).findings
    proof, consequence = finding.evidence
    assert (proof.line, proof.repeats, proof.text) == (5, 31, LABEL.strip())
    assert "Memory is not the problem" in consequence.remark
    assert finding.location == cudawhy.Location("train.py", 30)


def test_the_same_check_on_the_cpu_needs_no_restart():
    assert "Restart" not in advice(best("RuntimeError: all elements of input should be between 0 and 1"))


@pytest.mark.parametrize(
    ("facts", "first"),
    [
        ("PyTorch version: 1.8.1+cu111", "shape-mismatch"),
        ("PyTorch version: 1.13.1+cu117\nCUDA runtime version: 11.2.152", "library-conflict"),
        ("PyTorch version: 2.3.0+cu121\nLD_LIBRARY_PATH=/usr/local/cuda-12.0/lib64", "library-conflict"),
        ("m 70000 n 65536 k 64", "tensor-too-large"),
        ("CUDA_R_16BF\nGPU 0: Tesla V100-SXM2-32GB", "feature-needs-newer-gpu"),
    ],
)
def test_a_refused_product_is_ranked_by_the_versions(facts, first):
    assert verdict(REFUSED + facts) == f"{first} likely"


def test_a_refused_product_alone_stays_open():
    assert set(causes(REFUSED)) == {"library-conflict", "shape-mismatch", "tensor-too-large"}
    assert best(REFUSED).confidence == "possible"


def test_source_lines_around_a_frame_are_no_errors():
    log = (
        f"File {LIB}/torch/cuda/__init__.py:284, in _lazy_init()\n"
        "    279     raise RuntimeError(\n"
        '    280         "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "\n'
        "    282     )\n"
        '--> 284     raise AssertionError("Torch not compiled with CUDA enabled")\n\n'
        "AssertionError: Torch not compiled with CUDA enabled\n"
    )
    assert causes(log) == ["cpu-only-build"]


def test_an_error_named_in_advice_is_no_error():
    assert causes("If you get `CUDA error: invalid device function` errors, check your paths") == []


@pytest.mark.parametrize(
    "line",
    ["RuntimeError: CUDA error: the flux capacitor stalled", "ValueError: this kernel cannot use a GPU in mode 7"],
)
def test_an_unknown_gpu_error_is_unexplained(line):
    diagnosis = cudawhy.explain(traceback(line))
    assert (diagnosis.findings, [item.text for item in diagnosis.unexplained], diagnosis.exit_code) == ((), [line], 1)


def test_an_exception_that_is_raised_again_by_its_name_is_no_source_code():
    error = "RuntimeError: source tensor shape must match self tensor shape"
    assert verdict(traceback(error, ("train.py", "step", "raise error"))) == "shape-mismatch likely"


def test_the_guards_own_frames_are_not_the_users():
    frames = [
        ("train.py", "step", "model(ids)"),
        (f"{LIB}/torch/nn/functional.py", "embedding", "torch.embedding(w, ids)"),
    ]
    frames += [("/src/cudawhy/injected/guard/guarding.py", "_before", "raise refusal")]
    finding = best(traceback("IndexError: index out of range in self", *frames))
    assert (finding.location.file, finding.confidence.value) == ("train.py", "certain")


def test_an_assertion_points_to_the_guard():
    assert best(LABEL + traceback(ASSERTED)).next == "`cudawhy run train.py` stops at the line, and shows the label."
    assert best(traceback(ASSERTED)).next.startswith(
        "`cudawhy run train.py` stops at the line, and shows the value. Or "
    )
    assert "cudawhy run -- YOUR_LAUNCH_COMMAND" in best(f"[rank3]: {LABEL}").next
    assert "with cudawhy.guard():" in best(notebook(("fit()", [stream(LABEL)]))).next


def test_index_add_is_not_taken_for_an_embedding():
    error = traceback("IndexError: index out of range in self", ("net.py", "pool", "out.index_add_(0, rows, x)"))
    assert verdict(error) == "index-out-of-bounds likely"

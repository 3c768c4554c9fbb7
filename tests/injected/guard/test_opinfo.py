"""torch's own samples for its operators: no false alarm, and no changed result, guarded or rehearsed."""

import copy

import pytest
from hypothesis import settings

from tests.support.guarding import REAL_PLACES, torch

import cudawhy
from cudawhy.injected.guard.checks import CHECKS
from cudawhy.injected.guard.guarding import Guard
from cudawhy.injected.guard.tensors import tensors_in

pytest.importorskip("expecttest", reason="torch's samples need expecttest: see the real-tools extra")
from torch.testing._internal.common_methods_invocations import op_db

settings.load_profile("seeded")  # that import has loaded torch's own, for every test
pytestmark = pytest.mark.filterwarnings("ignore")
WORDS = "nll_loss cross_entropy margin_loss one_hot embedding __getitem__ index_ gather scatter take put multinomial"
WORDS += " bernoulli max_unpool"
GUARDED = [
    op
    for op in op_db
    if any(word in op.name for word in WORDS.split()) and not op.name.startswith(("_unsafe", "torch.ops", "jiterator"))
]


def dtypes_of(op, device, wanted=(torch.float32, torch.bfloat16, torch.int64, torch.bool)):
    return [dtype for dtype in wanted if dtype in op.supported_dtypes(device)]


def has_a_derivative(op, sample):
    return not (op.name == "scatter" and sample.kwargs) and not sample.kwargs.get("sparse")


def results(function, sample, differentiate):
    given, args, kwargs = copy.deepcopy((sample.input, sample.args, sample.kwargs))
    torch.manual_seed(0)
    if differentiate:
        given.requires_grad_()
    result = function(given, *args, **kwargs)
    if differentiate and result.requires_grad:
        return result, torch.autograd.grad(result.sum(), given, allow_unused=True)
    return result


@pytest.mark.parametrize("device", REAL_PLACES)
def test_the_samples_of_guarded_operators_give_the_same_results_and_gradients(device, monkeypatch, request):
    if device == "cuda":  # its atomic adds differ from run to run
        torch.use_deterministic_algorithms(True, warn_only=True)
        request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    cases = []
    for op in GUARDED:
        for dtype in dtypes_of(op, device):
            for sample in op.sample_inputs(device, dtype):
                differentiate = dtype == torch.float32 and op.supports_autograd and has_a_derivative(op, sample)
                cases += [(op, op.op, sample, differentiate)]
                cases += [(op, op.inplace_variant, sample, False)] * bool(
                    op.inplace_variant and not sample.broadcasts_input
                )
    expected = [results(*case[1:]) for case in cases]
    checked, judge = set(), Guard._refusal
    monkeypatch.setattr(Guard, "_refusal", lambda *args: checked.add(args[1].name) or judge(*args))
    monkeypatch.setattr("cudawhy.injected.guard.replay._LARGEST_REPLAY", -1)
    with cudawhy.guard() as guard:
        got = [results(*case[1:]) for case in cases]
    for case, one, other in zip(cases, got, expected, strict=True):
        close = {"rtol": 0, "atol": 0} if device == "cpu" else {}
        torch.testing.assert_close(one, other, equal_nan=True, msg=f"{case[0].name}: {case[2]}", **close)
    assert guard.diagnosis.notes == (f"The guard checked {guard.diagnosis.notes[0].split()[3]} calls.",)
    # torch has no samples for the first two, and reaches the last only through index_put_.
    assert set(CHECKS) - checked == {"poisson", "bernoulli_", "_index_put_impl_"}
    assert len(cases) > 3000


@pytest.mark.parametrize("op", [op for op in GUARDED if op.error_inputs_func], ids=lambda op: op.full_name)
def test_the_error_samples_raise_what_torch_expects(op):
    errors = list(op.error_inputs("cpu"))
    with cudawhy.guard() as guard:
        for error in errors:
            sample = error.sample_input
            with pytest.raises(error.error_type, match=error.error_regex or None):
                op(sample.input, *sample.args, **sample.kwargs)
    assert not any("fault in the guard" in note for note in guard.diagnosis.notes)


def test_the_cuda_samples_of_every_operator_pass_a_rehearsal_and_stay_on_the_gpu():
    """All of them are valid on a real GPU, so any complaint about devices is a false alarm."""
    wrong, count = {}, 0
    for op in (op for op in op_db if "jiterator" not in op.name):  # which compiles CUDA source
        for dtype in dtypes_of(op, "cpu")[:1]:
            with cudawhy.guard(rehearse=True):
                try:
                    for _, sample in zip(range(12), op.sample_inputs("cuda:0", dtype), strict=False):
                        result = op(sample.input, *sample.args, **sample.kwargs)
                        on_gpu = (
                            any(one.is_cuda for one in tensors_in([sample.input])) and "device" not in sample.kwargs
                        )
                        if on_gpu and not all(one.is_cuda for one in tensors_in([result])):
                            wrong[op.full_name] = "a result is on the CPU"
                        count += 1
                except Exception as error:
                    if "not implemented on the CPU" not in str(error):
                        wrong[op.full_name] = repr(error)[:150]
    assert not wrong, "\n".join(map(str, wrong.items()))
    assert count > 4000

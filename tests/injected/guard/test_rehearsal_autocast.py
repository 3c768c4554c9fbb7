"""A rehearsal's autocast, held against torch's header and against torch's own CUDA autocast on fake tensors."""

import re
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.guarding import GPU_PLACES, guard_for, torch

import cudawhy
from cudawhy.injected.guard.rehearsal import autocasting
from cudawhy.injected.guard.rehearsal.names import names
from cudawhy.injected.guard.tensors import tensors_in

pytest.importorskip("expecttest", reason="torch's samples need expecttest: see the real-tools extra")
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

settings.load_profile("seeded")  # that import has loaded torch's own, for every test
pytestmark = pytest.mark.filterwarnings("ignore")
F = torch.nn.functional
# A fake tensor skips the real kernel: the converted calls within it, its check of dtypes, or its saved statistics.
UNLIKE_THEIR_FAKES = names("""
    stft ldexp matrix_exp torch.ops.aten._safe_softmax.default mvlgamma pinverse linalg.pinv normal
    heaviside _softmax_backward_data index_copy index_add index_reduce put nn.functional.embedding_bag grid_sampler_3d
    linalg.cross native_group_norm native_batch_norm _native_batch_norm_legit
""")


def test_the_lists_are_those_of_torchs_header():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text().replace("\\\n", "")

    def listed(macro):
        body = re.search(rf"#define AT_FORALL_{macro}\(_\)(.*)", header)[1]
        return {name.replace(", ", ".") for name in re.findall(r" _\(([\w, ]+)\)", body)} | set(
            re.findall(r'"(.+?)"', body)
        )

    assert listed("LOWER_PRECISION_FP") == autocasting.TO_HALF
    assert listed("FP32") == autocasting.TO_FLOAT
    assert listed("FP32_SET_OPT_DTYPE") | listed("DIFFERENT_REDISPATCH_SIGNATURE") == autocasting.TO_FLOAT_UNLESS_TOLD
    assert listed("PROMOTE") == autocasting.TO_WIDEST


def dtypes(op, arguments, half):
    """Not by torch.autocast, which switches itself off where there is no GPU."""
    given, args, kwargs = arguments
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", half)
    try:
        return [tensor.dtype for tensor in tensors_in([op(given, *args, **kwargs)])]
    except Exception as error:
        return error
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", torch.float16)


def with_dtypes(sample, first, others):
    def converter(dtype):
        return lambda tensor: tensor.to(dtype) if tensor.dtype == torch.float32 else tensor

    rest = tree_map_only(torch.Tensor, converter(others), (sample.args, sample.kwargs))
    return tree_map_only(torch.Tensor, converter(first), sample.input), *rest


def test_every_operator_gives_the_dtypes_that_cudas_autocast_gives():
    half, full = torch.bfloat16, torch.float32
    cases = [
        (op, with_dtypes(sample, *mixture))
        for op in op_db
        if full in op.supported_dtypes("cpu") and "jiterator" not in op.name and op.name not in UNLIKE_THEIR_FAKES
        for _, sample in zip(range(2), op.sample_inputs("cpu", full), strict=False)
        for mixture in ((half, half), (half, full), (full, full))
    ]

    def fake(tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")

    with FakeTensorMode():
        expected = [dtypes(op, tree_map_only(torch.Tensor, fake, arguments), half) for op, arguments in cases]
    wrong, compared = {}, 0
    with cudawhy.guard(rehearse=True):
        for (op, arguments), wanted in zip(cases, expected, strict=True):
            if isinstance(wanted, list):
                got = dtypes(op, tree_map_only(torch.Tensor, lambda tensor: tensor.cuda(), arguments), half)
                compared += 1
                if got != wanted and (isinstance(got, list) or half in op.supported_dtypes("cuda")):
                    wrong[op.full_name] = [one.dtype for one in tensors_in(arguments)][:3], wanted, str(got)[:100]
    assert not wrong, "\n".join(map(str, wrong.items()))
    assert compared > 3000


def test_what_only_cuda_computes_in_half_precision_passes():
    wrong, count = {}, 0
    with cudawhy.guard(rehearse=True):
        for op in (op for op in op_db if "jiterator" not in op.name and torch.float32 in op.supported_dtypes("cpu")):
            only_cuda = set(op.supported_dtypes("cuda")) - set(op.supported_dtypes("cpu"))
            for dtype in only_cuda & {torch.float16, torch.bfloat16}:
                for _, sample in zip(range(4), op.sample_inputs("cuda:0", dtype), strict=False):
                    count += 1
                    try:
                        op(sample.input, *sample.args, **sample.kwargs)
                    except RuntimeError as error:
                        wrong[op.full_name] = str(error)[:100]
    assert not wrong, "\n".join(map(str, wrong.items()))
    assert count > 50


@pytest.mark.parametrize("place", GPU_PLACES)
def test_keywords_inner_calls_and_cpu_tensors(place):
    with guard_for(place), torch.autocast("cuda", torch.bfloat16):
        x = torch.ones(2, 8, device="cuda", dtype=torch.bfloat16)
        full = x.float()
        assert torch.nn.LayerNorm(8).to(x)(x).dtype == torch.float32
        assert F.group_norm(input=x, num_groups=2, bias=x[0], weight=x[0]).dtype == torch.float32
        assert torch.mv(input=full, vec=x[0]).dtype == torch.bfloat16
        assert x.softmax(0, torch.bfloat16).dtype == x.sum(dtype=torch.bfloat16).dtype == torch.bfloat16
        assert F.cross_entropy(x, torch.tensor([0, 1], device="cuda")).dtype == torch.float32
        assert (full.cpu() @ full.cpu().T).dtype == torch.float32
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu"):
            assert ((full @ full.T).dtype, (full.cpu() @ full.cpu().T).dtype) == (torch.float32, torch.bfloat16)
        with pytest.raises(RuntimeError, match="Unexpected floating ScalarType"):
            torch.dot(x[0].half(), x[0].half())


@pytest.mark.parametrize("place", GPU_PLACES)
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_with_out_dtype(name, place):
    product, shape = getattr(torch, name), (1, 3, 3) if name.startswith("b") else (3, 3)
    with guard_for(place):
        x = torch.full(shape, 129.0, device="cuda", dtype=torch.bfloat16)
        out = torch.ones(shape, device="cuda")
        added, scales = ([out], {"beta": 2}) if "add" in name else ([], {})
        exact = 3 * 129**2 + 2 * len(added)  # which bfloat16 cannot hold
        result = product(*added, x, x, out_dtype=torch.float32, **scales)
        assert (result.is_cuda, result.dtype, result.unique().tolist()) == (True, torch.float32, [exact])
        assert product(*added, x, x, out_dtype=torch.float32, out=out, **scales) is out
        assert out.unique().tolist() == [exact]
        with pytest.raises(RuntimeError, match="out_dtype must be the same"):
            product(*[x] * len(added), x, x, out_dtype=torch.float16)
        with pytest.raises(NotImplementedError):
            product(*[x.cpu()] * (len(added) + 2), out_dtype=torch.float32)

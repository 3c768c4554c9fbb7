"""Failed products and convolutions, and those that are too large."""

import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.guarding import GPU_PLACES, PLACES, REAL_PLACES, stopped, told, torch

import cudawhy
from cudawhy.injected.guard.records import Recorder
from cudawhy.injected.guard.session import Session
from cudawhy.model.observations import Failure
from cudawhy.render.repro_script import script

nn, F = torch.nn, torch.nn.functional


class Net(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.stages = nn.Sequential(nn.Identity(), head)

    def forward(self, x):
        return self.stages(x)


def through(layer, shape, dtype=torch.float32):
    def program(device):
        model = Net(layer).to(device)
        model(torch.ones(shape, dtype=dtype, device=device))

    return program


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("layer", "shape", "phrase", "repair"),
    [
        (
            "Linear(512, 10)",
            (32, 512, 1, 1),
            "[32, 512, 1, 1] into model.stages[1] = Linear(512, 10) needs a flatten",
            "x = torch.flatten(x, 1)",
        ),
        ("Linear(1, 2)", (24,), "lacks its dimension of features", "x = x.unsqueeze(1)"),
        ("Conv2d(3, 4, 1)", (2, 8, 8), "If 2 is the batch", None),
        ("Linear(8, 2)", (24,), "the batch dimension was flattened too", None),
        ("Linear(8, 2)", (4, 8, 3, 3), "needs pooling", "x = x.mean(dim=(2, 3))"),
        ("Linear(8, 2)", (4, 8, 5), "reads the last dimension", "x = x.transpose(-1, -2)"),
        ("Linear(8, 2)", (4, 2, 3, 3), "needs a flatten, and then 18 inputs", None),
        ("Linear(8, 2)", (4, 9), "takes 8 features, and gets 9", None),
        ("Conv2d(3, 4, 1)", (2, 8, 8, 3), "has its channels last", "x = x.movedim(-1, 1)"),
        ("Conv1d(3, 4, 1)", (2, 8, 3), "has its channels last", "x = x.movedim(-1, 1)"),
        ("Conv2d(1, 4, 1)", (16, 8, 8), "lacks its channel dimension", "x = x.unsqueeze(1)"),
        ("Conv2d(3, 4, 1)", (2, 1, 3, 8, 8), "too many dimensions", "x = x.squeeze(1)"),
        ("Conv2d(3, 4, 1)", (2, 4, 8, 8), "RGBA", None),
        ("ConvTranspose2d(3, 4, 1)", (2, 5, 8, 8), "takes 3 channels, and gets 5", None),
        ("Conv2d(3, 4, 5)", (2, 3, 2, 2), "smaller than the kernel, [5, 5]", None),
    ],
)
def test_a_layer_is_named_with_its_shapes_and_the_repair(layer, shape, phrase, repair, place):
    made = eval(f"nn.{layer}")
    _, finding = stopped(place, through(made, shape))
    assert (finding.cause.value, finding.confidence.value) == ("shape-mismatch", "certain")
    assert phrase in told(finding)
    assert f"input {list(shape)} float32 on {'cpu' if place == 'cpu' else 'cuda:0'}; weight [" in told(finding)
    assert finding.evidence[0].text == "return self.stages(x)"
    if repair:
        assert finding.fix[0].command == repair
        names = {"x": torch.ones(shape), "torch": torch}
        exec(repair, names)
        assert eval(f"nn.{layer}")(names["x"]).numel()


def test_a_subclass_may_fail_for_reasons_of_its_own():
    class Head(nn.Linear):
        def forward(self, input):
            raise RuntimeError("the features are NaN")

    with pytest.raises(RuntimeError), cudawhy.guard() as guard:
        Head(4, 2)(torch.ones(3, 5))
    assert guard.diagnosis.findings == ()


def test_a_wrong_dtype_names_both():
    _, finding = stopped("cpu", through(nn.Linear(3, 2), (1, 3), torch.float64))
    assert finding.summary == "input is float64, and the weights of model.stages[1] float32"
    assert finding.fix[0].command == "x = x.to(torch.float32)"


@pytest.mark.parametrize("place", GPU_PLACES)
def test_what_was_left_on_the_cpu_is_named(place):
    def input_left(device):
        model = Net(nn.Linear(3, 2)).to(device)
        model(torch.ones(1, 3))

    def model_left(device):
        model = Net(nn.Conv1d(3, 2, 1))
        model(torch.ones(1, 3, 1, device=device))

    assert stopped(place, input_left)[1].summary == "input is on cpu, and the weights of model.stages[1] on cuda:0"
    assert stopped(place, model_left)[1].fix[0].command == 'model.to("cuda:0")'


def products(device):
    query, keys = torch.ones(2, 5, 4, device=device), {"k": torch.ones(2, 7, 4, device=device)}
    other, matrix = torch.ones(3, 4, 1, device=device), torch.ones(4, 9, device=device)
    return {
        "Transpose keys['k']": lambda: (query @ keys["k"]) * 2,
        "different batch sizes": lambda: torch.bmm(query, other),
        "mm takes 2 and 2 dimensions": lambda: query.mm(matrix),
        "Transpose matrix.T": lambda: torch.matmul(query, matrix.T),
        "4 columns meet 9 rows": lambda: F.linear(query, matrix),
        "query [2, 5, 4] float32": lambda: query.relu() @ matrix.exp().T,
    }


@pytest.mark.parametrize("phrase", list(products("cpu")))
def test_a_product_is_read_from_its_line(phrase):
    _, finding = stopped("cpu", lambda device: products(device)[phrase]())
    assert finding.cause.value == "shape-mismatch"
    assert phrase in told(finding).replace('"', "'")


def test_a_vague_cublas_error_is_decided_by_the_operands(monkeypatch):
    def as_cublas(*args):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasSgemm( handle, opa, opb)`")

    def failing(shape):
        def program(device):
            with monkeypatch.context() as patch:
                patch.setattr(F, "linear", as_cublas)
                nn.Linear(4, 2)(torch.ones(1).expand(shape))

        return stopped("cpu", program)[1]

    as_cublas.__code__ = as_cublas.__code__.replace(co_filename=F.__file__)  # a kernel has no frame of the user's
    assert failing((3, 5)).cause.value == "shape-mismatch"
    assert failing((3, 4)).confidence.value == "possible"
    large = failing((2**30, 4))
    assert (large.cause.value, large.confidence.value) == ("tensor-too-large", "likely")
    assert large.summary == "input [1073741824, 4] has 4,294,967,296 elements, which is past 2**31 - 1"


def test_a_rehearsal_refuses_a_dimension_that_cublas_cannot_count():
    def program(device):
        wide, tall = torch.ones(1, 1, device=device).expand(1, 2**31), torch.ones(1, 1, device=device).expand(2**31, 1)
        return wide @ tall

    _, finding = stopped("rehearsed", program)
    assert (finding.cause.value, finding.confidence.value) == ("tensor-too-large", "certain")
    assert "wide [1, 2147483648] has 2,147,483,648 elements" in finding.summary
    assert "--split-large" in finding.fix[0].text


@pytest.mark.parametrize(
    "program",
    [
        through(nn.Linear(8, 2), (4, 9)),
        through(nn.Conv2d(3, 4, 5, 2), (2, 1, 9, 9)),
        lambda device: products(device)["different batch sizes"](),
    ],
)
def test_the_script_for_a_bug_report_raises_the_same_error(program):
    guard = cudawhy.guard()
    with pytest.raises(RuntimeError) as first, guard:
        program("cpu")
    failure = next(one for one in guard._observations if isinstance(one, Failure))
    with pytest.raises(RuntimeError) as second:
        exec(script(failure, "2"), {})
    assert str(second.value) == str(first.value)


@pytest.fixture
def limited():
    """Runs a function with so small a limit that small operands count as large. Gives its result and the records."""

    def run(limit, function, **options):
        records = []
        session = Session(Recorder(records.append), limit=limit, **options)
        session.open()
        try:
            return function(), records
        finally:
            session.close()

    return run


def test_a_rehearsal_names_an_operand_with_too_many_elements_and_goes_on(limited):
    from cudawhy.collect.process.records import observation_of
    from cudawhy.model.diagnosis import Diagnosis
    from cudawhy.model.observations import Watched
    from cudawhy.rules.tensors.guarded.diagnose_run import diagnose_run

    result, records = limited(50, lambda: nn.Linear(9, 2).cuda()(torch.ones(9, 9).cuda()).shape, rehearse=True)
    diagnosis, incident = diagnose_run(Watched(list(map(observation_of, records))), Diagnosis())
    assert result == (9, 2)
    assert [(one.cause.value, one.confidence.value) for one in diagnosis.findings] == [("tensor-too-large", "possible")]
    assert "an operand of addmm, [9, 9], has 81 elements" in diagnosis.findings[0].summary
    assert "result = left @ right" in script(incident, "2")


def whole_numbers(shape, device, dtype=torch.float64):
    """Their sums are exact in any order, so the results must be equal to the bit."""
    return torch.randint(-3, 4, shape, device=device).to(dtype).requires_grad_()


def with_gradients(function, *operands):
    result = function(*operands)
    weights = torch.arange(result.numel(), device=result.device).view(result.shape) % 5 - 2
    return result, torch.autograd.grad((result * weights).sum(), operands)


def largest_operand(function, names):
    with torch.profiler.profile(record_shapes=True) as profile:
        result = function()
    leaves = [
        event for event in profile.events() if event.name in names and not any(map(holds(names), event.cpu_children))
    ]
    shapes = [shape for event in leaves for shape in event.input_shapes if shape]
    return result, max(torch.Size(shape).numel() for shape in shapes)


def holds(names):
    return lambda event: event.name in names or any(map(holds(names), event.cpu_children))


PRODUCTS = {
    "linear": (F.linear, (3, 5, 7), (6, 7), (6,)),
    "deep": (torch.mm, (2, 90), (90, 3)),
    "batched": (torch.matmul, (3, 2, 4, 5), (2, 5, 6)),
    "baddbmm": (lambda *operands: torch.baddbmm(*operands, beta=2, alpha=-3), (6,), (3, 4, 5), (3, 5, 6)),
    "in place": (lambda total, left, right: total.clone().addmm_(left, right), (7, 6), (7, 5), (5, 6)),
    "mv": (torch.mv, (9, 8), (8,)),
    "addmv": (torch.addmv, (9,), (9, 8), (8,)),
    "dot": (torch.dot, (99,), (99,)),
    "einsum": (lambda left, right: torch.einsum("bij,bkj->bki", left, right), (2, 5, 6), (2, 7, 6)),
}


@pytest.mark.parametrize("device", REAL_PLACES)
@pytest.mark.parametrize(("name", "limit"), list(itertools.product(PRODUCTS, [4, 29])))
def test_a_product_in_pieces_has_the_same_result_and_gradients(name, limit, device, limited):
    function, *shapes = PRODUCTS[name]
    operands = [whole_numbers(shape, device) for shape in shapes]
    names = {f"aten::{name}" for name in ("mm", "bmm", "addmm", "addmm_", "baddbmm", "mv", "addmv", "dot")}
    run = lambda: largest_operand(lambda: with_gradients(function, *operands), names)  # noqa: E731
    (got, largest), _ = limited(limit, run, split_large=True)
    torch.testing.assert_close(got, with_gradients(function, *operands), rtol=0, atol=0)
    assert largest <= limit


def test_half_precision_is_summed_in_single(limited):
    row = torch.ones(4096, dtype=torch.bfloat16)
    assert limited(3, lambda: row @ row, split_large=True)[0] == 4096


def test_autocast_does_not_reach_the_pieces(limited):
    matrix = torch.full((4, 4), 1.001)
    with torch.autocast("cpu"):
        assert torch.equal(limited(4, lambda: matrix.mv(matrix[0]), split_large=True)[0], matrix.mv(matrix[0]))


def test_shapes_that_do_not_fit_are_left_to_torch(limited):
    with pytest.raises(RuntimeError, match=r"cannot be multiplied \(9x9 and 8x9\)"):
        limited(4, lambda: torch.ones(9, 9) @ torch.ones(8, 9), split_large=True)


@pytest.mark.parametrize("device", REAL_PLACES)
def test_a_convolution_in_pieces_has_the_same_result_and_gradients(device, limited):
    @settings(max_examples=60)
    @given(st.data())
    def agrees(data):
        pick = lambda low, high: data.draw(st.integers(low, high))  # noqa: E731
        dims, groups, transposed = pick(1, 2), pick(1, 3), bool(pick(0, 1))
        each = lambda low, high: [pick(low, high) for _ in range(dims)]  # noqa: E731
        inward, outward, kernel = groups * pick(1, 2), groups * pick(1, 2), each(1, 3)
        stride, padding, dilation = each(1, 3), each(0, 2), each(1, 2)
        extra = [pick(0, step - 1) * transposed for step in stride]
        filters = (inward, outward // groups) if transposed else (outward, inward // groups)
        shapes = [(pick(1, 2), inward, *each(3, 6)), (*filters, *kernel), (outward,)]
        operands = [whole_numbers(shape, device) for shape in shapes]

        def run():
            geometry = (stride, padding, dilation, transposed, extra, groups)
            return with_gradients(lambda *tensors: torch.convolution(*tensors, *geometry), *operands)

        try:
            expected = run()
        except RuntimeError:  # the kernel is larger than the image
            assume(False)
        got, _ = limited(data.draw(st.sampled_from([2, 25])), run, split_large=True)
        torch.testing.assert_close(got, expected, rtol=0, atol=0)

    agrees()

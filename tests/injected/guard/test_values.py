"""What the guard says of a bad value, and the script that it writes for a bug report."""

import contextlib
import linecache
import math
import weakref

import pytest

from tests.support.guarding import GPU_PLACES, PLACES, device_for, guard_for, stopped, told, torch

import cudawhy
from cudawhy.collect.process.records import observation_of
from cudawhy.injected.guard import ATTACHED
from cudawhy.render.repro_script import script

nn, F = torch.nn, torch.nn.functional
NAN = math.nan
LABEL, ID, INDEX, CHANCE = (
    "label-out-of-range",
    "embedding-index-out-of-range",
    "index-out-of-bounds",
    "invalid-probability",
)
# `t` makes a tensor of the values, and `ones` one of the shape.
CASES = [
    (
        "F.cross_entropy(ones(4, 3), t([1, 2, 3, 3]))",
        LABEL,
        "label 3 is outside 0..2 (2 of 4 labels, first at position 2)",
        "they seem to start at 1",
    ),
    (
        "F.cross_entropy(ones(4, 3), t([0, 2, 3, 1]))",
        LABEL,
        "takes at least 4 classes, and there are 3",
        "give the last layer 4 outputs",
    ),
    (
        "F.cross_entropy(ones(1, 5, 2, 2), t([[[0, 255], [4, 255]]]))",
        LABEL,
        "first at position [0, 0, 1]",
        "ignore_index=255",
    ),
    ("F.cross_entropy(ones(3, 2), t([0, 255, 0]))", LABEL, "white in a mask", "labels // 255", "ignore_index=255"),
    ("F.cross_entropy(ones(3, 2), t([1, 255, 0]))", LABEL, "255 is the only bad value"),
    (
        "F.cross_entropy(ones(1, 3, 4), t([[0, 1, 3, 2]]))",
        LABEL,
        "position [0, 2]",
        "logits [1, 3, 4]",
        "movedim(-1, 1)",
    ),
    ("F.embedding(t(list(range(1, 9))), ones(8, 2))", ID, "start at 1"),
    ("t([-math.inf, 2.0]).multinomial(1)", CHANCE, "seem to be logits"),
    ("t([-1e-8, 0.5]).multinomial(1)", CHANCE, "a rounding error", "clamp(min=0)"),
    ("F.cross_entropy(ones(3, 5), t([0, -1, -100]))", LABEL, "(1 of 3 labels", "ignore_index=-1"),
    ("F.cross_entropy(ones(3, 5), t([0, -100, 255]), ignore_index=255)", LABEL, "labels[labels == -100] = 255"),
    ("F.cross_entropy(ones(3, 2), t([-1, 1, -1]))", LABEL, "(labels > 0).long()"),
    ("F.cross_entropy(ones(2, 1), t([0, 1]))", LABEL, "just one column", "BCEWithLogitsLoss"),
    ("F.nll_loss(ones(2, 3), t([-4, -2]))", LABEL, "label -4 is outside 0..2", "Number the classes from 0 to 2"),
    ("F.multi_margin_loss(ones(2, 3), t([0, 9]))", LABEL, "label 9"),
    ("F.multilabel_margin_loss(ones(1, 3), t([[7, -1, 0]]))", LABEL, "label 7 is outside -1..2"),
    ("F.one_hot(t([1, 5]), 5)", LABEL, "num_classes=6", "start at 1"),
    ("F.one_hot(t([1, -1]))", LABEL, "label -1 is negative", "keep = labels != -1"),
    ("F.binary_cross_entropy(t([-2.5, 3.0]), ones(2))", LABEL, "input -2.5", "seem to be logits", "BCEWithLogitsLoss"),
    ("F.binary_cross_entropy(t([0.5, NAN]), ones(2))", LABEL, "input NaN", "1 of the inputs are NaN"),
    ("F.binary_cross_entropy(t([0.5, 1.0000002]), ones(2))", LABEL, "a rounding error", "clamp(0, 1)"),
    ("F.binary_cross_entropy(ones(2), t([0.0, 255.0]))", LABEL, "target 255", "target / 255"),
    ("F.binary_cross_entropy(ones(2), t([-1.0, 1.0]))", LABEL, "(target + 1) / 2"),
    ("F.embedding(t([[5, 2000]]), ones(2000, 2))", ID, "id 2000 is outside 0..1999", "resize_token_embeddings"),
    ("F.embedding(t([list(range(10))]), ones(8, 2))", ID, "a sequence of 10 is past the 8 that fit", "max_length=8"),
    ("F.embedding(t([list(range(2, 12))]), ones(10, 2))", ID, "a sequence of 10 is past the 8 that fit"),
    ("F.embedding(t([3, -100]), ones(8, 2))", ID, "these seem to be labels"),
    ("F.embedding(t([4, 1, 8]), ones(8, 2))", ID, "start at 1", "at least 9"),
    ("F.embedding(t([90, 0]), ones(8, 2), max_norm=1.0)", ID, "id 90", "at least 91"),
    ("F.embedding_bag(t([[1, 8]]), ones(8, 2))", ID, "id 8 is outside 0..7"),
    ("ones(3, 4)[:, t([0, 4])]", INDEX, "index 4 is outside -4..3", "indexing into dimension 1 of [3, 4]"),
    ("ones(3, 4)[t([True, False, True]), t([0, -5])]", INDEX, "index -5"),
    ("ones(3, 9).__setitem__(t([0, 8]), 2)", INDEX, "assignment into dimension 0", "would just fit dimension 1"),
    ("ones(2, 4).gather(1, t([[0], [-100]]))", INDEX, "-100 is the only bad value", "masked_fill"),
    ("ones(4).index_select(0, t([-2, 0]))", INDEX, "takes no negative index", "index % 4"),
    ("ones(4).scatter_add(0, t([1, 4]), ones(2))", INDEX, "start at 1"),
    ("ones(4).scatter_reduce(0, t([0, 7]), ones(2), 'amax')", INDEX, "a size of at least 8"),
    ("ones(4).scatter_(0, t([0, 7]), float('-inf'))", INDEX, "index 7"),
    ("ones(4).index_add(0, t([0, 1, 2, 3, 4]), ones(5))", INDEX, "they count 5 things, and the tensor has 4"),
    ("ones(4).index_copy_(0, t([9]), ones(1))", INDEX, "index 9"),
    ("ones(4).index_fill(0, t([9]), 1)", INDEX, "index 9"),
    ("ones(2, 2).take(t([4]))", INDEX, "index 4 is outside -4..3"),
    ("ones(2, 2).put_(t([4]), ones(1))", INDEX, "index 4"),
    ("ones(0, 2).index_select(0, t([0]))", INDEX, "the size is 0", "left the tensor empty"),
    ("ones(3).masked_scatter(t([True, True, False]), ones(1))", INDEX, "picks 2 places, and the source has only 1"),
    ("F.max_unpool1d(ones(1, 1, 2), t([[[0, 9]]]), 2)", INDEX, "index 9 is outside 0..3"),
    ("t([[0.5, NAN]]).multinomial(1)", CHANCE, "probability NaN", "temperature is 0"),
    ("t([[0.5, NAN]]).half().multinomial(1)", CHANCE, "float16 ends at 65,504"),
    ("t([-1.5, 2.0]).multinomial(2, True)", CHANCE, "seem to be logits", "softmax"),
    ("t([[1.0, 0], [0, 0]]).multinomial(1)", CHANCE, "sum to zero (1 of 2 rows, first at position 1)"),
    ("t([1.5]).bernoulli()", CHANCE, "probability 1.5", "sigmoid"),
    ("torch.poisson(t([-1.0]))", CHANCE, "rate -1"),
]


def program_of(source):
    def program(device):
        makers = {
            "t": lambda values: torch.tensor(values, device=device),
            "ones": lambda *shape: torch.ones(shape, device=device),
        }
        return eval(source, {**globals(), **makers})

    return program


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_the_value_and_its_pattern_are_named(case, place):
    source, cause, *phrases = case
    error, finding = stopped(place, program_of(source))
    assert (finding.cause.value, finding.confidence.value) == (cause, "certain")
    assert [phrase for phrase in phrases if phrase not in told(finding)] == [], told(finding)
    with pytest.raises(type(error)):
        program_of(source)("cpu")


@pytest.mark.parametrize("source", [case[0] for case in CASES])
def test_the_script_for_a_bug_report_fails_in_the_same_way(source):
    error, finding = stopped("cpu", program_of(source))
    text = script(observation_of(getattr(error, ATTACHED)), torch.__version__)
    assert "cudawhy" not in text
    assert len(text.splitlines()) < 16
    again, same = stopped("cpu", lambda device: exec(text, {}))
    assert (type(again), same.cause) == (type(error), finding.cause)
    if "mask" not in source:
        assert same.summary.partition("(")[0] == finding.summary.partition("(")[0]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 8)])
        self.classifier = nn.Linear(8, 8)

    def forward(self, x):
        return self.classifier(self.blocks[0](x))


@pytest.mark.parametrize("place", PLACES)
def test_the_answer_has_the_line_the_call_the_layer_and_the_history(place):
    def train(device):
        model, criterion = Net().to(device), nn.CrossEntropyLoss()
        for batch in [[1, 2], [3, 7], [5, 8]]:
            labels = torch.tensor(batch, device=device)
            criterion(model(torch.ones(2, 4, device=device)), labels).backward()

    error, finding = stopped(place, train)
    assert finding.summary == "label 8 is outside 0..7 (1 of 2 labels, first at position 1)"
    assert "criterion(model(" in linecache.getline(__file__, finding.location.line)
    assert finding.evidence[0].remark == "call 3; logits [2, 8] from model.classifier"
    assert finding.evidence[1].text == "labels seen so far run from 1 to 8: they seem to start at 1"
    assert finding.fix[0].text == "Subtract 1 from the labels, or give model.classifier 9 outputs."
    assert finding.summary in error.__notes__[0]
    assert cudawhy.explain(error).findings == (finding,)


def test_each_index_of_a_line_has_its_own_history():
    def train(device):
        for labels in [torch.ones(64).long(), torch.arange(64) % 10 + 1]:
            torch.ones(64, 10)[torch.arange(64), labels]

    assert "from 1 to 10: they seem to start at 1" in told(stopped("cpu", train)[1])


def test_a_layer_may_be_sized_by_numpy_or_by_a_tensor():
    def train(device):
        ids = torch.tensor([1, 2, 5])
        table = nn.Embedding(ids.numpy().max(), ids.max())
        table(ids)

    assert "table = Embedding(5, 5)" in told(stopped("cpu", train)[1])


def test_tokens_from_one_are_never_renumbered():
    def embed(device):
        embed_tokens = nn.Embedding(50, 2)
        embed_tokens(torch.tensor([1, 7, 50]))

    def predict(device):
        lm_head = nn.Linear(2, 50)
        F.cross_entropy(lm_head(torch.ones(3, 2)), torch.tensor([1, 7, 50]))

    for program in (embed, predict):
        advice = told(stopped("cpu", program)[1])
        assert "resize_token_embeddings" in advice
        assert "- 1" not in advice


def test_a_fault_in_wording_the_answer_leaves_the_programs_exception(monkeypatch):
    monkeypatch.setattr("cudawhy.commands.guard.diagnose_run", lambda *args: 1 / 0)
    with pytest.raises(IndexError), cudawhy.guard() as guard:
        torch.ones(1)[torch.tensor([1])]
    assert "ZeroDivisionError" in guard.diagnosis.notes[0]


def test_a_name_alone_makes_no_position_table():
    def train(device):
        pos_embedding = nn.Embedding(17, 2)  # parts of speech
        pos_embedding(torch.tensor([[3, 17, 5, 0]]))

    assert "sequence" not in told(stopped("cpu", train)[1])


def test_a_call_is_refused_even_if_it_cannot_be_described(monkeypatch):
    monkeypatch.setattr("cudawhy.injected.guard.guarding.refusal_record", lambda *args: 1 / 0)
    with cudawhy.guard() as guard, pytest.raises(IndexError, match="cudawhy stopped"):
        torch.ones(1)[torch.tensor([1])]
    assert "could not describe it" in guard.diagnosis.notes[0]


def test_a_refusal_keeps_no_tensor_alive():
    with cudawhy.guard():
        large = torch.ones(1)
        alive = weakref.ref(large)
        with contextlib.suppress(IndexError):
            torch.nn.functional.embedding(torch.tensor([1]), torch.ones(1, 1))
        del large
        assert alive() is None


def test_the_same_mistake_counts_where_it_was_not_caught():
    def train(device):
        with contextlib.suppress(IndexError):
            torch.ones(1)[torch.tensor([1])]
        return torch.ones(1)[torch.tensor([1])]

    assert stopped("cpu", train)[1].evidence[0].text.startswith("return")


def test_an_earlier_zero_rules_out_labels_from_one():
    def train(device):
        for batch in [[0, 2], [1, 3]]:
            F.cross_entropy(torch.ones(2, 3), torch.tensor(batch))

    assert "start at 1" not in told(stopped("cpu", train)[1])


@pytest.mark.parametrize("place", PLACES)
def test_a_refused_assignment_writes_nothing_and_the_program_carries_on(place):
    with guard_for(place) as guard:
        x = torch.zeros(3, device=device_for(place))
        for _ in range(50):
            with pytest.raises(IndexError):
                x[torch.tensor([0, 3])] = 1
        assert x.tolist() == [0, 0, 0]
    assert not guard.diagnosis.findings
    (note,) = [note for note in guard.diagnosis.notes if "caught" in note]
    assert "index 3 is outside -3..2" in note
    assert ("a GPU would fail every call after it" in note) == (place != "cpu")


@pytest.mark.parametrize("place", PLACES)
def test_a_wrong_shape_comes_before_a_wrong_value_as_on_the_cpu(place):
    error, finding = stopped(place, program_of("ones(4, 2).index_add(0, t([9]), ones(1, 5))"))
    assert not hasattr(error, ATTACHED)
    assert finding.cause.value == "shape-mismatch"


def test_a_refusal_leaves_the_random_numbers_as_they_were():
    before = torch.get_rng_state()
    stopped("cpu", program_of("t([0.5, NAN]).multinomial(1)"))
    assert torch.equal(torch.get_rng_state(), before)


def test_operands_too_large_to_copy_are_refused_all_the_same():
    error, finding = stopped("cpu", program_of("F.embedding(t([2**20]), ones(1, 1).expand(2**20, 4096))"))
    assert (type(error), finding.cause.value) == (IndexError, ID)


@pytest.mark.parametrize("place", GPU_PLACES)
@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("F.embedding_bag(t([0, 1, 2]), ones(3, 2), t([0, 2, 1]), mode='max')", "offset 1 is out of order"),
        ("F.embedding_bag(t([0, 1, 2]), ones(3, 2), t([0, 5]))", "past the 3 ids"),
        ("ones(2, 0).index_put((t([5]),), t(1.0), accumulate=True)", "index 5"),
    ],
)
def test_what_only_cuda_asserts_on_is_refused_on_a_gpu(source, phrase, place):
    assert phrase in stopped(place, program_of(source))[1].summary


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("multilabel_margin_loss_forward", {"self": (1, 3), "target": [[0, -2, 9]]}),
        ("index_add", {"self": (3,), "dim": 0, "index": [-1]}),
        ("_embedding_bag", {"weight": (3, 2), "indices": [0, 1], "offsets": [1, 1, 9], "include_last_offset": True}),
    ],
)
def test_what_only_cuda_accepts_passes_on_a_gpu(name, operands, request):
    from cudawhy.injected.guard.checks import CHECKS
    from cudawhy.injected.guard.checks.fault import Look

    torch.use_deterministic_algorithms(True)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    makers = {tuple: torch.ones, list: torch.tensor}
    made = {key: makers.get(type(value), lambda same: same)(value) for key, value in operands.items()}
    assert CHECKS[name].judge(made, Look(on_gpu=True)) is None

"""Tensors that are too large for a kernel, or empty."""

from cudawhy.engine.context import Context, signal_evidence
from cudawhy.engine.registry import Trait, add_cause, add_clue, add_fault, add_symptom, explains
from cudawhy.model.diagnosis import Cause, Confidence, Finding
from cudawhy.model.facts import Signal
from cudawhy.model.steps import ChangeCode

add_cause(
    Cause.TENSOR_TOO_LARGE,
    "program",
    "Many kernels count with 32 bits: they fail past 2**31 - 1 elements, or past 65,535 in some dimensions.",
    "an operand may be too large for the kernel (2**31 - 1 elements, or 65,535 in a grid dimension)",
    ChangeCode(
        "Compute it in pieces: a smaller batch, or chunks of the large dimension. More GPU memory does not help.",
        "out = torch.cat([layer(part) for part in x.chunk(8)])",
    ),
    ChangeCode(
        "If the summed dimension of a matrix product is the large one, split both operands along it "
        "and add the partial products."
    ),
    ChangeCode("If you did not expect that size, look for a flatten or a broadcast that went wrong."),
    next="Print x.shape and x.numel() for each operand at the failing line.",
)
add_cause(
    Cause.EMPTY_TENSOR,
    "program",
    "A tensor with no elements reached an operation that needs some.",
    "a tensor may be empty",
    ChangeCode(
        "Find what left it empty (a filter, a crop, a sample with no objects), and skip that case.",
        "if x.numel() == 0: continue",
    ),
    next="Print the operands' shapes at the failing line, and look for a 0.",
    traits=Trait.OFTEN_CAUGHT,
)

add_clue("empty-shape", r"torch\.size\(\[0[,\]]", r"tensor\(\[\], device='cuda", source="torch-source")
add_symptom(
    "bad-launch",
    [Cause.TENSOR_TOO_LARGE, Cause.EMPTY_TENSOR],
    "a kernel was launched with a grid that is empty or too large",
    source="cudart-13.5",
    codes=["cudaErrorInvalidConfiguration"],
    next="Print the shapes going into the failing line. A 0 means an empty tensor; "
    "a dimension above 65,535 means too large.",
)
add_fault(
    "too-large",
    [Cause.TENSOR_TOO_LARGE],
    "a tensor is larger than the kernel can address (2**31 - 1)",
    r"must be non-negative and less than (2147483647|int_max) but got (?P<size>\d+)",
    r"(with|have) less than int_max elements",
    r"more than int_max elements",
    r"must fit into 32-bit index math",
    r"expected canuse32bitindexmath",
    r"(can_use_32bit_indexing|canuse32bitindexmath).{0,60}?(internal assert|to be true)",
    r"numel\(\) <=? std::numeric_limits<int(32_t)?>::max\(\)",
    r"tensor too large or too many",
    r"(input|output|weight) tensor is too large",
    r"only supports m, n, k, lda, ldb, ldc",
    r"is too large for the channels_last cuda kernel launch",
    r"batch size exceeds \(?65535",
    r"runtimeerror: integer out of range",
    source="torch-source torch-new torch-old",
    detail="a dimension of {size} is past the 2**31 - 1 that cuBLAS can address",
)
add_symptom(
    "size-overflow",
    [Cause.TENSOR_TOO_LARGE, Cause.EXTENSION_ARCH_MISMATCH],
    "a tensor's size does not fit in 64 bits, so it was computed from garbage",
    r"numel: integer multiplication overflow",
    r"storage size calculation overflowed",
    source="torch-source",
    next="Print the sizes at the failing line. If an extension's kernel gave them, it may never have run: "
    "rebuild it for this card.",
)
add_fault(
    "empty",
    [Cause.EMPTY_TENSOR],
    "an operation that needs elements got a tensor with none",
    r"cuda kernel launch blocks must be positive",
    r"cannot reshape tensor of 0 elements",
    r"expected reduction dim to be specified for input\.numel\(\) == 0",
    r"expected reduction dim -?\d+ to have non-zero size",
    r"on tensor with no elements because the operation",
    r"operation does not have an identity",
    r"non-empty \dd (or|\(batch|data|input)",
    r"expected a non-empty list of tensors",
    r"expects a non-empty tensorlist",
    source="torch-source torch-old",
    confidence=Confidence.LIKELY,
)


@explains("bad-launch")
def empty_or_too_large(signals: list[Signal], context: Context) -> list[Finding] | None:
    if empty := context.having("empty-shape"):
        summary = "a kernel was launched on an empty tensor"
        return context.likely([Cause.EMPTY_TENSOR, Cause.TENSOR_TOO_LARGE], summary, signals, signal_evidence(empty))
    return None

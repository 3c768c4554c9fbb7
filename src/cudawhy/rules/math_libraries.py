"""cuBLAS, cuDNN and cuFFT errors, whose causes are ranked by the versions at hand."""

import re

from cudawhy.knowledge.compatibility import cuda_predates
from cudawhy.knowledge.defects import DEFECTS
from cudawhy.knowledge.messages import MESSAGES
from cudawhy.knowledge.tables import dotted
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Signal, Topic
from cudawhy.model.steps import Advice
from cudawhy.rules.architecture import card_outside_build
from cudawhy.rules.assertions import overlong_sequence
from cudawhy.rules.case import Case, explains
from cudawhy.rules.installing import install_steps

INT_MAX = 2**31 - 1
_CONFLICT, _SHAPE, _LARGE = Cause.LIBRARY_CONFLICT, Cause.SHAPE_MISMATCH, Cause.TENSOR_TOO_LARGE
_HOW_TO_TELL = (
    'Run `python -c "import torch; x = torch.ones(8, 8).cuda(); print(x @ x)"`. If even that fails, it is the library. '
    "If not, run the batch on the CPU: a shape error there names the layer, and otherwise look for an operand "
    "past 2**31 - 1."
)


def _other_cuda_on_the_machine(case: Case) -> str | None:
    """From 1.13 on, torch's wheels load cuBLAS and cuDNN from separate packages, which a system copy can shadow."""
    setup = case.setup
    if setup.torch and setup.torch < (1, 13):
        return None
    toolkit = setup.version(Topic.TOOLKIT)
    if toolkit and setup.torch_cuda and toolkit != setup.torch_cuda and toolkit[0] == setup.torch_cuda[0]:
        return (
            f"the system's CUDA {dotted(toolkit)} seems to shadow the {dotted(setup.torch_cuda)} libraries that "
            "torch brings"
        )
    return (
        "a CUDA folder on LD_LIBRARY_PATH seems to shadow the libraries that torch brings"
        if setup.all(Topic.LIBRARY_PATH)
        else None
    )


def _shadowed(
    signals: list[Signal], case: Case, others: list[Cause], next_step: str | None = None
) -> list[Finding] | None:
    if summary := _other_cuda_on_the_machine(case):
        facts = case.setup.origins(Topic.TORCH, Topic.TOOLKIT, Topic.LIBRARY_PATH)
        return case.candidates([_CONFLICT, *others], signals, Confidence.LIKELY, summary, facts, next_step=next_step)
    return None


def _card_too_new(signals: list[Signal], case: Case) -> list[Finding] | None:
    if finding := card_outside_build(case, signals):
        return [finding]
    setup = case.setup
    cuda = () if setup.torch_cuda else setup.version(Topic.CUDA) or setup.version(Topic.TOOLKIT)
    for card in setup.capabilities:
        if cuda and cuda_predates(cuda, card) and setup.torch < (1, 13):
            summary = f"{setup.describe(card)} is newer than CUDA {dotted(cuda)}"
            facts = [*setup.card_origins, *setup.origins(Topic.CUDA)]
            return [case.finding(Cause.GPU_TOO_NEW, Confidence.LIKELY, summary, signals, facts, install_steps(setup))]
    return None


@explains("cublas-argument")
def refused_product(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup = case.setup
    call = " ".join(signal.values.get("call", "") for signal in signals)
    sizes = {name: int(size) for name, size in re.findall(r"\b([mnk]) (\d{1,15})\b", call)}
    if len(sizes) == 3 and (largest := sorted(sizes.values()))[1] * largest[2] > INT_MAX:
        summary = f"a {largest[2]} x {largest[1]} matrix in this product has more than 2**31 - 1 elements"
        return case.candidates([_LARGE, _CONFLICT], signals, Confidence.LIKELY, summary)
    if "CUDA_R_16BF" in call and setup.capabilities and setup.capabilities[-1] < (8, 0):
        summary = f"bfloat16 products need sm_80, and this is {setup.describe(setup.capabilities[-1])}"
        return [case.finding(Cause.FEATURE_NEEDS_NEWER_GPU, Confidence.LIKELY, summary, signals, setup.card_origins)]
    if found := _card_too_new(signals, case) or _shadowed(signals, case, [_SHAPE, _LARGE], _HOW_TO_TELL):
        return found
    if setup.torch and setup.torch < (1, 10):
        summary = (
            f"torch {setup.torch_name} can pass a product of the wrong shapes on to cuBLAS: "
            "check each Linear layer's input width"
        )
        return case.candidates(
            [_SHAPE, _LARGE, _CONFLICT],
            signals,
            Confidence.LIKELY,
            summary,
            setup.origins(Topic.TORCH),
            next_step=_HOW_TO_TELL,
        )
    causes = [_CONFLICT, _SHAPE, _LARGE]
    if not setup.torch and setup.driver and setup.driver < (470,):  # a machine from the years of those releases
        causes = [_SHAPE, _LARGE, _CONFLICT]
    elif "CUDA_R_16BF" in call and not setup.capabilities:
        causes = [Cause.FEATURE_NEEDS_NEWER_GPU, _CONFLICT, _LARGE]
    elif setup.torch >= (2,):  # these check shapes first, though an extension may not
        causes = [_CONFLICT, _LARGE, _SHAPE]
    return case.candidates(causes, signals, next_step=_HOW_TO_TELL)


@explains("library-execution", "cudnn-start", "library-start", "invalid-argument")
def library_failed(signals: list[Signal], case: Case) -> list[Finding] | None:
    if case.having("device-assert", "illegal-access"):
        return []
    if case.having("sequence-too-long"):
        return overlong_sequence(signals, case)
    if found := known_defect(signals, case) or _card_too_new(signals, case):
        return found
    return _shadowed(signals, case, [Cause.OUT_OF_MEMORY]) if signals[0].key == "cudnn-start" else None


@explains("cufft-internal")
def known_defect(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup = case.setup
    cuda = setup.torch_cuda or next((build.cuda for build in setup.builds if build.default), setup.version(Topic.CUDA))
    for defect in DEFECTS:
        same_torch = defect.affects((*setup.torch, 0)[:3] if setup.torch else ())
        same_card = not setup.capabilities or bool(set(defect.cards).intersection(setup.capabilities))
        if signals[0].key in defect.messages and cuda in defect.cudas and same_torch and same_card:
            fix = [Advice(defect.remedy), *(install_steps(setup, keep_version=False) or [])]
            facts = [*setup.card_origins, *setup.origins(Topic.TORCH_CUDA, Topic.TORCH)]
            causes = [Cause.LIBRARY_BUG, *MESSAGES[signals[0].key].causes]
            return case.candidates(
                causes, signals, Confidence.LIKELY, f"{defect.summary} ({defect.source})", facts, fix
            )
    return None

"""Too old, too new, or the extension's fault: whether the code at hand can run on the card."""

import re
from collections.abc import Sequence

from cudawhy.knowledge.compatibility import (
    JETSON,
    build_runs,
    code_runs,
    cuda_predates,
    machine_code_runs,
    too_old_for_any_build,
)
from cudawhy.knowledge.messages import MESSAGES
from cudawhy.knowledge.tables import Version, capability, dotted, sm
from cudawhy.knowledge.toolkits import cuda_targets, first_toolkit_for, last_toolkit_for, toolkits
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Origin, Signal, Topic
from cudawhy.model.steps import Advice, EditFile, Install, SetVariable, Step
from cudawhy.rules.building import with_a_torch_for_the_card
from cudawhy.rules.case import Case, explains
from cudawhy.rules.compiling import toolkit_steps
from cudawhy.rules.frames import innermost
from cudawhy.rules.installing import install_steps
from cudawhy.rules.loader import rebuild_steps
from cudawhy.rules.no_code import beyond_help, listed, outside_build, without_a_build

# A call into compiled code that is not torch's, or an error line in words that torch does not use.
_EXTENSION_CALL = re.compile(
    r"\b(?:_c|_?ext|ext_module|_backend|\w+_cuda|\w+_ext|\w+_gpu|ops\.(?!aten)\w+|\w+_kernels?)\.\w+\("
)
_EXTENSION_PACKAGE = re.compile(
    r"xformers|flash_attn|bitsandbytes|mmcv/ops|torch_(?:scatter|sparse|cluster)|spconv|apex/|pytorch3d"
    r"|tinycudann|cupy|sageattention|mamba_ssm|causal_conv1d|torchvision/ops"
)
_EXTENSION_WORDING = re.compile(
    r"(?i)cudaCheckError|error in \w+:|CUDA kernel failed|GPUassert|csrc[\\/](?!cuda|autograd|api)"
    r"|at line \d+ in file|\.cu:\d+\): |flash.?att"
)
_TORCH_WORDING = re.compile(r"(?i)aten[\\/]src|THC|c10[\\/]")


def card_beyond_help(case: Case, signals: Sequence[Signal]) -> Finding | None:
    """Every card is older than any torch wheel, so whatever the message asks for will not help."""
    cards = case.setup.capabilities
    if not cards or not all(map(too_old_for_any_build, cards)):
        return None
    summary, fix = beyond_help(cards[-1], case.setup), without_a_build(case.setup)
    return case.finding(Cause.GPU_TOO_OLD, Confidence.CERTAIN, summary, signals, case.setup.card_origins, fix)


def card_outside_build(case: Case, signals: Sequence[Signal]) -> Finding | None:
    """Torch itself has no code for a card: by its own list if it printed one, else by the table of builds."""
    setup = case.setup
    if hopeless := card_beyond_help(case, signals):
        return hopeless
    printed, printed_ptx = setup.architectures(Topic.TORCH_ARCHS)
    warned = bool(case.having("card-not-in-build"))
    for card in setup.capabilities:
        if printed:
            archs, runs = printed, code_runs(printed, [] if warned else printed_ptx, card)
        elif setup.builds and card not in JETSON:
            archs = sorted({arch for build in setup.builds for arch in build.archs})
            runs = any(build_runs(build, card) for build in setup.builds)
        else:
            archs, runs = [], not (setup.torch_cuda and cuda_predates(setup.torch_cuda, card))
        if runs:
            continue
        cause, summary = outside_build(card, archs, setup)
        # One name may be several chips, and the table may not describe a build that someone made themselves.
        proven = warned or (bool(case.having("no-kernel-image")) and len(setup.capabilities) == 1)
        facts = [*setup.card_origins, *setup.origins(Topic.TORCH_ARCHS if printed else Topic.TORCH, Topic.TORCH_CUDA)]
        confidence = Confidence.CERTAIN if proven else Confidence.LIKELY
        return case.finding(cause, confidence, summary, signals, facts, _replace_torch(case))
    return None


def _replace_torch(case: Case) -> list[Step] | None:
    return install_steps(case.setup) or without_a_build(case.setup) if case.setup.capabilities else None


def _by_age(case: Case) -> list[Cause]:
    """Which end of the range the card is nearer to."""
    cards = case.setup.capabilities
    old = bool(cards) and cards[0] < (7, 5)
    return [Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW] if old else [Cause.GPU_TOO_NEW, Cause.GPU_TOO_OLD]


def warning_is_needless(case: Case) -> bool:
    """Some releases warn of a card that is only a later minor version than their code, which runs on it."""
    ends = [
        capability(signal.values["newest"]) for signal in case.having("card-not-in-build") if "newest" in signal.values
    ]
    archs = case.setup.architectures(Topic.TORCH_ARCHS)[0] or ends
    return bool(case.setup.capabilities) and all(machine_code_runs(archs, card) for card in case.setup.capabilities)


@explains("card-not-in-build")
def torch_warns_of_the_card(signals: list[Signal], case: Case) -> list[Finding] | None:
    if warning_is_needless(case):
        return []
    if finding := card_outside_build(case, signals):
        return [finding]
    if not case.setup.capabilities:
        return None
    cause = Cause.GPU_TOO_OLD if case.having("card-below-build") else _by_age(case)[0]
    card = case.setup.capabilities[0]
    ranges = [signal.values for signal in signals if "oldest" in signal.values]
    if ranges:
        cause = Cause.GPU_TOO_OLD if card < capability(ranges[0]["oldest"]) else Cause.GPU_TOO_NEW
    summary = f"this torch has no code for {case.setup.describe(card)}"
    return [
        case.finding(
            cause,
            Confidence.CERTAIN if ranges else Confidence.LIKELY,
            summary,
            signals,
            fix=_replace_torch(case),
        )
    ]


@explains("card-below-build", "card-above-build")
def torch_names_the_direction(signals: list[Signal], case: Case) -> list[Finding] | None:
    if hopeless := card_beyond_help(case, signals):
        return [hopeless]
    if not case.setup.capabilities:
        return None
    old = signals[0].key == "card-below-build"
    card = case.setup.capabilities[0 if old else -1]
    cause = Cause.GPU_TOO_OLD if old else Cause.GPU_TOO_NEW
    summary = f"{case.setup.describe(card)} is {'older' if old else 'newer'} than this torch supports"
    return [case.finding(cause, Confidence.CERTAIN, summary, signals, case.setup.card_origins, _replace_torch(case))]


@explains("library-architecture")
def library_refuses_the_card(signals: list[Signal], case: Case) -> list[Finding] | None:
    finding = card_outside_build(case, signals)
    return [finding] if finding else None


def _raised_by_extension(signal: Signal, case: Case) -> bool:
    frame = innermost(case.traceback_for(signal))
    words = f"{signal.origin.text} {signal.values.get('around', '')}"
    if _EXTENSION_WORDING.search(words) and not _TORCH_WORDING.search(words):
        return True
    if "torch/_ops.py" in frame:
        frame = innermost(case.traceback_for(signal), 2)
    return bool(_EXTENSION_PACKAGE.search(frame) or _EXTENSION_CALL.search(frame.replace("torch._c.", "")))


@explains("no-kernel-image")
def no_code_for_the_card(signals: list[Signal], case: Case) -> list[Finding] | None:
    setup = case.setup
    if case.having("card-not-in-build", "card-below-build", "card-above-build") and not warning_is_needless(case):
        return []
    if finding := card_outside_build(case, signals):
        return [finding]
    cards = setup.capabilities
    archs, ptx = setup.architectures(Topic.EXTENSION_ARCHS)
    if (archs or ptx) and (lacking := [card for card in cards if not code_runs(archs, ptx, card)]):
        summary = (
            f"the extension was compiled for {listed(archs or ptx)}, which cannot run on {setup.describe(lacking[0])}"
        )
        return [_rebuild(case, signals, Confidence.CERTAIN, summary, lacking[0], setup.origins(Topic.EXTENSION_ARCHS))]
    torch_runs = bool(cards) and (
        bool(setup.all(Topic.TORCH_ARCHS))
        or (bool(setup.builds) and all(build_runs(build, card) for build in setup.builds for card in cards))
    )
    by_age = _by_age(case)[: 1 if cards else 2]
    if torch_runs or _raised_by_extension(signals[0], case):
        summary = f"a compiled extension has no code for {setup.describe(cards[0]) if cards else 'this card'}"
        first = _rebuild(
            case, signals, Confidence.LIKELY, summary, cards[0] if cards else None, setup.origins(Topic.TORCH)
        )
        return [first, *case.suspects(by_age, signals)]
    causes = [*by_age, Cause.EXTENSION_ARCH_MISMATCH]
    if not cards:
        return case.candidates(causes, signals)
    summary = f"this torch seems to have no code for {setup.describe(cards[0])}"
    return case.candidates(causes, signals, Confidence.LIKELY, summary, setup.card_origins, _replace_torch(case))


def _rebuild(
    case: Case, signals: list[Signal], confidence: Confidence, summary: str, card: Version | None, facts: list[Origin]
) -> Finding:
    setup = case.setup
    if card is None:
        return case.finding(Cause.EXTENSION_ARCH_MISMATCH, confidence, summary, signals)
    targets = ";".join(dotted(chip) for chip in setup.capabilities)
    first, last = first_toolkit_for(card), last_toolkit_for(card)
    toolkit = ""
    if cuda_targets(setup.torch_cuda, card):
        toolkit = f" Use the CUDA {dotted(setup.torch_cuda)} toolkit, which torch was built with."
    elif last and last < max(toolkits()):
        toolkit = f" The toolkit must be CUDA {dotted(last)} or older."
    elif first and first >= (11,):
        toolkit = f" The toolkit must be CUDA {dotted(first)} or newer."
    fix = [
        EditFile("Where the build script passes a fixed -arch or -gencode to nvcc, change it to:", f"-arch={sm(card)}"),
        SetVariable("For a build through setup.py or pip, set:", variables={"TORCH_CUDA_ARCH_LIST": targets}),
        Install(
            "Delete the old build folder and the compiled .o and .so files, and rebuild the extension for "
            f"{sm(card)}.{toolkit}"
        ),
    ]
    if confidence is Confidence.CERTAIN:
        fix.append(
            Advice(
                "Leave torch and the driver alone: they are not at fault, and nvidia-smi's 'CUDA Version' only "
                "says what the driver could run."
            )
        )
    return case.finding(Cause.EXTENSION_ARCH_MISMATCH, confidence, summary, signals, [*facts, *setup.card_origins], fix)


@explains("compiler-lacks-architecture")
def toolkit_lacks_the_card(signals: list[Signal], case: Case) -> list[Finding] | None:
    card = capability(signals[0].values.get("arch", "")) or next(iter(case.setup.capabilities), ())
    if not card:
        return None
    installed = toolkits().get(case.setup.version(Topic.TOOLKIT))
    first, last = first_toolkit_for(card), last_toolkit_for(card)
    dropped = card < installed.oldest_arch if installed else card < (7, 5)
    facts = case.setup.origins(Topic.TOOLKIT)
    if not dropped:
        needed = f"CUDA {dotted(first)} or newer" if first else "the newest CUDA"
        fix: list[Step] = [
            Install(
                f"Compile with {needed}, and a torch built for it. Check which nvcc the build finds: "
                "an old one often comes first on PATH.",
                "nvcc --version",
            )
        ]
        own = case.setup.torch_cuda
        suits_torch = toolkit_steps(own, case.setup) if cuda_targets(own, card) else []
        fix += with_a_torch_for_the_card(case.setup) or suits_torch
        return [
            case.finding(
                Cause.GPU_TOO_NEW, Confidence.LIKELY, f"the compiler is too old to know {sm(card)}", signals, facts, fix
            )
        ]
    fix = [
        EditFile(
            f"If your card is not {sm(card)}, remove that architecture from the build script or from "
            "TORCH_CUDA_ARCH_LIST."
        )
    ]
    fix += [Install(f"If it is, compile with CUDA {dotted(last)} or older.")] if last else []
    causes = [Cause.GPU_TOO_OLD, Cause.EXTENSION_ARCH_MISMATCH]
    if case.setup.capabilities and card not in case.setup.capabilities:
        causes.reverse()
    return case.candidates(
        causes, signals, Confidence.LIKELY, f"the build asks for {sm(card)}, which this toolkit has dropped", facts, fix
    )


@explains("xformers-no-kernel")
def xformers_reasons(signals: list[Signal], case: Case) -> list[Finding] | None:
    """It lists why each backend refused. One that was never loaded refuses whatever the card is."""
    for key, causes, summary in (
        (
            "xformers-unbuilt",
            [Cause.EXTENSION_ABI_MISMATCH, Cause.TOOLKIT_MISMATCH, Cause.CPU_ONLY_BUILD],
            "xFormers' compiled part did not load with this torch",
        ),
        ("xformers-cpu-input", [Cause.DEVICE_MISMATCH, Cause.CPU_ONLY_BUILD], "xFormers was given CPU tensors"),
        ("xformers-card-new", [Cause.EXTENSION_ARCH_MISMATCH], "this xFormers has no kernel for so new a card"),
        ("xformers-card-old", [Cause.FEATURE_NEEDS_NEWER_GPU], "xFormers' kernels for these inputs need a newer card"),
    ):
        if clues := case.having(key):
            fix = rebuild_steps(case, "xformers") if key == "xformers-unbuilt" else None
            return case.candidates(causes, signals, Confidence.LIKELY, summary, [clues[0].origin], fix)
    message = MESSAGES[signals[0].key]
    return case.candidates(
        message.causes, signals, message.confidence, message.summary, fix=rebuild_steps(case, "xformers")
    )

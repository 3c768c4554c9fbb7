"""Error codes of CUDA and its libraries, by name, message or number."""

import re
from collections.abc import Iterator
from functools import cache

from cudawhy.collect.logs.passage import Passage, packed
from cudawhy.tables.codes import error_codes, runtime_codes

UNKNOWN = "unknown-code"
_LIBRARY_PREFIXES = (
    "cuda_error_",
    "cublas_status_",
    "cudnn_status_",
    "cusolver_status_",
    "cusparse_status_",
    "curand_status_",
    "nvml_error_",
    "nvrtc_error_",
)
_LEADS = (
    "cuda error",
    "cuda runtime error",
    "cuda driver error",
    "cuda failure",
    "triton error",
    "cufft error",
    "nccl error",
    "cudnn error",
    "cublas error",
)
# Long enough to mean nothing else, wherever they stand.
_DISTINCTIVE = 26

# Each choice begins with a literal, which `re` finds several times as fast as a word's start.
_NAME = (
    r"c(?<!\w.)udaError[A-Z]\w+|n(?<!\w.)ccl[A-Z]\w+|N(?<!\w.)(?:VML|VRTC)_ERROR_[A-Z_]+"
    r"|C(?<!\w.)U(?:FFT|DA_ERROR|[A-Z]+_STATUS)_[A-Z_]+"
)
_LEAD = (
    r"(?:cuda(?:(?P<sure>(?:runtime|driver|kernel)?(?:error|failure))(?=[:(\d])"
    r"|[\w()]{0,30}?(?:error|failure|failed|returned)|success\(\d+vs\.0\))"
    r"|gpuassert|error(?:(?P<of_triton>\[cuda\])(?=[:(\d])|(?=[=(]?\d)))"
    r"(?:code)?[:=(,-]{0,3}(?P<number>\d{1,3}(?!\d))?[:)(,-]{0,3}(?:cudaerror[a-z]+:|all(?=cuda))?"
)


def triggers() -> list[str]:
    distinctive = [text[:32].strip() for text in _messages(spaced=True) if len(packed(text)) >= _DISTINCTIVE]
    return [*_LIBRARY_PREFIXES, *_LEADS, "cudaerror", "cudacheckerror", "gpuassert", "thcudacheck fail", *distinctive]


@cache
def _messages(spaced: bool = False) -> dict[str, str]:
    """What cudaGetErrorString prints, longest first, with each one's code."""
    codes = sorted(runtime_codes().values(), key=lambda code: -len(code.message))
    table: dict[str, str] = {}
    for code in codes:
        text = code.message.lower().rstrip(".")
        table.setdefault(text if spaced else packed(text), code.name)
    return table


@cache
def gates() -> list[str]:
    return [message for message in _messages() if len(message) >= _DISTINCTIVE]


def codes_in(passage: Passage) -> Iterator[tuple[str, int, int]]:
    """Each code's name, with its span in the passage's text."""
    yield from _by_name(passage)
    yield from _by_message(passage)


def _by_name(passage: Passage) -> Iterator[tuple[str, int, int]]:
    if not any(prefix in passage.packed for prefix in (*_LIBRARY_PREFIXES, "cudaerror", "cufft_", "nccl")):
        return
    table = error_codes()
    for match in re.finditer(_NAME, passage.text):
        name = match[0]
        rest = re.match(r"\n([A-Za-z_]+)", passage.text[match.end() : match.end() + 60])
        if rest and name + rest[1] in table:  # wrapped in the middle
            name += rest[1]
        if name in table and name not in ("ncclInProgress", "cudaErrorCudartUnloading"):
            yield name, *match.span()
        elif re.search("_STATUS_(?!SUCCESS)|_ERROR_", name):
            yield UNKNOWN, *match.span()


def _by_message(passage: Passage) -> Iterator[tuple[str, int, int]]:
    text, messages = passage.packed, _messages()
    for message in filter(passage.holds, gates()):
        for match in re.finditer(re.escape(message), text):
            yield messages[message], *passage.unpack(*match.span())
    if "cuda" not in text and "gpuassert" not in text:
        return
    for lead in re.finditer(_LEAD, text):
        rest = text[lead.end() : lead.end() + 120]
        known = next((message for message in messages if rest.startswith(message)), None)
        number, sure = lead["number"] or "", lead["sure"] or lead["of_triton"]
        if known:
            # After a bare "error 2", only CUDA's own number for that message makes it CUDA's.
            if not lead[0].startswith("error") or sure or "cuda" in text[max(lead.start() - 200, 0) : lead.start()]:
                yield messages[known], *passage.unpack(lead.end(), lead.end() + len(known))
        elif sure and not rest.startswith(("cu", "noerror", "nccl")) and number != "0":
            # CUDA 10.1 renumbered the errors, and only these numbers mean one thing in all versions.
            stable = number in runtime_codes() and (len(number) == 3 or number in ("2", "35", "46"))
            yield runtime_codes()[number].name if stable else UNKNOWN, *passage.unpack(lead.start(), lead.end() + 1)

"""The terms that an answer may use without the reader knowing them."""

import re

_WORDS = {
    r"\bsm_\d|[Cc]apability|TORCH_CUDA_ARCH_LIST": (
        "sm_XY",
        "A GPU's generation, or compute capability: sm_86 is 8.6. GPU code is compiled for chosen generations, "
        "and fails on a card that is not among them.",
    ),
    r"\+cu\d": ("+cu128", "A build of torch that brings CUDA 12.8 with it. You need no CUDA of your own to run it."),
    r"\bPTX\b": ("PTX", "A portable form of GPU code, which the driver can compile for a newer card."),
    r"\bwheels?\b": ("wheel", "A package that pip installs without compiling it."),
    r"\btoolkit\b|\bnvcc\b": ("toolkit", "NVIDIA's compiler, nvcc, and its headers. Only compiling needs it."),
    r"\bkernel(?:'s)? (?:assert|touch|that|short|died)|[Mm]any kernels": ("kernel", "A function that runs on the GPU."),
    r"\bS?Xid\b": ("Xid", "The number of an error that NVIDIA's driver wrote to the system's log."),
    r"\b[Rr]anks?\b": ("rank", "One process of a job that uses several GPUs. Ranks are numbered from 0."),
    r"\bcollectives?\b": ("collective", "An exchange that every rank must join, such as averaging gradients."),
    r"\bNCCL\b": ("NCCL", "NVIDIA's library that moves data between a job's GPUs."),
    r"\bnodes?\b": ("node", "One machine of a cluster. If you have only one machine, it means that."),
}


def words_in(text: str) -> dict[str, str]:
    return {word: meaning for pattern, (word, meaning) in _WORDS.items() if re.search(pattern, text)}

"""Pieces of logs that several test modules use."""

import json

import cudawhy

LIB = "/opt/venv/lib/python3.11/site-packages"
LABEL = (
    "../aten/src/ATen/native/cuda/Loss.cu:250: nll_loss_forward_reduce_cuda_kernel_2d: "
    "block: [0,0,0], thread: [3,0,0] Assertion `t >= 0 && t < n_classes` failed.\n"
)
ASSERTED = "RuntimeError: CUDA error: device-side assert triggered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
TIMEOUT = (
    "[rank2]:[E301 ProcessGroupNCCL.cpp:616] [Rank 2] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum=88, OpType=ALLREDUCE, NumelIn=9, NumelOut=9, Timeout(ms)=600000) ran for 600011 milliseconds\n"
)


def traceback(exception, *frames):
    """Frames are (file, function, code), below a top-level one in train.py."""
    lines = ["Traceback (most recent call last):", '  File "train.py", line 30, in <module>', "    main()"]
    for file, function, code in frames:
        lines += [f'  File "{file}", line 12, in {function}', f"    {code}"]
    return "\n".join([*lines, exception, ""])


def xid(code, text="pid=77, name=python", gpu="0000:3b:00", host="gpu07"):
    return f"Mar  3 04:27:08 {host} kernel: [ 912.100200] NVRM: Xid (PCI:{gpu}): {code}, {text}\n"


def progress(lines):
    return "".join(f"epoch 1 step {step} loss=0.{step % 97:02} lr=0.0003 tokens=81920\n" for step in range(lines))


def notebook(*cells):
    """Cells are (source, outputs)."""
    cells = [{"cell_type": "code", "metadata": {}, "outputs": outputs, "source": [source]} for source, outputs in cells]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1)


def stream(text):
    return {"output_type": "stream", "name": "stderr", "text": text.splitlines(keepends=True)}


def causes(*sources, **flags):
    return [finding.cause.value for finding in cudawhy.explain(*sources, **flags).findings]


def best(*sources, **flags):
    return cudawhy.explain(*sources, **flags).findings[0]


def verdict(*sources, **flags):
    finding = best(*sources, **flags)
    return f"{finding.cause} {finding.confidence}"


def advice(finding):
    return "\n".join(f"{step.text} {step.command or ''}" for step in finding.fix)

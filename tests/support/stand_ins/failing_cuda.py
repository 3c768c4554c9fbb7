"""Fails as CUDA does after a kernel's assertion: on file descriptor 2 at once, and then in every call."""

import os

import torch

ASSERTION = (
    b"../aten/src/ATen/native/cuda/Loss.cu:250: nll_loss_forward_reduce_cuda_kernel_2d: block: [0,0,0], "
    b"thread: [5,0,0] Assertion `t >= 0 && t < n_classes` failed.\n"
)
launched, reported = [], []


def launch_a_bad_kernel():
    launched.append(True)


def call():
    if launched and not reported:
        reported.append(os.write(2, ASSERTION))
    if launched:
        raise RuntimeError("CUDA error: device-side assert triggered")


torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, call

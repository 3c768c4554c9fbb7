"""Stands as torch/__init__.py: the real CPU torch, whose `.cuda()` is a copy that misbehaves as FAKE<n>_TRIAL says."""

import os
import signal
import sys
import time

with open(os.environ["FAKE_IMPORTS"], "a") as log:
    print(os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
if os.environ.get("FAKE_TRIAL") == "crash at import":
    os.kill(os.getpid(), signal.SIGBUS)
if os.environ.get("FAKE_TRIAL") == "raise at import":
    raise ImportError(os.environ["FAKE_ERROR"])


def _stand_in():
    sys.path.insert(0, os.environ["FAKE_REAL_PACKAGES"])
    del sys.modules["torch"]
    import torch

    state = {"copies": 0}

    def set_device(index):
        state.update(copies=0, gpu=os.environ["CUDA_VISIBLE_DEVICES"].split(",")[index])

    def cuda(tensor):
        state["copies"] += 1
        fault = os.environ.get(f"FAKE{state['gpu']}_TRIAL") or os.environ.get("FAKE_TRIAL")
        if state["copies"] != 2 * int(os.environ.get("FAKE_STEP", 1)):
            return tensor.clone()
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if fault == "hang":
            time.sleep(600)
        if fault == "raise":
            raise RuntimeError(os.environ["FAKE_ERROR"])
        result = tensor.clone()
        result[5, 5:9] += {"wrong": 1, "nan": float("nan")}.get(fault, 0)
        return result

    torch.cuda.set_device, torch.Tensor.cuda = set_device, cuda


_stand_in()

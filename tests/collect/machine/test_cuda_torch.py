"""A real CUDA build of torch and real third-party wheels, held against cuobjdump and the loader.

Left out of the quick suite. docs/check.md has the command.
"""

import json
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

import cudawhy
from cudawhy.tables.libraries import NVIDIA_FILE, TORCH_OWN_FILE
from tests.support.machines import library, only
from tests.support.real_tools import needs_program

PYTHON = os.environ.get("CUDAWHY_CUDA_PYTHON")
pytestmark = [pytest.mark.cuda_torch, pytest.mark.skipif(not PYTHON, reason="CUDAWHY_CUDA_PYTHON is not set")]
# cuDNN loads its parts when asked for a descriptor, which needs no GPU.
MAPPED = """
import ctypes, torch
cudnn, descriptor = ctypes.CDLL("libcudnn.so.9"), ctypes.c_void_p()
cudnn.cudnnCreateTensorDescriptor(ctypes.byref(descriptor))
cudnn.cudnnBackendCreateDescriptor(0, ctypes.byref(descriptor))
cudnn.cudnnBackendFinalize(descriptor)
print(*{line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}, sep="\\n")
"""


@pytest.fixture
def look(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)

    def looked(gpu="A100"):
        result = cudawhy.check(PYTHON, gpu=gpu, save=tmp_path / "saved.json")
        return result, json.loads((tmp_path / "saved.json").read_text())["machine"]

    return looked


def really_loaded():
    done = subprocess.run([PYTHON, "-c", MAPPED], capture_output=True, text=True)
    names = [(path, os.path.basename(path)) for path in done.stdout.splitlines()]
    return {path for path, name in names if NVIDIA_FILE.fullmatch(name) or TORCH_OWN_FILE.fullmatch(name)}, done.stderr


@pytest.mark.parametrize("gpu", ["T4", "A100", "RTX 4090", "H100", "RTX 5090"])
def test_no_false_alarm(look, gpu):
    result, _ = look(gpu)
    assert result.works, result
    assert all(note.startswith("Only if you compile") for note in result.notes), result.notes


def test_a_card_that_it_has_dropped(look):
    first = look("GTX 1080")[0].findings[0]
    assert (first.cause, first.confidence) == ("gpu-too-old", "certain")


@needs_program("cuobjdump")
def test_cuobjdump_lists_the_same(look):
    binaries = [one for one in look()[1]["binaries"] if one["code"] and not one["package"].startswith("nvidia")]
    compared = set()
    for binary in binaries:
        listing = subprocess.run(["cuobjdump", "-lelf", "-lptx", binary["path"]], capture_output=True, text=True)
        if "Invalid ELF" in listing.stderr:
            continue  # cuobjdump 13 gives up on some code of CUDA 12.1 and before
        compared.add(binary["package"])
        theirs = Counter(re.findall(r"sm_(\d+)[af]?\.(cubin|ptx)", listing.stdout))
        ours = Counter()
        for targets, count in binary["code"].items():
            for kind, arch in re.findall(r"(sm|compute)_(\d+)", targets):
                ours[arch, "cubin" if kind == "sm" else "ptx"] += count
        assert ours == theirs, binary["path"]
    assert {"torch", "torchvision", "bitsandbytes", "torchao", "xgboost"} <= compared


def test_the_loader_loads_the_same(look):
    loaded, _ = really_loaded()
    assert len(loaded) > 20
    assert loaded <= {one["path"] for one in look()[1]["libraries"]}


def test_a_part_of_cudnn_on_the_library_path(look, tmp_path, monkeypatch):
    own = next(one["path"] for one in look()[1]["libraries"] if one["name"] == "libcudnn_heuristic.so.9")
    (tmp_path / ".system").mkdir()
    stranger = shutil.copy(own, tmp_path / ".system" / "libcudnn_heuristic.so.9.1.0")
    with stranger.open("ab") as file:
        file.write(b"another build")
    stranger.with_name("libcudnn_heuristic.so.9").symlink_to(stranger.name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stranger.parent))
    assert str(stranger) in really_loaded()[0]
    assert only(look()[0]).summary.startswith("LD_LIBRARY_PATH makes torch load libcudnn_heuristic.so.9")


def test_a_preloaded_nccl_without_its_symbols(look, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(library(tmp_path / ".system/libnccl.so.2", ["ncclGetVersion"])))
    assert "undefined symbol: nccl" in really_loaded()[1]
    finding = only(look()[0])
    assert (finding.cause, finding.confidence) == ("library-conflict", "certain")


def test_an_extension_for_an_older_torch(look, tmp_path):
    symbol = "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib"  # its line number has since become unsigned
    path = library(tmp_path / "ops.so", uses=[symbol], needs=["libc10_cuda.so"])
    done = subprocess.run(
        [PYTHON, "-c", f"import ctypes, torch; ctypes.CDLL('{path}')"], capture_output=True, text=True
    )
    assert f"undefined symbol: {symbol}" in done.stderr
    assert only(look()[0]).cause == "extension-abi-mismatch"

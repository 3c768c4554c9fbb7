"""Ported extensions are built by their own commands, with real torch and nvcc, and held against torch's operators."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import cudawhy
from cudawhy.collect.machine.fatbin import gpu_code
from cudawhy.porting.ffi_sources import supplied_names
from cudawhy.porting.project import support_text
from tests.support.old_code import FFI_SCRIPT, by_hand, copy_of, lay_out

CUDA_PYTHON = os.environ.get("CUDAWHY_CUDA_PYTHON")
needs_torch = pytest.mark.skipif(not (find_spec("torch") and shutil.which("g++")), reason="torch or g++ is absent")
needs_cuda_torch = pytest.mark.skipif(
    not (CUDA_PYTHON and shutil.which("nvcc")), reason="CUDAWHY_CUDA_PYTHON is not set, or nvcc is not on PATH"
)
PRELUDE = """
import sys, torch
sys.modules["cudawhy"] = None
torch.manual_seed(0)
same = torch.testing.assert_close
def fails(kind, words, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError("it did not fail")
"""
FFI_ON_THE_CPU = """
from _ext import rows
from layers import ScaledSquare

x, out = torch.randn(5, 3).t(), torch.empty(0)
assert rows.scale_forward(2, x, out) == 1 and rows.ROWS_VERSION == 3
same(out, 2 * x * x)
whole = torch.zeros(2, 3, 5)
rows.scale_forward(2, x, whole[1])
same(whole, torch.stack([0 * x, 2 * x * x]))

kept = torch.zeros(9, dtype=torch.long)
assert rows.keep_above(torch.tensor([0.9, 0, 0.1, 0, 0.8])[::2], 0.5, kept) == 2 and kept.tolist() == [0, 2]
assert rows.keep_above(torch.zeros(3), 0.5, kept) == 0 and kept.shape == (0,)

sums = torch.ones(6, dtype=torch.double)
rows.add_row_sums(x.double(), sums[1::2])
same(sums[1::2], 1 + x.double().sum(1))
assert sums[::2].tolist() == [1, 1, 1]

left, right = torch.randn(2, 3), torch.randn(3, 4)
same(rows.product(left, right), left @ right)
rows.product_by_blas(left, right, out)
same(out, left @ right)

results = [torch.empty(0, dtype=kind) for kind in (torch.float, torch.long) * 2]
rows.ranks(x, *results)
same(results, [*x.sort(1, descending=True), *x.max(1)])
assert rows.count_set(x > 0, None) == (x > 0).sum()
assert rows.truncated_abs(-2.5) == 2  # as in C

fails(RuntimeError, "expected 2 dimensions, got 1", rows.scale_forward, 1, torch.ones(2), out)
fails(TypeError, "argument 2 must be torch.FloatTensor, not torch.DoubleTensor", rows.scale_forward, 1, x.double(), out)
fails(TypeError, "takes 3 arguments", rows.scale_forward, 1)

a, b = torch.randn(2, 2, requires_grad=True), torch.randn(3, 1, requires_grad=True)
square = ScaledSquare(3)
(square(a).sum() + square(b).mean()).backward()
same([a.grad, b.grad], [6 * a.detach(), 2 * b.detach()])
"""
ATEN = """
import ops

values, bins = torch.randn(1000, dtype=torch.double, device=device), torch.randint(7, (1000,), device=device)
same(ops.bin_sums(values, bins, 7), torch.zeros_like(values[:7]).index_add(0, bins, values))
left, right = torch.randn(2, 3, device=device), torch.randn(3, 4, device=device)
same(ops.product(left, right), left @ right)
assert ops.first(torch.tensor([2.0, 3.0])) == 7
fails(RuntimeError, "values must be flat; AT_CHECK says so", ops.bin_sums, left, bins, 7)
fails(RuntimeError, "count must be positive, not -4", ops.bin_sums, values, bins, -4)
fails(RuntimeError, "there is no first of 0", ops.first, torch.empty(0))
"""
FFI_ON_A_GPU = """
from layers import ScaledSquare

x = torch.randn(300, 7, device="cuda").t()
same(ScaledSquare(2)(x), 2 * x * x)
"""


def run(root, python, *command, **variables):
    path = os.pathsep.join([os.path.dirname(python), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **variables}
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]


def check(root, python, program):
    run(root, python, python, "-c", PRELUDE + program)


def port(name, folder, **options):
    root = copy_of(name, folder)
    assert by_hand(cudawhy.port(root, write=True, **options)) == []
    return root


@needs_torch
def test_an_ffi_extension_keeps_its_meaning(tmp_path):
    root = port("ffi", tmp_path / "with space")
    run(root, sys.executable, sys.executable, "build.py")
    check(root, sys.executable, FFI_ON_THE_CPU)
    assert cudawhy.port(root).changes == ()


@needs_torch
def test_an_ffi_package_builds_through_setup_py_and_gets_a_loader(tmp_path):
    files = {
        "build.py": "from torch.utils import ffi as old\n"
        "ffi = old.create_extension('pack.twice', 'twice.h', ['twice.c'], package=True, relative_to=__file__)\n",
        "setup.py": "from setuptools import setup\n"
        "setup(name='pack', packages=['pack'], setup_requires=['cffi>=1'], cffi_modules=['build.py:ffi'])\n",
        "twice.h": "void twice(THIntTensor *t);\n",
        "twice.c": '#include "TH.h"\nvoid twice(THIntTensor *t) { THIntTensor_cadd(t, t, 1, t); }\n',
        "pack/__init__.py": "",
    }
    cudawhy.port(lay_out(tmp_path, files), write=True)
    run(tmp_path, sys.executable, sys.executable, "setup.py", "build_ext", "--inplace")
    check(tmp_path, sys.executable, "from pack.twice import *\nt = torch.ones(1).int(); twice(t); assert t.item() == 2")


@needs_torch
def test_c_files_that_are_cxx_build_by_the_command_that_port_gives(tmp_path):
    source = "#include <TH/TH.h>\ntemplate <class T> T twice(T a) { return 2 * a; }\n"
    source += "float f(THFloatTensor *t) { return twice(*THFloatTensor_data(t)); }\n"
    files = {"build.py": f"{FFI_SCRIPT.rstrip()}.build()\n", "e.h": "float f(THFloatTensor *t);\n", "e.c": source}
    build, _ = cudawhy.port(lay_out(tmp_path, files), write=True).steps
    run(tmp_path, sys.executable, "sh", "-c", build.command)
    check(tmp_path, sys.executable, "import e; assert e.f(torch.ones(1)) == 2")


@needs_torch
def test_an_aten_extension_keeps_its_meaning(tmp_path):
    root = port("aten", tmp_path)
    run(root, sys.executable, sys.executable, "setup.py", "build_ext", "--inplace")
    check(root, sys.executable, 'device = "cpu"' + ATEN)


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is absent")
def test_every_function_that_is_taken_as_supplied_is_in_the_header(tmp_path):
    names = sorted(name for name in supplied_names() if "Tensor_" in name or "Storage_" in name)
    uses = "".join(f"#ifndef {name}\n(void){name};\n#endif\n" for name in names if "checkGPU" not in name)
    lay_out(tmp_path, {"th.h": support_text("th.h"), "all.c": f'#include "th.h"\nvoid all(void) {{\n{uses}}}\n'})
    run(tmp_path, sys.executable, "gcc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "all.c")
    assert {"THFloatTensor_resize4d", "THCudaLongTensor_sort", "THLongStorage_newWithSize2"} < set(names)


@pytest.fixture(scope="module")
def with_cuda(tmp_path_factory):
    """Both projects, built for the GPU that is here, or else for an A100."""
    folder = tmp_path_factory.mktemp("cuda")
    ask = "import torch; print('%d.%d' % torch.cuda.get_device_capability() if torch.cuda.is_available() else '')"
    card = subprocess.run([CUDA_PYTHON, "-c", ask], capture_output=True, text=True).stdout.strip()
    plan = subprocess.run(["nvcc", "--dryrun", "-c", "a.cu"], capture_output=True, text=True).stderr
    toolkit = Path(re.search(r"_HERE_=(.*)", plan)[1]).parent
    for runtime in toolkit.glob("lib/libcudart.so.??"):
        (folder / "libcudart.so").symlink_to(runtime)  # which NVIDIA's wheels leave out
    ffi, aten = (port(name, folder, gpu=card or "A100") for name in ("ffi", "aten"))
    run(ffi, CUDA_PYTHON, "bash", "make.sh")
    variables = {"CUDA_HOME": str(toolkit), "LIBRARY_PATH": str(folder), "WITH_CUDA": "1"}
    wheels = Path(CUDA_PYTHON).parent.parent.glob("lib/*/site-packages/nvidia/cu*/include")
    variables["CPATH"] = os.pathsep.join(map(str, wheels))  # cuBLAS's headers, which a toolkit from pip lacks
    run(aten, CUDA_PYTHON, "python", "setup.py", "build_ext", "--inplace", **variables)
    return ffi, aten, card


@pytest.mark.cuda_torch
@needs_cuda_torch
def test_the_cuda_sources_compile_for_the_card_and_load(with_cuda):
    ffi, aten, card = with_cuda
    check(ffi, CUDA_PYTHON, FFI_ON_THE_CPU + "fails(TypeError, 'cuda.FloatTensor', rows.scale_forward_cuda, 1, x, x)")
    check(aten, CUDA_PYTHON, 'device = "cpu"' + ATEN)
    for library in (next(ffi.glob("_ext/rows/*.so")), next(aten.glob("*.so"))):
        targets = {str(target) for targets in gpu_code(str(library)).fat_binaries for target in targets}
        assert targets == {"sm_" + (card or "8.0").replace(".", "")}


@pytest.mark.gpu
@pytest.mark.cuda_torch
@needs_cuda_torch
def test_the_kernels_run(with_cuda):
    ffi, aten, card = with_cuda
    if not card:
        pytest.skip("there is no GPU")
    check(ffi, CUDA_PYTHON, FFI_ON_A_GPU)
    check(aten, CUDA_PYTHON, 'device = "cuda"' + ATEN)

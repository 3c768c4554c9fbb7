"""The script that makes the table of removed names."""

import shutil
import subprocess
import sys

import pytest

from tests.support.old_code import lay_out
from tests.support.paths import ROOT

SCRIPT = ROOT / "tools/write_removed_names.py"
GUARD = "namespace c10 { struct Guard { int device, stream; void set_device(int index); void reset(); }; }\n"
OLD = """#include <ATen/Threads.h>
#define OLD_CHECK(x) x
#define KEPT_CHECK(x) x
namespace at {
template <class T = int> T solve_it(T a) { int local; return a; }
struct Tensor { int size() const; int old_method(); int inherited(); };
int moved_to_c10();
}
"""
NEW = """#pragma once
#define KEPT_CHECK(x) x
namespace c10 { int moved_to_c10(); }
namespace at {
using namespace c10;
struct Base { int inherited(); };
struct Tensor : Base { int size() const; };
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is absent")
def test_two_folders_give_what_is_gone_and_what_moved(tmp_path):
    threads = {"ATen/Threads.h": "#pragma once\nnamespace at { int threads(); }\n"}
    old = {"ATen/ATen.h": OLD, "ATen/Guard.h": GUARD, "ATen/Gone.h": "int gone;", "caffe2/core/a.h": "int a;"}
    entries = ("torch/extension.h", "torch/types.h", "ATen/cuda/CUDAContext.h")
    new = {"ATen/ATen.h": NEW, "c10/Guard.h": GUARD, **dict.fromkeys(entries, "")}
    folders = lay_out(tmp_path / "old", old | threads), lay_out(tmp_path / "new", new | threads)
    subprocess.run([sys.executable, SCRIPT, *folders, "--output", tmp_path / "out"], check=True)
    assert [line.split("\t")[1:3] for line in (tmp_path / "out").read_text().splitlines()[1:]] == [
        ["ATen/Gone.h", ""],
        ["ATen/Guard.h", "c10/Guard.h"],
        ["caffe2/", ""],
        ["OLD_CHECK", ""],
        ["at::Tensor::old_method", ""],
        ["at::solve_it", ""],
        ["at::threads", "ATen/Threads.h"],
    ]

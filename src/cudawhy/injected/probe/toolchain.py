"""The toolkit and compiler that a build would pick up, found as torch.utils.cpp_extension finds them."""

import glob
import os
import re
import shutil
import sys
from typing import Any, Dict, Tuple

from .children import tool

_INCLUDES = ("include", "targets/*/include")


def describe(timeout: float) -> Dict[str, Any]:
    home, chosen_by = _cuda_home()
    nvcc = os.path.join(home, "bin", "nvcc.exe" if sys.platform == "win32" else "nvcc")
    release = re.search(r"release (\d+\.\d+)", tool([nvcc, "--version"], timeout)["text"]) if home else None
    return {
        "home": home,
        "chosen_by": chosen_by,
        "cuda": release.group(1) if release else "",
        "has_headers": any(glob.glob(os.path.join(glob.escape(home), place, "cuda_runtime.h")) for place in _INCLUDES),
        "compiler": _compiler(timeout),
    }


def _cuda_home() -> Tuple[str, str]:
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(name):
            return os.environ[name], name
    nvcc = shutil.which("nvcc")
    if nvcc:
        return os.path.dirname(os.path.dirname(nvcc)), "PATH"
    usual = "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*.*" if sys.platform == "win32" else "/usr/local/cuda"
    return next(iter(glob.glob(usual)), ""), ""


def _compiler(timeout: float) -> str:
    """The one that nvcc is given, or takes by itself."""
    if sys.platform == "win32":
        banner = re.search(r"C/C\+\+.*? (19\.\d+)", tool(["cl"], timeout)["text"])
        return "cl " + banner.group(1) if banner else ""
    command = os.environ.get("CC", "").split() or ["gcc"]
    macros = dict(re.findall(r"#define (\w+) (\d+)", tool([*command, "-dM", "-E", "-x", "c", "-"], timeout)["text"]))
    if "__clang_major__" in macros:
        return "clang-{}".format(macros["__clang_major__"])
    return "gcc-{}.{}".format(macros["__GNUC__"], macros.get("__GNUC_MINOR__", 0)) if "__GNUC__" in macros else ""

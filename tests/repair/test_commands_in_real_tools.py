"""The commands that compat prints, carried out by real bash, IPython, pip, uv and nvcc."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cudawhy import compat
from cudawhy.collect.machine.fatbin import gpu_code
from tests.support.pins import commands
from tests.support.real_tools import UV, needs, needs_program, needs_uv, output_of
from tests.support.wheels import WHL, empty_wheel

FAMILY = {"torch": "2.8.0", "torchvision": "0.23.0", "torchaudio": "2.8.0"}
TOOLS = {"gpu": ["T4", "RTX 4090"], "cuda": "12.4", "compiler": "gcc-14"}
SHOW = "import os; print(*(os.environ[name] for name in ('CUDA_HOME', 'CXX', 'TORCH_CUDA_ARCH_LIST', 'PATH')))"
SHOWN = b"/usr/local/cuda-12.4 g++-13 7.5;8.9 /usr/local/cuda-12.4/bin:/"


@pytest.fixture
def indexes(tmp_path):
    """Empty wheels, laid out as PyTorch's indexes are."""
    for tag in ("cu126", "cu128"):
        for name, release in FAMILY.items():
            folder = tmp_path / "whl" / tag / name
            wheel = empty_wheel(folder, name, f"{release}+{tag}").name
            (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    return (tmp_path / "whl").as_uri()


@needs_program("bash")
@pytest.mark.parametrize("installer", ["pip", pytest.param("uv", marks=needs_uv)])
def test_the_fix_replaces_one_build_with_another_of_the_same_version(installer, indexes, tmp_path):
    remove, install, _ = commands(gpu="GTX 1080", torch="2.8.0+cu128", installer=installer)
    script = [
        f"{sys.executable} -m venv --without-pip env && source env/bin/activate",
        f"ln -s {Path(importlib.util.find_spec('pip').origin).parent} env/lib/*/site-packages",  # already compiled
        install.replace("cu126", "cu128"),
        remove,
        install,
        "python -m pip freeze > installed",
    ]
    variables = {"PATH": f"{Path(UV or '.').parent}:/usr/bin:/bin", "PIP_CONFIG_FILE": "/dev/null", "UV_NO_CONFIG": "1"}
    variables |= {"UV_OFFLINE": "1", "UV_NO_CACHE": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1"}
    subprocess.run(["bash", "-ec", "\n".join(script).replace(WHL, indexes)], cwd=tmp_path, env=variables, check=True)
    assert (tmp_path / "installed").read_text().split() == sorted(f"{n}=={v}+cu126" for n, v in FAMILY.items())


@needs("torch")
@needs_program("bash")
def test_the_proof_is_a_program_that_torch_runs(tmp_path):
    proof = commands(gpu="T4")[-1].replace("python", sys.executable, 1).replace(".cuda()", "")
    assert b"tensor([[4., 4.]," in output_of("bash", "-c", proof, cwd=tmp_path)


def selection(**options):
    return next(command for command in commands(**TOOLS, **options) if "CUDA_HOME" in command)


@needs_program("bash")
def test_bash_sets_the_variables(tmp_path):
    assert SHOWN in output_of("bash", "-c", f'{selection()}; {sys.executable} -c "{SHOW}"', cwd=tmp_path)


@needs("IPython")
def test_a_notebook_sets_the_variables(tmp_path):
    one = commands(gpu="RTX 3090", cuda="11.0", shell="notebook")[0]
    cells = [selection(shell="notebook"), SHOW, one, "!echo list $TORCH_CUDA_ARCH_LIST"]
    (tmp_path / "cells.ipy").write_text("\n".join(cells))
    shown = output_of(sys.executable, "-m", "IPython", "cells.ipy", cwd=tmp_path, IPYTHONDIR=str(tmp_path))
    assert SHOWN in shown
    assert b"list 8.0" in shown


def test_powershell_gets_its_own_form():
    home = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.4"
    assert commands(gpu="T4", cuda="12.4", os="windows")[0] == (
        rf'$env:CUDA_HOME = "{home}"; $env:TORCH_CUDA_ARCH_LIST = "7.5"; $env:PATH = "{home}\bin;$env:PATH"'
    )


@needs_program("nvcc")
@pytest.mark.parametrize("gpu", ["K80", "GTX 1080", "T4", "A100", "RTX 4090", "B300", "RTX 5090"])
def test_nvcc_compiles_for_a_card_just_where_compat_says_so(gpu, tmp_path):
    cuda = re.search(rb"release (\d+\.\d+)", output_of("nvcc", "--version", cwd=tmp_path))[1].decode()
    result = compat(gpu=gpu, cuda=cuda)
    target = compat(gpu=gpu, cuda=result.toolchain.cuda).toolchain.arch_list.replace(".", "")
    (tmp_path / "op.cu").write_text("__global__ void fill(float* x) { *x = 1; }\n")
    output_of("nvcc", "-c", f"-arch=sm_{target}", "op.cu", "-o", "op.o", cwd=tmp_path)
    assert (tmp_path / "op.o").exists() == result.works
    assert not result.works or gpu_code(str(tmp_path / "op.o")).archs == ((int(target[:-1]), int(target[-1])),)

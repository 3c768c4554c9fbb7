"""Architectures, toolkits and C++ standards in build scripts."""

import os
import runpy
import shutil
import subprocess

import pytest

import cudawhy
from tests.support.old_code import by_hand, lay_out, ported, rewritten

SETUP = "import os\nfrom torch.utils.cpp_extension import CUDAExtension\n"
SM_86, SM_120 = (f"--generate-code=arch=compute_{number},code=sm_{number}" for number in (86, 120))


@pytest.mark.parametrize(
    ("old", "plain", "for_a_card"),
    [
        ("['-O2', '-arch=sm_60', '-g']", "['-O2', '-g']", f"['-O2', '{SM_86}', '-g']"),
        ("['-O2', '-arch', 'sm_60']", "['-O2']", f"['-O2', '{SM_86}']"),
        ('["-std=c++11", "-gencode", "arch=compute_35,code=sm_35"]', "[]", f'["{SM_86}"]'),
        ("('-g', '-std=c++14')", "('-g',)", "('-g',)"),
        ("('-std=c++14', '-g')", "('-g',)", "('-g',)"),
        ("[\n  '-g',\n  '-arch=sm_52',\n  '-std=c++11',\n]", "[\n  '-g',\n]", f"[\n  '-g',\n  '{SM_86}',\n]"),
        ("[\n  '-arch=sm_52',  # Maxwell\n]", "[\n    # Maxwell\n]", f"[\n  '{SM_86}',  # Maxwell\n]"),
        ("os.system('nvcc -arch=sm_52 a.cu')", "os.system('nvcc -arch=native a.cu')",
         f"os.system('nvcc {SM_86} a.cu')"),
        ("flags.append('-std=c++11')", "flags.extend([])", "flags.extend([])"),
        ("['-arch=sm_90a', '-std=c99']",) * 3,
        ("['-D_GLIBCXX_USE_CXX11_ABI=0', '-g']", "['-g']", "['-g']"),
        ("flag in ['-std=c++11', '-arch=sm_52']",) * 3,
        ("print('use -arch=sm_52')",) * 3,
    ],
)  # fmt: skip
def test_flags_in_python(tmp_path, old, plain, for_a_card):
    for folder, gpu, new in (("plain", None, plain), ("card", "RTX 3090", for_a_card)):
        assert rewritten(tmp_path / folder, "setup.py", f"{SETUP}x = {old}\n", gpu=gpu) == f"{SETUP}x = {new}\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nvcc -arch sm_52 a.cu  # -arch=sm_35", "nvcc -arch=native a.cu  # -arch=sm_35"),
        ("nvcc -arch=compute_50 -code=sm_50,sm_52 -std=c++11 a.cu", "nvcc -arch=native a.cu"),
        ('A="-gencode arch=compute_30,code=sm_30 \\\n -gencode=arch=compute_61,code=\\"sm_61,compute_61\\""\nnvcc $A',
         'A="-arch=native"\nnvcc $A'),
        ("ARCH=sm_52\nnvcc -arch=$ARCH", "ARCH=native\nnvcc -arch=$ARCH"),
        ('echo "nvcc -arch=sm_52 in /usr/local/cuda"',) * 2,
        ("sudo ln -s /usr/local/cuda/bin/nvcc .",) * 2,
        ('TORCH_CUDA_ARCH_LIST="3.5;6.0" python setup.py',
         'TORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST:-}" python setup.py'),
    ],
)  # fmt: skip
def test_flags_in_shell(tmp_path, old, new):
    assert rewritten(tmp_path, "make.sh", f"{old}\n") == f"{new}\n"


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("x = dict(include_dirs=['inc', '/abs'])['include_dirs']", True),
        ("root = 'inc'; x = dict(include_dirs=[f'{root}', '/abs'])['include_dirs']", True),
        ("d = [os.path.join('.', 'inc')]; d += ['/abs']; x = {'include_dirs': d}['include_dirs']", True),
        ("d = []; d.append('inc'); d.append('/abs'); x = dict(include_dirs=d)['include_dirs']", True),
        ("def f(os): return dict(include_dirs=[os, '/abs'])\nx = f('inc')['include_dirs']", True),
        ("x = [flag.removeprefix('-I') for flag in ['-Iinc', '-I/abs']]", True),
        ("x = [f[2:] for f in ['-I{}'.format('{}c'.format('in')), '-I%s' % '/abs']]", True),
        ("d = 'in'; x = [f[2:] for f in [f'-I{d}c', '-I' + '/abs']]", True),
        ("x = [f[2:] for f in ['-I' + d for d in ('inc', '/abs')]]", True),
        ("d = os.getcwd(); x = [f[2:] for f in [f'-I{d}/inc', '-I{}'.format('/abs')]]", False),
        ("_, *x = ['-I', 'inc', '/abs']", True),
        ("d = [os.path.dirname(__file__) + '/inc', '/abs']; x = dict(include_dirs=d)['include_dirs']", False),
    ],
)
def test_include_folders_become_absolute(tmp_path, monkeypatch, text, changed):
    result = ported(tmp_path, {"setup.py": f"import os  # cpp_extension\n{text}\n"})
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(tmp_path / "setup.py"))["x"] == [str(tmp_path / "inc"), "/abs"]
    assert bool(result.changes) is changed


@pytest.mark.parametrize(("folder", "command"), [("ops", "build_ext --inplace"), ("other", "pip install")])
def test_an_extension_is_installed_if_its_package_has_no_folder(tmp_path, folder, command):
    result = ported(tmp_path, {"setup.py": f"{SETUP}CUDAExtension(name='ops._ext')\n", f"{folder}/a.py": ""})
    assert command in result.steps[0].command


def test_another_card_replaces_the_last(tmp_path):
    ported(tmp_path, {"make.sh": "nvcc -arch=sm_52\n", "setup.py": f"{SETUP}x = ['-arch=sm_52']\n"}, gpu="8.6")
    cudawhy.port(tmp_path, gpu=["RTX 5090", "A10"], write=True)
    assert (tmp_path / "make.sh").read_text() == f"nvcc {SM_86} {SM_120}\n"
    assert (tmp_path / "setup.py").read_text() == f"{SETUP}x = ['{SM_86}', '{SM_120}']\n"


def test_the_arch_list_and_the_toolkit_in_python(tmp_path):
    old = f"{SETUP}os.environ['TORCH_CUDA_ARCH_LIST'] = '3.7+PTX'\nx = ['/usr/local/cuda-9.0/include']\n"
    old += "home = os.environ.get('CUDA_HOME', '/usr/local/cuda')\n"
    assert rewritten(tmp_path, "setup.py", old, gpu="T4").splitlines()[2:] == [
        """os.environ['TORCH_CUDA_ARCH_LIST'] = os.environ.get("TORCH_CUDA_ARCH_LIST", "7.5")""",
        "from torch.utils.cpp_extension import CUDA_HOME as _CUDA_HOME",
        """x = [(_CUDA_HOME or "/usr/local/cuda") + '/include']""",
        "home = os.environ.get('CUDA_HOME', '/usr/local/cuda')",
    ]


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("make.sh", 'export CUDA_HOME=/usr/local/cuda-8.0\n"$CUDA_HOME/bin/nvcc" -arch=sm_35\n', ["sh", "make.sh"]),
        ("Makefile", "CUDA_HOME = /usr/local/cuda-8.0\nall:\n\t@$(CUDA_HOME)/bin/nvcc -arch=sm_35\n", ["make", "-s"]),
    ],
)
def test_the_toolkit_is_that_of_cuda_home_or_of_the_path(tmp_path, name, text, command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is absent")
    root = tmp_path / "project"
    ported(root, {name: text})
    for toolkit in ("on-path", "named"):
        lay_out(tmp_path, {f"{toolkit}/bin/nvcc": f"#!/bin/sh\necho {toolkit} $1\n"})
        (tmp_path / toolkit / "bin/nvcc").chmod(0o755)
        (tmp_path / toolkit / "nvvm").mkdir()
    path = {"PATH": f"{tmp_path}/on-path/bin:{os.environ['PATH']}"}
    for variables, toolkit in ((path, "on-path"), ({**path, "CUDA_HOME": str(tmp_path / "named")}, "named")):
        assert subprocess.check_output(command, cwd=root, env=variables, text=True) == f"{toolkit} -arch=native\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("make.sh", "nvcc -arch=sm_$NUMBER"),
        ("setup.py", "from torch.utils import cpp_extension; x = ['-arch=sm_%d' % n for n in (35, 50)]"),
        ("CMakeLists.txt", "set(CUDA_NVCC_FLAGS -gencode arch=compute_52,code=sm_52)"),
    ],
)
def test_a_computed_architecture_is_listed(tmp_path, name, text):
    result = ported(tmp_path, {name: text})
    assert (result.changes, by_hand(result)) == ((), [(name, 1)])


def test_a_project_without_torch_is_left(tmp_path):
    result = cudawhy.port(lay_out(tmp_path, {"make.sh": "nvcc -arch=sm_52 a.cu\n", "a.py": "print 1\n"}))
    assert (result.changes, result.exit_code) == ((), 0) and "no file here uses torch" in result.summary

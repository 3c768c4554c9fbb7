"""Windows' loader, on DLLs that mingw builds."""

import re
import subprocess
from dataclasses import replace

import pytest

from cudawhy.collect.machine.binaries import BinaryScan
from cudawhy.collect.machine.pe import Pe
from cudawhy.commands.check.facts import checkup_of
from cudawhy.model.errors import InputError
from cudawhy.model.machine import Host, Interpreter, Machine, Module, Request
from tests.support.binaries import fat_binary
from tests.support.machines import commands, is_clear, only, outcome, write
from tests.support.real_tools import needs_program

MINGW = "x86_64-w64-mingw32-"
pytestmark = needs_program(MINGW + "gcc")


def dll(path, defines=(), uses=None, code=b""):
    """`uses` maps a DLL's name to the functions taken from it."""
    source = "".join(f"__declspec(dllexport) void {name}(void) {{}}\n" for name in defines)
    archives = []
    for other, names in (uses or {}).items():
        source += "".join(
            f"__declspec(dllimport) void {name}(void); void use_{name}(void) {{ {name}(); }}\n" for name in names
        )
        listing = write(path.with_name(f"{other}.def"), f'LIBRARY "{other}"\nEXPORTS\n' + "\n".join(names))
        archives.append(listing.with_suffix(".a"))
        subprocess.run([MINGW + "dlltool", "-d", listing, "-l", archives[-1]], cwd=path.parent, check=True)
    if code:
        source += f'__attribute__((section(".nv_fatb"))) const unsigned char code[] = {{{str(list(code))[1:-1]}}};'
    command = [MINGW + "gcc", "-shared", "-s", "-o", write(path), "-x", "c", "-", "-x", "none", *archives]
    subprocess.run(command, input=source.encode(), check=True)
    return path


@pytest.fixture
def windows(tmp_path, monkeypatch):
    site = tmp_path / "env/Lib/site-packages"
    for name in ("KERNEL32.dll", "msvcrt.dll"):
        write(tmp_path / "Windows/System32" / name.lower())
    dll(site / "torch/lib/c10.dll", ["new_symbol"])
    dll(site / "torch/lib/cublas64_12.dll", ["cublasCreate_v2"])
    needs = {"C10.DLL": ["new_symbol"], "cublas64_12.dll": ["cublasCreate_v2"], "nvcuda.dll": ["cuInit"]}
    dll(site / "torch/lib/torch_cuda.dll", uses=needs, code=fat_binary([75, 80]))
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path / "Windows"))
    python = Interpreter(
        r"C:\my env\python.exe", "3.11.9", str(tmp_path / "env"), str(tmp_path / "env"), path=(str(site),)
    )
    torch = Module("torch", str(site / "torch"), "2.8.0+cu128", "12.8")
    machine = Machine(
        Request(("A100",)), host=Host(system="Windows"), python=replace(python, active=False), modules=(torch,)
    )

    def check(path=""):
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(path))
            return checkup_of(BinaryScan(machine, str(tmp_path / "project")).run())

    return site, check


def test_the_tables_agree_with_objdump(tmp_path):
    path = dll(tmp_path / "a.dll", ["one", "two"], {"b.dll": ["three", "four"]})
    listing = subprocess.run([MINGW + "objdump", "-p", path], capture_output=True, text=True, check=True).stdout
    library = Pe(str(path))
    assert library.needed == re.findall(r"DLL Name: (\S+)", listing)
    assert (sorted(library.imports_from("b.dll")), library.exports) == (["four", "three"], {"one", "two"})
    for length in range(0, path.stat().st_size - 1024, 509):
        with pytest.raises(InputError):
            Pe(str(write(tmp_path / "cut.dll", path.read_bytes()[:length])))


def test_path_is_only_a_fallback(windows, tmp_path):
    site, check = windows
    toolkit = dll(tmp_path / "CUDA/bin/cublas64_12.dll", ["older"]).parent
    assert is_clear(check(toolkit))
    (site / "torch/lib/cublas64_12.dll").unlink()
    assert outcome(check()) == ("library-missing", "certain")
    finding = only(check(f"C:\\other;{toolkit}"))
    assert finding.cause == "library-conflict" and str(toolkit) in finding.evidence[0].text


def test_extensions(windows, tmp_path):
    _, check = windows
    dll(
        tmp_path / "project/ops.pyd",
        uses={"c10.dll": ["new_symbol"], "python311.dll": ["PyList_New"]},
        code=fat_binary([80]),
    )
    write(tmp_path / "project/setup.py")
    assert is_clear(check())
    dll(tmp_path / "project/ops.pyd", uses={"c10.dll": ["old_symbol"]})
    assert outcome(check()) == ("extension-abi-mismatch", "certain")
    dll(tmp_path / "project/ops.pyd", code=fat_binary([61]))
    rebuild = commands(only(check()))[-1]
    assert "; $env:TORCH_CUDA_ARCH_LIST = \"8.0\"; & 'C:\\my env\\python.exe' setup.py " in rebuild

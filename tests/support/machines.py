"""Builds a machine for `check` to look at: a real venv and real libraries, a stand-in driver, and a /proc and /sys."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

import cudawhy
from tests.support.binaries import fat_binary
from tests.support.paths import STAND_INS

PACKAGES = Path(pytest.__file__).parents[1]
HEADERS = PACKAGES / "nvidia" / "cu13" / "include"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
DRIVER = "580.65.06"
TORCH_ARCHS = (70, 75, 80, 86, 90, 100, 120)
WHEEL_PATH = ":".join(f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cublas", "cudnn", "nccl", "cuda_runtime"))
OLD_SYMBOL, SYMBOL = "_ZN3c104impl3oldEv", "_ZN3c104impl3newEv"
# name: folder, library, version, symbol
WHEELS = {
    "nvidia-cublas-cu12": ("cublas", "libcublas.so.12", "12.8.4.1", "cublasCreate_v2"),
    "nvidia-cudnn-cu12": ("cudnn", "libcudnn.so.9", "9.10.2.21", "cudnnCreate"),
    "nvidia-nccl-cu12": ("nccl", "libnccl.so.2", "2.27.3", "ncclCommShrink"),
    "nvidia-cuda-runtime-cu12": ("cuda_runtime", "libcudart.so.12", "12.8.90", "cudaMalloc"),
}

needs_gcc = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc")


@cache
def _scratch():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


@cache
def _compiled(source, flags, needs=()):
    folder = Path(tempfile.mkdtemp(dir=_scratch()))
    others = [_compiled("", (f"-Wl,-soname,{name}",)) for name in needs]
    command = ["gcc", "-shared", "-fPIC", "-o", "out", "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", *others]
    subprocess.run([*command, *flags], input=source.encode(), cwd=folder, check=True)
    return folder / "out"


def library(path, defines=(), uses=(), needs=(), rpath=None, runpath=None, code=b"", source="", flags=(), soname=None):
    """A real shared library. `code` becomes its section of GPU code."""
    source += "".join(f"void {name}(void) {{}}\n" for name in defines)
    source += "".join(f"void {name}(void); void *use_{name} = {name};\n" for name in uses)
    if code:
        source += f'__attribute__((section(".nv_fatbin"))) const unsigned char code[] = {{{str(list(code))[1:-1]}}};'
    flags = [*flags, f"-Wl,-soname,{soname or path.name}"]
    flags += [f"-Wl,--disable-new-dtags,-rpath,{rpath}"] if rpath else []
    flags += [f"-Wl,--enable-new-dtags,-rpath,{runpath}"] if runpath else []
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(_compiled(source, tuple(flags), tuple(needs)), path)
    return path


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def address(gpu):
    return f"0000:{0x10 + gpu:02x}:00"


def xid(gpu, code, hours_ago=0.0, text="pid=812, name=python, details follow"):
    return hours_ago, f"NVRM: Xid (PCI:{address(gpu)}): {code}, {text}"


class Machine:
    def __init__(self, folder):
        self.folder, self.root, self.project = folder, folder / "root", folder / "project"
        self.prefix, self.programs = folder / "env", folder / "bin"
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin" / "python"
        self.site = next(self.prefix.glob("lib/python*/site-packages"))
        for empty in (self.project, self.programs, folder / "home"):
            empty.mkdir()
        self.variables = {
            "PATH": f"{self.prefix / 'bin'}:{self.programs}",
            "HOME": str(folder / "home"),
            "CUDAWHY_HOST_ROOT": str(self.root),
            "CUDA_HOME": "",
        }
        write(self.root / "proc/sys/kernel/osrelease", "6.8.0-45-generic\n")
        self.on_the_bus("0000:00:00", vendor="0x8086", kind="0x060000", driver="")
        self.toolkit("12.8")

    def program(self, name, script):
        write(self.programs / name, f"#!/bin/sh\n{script}\n").chmod(0o755)

    def toolkit(self, cuda, gcc=12):
        self.program("nvcc", f"echo 'Cuda compilation tools, release {cuda}, V{cuda}.61'")
        write(self.folder / "include/cuda_runtime.h")
        self.program("gcc", f"echo '#define __GNUC__ {gcc}'")

    def on_the_bus(self, where, vendor="0x10de", kind="0x030200", device="0x20b2", driver="nvidia", answers=True):
        folder = self.root / "sys/bus/pci/devices" / f"{where}.0"
        shutil.rmtree(folder, ignore_errors=True)
        for name, value in {"vendor": vendor, "class": kind, "device": device}.items():
            write(folder / name, value + "\n")
        write(folder / "config", (b"\xde\x10" if answers else b"\xff\xff") * 32)
        if driver:
            (folder / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def driver_libraries(self, number=DRIVER, folder="driver", only=("nvml", "cuda"), old=False):
        for source, name in (("nvml", "libnvidia-ml.so"), ("cuda", "libcuda.so")):
            if source in only:
                flags = (f"-I{HEADERS}", f"-I{STAND_INS}", "-Werror=missing-prototypes", *["-DOLD_DRIVER"] * old)
                code = (STAND_INS / f"{source}.c").read_text()
                file = library(self.folder / folder / f"{name}.{number}", source=code, flags=flags, soname=f"{name}.1")
                file.with_name(f"{name}.1").symlink_to(file.name)
        self.ahead_on_the_path(self.folder / folder)

    def ahead_on_the_path(self, folder):
        self.variables["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(folder), self.variables.get("LD_LIBRARY_PATH")]))

    def kernel_module(self, count, number=DRIVER, flavour="Open Kernel Module for x86_64"):
        write(self.root / "proc/modules", "nvidia_uvm 2 0 - Live 0x0\nnvidia 5 1 nvidia_uvm, Live 0x0\n")
        write(self.root / "proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {flavour}  {number}  Release\n")
        for gpu in range(count):
            self.on_the_bus(address(gpu))
            write(self.root / f"proc/driver/nvidia/gpus/{address(gpu)}.0/information")
        self.kernel_log()

    def with_gpus(self, count=1, **driver):
        self.kernel_module(count)
        self.driver_libraries(**driver)
        for name in ("nvidiactl", "nvidia-uvm", *(f"nvidia{gpu}" for gpu in range(count))):
            write(self.root / "dev" / name)
        self.variables["FAKE_COUNT"] = str(count)
        return self

    def kernel_log(self, *lines):
        """A line older than this machine's last boot gets the stamp of that boot."""
        rows = [(0, "usb 1-1: new device"), *((max(time.monotonic() - 3600 * age, 0), text) for age, text in lines)]
        records = (f"4,{index},{int(stamp * 1e6)},-;{text}\n" for index, (stamp, text) in enumerate(rows))
        write(self.root / "dev/kmsg", "".join(records))

    def package(self, name, release, *files, requires=(), installer="pip", origin=None):
        info = self.site / f"{name.replace('-', '_')}-{release}.dist-info"
        needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
        write(info / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n{needs}\nName: prose\n")
        write(
            info / "RECORD",
            "".join(f"{file.relative_to(self.site)},sha256=x,{file.stat().st_size}\n" for file in files),
        )
        write(info / "INSTALLER", installer + "\n")
        if origin:
            write(info / "direct_url.json", json.dumps(origin))
        return info

    def module(self, name, release, cuda=None):
        write(self.site / name / "__init__.py", "raise SystemExit('check must not import this')\n")
        has_cuda = f"cuda: Optional[str] = {cuda!r}\n" if name == "torch" else ""
        write(self.site / name / "version.py", f"__version__ = {release!r}\n{has_cuda}")

    def with_torch(self, release="2.8.0+cu128", cuda="12.8", archs=TORCH_ARCHS, ptx=(), search="rpath"):
        """Laid out and linked as the wheels on PyPI are."""
        self.module("torch", release, cuda)
        lib, path = self.site / "torch" / "lib", {search: f"{WHEEL_PATH}:$ORIGIN"}
        files = [library(lib / "libc10.so", defines=[SYMBOL])]
        if cuda:
            for name, (folder, file, number, symbol) in WHEELS.items():
                self.package(name, number, library(self.site / "nvidia" / folder / "lib" / file, defines=[symbol]))
            _, needs, _, uses = zip(*WHEELS.values(), strict=True)
            files.append(library(lib / "libtorch_global_deps.so", needs=["libcudart.so.12"], **path))
            code = fat_binary(archs, ptx)
            files.append(library(lib / "libtorch_cuda.so", uses=uses, needs=[*needs, "libc10.so"], code=code, **path))
        needs = ["libc10.so", *["libtorch_cuda.so"] * bool(cuda)]
        files.append(library(self.site / "torch" / f"_C{SUFFIX}", needs=needs, **{search: "$ORIGIN/lib"}))
        pins = [f'{name}=={wheel[2]}; platform_system == "Linux"' for name, wheel in WHEELS.items() if cuda]
        self.package("torch", release.partition("+")[0], *files, requires=pins)
        return self

    def with_a_torch_that_computes(self):
        shutil.copy(STAND_INS / "torch_on_the_cpu.py", self.site / "torch" / "__init__.py")
        self.variables |= {"FAKE_REAL_PACKAGES": str(PACKAGES), "FAKE_IMPORTS": str(self.folder / "imports")}
        return self

    def extension(self, path, archs=(80,), ptx=(), uses=(SYMBOL,), needs=("libc10.so",), code=None):
        return library(path, uses=uses, needs=needs, code=fat_binary(archs, ptx) if code is None else code)

    def environment(self, **variables):
        return {**self.variables, **{name: str(value) for name, value in variables.items()}}

    def check(self, **options):
        """Options in capitals are variables."""
        variables = {name: options.pop(name) for name in list(options) if name.isupper()}
        before = os.getcwd()
        os.chdir(self.project)
        try:
            with mock.patch.dict(os.environ, self.environment(**variables), clear=True):
                return cudawhy.check(options.pop("python", self.python), **{"trial": False, **options})
        finally:
            os.chdir(before)

    def run(self, *command, **variables):
        command = [str(word) for word in command]
        return subprocess.run(
            command, env=self.environment(**variables), cwd=self.project, capture_output=True, text=True, timeout=200
        )

    def cli(self, *arguments, **variables):
        return self.run(sys.executable, "-m", "cudawhy", *arguments, **variables)


def only(result):
    assert len(result.findings) == 1 and not result.unexplained, result
    assert result.exit_code == 1
    return result.findings[0]


def outcome(result):
    finding = only(result)
    return finding.cause.value, finding.confidence.value


def commands(finding):
    return [step.command for step in finding.fix if step.command]


def proof(finding):
    return "\n".join(f"{line.source} {line.text}" for line in finding.evidence)


def is_clear(result, *notes):
    """It works, with a note for each of these phrases and no other."""
    assert (result.works, result.exit_code, result.findings) == (True, 0, ()), result
    assert len(result.notes) == len(notes), result.notes
    assert all(phrase in note for phrase, note in zip(notes, result.notes, strict=True)), result.notes
    return True

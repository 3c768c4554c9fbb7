"""Which library will load. Each prediction is held against glibc's own loader."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import OLD_SYMBOL, SYMBOL, commands, is_clear, library, needs_gcc, only, outcome, proof, write

from cudawhy.machine.elf import Elf
from cudawhy.machine.glibc_loader import Process
from cudawhy.machine.ld_cache import cached_libraries
from cudawhy.model.errors import InputError

pytestmark = needs_gcc
LOAD = """
import ctypes, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
print(*{line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}, sep="\\n")
"""
FOLDERS = ["a", "b", "c"]
search = st.tuples(st.sampled_from(["rpath", "runpath"]), st.lists(st.sampled_from(FOLDERS), max_size=2, unique=True))
places = st.lists(st.sampled_from(FOLDERS), min_size=1, unique=True)


@settings(max_examples=80)
@given(search, search, places, places, st.booleans(), st.lists(st.sampled_from(FOLDERS), max_size=2), st.data())
def test_the_model_agrees_with_the_real_loader(top, middle, middles, leaves, direct, library_path, data):
    def path(choice):
        return {choice[0]: ":".join(f"$ORIGIN/../{folder}" for folder in choice[1])}

    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        first = library(root / "top/libtop.so", needs=["libmiddle.so", *["libleaf.so"] * direct], **path(top))
        for folder in middles:
            library(root / folder / "libmiddle.so", needs=["libleaf.so"], **path(middle))
        for folder in leaves:
            library(root / folder / "libleaf.so")
        variables = {"LD_LIBRARY_PATH": ":".join(str(root / folder) for folder in library_path)}
        if preload := data.draw(st.sampled_from([None, None, "libleaf.so", f"{root}/{leaves[0]}/libleaf.so"])):
            variables["LD_PRELOAD"] = preload
        real = subprocess.run([sys.executable, "-Ic", LOAD, first], env=variables, capture_output=True, text=True)
        process = Process(sys.executable, variables, cached_libraries())
        lacks = process.open(str(first)).lacks
        if real.returncode:
            assert f"{lacks[0].name}: cannot open" in real.stderr
        else:
            predicted = {os.path.realpath(one.path) for one in process.objects}
            assert not lacks
            assert {p for p in predicted if name in p} == {p for p in real.stdout.splitlines() if name in p}


def test_the_cache_is_read_as_ldconfig_reads_it(tmp_path):
    listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    theirs = set(re.findall(r"\t(\S+) \((?![^)]*hwcap)[^)]*\) => (.*)", listing))
    assert len(theirs) > 10
    assert {(name, path) for name, paths in cached_libraries().items() for path in paths} == theirs
    assert cached_libraries(str(write(tmp_path / "cut", b"glibc-ld.so.cache1.1\xff\xff"))) == {}


def test_the_cache_comes_after_runpath_and_another_processors_file_is_passed_over(tmp_path):
    cached, own = library(tmp_path / "system/libleaf.so"), library(tmp_path / "own/libleaf.so")
    top = library(tmp_path / "libtop.so", needs=["libleaf.so"], runpath="$ORIGIN/own")

    def chosen():
        process = Process(sys.executable, {}, {"libleaf.so": [str(cached)]})
        return process.open(str(top)).new[1].found_by

    assert chosen() == "RUNPATH"
    own.write_bytes(own.read_bytes()[:18] + b"\x08\x00" + own.read_bytes()[20:])
    assert chosen() == "ld.so.cache"


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_symbols_agree_with_nm(tmp_path, style):
    names = [f"function_{index}" for index in range(300)]
    weak = "__attribute__((weak)) void maybe(void); void *use = maybe;"
    path = library(tmp_path / "lib.so", names, ["needed", "n_7"], source=weak, flags=[f"-Wl,--hash-style={style}"])
    listing = subprocess.run(["nm", "-D", path], capture_output=True, check=True).stdout
    elf = Elf(str(path))
    assert sorted(elf.imports) == sorted(re.findall(rb" U (\w+)", listing)) == [b"n_7", b"needed"]
    assert all(elf.defines(name) for name in re.findall(rb" [TD] (\w+)", listing))
    assert not any(elf.defines(name) for name in (b"needed", b"maybe", b"function_300", b"unction_1"))


@given(st.dictionaries(st.integers(0, 1 << 14), st.integers(0, 255), max_size=60))
def test_damage_gives_an_input_error_or_an_answer(changes):
    with tempfile.TemporaryDirectory() as name:
        path = library(Path(name, "lib.so"), ["one"], ["puts"], ["libleaf.so"], flags=["-w", "-Wl,--default-symver"])
        content = bytearray(path.read_bytes())
        for position, byte in changes.items():  # the tables are at both ends
            content[position % 1600 if position % 2 else -position % len(content)] = byte
        try:
            elf = Elf(str(write(path, bytes(content))))
            answers = elf.needed, elf.imports, elf.versions, elf.versions_needed, elf.defines(b"one"), elf.constants()
        except InputError as error:
            assert "file" in str(error)
        else:
            assert changes or answers[4]


def really_loaded(machine, **variables):
    done = machine.run(machine.python, "-c", LOAD, *sorted(machine.site.glob("torch/_C*")), **variables)
    return done.stdout.splitlines(), done.stderr


def system_copy(machine, name, release, defines):
    file = library(
        machine.folder / "cuda/lib64" / f"{name.partition('.so')[0]}.so.{release}", [*defines, "other"], soname=name
    )
    file.with_name(name).symlink_to(file.name)
    return file


@pytest.mark.parametrize(
    ("name", "release", "symbol"),
    [
        ("libcublas.so.12", "12.1.3.1", "cublasCreate_v2"),
        ("libcudnn.so.9", "9.1.0", "cudnnCreate"),
        ("libnccl.so.2", "2.18.3", "ncclCommShrink"),
    ],
)
def test_a_system_library_shadows_the_wheels(bare, name, release, symbol):
    bare.with_torch(search="runpath")
    stranger = system_copy(bare, name, release, [symbol])
    variables = {"LD_LIBRARY_PATH": f"/opt/mpi/lib:{stranger.parent}/"}
    result = bare.check(gpu="T4", **variables)
    assert str(stranger) in really_loaded(bare, **variables)[0]
    assert outcome(result) == ("library-conflict", "likely")
    assert only(result).summary.startswith(f"LD_LIBRARY_PATH makes torch load {name} from {stranger.parent}")
    assert commands(only(result)) == ["export LD_LIBRARY_PATH=/opt/mpi/lib"]


def test_rpath_wins_over_the_library_path_but_not_over_a_preload(machine):
    stranger = system_copy(machine, "libnccl.so.2", "2.18.3", [])
    assert str(stranger) not in really_loaded(machine, LD_LIBRARY_PATH=stranger.parent)[0]
    assert is_clear(machine.check(gpu="T4", LD_LIBRARY_PATH=stranger.parent))
    assert "undefined symbol: ncclCommShrink" in really_loaded(machine, LD_PRELOAD=stranger)[1]
    finding = only(machine.check(gpu="T4", LD_PRELOAD=stranger))
    assert (finding.confidence, commands(finding)) == ("certain", ["unset LD_PRELOAD"])
    assert "needs symbol ncclCommShrink" in proof(finding)


def test_copies_that_do_no_harm(bare):
    bare.with_torch(search="runpath")
    folder = system_copy(bare, "libcublas.so.12", "12.8.4.1", ["cublasCreate_v2"]).parent
    system_copy(bare, "libcudart.so.12", "12.9.79", ["cudaMalloc"])
    system_copy(bare, "libcudnn.so.8", "8.9.7", [])
    assert is_clear(bare.check(gpu="T4", LD_LIBRARY_PATH=folder))
    system_copy(bare, "libnccl.so.2", "2.28.3", ["ncclCommShrink"])
    assert is_clear(bare.check(gpu="T4", LD_LIBRARY_PATH=folder), "(2.28.3) in place of the wheel's 2.27.3")


def test_torchs_own_preloading(bare):
    bare.with_torch(search="runpath")
    folder = system_copy(bare, "libcudnn.so.9", "9.1.0", ["cudnnCreate"]).parent
    listing = 'libraries = [("cudnn", "libcudnn.so.*[0-9]"), ("cuda_runtime", "libcudart.so.*[0-9]")]\n'
    always = 'maps = open("/proc/self/maps")\nif "libcudart.so" not in _maps: return\n_preload_cuda_deps()\n'
    write(bare.site / "torch/__init__.py", f"{listing}except OSError: _preload_cuda_deps()")
    assert only(bare.check(gpu="T4", LD_LIBRARY_PATH=folder)).cause == "library-conflict"
    write(bare.site / "torch/__init__.py", f"{listing}{always}except OSError: _preload_cuda_deps()")
    assert is_clear(bare.check(gpu="T4", LD_LIBRARY_PATH=folder))


def test_a_part_of_cudnn_that_the_wheel_lacks(machine):
    home, names = machine.site / "nvidia/cudnn/lib", 'const char *names[] = {{"libcudnn_{}.so"}};'
    files = [
        library(home / "libcudnn.so.9", ["cudnnCreate"], source=names.format("graph"), rpath="$ORIGIN"),
        library(home / "libcudnn_graph.so.9", source=names.format("engines_new"), runpath="$ORIGIN"),
    ]
    machine.package("nvidia-cudnn-cu12", "9.10.2.21", *files)
    assert is_clear(machine.check(gpu="T4"))
    folder = system_copy(machine, "libcudnn_engines_new.so.9", "9.23.0", []).parent
    finding = only(machine.check(gpu="T4", LD_LIBRARY_PATH=folder))
    assert finding.summary.endswith("which does not belong to its own cuDNN")
    assert commands(finding)[-1].endswith("'nvidia-cudnn-cu12==9.23.0.*'")


def test_another_torch_on_the_library_path(bare):
    bare.with_torch(search="runpath")
    library(next(bare.site.glob("torch/_C*")), uses=[SYMBOL], needs=["libc10.so"], runpath="$ORIGIN/lib")
    folder = library(bare.folder / "libtorch/lib/libc10.so", [OLD_SYMBOL]).parent
    assert f"undefined symbol: {SYMBOL}" in really_loaded(bare, LD_LIBRARY_PATH=folder)[1]
    assert outcome(bare.check(gpu="T4", LD_LIBRARY_PATH=folder)) == ("library-conflict", "certain")


@pytest.mark.parametrize("damage", ["deleted", "cut"])
def test_a_library_that_torch_cannot_load(machine, damage):
    file = machine.site / "nvidia/cudnn/lib/libcudnn.so.9"
    file.unlink() if damage == "deleted" else write(file, file.read_bytes()[:40])
    assert "libcudnn.so.9: " in really_loaded(machine)[1]
    result = machine.check(gpu="T4")
    assert (outcome(result), result.notes) == (("library-missing", "certain"), ())
    assert commands(only(result)) == ["python -m pip install --force-reinstall --no-deps nvidia-cudnn-cu12==9.10.2.21"]


def extension_error(machine, path):
    return machine.run(machine.python, "-c", LOAD, *machine.site.glob("torch/_C*"), path).stderr


@pytest.mark.parametrize(
    ("build", "expected", "real"),
    [
        ({"uses": [OLD_SYMBOL]}, ("extension-abi-mismatch", "certain"), f"undefined symbol: {OLD_SYMBOL}"),
        ({"uses": [OLD_SYMBOL], "needs": []}, ("extension-abi-mismatch", "certain"), OLD_SYMBOL),
        ({"uses": ["torch_from_blob"], "code": b""}, ("extension-abi-mismatch", "certain"), "torch_from_blob"),
        ({"needs": ["libtorch_cuda_cu.so"]}, ("extension-abi-mismatch", "certain"), "libtorch_cuda_cu.so: cannot"),
        ({"needs": ["libc10.so", "libcudart.so.9"]}, ("library-missing", "likely"), "libcudart.so.9: cannot"),
        ({"needs": ["libc10.so", "libcudart.so.11.0"]}, ("toolkit-mismatch", "likely"), "libcudart.so.11.0: cannot"),
        ({"needs": ["libc10.so", "libcudart.so.12"], "uses": ["cudaNew"]}, ("toolkit-mismatch", "likely"), "cudaNew"),
    ],
    ids=str,
)
def test_an_extension_that_will_not_load(machine, build, expected, real):
    path = machine.extension(machine.site / "ops/_C.so", **build)
    machine.package("ops", "1.0", path)
    result = machine.check(gpu="A100")
    assert real in extension_error(machine, path)
    assert outcome(result) == expected
    assert str(path) in proof(only(result)) and "--no-binary ops" in commands(only(result))[0]


def test_an_extension_that_needs_a_newer_cpp_runtime(machine):
    def runtime(name, version):
        script = write(machine.folder / f"{version}.map", f"{version} {{ global: *; }};")
        flags = [f"-Wl,--version-script={script}"]
        return library(machine.folder / name / "libstdc++.so.6", ["grow"], flags=flags)

    new, old = runtime("new", "GLIBCXX_3.4.32"), runtime("old", "GLIBCXX_3.4.29")
    path = library(machine.project / "ops.so", uses=["grow", SYMBOL], needs=["libc10.so"], flags=[str(new)])
    machine.ahead_on_the_path(old.parent)
    assert "GLIBCXX_3.4.32' not found" in extension_error(machine, path)
    assert outcome(machine.check(gpu="A100")) == ("host-compiler-unsupported", "certain")


def test_extensions_that_load(machine):
    helper = library(machine.site / "ops/lib/libhelper.so", [OLD_SYMBOL], needs=["libc10.so"])
    files = [
        machine.extension(machine.site / "ops/_C.so", uses=[OLD_SYMBOL, SYMBOL], needs=["libhelper.so"]),
        machine.extension(machine.site / "ops/_video.so", needs=["libc10.so", "libavcodec.so.99"]),
        machine.extension(machine.site / "ops/_own.so", uses=["_Z7forwardN2at6TensorE", "PyList_New"]),
        machine.extension(machine.site / "ops/k_cu118.so", needs=["libc10.so", "libcudart.so.11.0"]),
        machine.extension(machine.site / "ops/k_cu126.so", needs=["libc10.so", "libcudart.so.12"]),
    ]
    machine.package("ops", "1.0", helper, *files)
    assert is_clear(machine.check(gpu="A100"))


def test_a_snapshot_records_how_each_library_was_found(machine):
    machine.check(gpu="T4", save=machine.folder / "saved.json")
    libraries = json.loads((machine.folder / "saved.json").read_text())["machine"]["libraries"]
    assert {one["path"] for one in libraries if "global_deps" not in one["name"]} <= set(really_loaded(machine)[0])
    assert {one["found_by"] for one in libraries if one["package"].startswith("nvidia")} == {"RPATH"}

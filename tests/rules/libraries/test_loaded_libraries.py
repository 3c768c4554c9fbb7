"""Which library will load. Each prediction is held against glibc's own loader."""

import json

import pytest

from tests.support.binaries import LOAD
from tests.support.machines import (
    OLD_SYMBOL,
    SYMBOL,
    commands,
    is_clear,
    library,
    needs_gcc,
    only,
    outcome,
    proof,
    write,
)

pytestmark = needs_gcc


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

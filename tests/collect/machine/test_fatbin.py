"""The reader of GPU code, against real nvcc and cuobjdump, and against damaged files."""

import io
import re
import shutil
import subprocess
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudawhy.collect.machine.fatbin import Target, gpu_code, read_gpu_code
from cudawhy.model.errors import InputError
from cudawhy.tables.rows import capability
from tests.support.binaries import dll, elf, fat_binary
from tests.support.real_tools import needs_program

USUAL = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_86,code=[sm_86,compute_86]"]
SECTION = fat_binary([75, 120], [120]) + bytes(24) + fat_binary([90]) + fat_binary([75, 120], [120])


def compiled(folder, name, *flags):
    (folder / f"{name}.cu").write_text(f"__global__ void {name}(float *x) {{ *x = 1; }}\n")
    subprocess.run(["nvcc", "-c", "-Xcompiler=-fPIC", f"{name}.cu", *flags], cwd=folder, check=True)
    return folder / f"{name}.o"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    objects = [
        compiled(folder, "special", "-gencode=arch=compute_90a,code=sm_90a"),
        compiled(folder, "plain", *USUAL, "--no-compress"),
        compiled(folder, "compressed", *USUAL, "-Xfatbin=-compress-all"),
    ]
    subprocess.run(["g++", "-shared", *objects, "-o", "kernels.so"], cwd=folder, check=True)
    return folder / "kernels.so"


@needs_program("nvcc")
def test_a_real_library(library):
    code = gpu_code(library)
    assert (code.archs, code.ptx) == (((7, 5), (8, 6)), ((8, 6),))
    assert code.fat_binaries == {code.usual: 2, frozenset({Target((9, 0), ptx=False, suffix="a")}): 1}


@needs_program("nvcc")
@needs_program("cuobjdump")
def test_cuobjdump_lists_the_same(library):
    listing = subprocess.run(["cuobjdump", "-lelf", "-lptx", library], capture_output=True, text=True, check=True)
    names = re.findall(r"(sm_[0-9]+)(a?)\.(cubin|ptx)", listing.stdout)
    theirs = Counter(Target(capability(arch), kind == "ptx", suffix) for arch, suffix, kind in names)
    assert len(names) == 7
    assert Counter(target for targets in gpu_code(library).fat_binaries.elements() for target in targets) == theirs


@needs_program("nvcc")
def test_a_real_library_cut_short(library):
    whole = library.read_bytes()
    for length in range(0, len(whole), 997):
        with pytest.raises(InputError):
            read_gpu_code(io.BytesIO(whole[:length]))


@needs_program("nvcc")
def test_a_real_program_without_gpu_code():
    code = gpu_code(shutil.which("g++"))
    assert (code.fat_binaries, code.archs, code.ptx) == ({}, (), ())


@pytest.mark.parametrize("wrap", [elf, dll])
def test_both_file_formats(wrap):
    code = read_gpu_code(io.BytesIO(wrap(SECTION)))
    assert (code.archs, code.ptx, code.fat_binaries.total()) == (((7, 5), (12, 0)), ((12, 0),), 3)


@pytest.mark.parametrize("wrap", [elf, dll])
def test_every_cut_is_noticed(wrap):
    whole = wrap(SECTION)
    for length in range(len(whole)):
        with pytest.raises(InputError):
            read_gpu_code(io.BytesIO(whole[:length]))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "neither a 64-bit ELF library nor a Windows DLL"),
        (b"MZ" + bytes(100), "is none"),
        (elf(b"not a fat binary"), "fat binary at byte 86 is damaged"),
        (elf(fat_binary([75])[:-8]), "fat binary at byte 86 is damaged"),
        (elf(fat_binary([75])[:20] + bytes(68)), "GPU code at byte 102 is damaged"),
        (elf(fat_binary([123456])), "GPU code at byte 102 is damaged"),
        (elf(fat_binary(range(10, 300))), "more GPU targets than any compiler makes"),
    ],
    ids=["text", "false-dll", "no-magic", "overlong", "empty-entry", "odd-arch", "too-many"],
)
def test_an_odd_file_has_its_fault_named(content, reason, tmp_path):
    (tmp_path / "odd.so").write_bytes(content)
    with pytest.raises(InputError, match=reason):
        gpu_code(tmp_path / "odd.so")


@pytest.mark.parametrize("name", ["", "absent.so"])
def test_what_is_no_file(name, tmp_path):
    with pytest.raises(InputError, match="not a file"):
        gpu_code(tmp_path / name)


@given(st.sampled_from([elf, dll]), st.dictionaries(st.integers(0, 900), st.integers(0, 255), max_size=12))
def test_damage_gives_an_input_error_or_a_sane_answer(wrap, changes):
    content = bytearray(wrap(SECTION))
    for position, byte in changes.items():
        content[position % len(content)] = byte
    try:
        code = read_gpu_code(io.BytesIO(content))
    except InputError as error:
        assert "file" in str(error) or "damaged" in str(error)
    else:
        assert all((1, 0) <= arch < (100, 0) for arch in code.archs + code.ptx)


def test_memory_does_not_grow_with_the_file(tmp_path: Path):
    (tmp_path / "large.so").write_bytes(elf(fat_binary([80]) * 5000 + bytes(8 << 20)))
    tracemalloc.start()
    code = gpu_code(tmp_path / "large.so")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert code.fat_binaries.total() == 5000
    assert peak < 1 << 20

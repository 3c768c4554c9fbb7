"""The readers of ELF files and of the loader's cache, and the search, held against glibc's own."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudawhy.collect.machine.elf import Elf
from cudawhy.collect.machine.glibc_loader import Process
from cudawhy.collect.machine.ld_cache import cached_libraries
from cudawhy.model.errors import InputError
from tests.support.binaries import LOAD
from tests.support.machines import library, needs_gcc, write
from tests.support.properties import examples

pytestmark = needs_gcc
FOLDERS = ["a", "b", "c"]
search = st.tuples(st.sampled_from(["rpath", "runpath"]), st.lists(st.sampled_from(FOLDERS), max_size=2, unique=True))
places = st.lists(st.sampled_from(FOLDERS), min_size=1, unique=True)


@examples(80)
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

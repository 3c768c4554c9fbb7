"""Every binary's architectures, and the scan that finds the binaries."""

import os
import shutil
import subprocess
import threading

import pytest

from cudawhy.collect.machine import binaries, find_binaries
from tests.support.binaries import dll, fat_binary
from tests.support.machines import SUFFIX, commands, is_clear, library, needs_gcc, only, outcome, proof, write
from tests.support.real_tools import needs_program

pytestmark = needs_gcc
MISMATCH = ("extension-arch-mismatch", "certain")


def installed(machine, name, files, **package):
    """`files` maps each path in the package to its fat binaries."""
    paths = [machine.extension(machine.site / name / path, code=code) for path, code in files.items()]
    machine.package(name, "1.2", *paths, **package)


@pytest.mark.parametrize(
    ("code", "card", "runs"),
    [
        (fat_binary([80]), "8.9", True),
        (fat_binary([86]), "8.0", False),
        (fat_binary([80]), "9.0", False),
        (fat_binary([70], [70]), "12.0", True),
        (fat_binary([90], [90]), "8.6", False),
        (fat_binary(["90a"]), "9.0", True),
        (fat_binary(["100a"]), "10.3", False),
        (fat_binary(["100f"]), "10.3", True),
        (fat_binary([], ["90a"]), "10.0", False),
        (fat_binary([], ["100f"]), "12.0", False),
    ],
    ids=lambda value: value if isinstance(value, str | bool) else "",
)
def test_which_code_runs_on_which_card(machine, code, card, runs):
    installed(machine, "ops", {"_C.so": code})
    machine.toolkit("12.9")
    result = machine.check(gpu=card)
    assert is_clear(result) if runs else outcome(result) == MISMATCH


@needs_program("nvcc")
@pytest.mark.parametrize("packing", ["--no-compress", "-Xfatbin=-compress-all"])
def test_the_command_rebuilds_a_real_library(machine, packing):
    write(machine.project / "ops dir/kernel.cu", "__global__ void one(float *x) { *x = 1; }\n")
    recipe = f"nvcc -c -Xcompiler=-fPIC {packing} -gencode=arch=compute_$(A),code=sm_$(A) kernel.cu"
    makefile = f"A = $(subst .,,$(or $(TORCH_CUDA_ARCH_LIST),7.5))\nops.so:\n\t{recipe}\n\tg++ -shared kernel.o -o $@\n"
    subprocess.run(["make"], cwd=write(machine.project / "ops dir/Makefile", makefile).parent, check=True)
    finding = only(machine.check(gpu="RTX 4090"))
    assert f"{machine.project}/ops dir/ops.so machine code for sm_75; no PTX" in proof(finding)
    subprocess.run(["bash", "-c", commands(finding)[0]], check=True)
    assert is_clear(machine.check(gpu="RTX 4090"))


def test_ptx_needs_a_driver_as_new_as_its_toolkit(machine):
    installed(machine, "ops", {"_C.so": fat_binary([75], [75], isa=(8, 7))})
    assert "written by CUDA 12.8" in only(machine.check(gpu="A100", driver="550.54.14")).summary
    assert is_clear(machine.check(gpu="A100", driver="570.86.10"))
    assert is_clear(machine.check(gpu="T4", driver="550.54.14"))
    assert outcome(machine.with_gpus().check(FAKE_CUDA=12040)) == ("driver-too-old", "certain")


@pytest.mark.parametrize(
    "files",
    [
        {"_attn_sm80.so": fat_binary([80]), "_attn_sm90.so": fat_binary([90]), "_attn_sm70.so": fat_binary([70])},
        {"sm70/ops.so": fat_binary([70]), "sm80/ops.so": fat_binary([80])},
        {"libk_75.so": fat_binary([75]), "libk_86.so": fat_binary([86])},
        {"k_turing.so": fat_binary([75]), "k_ampere.so": fat_binary([80])},
        {"_C.so": fat_binary([75, 80]), "_fa3.so": fat_binary(["90a"]), "_fp8.so": fat_binary([89, 90])},
        {"common.so": fat_binary([80]), "flash.so": fat_binary([75, "90a"])},
        {"libb_cuda118.so": fat_binary([70]), "libb_cuda128.so": fat_binary([80])},
        {"_C.so": fat_binary([75, 80]) * 5 + fat_binary([75]) * 2 + fat_binary(["90a"]) * 20},
        {"k_torch24-cuda.so": fat_binary([52]), "k_torch210-cuda.so": fat_binary([90])},
        {"_C.cpython-36m-x86_64-linux-gnu.so": fat_binary([52]), f"_C{SUFFIX}": fat_binary([80])},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_package_that_picks_among_its_binaries(machine, files):
    installed(machine, "ops", files)
    assert is_clear(machine.check(gpu="RTX 3090"))


@pytest.mark.parametrize(
    ("files", "named", "confidence"),
    [
        ({"k_sm70.so": fat_binary([70]), "k_sm90.so": fat_binary([90])}, "k_sm70.so, k_sm90.so of ops", "certain"),
        ({"good.so": fat_binary([86]), "stale.so": fat_binary([61])}, "stale.so of ops", "certain"),
        ({"b_cuda128.so": fat_binary([90]), "b_cuda118.so": fat_binary([80])}, "b_cuda128.so of ops", "certain"),
        ({"k_torch28.so": fat_binary([70]), "k_torch29.so": fat_binary([80])}, "k_torch28.so of ops", "certain"),
        ({"_C.so": fat_binary([70]) * 3 + fat_binary([52], [52])}, "_C.so of ops has kernels with no code", "likely"),
    ],
    ids=["no-variant", "one-of-two", "the-one-for-this-cuda", "the-one-for-this-torch", "most-kernels"],
)
def test_the_file_that_will_fail_is_named(machine, files, named, confidence):
    installed(machine, "ops", files)
    finding = only(machine.check(gpu="RTX 3090"))
    assert (finding.summary.startswith(named), finding.confidence) == (True, confidence)


def test_what_may_never_be_loaded_is_a_note(machine):
    installed(machine, "engine", {"_C.so": fat_binary([90]), "_older.so": fat_binary([80], [80], isa=(8, 7))})
    assert is_clear(machine.check(gpu="H100", driver="550.54"), "Only if your program uses it: _older.so has only PTX")
    machine.package("fast.comms", "1.0", library(machine.site / "comms/libcomms.so", code=fat_binary([100])))
    assert outcome(machine.check(gpu="H100")) == MISMATCH
    machine.package("server", "1.0", requires=["Fast_Comms[all]>=1; sys_platform == 'linux'"])
    assert is_clear(machine.check(gpu="H100"), "Only if your program uses it: libcomms.so of fast-comms")


def test_only_torchs_main_library_decides(machine):
    library(machine.site / "torch/lib/libtorch_cuda_linalg.so", code=fat_binary([80, 90]))
    library(machine.site / "nvidia/cufft/lib/libcufftw.so.11", code=fat_binary([52]))
    library(machine.site / "pillow.libs/libnvjpeg.36e11081.so.12", code=fat_binary([90]))
    assert is_clear(machine.check(gpu="T4"))


def test_torchs_real_code_outranks_the_table(bare):
    bare.with_torch(archs=[61])
    assert is_clear(bare.check(gpu="GTX 1080"))
    assert outcome(bare.check(gpu="T4")) == ("gpu-too-new", "certain")


def test_ptx_in_torch(bare):
    bare.with_torch(archs=[70, 80], ptx=[80])
    assert is_clear(bare.check(gpu="H100"), "only PTX for sm_90")


def test_ptx_does_not_make_up_for_an_old_cublas(bare):
    bare.with_torch("2.4.1+cu121", "12.1", archs=[80, 90], ptx=[90])
    assert outcome(bare.check(gpu="RTX 5090")) == ("gpu-too-new", "likely")


def test_extensions_wait_for_a_new_torch(machine):
    installed(machine, "ops", {"_C.so": fat_binary([80])})
    first, second = machine.check(gpu="GTX 1080").findings
    assert (first.cause, second.cause, commands(second)) == ("gpu-too-old", "extension-arch-mismatch", [])


AFRESH = "install --force-reinstall --no-deps --no-cache-dir --no-build-isolation"


@pytest.mark.parametrize(
    ("origin", "ending"),
    [
        (None, "--no-binary ops ops==1.2"),
        ({"url": "file:///src/ops", "dir_info": {}}, "'ops @ file:///src/ops'"),
        (
            {
                "url": "https://me:secret@example.org/ops",
                "vcs_info": {"vcs": "git", "commit_id": "ab"},
                "subdirectory": "c",
            },
            "'ops @ git+https://example.org/ops@ab#subdirectory=c'",
        ),
    ],
)
def test_a_package_is_rebuilt_from_where_it_came(machine, origin, ending):
    installed(machine, "ops", {"_C.so": fat_binary([70])}, origin=origin)
    result = machine.check(gpu=["T4", "A100"], save=machine.folder / "saved.json")
    cleaning = ["cd /src/ops && python setup.py clean --all"] * ("file:" in ending)
    assert commands(only(result)) == [*cleaning, f'TORCH_CUDA_ARCH_LIST="7.5;8.0" python -m pip {AFRESH} {ending}']
    assert "secret" not in (machine.folder / "saved.json").read_text()


def test_an_egg_is_not_looked_for_on_pypi(machine):
    egg = machine.site / "ops-0.1-py3.egg"
    write(egg / "EGG-INFO/PKG-INFO", "Name: ops\nVersion: 0.1\n")
    write(machine.site / "easy-install.pth", f"./{egg.name}\n")
    machine.extension(egg / "ops_cuda.so", archs=[70])
    finding = only(machine.check(gpu="A100"))
    assert finding.summary.startswith("ops_cuda.so of ops") and commands(finding)[0].endswith(f"{AFRESH} .")


def test_commands_are_aimed_at_the_interpreter_that_was_checked(machine):
    installed(machine, "ops", {"_C.so": fat_binary([70])})
    elsewhere = {"PATH": machine.programs}
    assert f" {machine.python} -m pip install" in commands(only(machine.check(gpu="A100", **elsewhere)))[0]
    replacing = commands(machine.check(gpu="GTX 1080", **elsewhere).findings[0])
    assert all(command.startswith(f"{machine.python} -") for command in replacing)
    with (machine.prefix / "pyvenv.cfg").open("a") as file:
        file.write("uv = 0.9.0\n")
    assert f"uv pip install --python {machine.python} " in commands(only(machine.check(gpu="A100", **elsewhere)))[0]


def test_a_rebuild_starts_with_the_toolkit_that_it_needs(machine):
    installed(machine, "ops", {"_C.so": fat_binary([70])})
    machine.toolkit("11.8", gcc=11)
    assert "Install the CUDA 12.8 toolkit" in only(machine.check(gpu="A100")).fix[0].text


def test_a_project(machine):
    write(machine.project / "lib/setup.py")
    machine.extension(machine.project / "lib/model/_C.so", archs=[61])
    machine.extension(machine.project / "lib/build/lib.linux/model/_C.so", archs=[61])
    finding = only(machine.check(gpu="A100"))
    build = 'TORCH_CUDA_ARCH_LIST="8.0" python setup.py clean --all build_ext --inplace --force'
    assert commands(finding) == [f"cd {machine.project}/lib && {build}"]
    machine.extension(machine.project / "lib/model/_C.so", archs=[80])
    assert is_clear(machine.check(gpu="A100"))


def test_an_editable_install_and_pythonpath(machine):
    machine.extension(machine.folder / "src dir/ops/_C.so", archs=[61])
    origin = {"url": (machine.folder / "src dir").as_uri(), "dir_info": {"editable": True}}
    assert is_clear(machine.check(gpu="A100"))
    assert outcome(machine.check(gpu="A100", PYTHONPATH=machine.folder / "src dir")) == MISMATCH
    machine.package("ops", "1.0", origin=origin)
    assert only(machine.check(gpu="A100")).summary.startswith("_C.so of ops")


def test_the_extension_cache(machine):
    cache = machine.folder / "home/.cache/torch_extensions"
    python = "py" + machine.site.parent.name.removeprefix("python").replace(".", "")
    machine.extension(cache / "py36_cu128/fused/fused.so", archs=[61])
    machine.extension(cache / f"{python}_cu118/fused/fused.so", archs=[61])
    assert is_clear(machine.check(gpu="A100"))
    stale = machine.extension(cache / f"{python}_cu128/fused/fused.so", archs=[61])
    finding = only(machine.check(gpu="A100"))
    assert (finding.confidence, commands(finding)[0]) == ("likely", f"rm -r {stale.parent}")
    loose = machine.extension(machine.folder / "mine/loose.so", archs=[61])
    assert commands(only(machine.check(gpu="A100", TORCH_EXTENSIONS_DIR=loose.parent)))[0] == f"rm -r {loose}"


def test_a_binary_for_another_system(machine):
    write(machine.project / "ops.cp311-win_amd64.pyd", dll(fat_binary([61])))
    assert is_clear(machine.check(gpu="A100"), "ops.cp311-win_amd64.pyd has no code for sm_80, but")


def test_a_hostile_path_stays_text(machine):
    folder = machine.project / "a'; touch owned; $(touch owned) `touch owned` \x1b[31m\n{pip}"
    write(folder / "make.sh", "touch built")
    machine.extension(folder / "ops.so", archs=[61])
    subprocess.run(["bash", "-c", commands(only(machine.check(gpu="A100")))[0]], cwd=machine.project)
    assert not list(machine.folder.rglob("owned"))
    assert "\x1b" not in machine.cli("check", "--python", machine.python, "--gpu", "A100").stdout


def test_a_name_that_is_no_unicode(machine):
    shutil.copy(machine.extension(machine.folder / "ops.so", archs=[61]), os.fsencode(machine.project) + b"/caf\xe9.so")
    saved = machine.folder / "saved.json"
    done = machine.cli("check", "--python", machine.python, "--gpu", "A100", "--save", saved)
    assert (done.returncode, done.stderr, machine.cli("explain", saved).stdout) == (1, "", done.stdout)


def test_odd_binaries_are_noted_and_the_rest_goes_on(machine):
    whole = machine.extension(machine.project / "stale.so", archs=[61]).read_bytes()
    write(machine.site / "a/cut.so", whole[: len(whole) // 2])
    write(machine.site / "a/lfs.so", "version https://git-lfs.github.com/spec/v1\n")
    write(machine.site / "a/script.so", "/* GNU ld script */\nGROUP ( libm.so.6 )\n")
    write(machine.site / "a/x86.so", b"\x7fELF\x01\x01" + bytes(80))
    os.mkfifo(machine.site / "a/pipe.so")
    (machine.site / "a/gone.so").symlink_to("nowhere")
    (machine.site / "a/folder.so").mkdir()
    result = machine.check(gpu="A100")
    assert outcome(result) == MISMATCH
    assert [note.removeprefix(f"Not checked: {machine.site}/a/")[:29] for note in result.notes] == [
        "cut.so: the file is cut short",
        "lfs.so: the file is neither a",
    ]


def test_loops_and_other_environments_are_not_entered(machine):
    for folder in (machine.project, machine.site):
        (folder / "loop").symlink_to(folder)
        (folder / "self").symlink_to("self")
    write(machine.project / "old-env/pyvenv.cfg")
    machine.extension(machine.project / "old-env/lib/ops.so", archs=[61])
    write(machine.project / "unpacked/ops-1.0.dist-info/METADATA")
    machine.extension(machine.project / "unpacked/ops/_C.so", archs=[61])
    machine.extension(machine.project / ".git/ops.so", archs=[61])
    assert is_clear(machine.check(gpu="A100"))


def test_an_environment_made_of_links(machine):
    (machine.site / "ops").symlink_to(machine.extension(machine.folder / "store/ops/_C.so", archs=[61]).parent)
    assert outcome(machine.check(gpu="A100")) == MISMATCH


def test_a_data_set_does_not_hide_the_extension(machine, monkeypatch):
    monkeypatch.setattr(binaries, "PROJECT", find_binaries.PROJECT._replace(in_one_folder=20, entries=150))
    for index in range(300):
        write(machine.project / f"images/{index}.jpg")
        write(machine.project / f"data/{index % 15}/{index}.jpg")
    machine.extension(machine.project / "zoo/ops/_C.so", archs=[61])
    result = machine.check(gpu="A100")
    assert outcome(result) == MISMATCH
    assert "images, which has over 20 entries" in result.notes[0] and "too large" in result.notes[1]


def test_the_home_folder_is_no_project(machine):
    machine.extension(machine.project / "years-ago/ops.so", archs=[61])
    assert is_clear(machine.check(gpu="A100", HOME=machine.project), "run cudawhy in its own folder")


def test_a_network_mount_is_not_touched(machine, monkeypatch):
    table = f"server:/data {machine.project}/my\\040data nfs4 rw 0 0\n/dev/sda {machine.project}/local ext4 rw 0 0"
    monkeypatch.setattr(find_binaries, "text_of", lambda *_: table)
    machine.extension(machine.project / "my data/ops.so", archs=[61])
    (machine.project / "local").mkdir()
    assert is_clear(machine.check(gpu="A100"), "my data, a network or system mount")


def test_a_scan_that_fails_says_so(machine, monkeypatch):
    monkeypatch.setattr(binaries, "Owners", lambda packages: 1 / (not packages))
    assert "Not checked: the rest of the environment, as ZeroDivisionError" in machine.check(gpu="A100").notes[-1]


def test_a_folder_that_never_answers(machine, monkeypatch):
    scandir, released = os.scandir, threading.Event()

    def stalling(path):
        if str(path).endswith("dead"):
            released.wait()
        return scandir(path)

    (machine.project / "dead").mkdir()
    machine.extension(machine.project / "ops.so", archs=[61])
    monkeypatch.setattr(os, "scandir", stalling)
    monkeypatch.setattr(binaries, "_PROJECT_GRACE", 0)
    result = machine.check(gpu="A100")
    released.set()
    assert outcome(result) == MISMATCH
    assert "did not answer" in result.notes[0]

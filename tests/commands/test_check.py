"""The command, and the interpreters that it can look at."""

import ast
import json
import os
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cudawhy.injected.probe
from cudawhy.collect.machine import interpreters
from tests.support.machines import is_clear, needs_gcc, only, write
from tests.support.real_tools import old_python

pytestmark = needs_gcc


def test_a_healthy_machine_in_each_format(machine):
    arguments = ("check", "--python", machine.with_gpus().prefix, "--no-trial")
    text = machine.cli(*arguments, "--report", "report.html")
    assert (text.returncode, text.stderr) == (0, "")
    unwrapped = [line for line in text.stdout.splitlines() if not line.startswith("   ")]  # paths differ in length
    assert text.stdout.startswith("works: ") and len(unwrapped) <= 8
    assert "A100" in (machine.project / "report.html").read_text()
    assert "| driver | 580.65.06" in machine.cli(*arguments, "--format", "markdown").stdout
    document = json.loads(machine.cli(*arguments, "--format", "json").stdout)
    assert list(document) == [
        "schema",
        "findings",
        "unexplained",
        "notes",
        "unread",
        "ending",
        "works",
        "summary",
        "stack",
    ]
    assert machine.cli(*arguments, "--expect-gpus", "2").returncode == 1


def test_it_changes_nothing(machine):
    def state():
        return {path: path.lstat().st_mtime_ns for path in machine.folder.rglob("*")}

    before = (machine.with_gpus(), state())[1]
    assert machine.cli("check", "--python", machine.python, "--no-trial").returncode == 0
    assert state() == before


def test_the_active_environment_is_the_default(machine):
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        done = machine.cli("check", "--gpu", "T4", **{variable: machine.prefix})
        assert done.stdout.startswith("works: torch 2.8.0+cu128")


def test_under_uvx_its_own_python_is_passed_over(machine, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": f"{os.path.dirname(sys.executable)}:{machine.python.parent}"})
    monkeypatch.setattr(sys, "base_prefix", "/elsewhere")
    monkeypatch.setattr(interpreters, "find_spec", lambda name: None)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert interpreters.interpreter_for(None) == str(machine.python)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--python", "no-such-python"], "found no program called"),
        (["--python", "."], "a folder with no Python"),
        (["--python", "notes.txt"], "Permission denied"),
        (["--python", "gone"], "which is gone"),
        (["--python", "/bin/true"], "it is no Python"),
        (["--python", "/bin/false"], "exit code 1"),
        (["--expect-gpus", "0"], "from 1 up"),
        (["--expect-gpus", "8", "--gpu", "T4"], "one or the other"),
        (["--timeout", "nan"], "--timeout takes seconds"),
        (["--driver", "12.4"], "not its CUDA version"),
        (["--save", "a.json", "--report", "./a.json"], "the same file"),
    ],
    ids=str,
)
def test_bad_usage(bare, arguments, reason):
    write(bare.project / "notes.txt")
    (bare.project / "gone").symlink_to("/nowhere/python3.8")
    done = bare.cli("check", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert reason in done.stderr


def test_an_interpreter_that_this_user_may_not_reach(monkeypatch):
    def refuse(path, **options):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(cudawhy.InputError, match="this user may not reach"):
        patch.setattr(os, "stat", refuse)
        interpreters.interpreter_for("/root/env/bin/python")


def test_no_child_outlives_a_killed_cudawhy(machine):
    mark = machine.folder / "alive"
    os.mkfifo(mark)
    machine.with_gpus().program("nvidia-smi", f"exec {shutil.which('sleep')} 600 3>{mark}")
    command = [sys.executable, "-m", "cudawhy", "check", "--python", machine.python, "--timeout", "600"]
    with subprocess.Popen(command, env=machine.environment(FAKE_HANG="cuInit")) as process, mark.open("rb") as pipe:
        process.kill()
        assert select.select([pipe], [], [], 60)[0] and pipe.read() == b""


def test_a_noisy_and_hostile_start(machine):
    write(machine.site / "sitecustomize.py", "import sys; print('hello', end=''); print('{', file=sys.stderr)")
    for name in ("json", "subprocess", "platform", "ctypes", "torch"):
        write(machine.project / f"{name}.py", "raise SystemExit('a module of the project ran')")
    write(machine.site / "odd-1.0.dist-info/METADATA", b"\xff\xfe\x00")
    write(machine.site / "odd-1.0.dist-info/direct_url.json", "[1]")
    write(machine.site / "odd-1.0.dist-info/RECORD", '"a.so\n\0.so,,\n' + "x" * 200_000 + ".so,,\n")
    (machine.site / "~orch-2.1.dist-info").mkdir()
    assert is_clear(machine.with_gpus().check())


def test_a_python_without_ctypes_is_undecided(machine):
    write(machine.site / "sitecustomize.py", "import sys; sys.modules['_ctypes'] = None")
    result = machine.with_gpus().check()
    assert (result.works, result.findings) == (None, ())
    assert any(note.startswith("Not checked: which GPUs CUDA sees") for note in result.notes)


def test_python_3_6(machine):
    python = old_python("3.6")
    result = machine.with_gpus(2).check(python=python, PYTHONPATH=machine.site, FAKE1_ECC=3, LC_ALL="C", trial=False)
    assert only(result).cause == "gpu-memory-failure"
    assert {layer.name: layer.text for layer in result.stack}["python"].startswith("3.6.")
    assert not any("Not checked" in note for note in result.notes)


def test_the_probe_keeps_to_the_syntax_and_library_of_python_3_6():
    for file in Path(cudawhy.injected.probe.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 6))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names - {"dataclasses", "__future__"}

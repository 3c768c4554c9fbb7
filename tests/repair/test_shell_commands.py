"""A step is worded by its kind, once, for the user's shell and interpreter."""

import pytest

from cudawhy.model.shell import Shell
from cudawhy.model.steps import ChangeCode, EditFile, Inspect, Install, OperateNode, SetVariable
from cudawhy.repair.shell_commands import worded_steps

ELSEWHERE = Shell(python="/srv/env/bin/python")
WINDOWS = Shell("powershell", system="windows")
NOTEBOOK = Shell("notebook")
PIP = Install("Install it.", "{pip} install x")
BUILD = Install("Build it.", "python setup.py build", variables={"ARCH": "8.6"}, folder="/srv/my ops")


@pytest.mark.parametrize(
    ("step", "shell", "command"),
    [
        (PIP, ELSEWHERE, "/srv/env/bin/python -m pip install x"),
        (PIP, ELSEWHERE._replace(installer="uv"), "uv pip install --python /srv/env/bin/python x"),
        (PIP, NOTEBOOK, "%pip install x"),
        (PIP, ELSEWHERE._replace(kind="notebook"), "!/srv/env/bin/python -m pip install x"),
        (PIP, Shell(managed=True), "python -m pip install x --break-system-packages"),
        (Install("", PIP.command, new_python=(3, 11)), ELSEWHERE._replace(managed=True), "python -m pip install x"),
        (BUILD, ELSEWHERE, "cd '/srv/my ops' && ARCH=\"8.6\" /srv/env/bin/python setup.py build"),
        (BUILD, WINDOWS, "cd '/srv/my ops'; $env:ARCH = \"8.6\"; python setup.py build"),
        (SetVariable("", variables={"A": "1", "B": "2"}), WINDOWS, '$env:A = "1"; $env:B = "2"'),
        (SetVariable("", variables={"A": None}), NOTEBOOK, "import os; os.environ.pop('A')"),
        (SetVariable("", "export LD_LIBRARY_PATH=/lib", terminal=True), NOTEBOOK, "export LD_LIBRARY_PATH=/lib"),
        (Inspect("", "ibstat"), NOTEBOOK, "!ibstat"),
        (ChangeCode("", "python = None"), ELSEWHERE, "python = None"),
        (EditFile("", "python -m pip install x"), NOTEBOOK, "python -m pip install x"),
        (Install("", "rm -r '/srv/{pip} x'"), ELSEWHERE, "rm -r '/srv/{pip} x'"),
    ],
)
def test_command(step, shell, command):
    assert worded_steps(shell, [step])[0].command == command


def test_a_step_knows_its_interpreter_and_is_worded_only_once():
    (step,) = worded_steps(ELSEWHERE, [PIP])
    assert isinstance(step, Install) and step.interpreter == "/srv/env/bin/python"
    assert worded_steps(NOTEBOOK, [step]) == (step,)


def test_a_step_knows_whether_it_needs_root():
    assert OperateNode("", "echo ON | sudo tee /proc/acpi/bbswitch").needs_root
    assert OperateNode("Enlarge the paging file.", root=True).needs_root
    assert not PIP.needs_root

"""Aims commands at the interpreter that was checked, which need not be the one that `python` runs."""

import re
from collections.abc import Iterable, Iterator

from cudawhy.model.diagnosis import Step
from cudawhy.rules.checking.scene import Scene

_MAKES_AN_ENVIRONMENT = re.compile(r"conda create |uv venv |\S+( -[\d.]+)? -m venv ")


def python_of(scene: Scene) -> str:
    python, shell = scene.machine.python, scene.setup.shell
    if python.active:
        return "python"
    return ("& " if shell.terminal.kind == "powershell" else "") + shell.word(python.executable)


def install_of(scene: Scene) -> str:
    python, shell = scene.machine.python, scene.setup.shell
    if shell.installer != "uv":
        return f"{python_of(scene)} -m pip install"
    return "uv pip install" if python.active else f"uv pip install --python {shell.word(python.executable)}"


def aimed(steps: Iterable[Step], scene: Scene) -> Iterator[Step]:
    """Up to a step that makes a new environment, after which `python` rightly means that one."""
    python, word = scene.machine.python, scene.setup.shell.word
    aiming = not python.active
    for step in steps:
        command = step.command or ""
        aiming = aiming and not _MAKES_AN_ENVIRONMENT.match(command)
        if aiming and (start := re.match(r"(?:uv run --no-sync )?python ", command)):
            command = f"{python_of(scene)} {command[start.end() :]}"
        elif aiming and (start := re.match(r"uv pip \w+ (?!--python)", command)):
            command = f"{start[0]}--python {word(python.executable)} {command[start.end() :]}"
        elif aiming and (start := re.match(r"conda (?:install|remove|update) ", command)):
            command = f"{start[0]}-p {word(python.prefix)} {command[start.end() :]}"
        yield Step(step.text, command or None)

"""The commands that install from a project's file."""

import posixpath
import re

from cudawhy.model import steps
from cudawhy.model.pins import Format, Project, Resolution, Tool
from cudawhy.model.steps import Step
from cudawhy.repair.build_steps import UNINSTALL_TORCH
from cudawhy.repair.pins.pip import index_option
from cudawhy.tables.builds import Build

_POETRY_OPTIONS, _UV_OPTIONS = {"extra": "--extras", "group": "--with"}, {"extra": "--extra", "group": "--group"}


def apply_steps(project: Project, install: Resolution, build: Build) -> list[Step]:
    file, folder = _argument(project.path.replace("\\", "/"), "FILE"), _folder(project)
    kind, _, name = install.variant.label.partition(" ")
    name = _argument(name, "NAME") if name else ""
    if project.format is Format.REQUIREMENTS:
        return [
            steps.Install("Remove the old build, or pip may keep parts of it.", UNINSTALL_TORCH),
            steps.Install("Install from the file.", f"{{pip}} install -r {file}"),
        ]
    if project.format is Format.CONDA:
        return [steps.Install("Update the environment.", f"conda env update --file {file} --prune")]
    if project.format is Format.CONDA_LIST:
        return [steps.Install("Record the environment again.", f"conda list --export > {file}")]
    if project.format is Format.DOCKERFILE:
        return [steps.Install("Build the image again, from its usual context.", f"docker build -f {file} {folder}")]
    tool = install.variant.requests[0].tool
    if tool is Tool.PIP:
        target = folder.strip('"')
        target = target if target.startswith((".", "/")) or ":" in target else f"./{target}"
        words = [f'"{target}[{name}]"' if kind == "extra" else f'"{target}"']
        words += [f'--group "{target}/pyproject.toml:{name}"'] * (kind == "group")
        words += [] if build.default else [index_option(build)]
        return [steps.Install("Install the project.", f"{{pip}} install {' '.join(words)}")]
    sync, options = ("poetry install", _POETRY_OPTIONS) if tool is Tool.POETRY else ("uv sync", _UV_OPTIONS)
    chosen = f" {options[kind]} {name}" if kind else ""
    kind_of_step = steps.SyncProject if tool is not Tool.POETRY and folder != "." else steps.Install
    return [*lock_steps(project, install), kind_of_step("Install from it.", sync + _where(project, tool) + chosen)]


def lock_steps(project: Project, install: Resolution) -> list[Step]:
    tool = install.variant.requests[0].tool
    command = "poetry lock" if tool is Tool.POETRY else "uv lock"
    return [] if tool is Tool.PIP else [steps.Install("Update the lock.", command + _where(project, tool))]


def _folder(project: Project) -> str:
    return _argument(posixpath.dirname(project.path.replace("\\", "/")) or ".", "FOLDER")


def _where(project: Project, tool: Tool) -> str:
    folder = _folder(project)
    return "" if folder == "." else f" {'-C' if tool is Tool.POETRY else '--project'} {folder}"


def _argument(text: str, placeholder: str) -> str:
    """The same in bash, cmd and PowerShell. A name that no quoting makes safe in all three is left to the user."""
    if not re.fullmatch(r"[\w./: ()+-]+", text):
        return placeholder
    text = f"./{text}" if text.startswith("-") else text
    return f'"{text}"' if re.search(r"[ ()]", text) else text

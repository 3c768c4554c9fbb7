"""The commands that install from a project's file."""

import re

from cudawhy.knowledge.builds import Build
from cudawhy.knowledge.causes.entry import UNINSTALL_TORCH
from cudawhy.model.pins import Format, Install, Project, Tool
from cudawhy.model.steps import Step
from cudawhy.rules.repinning.pip import index_option


def apply_steps(project: Project, install: Install, build: Build) -> list[Step]:
    path = project.path.replace("\\", "/")
    file = _argument(path, "FILE")
    folder = _argument(path.rpartition("/")[0] or ("/" if path.startswith("/") else "."), "FOLDER")
    kind, _, name = install.variant.label.partition(" ")
    name = _argument(name, "NAME") if name else ""
    if project.format is Format.REQUIREMENTS:
        return [
            Step("Remove the old build, or pip may keep parts of it.", UNINSTALL_TORCH),
            Step("Install from the file.", f"{{pip}} install -r {file}"),
        ]
    if project.format is Format.CONDA:
        return [Step("Update the environment.", f"conda env update --file {file} --prune")]
    if project.format is Format.CONDA_LIST:
        return [Step("Record the environment again.", f"conda list --export > {file}")]
    if project.format is Format.DOCKERFILE:
        return [Step("Build the image again, from its usual context.", f"docker build -f {file} {folder}")]
    tool = install.variant.requests[0].tool
    if tool is Tool.PIP:
        target = folder.strip('"')
        target = target if target.startswith((".", "/")) or ":" in target else f"./{target}"
        words = [f'"{target}[{name}]"' if kind == "extra" else f'"{target}"']
        words += [f'--group "{target}/pyproject.toml:{name}"'] * (kind == "group")
        words += [] if build.default else [index_option(build)]
        return [Step("Install the project.", f"{{pip}} install {' '.join(words)}")]
    if tool is Tool.POETRY:
        lock, sync, where, option = "poetry lock", "poetry install", "-C", {"extra": "--extras", "group": "--with"}
    else:
        lock, sync, where, option = "uv lock", "uv sync", "--project", {"extra": "--extra", "group": "--group"}
    where = "" if folder == "." else f" {where} {folder}"
    chosen = f" {option[kind]} {name}" if kind else ""
    return [Step("Update the lock.", lock + where), Step("Install from it.", sync + where + chosen)]


def _argument(text: str, placeholder: str) -> str:
    """The same in bash, cmd and PowerShell. A name that no quoting makes safe in all three is left to the user."""
    if not re.fullmatch(r"[\w./: ()+-]+", text):
        return placeholder
    text = f"./{text}" if text.startswith("-") else text
    return f'"{text}"' if re.search(r"[ ()]", text) else text

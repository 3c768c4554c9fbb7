"""How the job was started: its interpreter, its command line and the scheduler's id for it."""

import re
from collections.abc import Iterator

from cudawhy.collect.logs.passage import Passage
from cudawhy.model.facts import Setting, Topic, Trust

TRIGGERS = ("python executable:", "of binary: ")
# Only a plain path may go from a log into a command.
_PATH = r"(?:[A-Za-z]:\\[\w\\ .()+-]{1,250}?|/[\w/.@+-]{1,250}?)"
_PYTHON = rf"({_PATH}[\\/]python[\d.]*(?:\.exe)?)(?![\w\\/.-])"
_STATED = (
    ("python executable:", rf"Python executable: {_PYTHON}"),  # ComfyUI
    ("of binary: ", rf"of binary: {_PYTHON}"),  # torchrun
    ("venv ", rf'(?im)^venv "{_PYTHON}"'),  # the web UIs for Stable Diffusion
)
_PACKAGES = (
    rf"(?<![^\s\"'(=:\[])({_PATH}|(?<=\")/[\w/.@+ "
    rf"-]{{1,250}}?)[\\/][Ll]ib(?:64)?[\\/](?:(python3\.\d+)[\\/])?(site|dist)-packages[\\/](?!pip[\\/])"
)
_COMMAND = (
    r"(?m)^(?:[^\n$#>]{0,120}[$#>] ?|\+ )((?:\w+=[\w.,/:-]* )*(?:[\w.\\/-]*python[\d.]*(?:\.exe)?|torchrun|deepspeed"
    r"|accelerate launch) [\w .,=:/\\-]{0,300}?\w\.py\b[\w .,=:/\\-]{0,300})$"
)
_JOB = r"(?:\*\*\* JOB |StepId=|SLURM_JOB_?ID[=:] ?)(\d{1,12})"
_TEMPORARY = re.compile(r"pip-build-env|[\\/]builds-v\d|[\\/]\.tmp|[\\/]pipx[\\/]")
# EasyBuild, Spack and Nix give each package a prefix of its own, with no interpreter in it.
_OF_A_CLUSTER = re.compile(r"(?i)/(?:software|sw|apps|modules|cvmfs|nix|easybuild|spack)[/-]")


def read(passage: Passage) -> Iterator[Setting]:
    for gate, pattern in _STATED:
        for match in list(passage.find(gate, pattern))[-1:]:
            yield Setting(passage.origin(match.start(1)), Topic.INTERPRETER, match[1])
    if packages := _last_packages_folder(passage):
        yield Setting(passage.origin(packages.start()), Topic.INTERPRETER, _interpreter_of(packages), Trust.PROSE)
    for match in passage.find_lines(".py", _COMMAND)[-1:]:
        if "collect_env" not in match[1]:
            yield Setting(passage.origin(match.start(1)), Topic.COMMAND, match[1].strip())
    for gate in ("*** job ", "stepid=", "slurm_job"):
        for match in list(passage.find(gate, _JOB))[-1:]:
            yield Setting(passage.origin(match.start(1)), Topic.JOB, match[1])


def _last_packages_folder(passage: Passage) -> re.Match[str] | None:
    """The last is that of the frame that failed. A build's own environment is gone by now."""
    at = len(passage.text)
    for _ in range(40):
        if (at := passage.text.rfind("-packages", 0, at)) < 0:
            break
        line, start = passage.line_at(at)
        found = re.compile(_PACKAGES).search(passage.text, max(start, at - 320), min(start + len(line.text), at + 20))
        if found and not _TEMPORARY.search(found[1]):
            return None if _OF_A_CLUSTER.search(found[1]) and not re.search("env|conda", found[1]) else found
    return None


def _interpreter_of(packages: re.Match[str]) -> str:
    prefix, python, kind = packages.groups()
    if "\\" in prefix:
        # A virtual environment has it in Scripts, and conda, an installer and a portable copy at the top.
        parent, name = prefix.lower().split("\\")[-2:]
        of_conda = parent == "envs" or re.match(r".*conda|miniforge|mambaforge", name)
        at_the_top = of_conda or name.startswith("python") or "installer_files" in prefix
        return prefix + ("\\python.exe" if at_the_top else "\\Scripts\\python.exe")
    shared = kind == "dist" or prefix in ("/usr", "/usr/local") or prefix.endswith("/.local")
    return (python or "python3") if shared else f"{prefix}/bin/python"

"""Splits a Dockerfile into instructions and stages, and gives what the last stage holds."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from cudawhy.collect.project.docker_stage import Stage
from cudawhy.collect.project.files import File
from cudawhy.collect.project.images import base_image
from cudawhy.collect.project.shell import Token, commands, expanded
from cudawhy.model.pins import Format, Project, Syntax

_KEYWORDS = re.compile(
    "ADD|ARG|CMD|COPY|ENTRYPOINT|ENV|EXPOSE|FROM|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|RUN|SHELL|STOPSIGNAL|USER|"
    "VOLUME|WORKDIR"
)
_HEREDOC = re.compile(r"""(?<!\S)\d?<<-?(["']?)([A-Za-z_][\w.-]*)\1""")
_RUNS_ITS_HEREDOC = re.compile(r"\s*(--\S+\s+)*((\S*/)?(ba)?sh(\s+-\w+)*\s*)?<<\S+(\s+(\S*/)?(ba)?sh\b.*)?\s*")
_ENVIRONMENT = re.compile(
    r"venv|conda|mamba|site-packages|dist-packages|/usr/local/?$|\.local|/install|wheels|/env\b|^/app/?$"
)
_OPERATOR = re.compile(r"""("[^"]*"|'[^']*'|\$\{[^}]{0,200}\})|([;&|()<>#])""")  # outside quotes, in group 2
_EXEC_FORM = re.compile(r'\s*(?:--\S+\s+)*(\[\s*"[^\[]*(?:\[\w+\][^\[]*)*\])\s*')
_LONGEST = 1 << 18
_Stages = list[tuple[str, Stage]]  # each with its name


class _Instruction(NamedTuple):
    keyword: str
    text: str  # with one backslash and line end for each line that it spans
    line: int
    last: int
    end: int  # the last line, with those of its here-documents
    heredoc: str = ""


def read_dockerfile(file: File) -> Project:
    if len(file.text) > _LONGEST:
        raise file.error(1, "over 256 kB, too large for a Dockerfile")
    arguments: dict[str, str] = {}
    stages: _Stages = []
    for instruction in _instructions(file):
        stage = stages[-1][1] if stages else None
        if instruction.keyword == "FROM":
            stages.append(_stage(file, instruction, arguments, stages))
        elif instruction.keyword == "ARG":
            _declare(instruction, arguments, stage)
        elif stage is None:
            raise file.error(instruction.line, f"{instruction.keyword} comes before any FROM")
        elif instruction.keyword == "ENV":
            _set_environment(instruction, stage)
        elif instruction.keyword == "RUN":
            _run(instruction, stage)
        elif instruction.keyword in ("COPY", "ADD"):
            _copy(instruction, stage, stages)
        if stages:
            stages[-1][1].end_instruction(instruction.end)
    if not stages:
        raise file.error(1, "this is not a Dockerfile: it has no FROM")
    last = stages[-1][1]
    return Project(file.path, Format.DOCKERFILE, (last.variant(),), last.anchors, last.manifest)


def _instructions(file: File) -> Iterator[_Instruction]:
    directive = re.search(r"(?im)^#\s*escape\s*=\s*`", "\n".join(file.lines[:3]))
    escape = "`" if directive else "\\"
    lines = enumerate((line.rstrip() for line in file.lines), 1)
    for first, line in lines:
        if line.lstrip()[:1] in ("", "#"):
            continue
        parts, last = [], first
        while line.endswith(escape):
            parts.append(line[:-1])
            last, line = next(lines, (last, ""))
            if line.lstrip()[:1] in ("", "#") and last < len(file.lines):
                line = escape
            elif line.lstrip().startswith("#"):
                line = ""
        keyword, text = re.split(r"(?=[\s\\])|$", "\\\n".join([*parts, line]).lstrip(), maxsplit=1)
        if not _KEYWORDS.fullmatch(keyword := keyword.upper()):
            raise file.error(first, f"`{keyword[:40]}` is not an instruction of a Dockerfile")
        bodies, end = [], last
        for _, delimiter in _HEREDOC.findall(text) if keyword in ("RUN", "COPY", "ADD") else ():
            end = next((number for number, line in lines if line.strip() == delimiter), 0)
            if not end:
                raise file.error(first, f"no line ends the text that <<{delimiter} begins")
            bodies.append("\n".join(line.rstrip() for line in file.lines[last : end - 1]))
        yield _Instruction(keyword, text, first, last, end, bodies[0] if bodies else "")


def _words(instruction: _Instruction, variables: dict[str, str]) -> list[Token]:
    """Outside RUN, the shell's operators are plain characters."""
    text = _OPERATOR.sub(lambda found: found[1] or "\\" + found[2], instruction.text)
    return [word for words in commands(text, instruction.line, variables, split=False) for word in words]


def _stage(file: File, instruction: _Instruction, arguments: dict[str, str], stages: _Stages) -> tuple[str, Stage]:
    words = [word for word in _words(instruction, arguments) if not word.value.startswith("--")]
    if not words:
        raise file.error(instruction.line, "FROM needs an image")
    image, name = words[0], words[2].value.lower() if len(words) > 2 else ""
    if parent := dict(stages).get(image.value.lower() or "?"):
        return name, parent.child()
    return name, Stage(file, base_image(image.value, file.spot(image.line, image.written, Syntax.WORD)))


def _declare(instruction: _Instruction, arguments: dict[str, str], stage: Stage | None) -> None:
    for word in _words(instruction, stage.variables if stage else arguments):
        name, has_default, value = word.value.partition("=")
        if stage is None and has_default:
            arguments[name] = value
        elif stage and (has_default or name in arguments):
            known = word if has_default else word._replace(value=f"{name}={arguments[name]}")
            stage.assign(known)


def _set_environment(instruction: _Instruction, stage: Stage) -> None:
    words = _words(instruction, stage.variables)
    if words and "=" not in words[0].value:
        rest = " ".join(word.value for word in words[1:])
        words = [words[0]._replace(value=f"{words[0].value}={rest}")]
    for word in words:
        stage.assign(word)


def _run(instruction: _Instruction, stage: Stage) -> None:
    if instruction.heredoc and _RUNS_ITS_HEREDOC.fullmatch(instruction.text.replace("\\\n", "")):
        stage.run(instruction.heredoc, instruction.last + 1)
        return
    for mount in re.findall(r"--mount=\S+", instruction.text):
        fields = dict(field.partition("=")[::2] for field in expanded(mount[8:], stage.variables).split(","))
        if source := fields.get("source") or fields.get("src"):
            stage.copies.append((source, fields.get("target", source)))
    listed = _EXEC_FORM.fullmatch(instruction.text.replace("\\\n", ""))
    try:
        words = [str(word) for word in json.loads(listed[1])] if listed else []
    except (ValueError, RecursionError):
        words = []
    if words:
        lines = instruction.text.split("\n")
        places = [next((place for place, line in enumerate(lines) if f'"{word}"' in line), 0) for word in words]
        tokens = [Token(word, word, instruction.line + place) for word, place in zip(words, places, strict=True)]
        stage.run_words(tokens, Syntax.EXEC)
    else:
        stage.run(instruction.text, instruction.line)


def _copy(instruction: _Instruction, stage: Stage, stages: _Stages) -> None:
    words = [word.value.strip("[],") for word in _words(instruction, stage.variables)]
    paths = [word for word in words if word and not word.startswith("--")]
    origin = next((word[7:].lower() for word in words if word.startswith("--from=")), None)
    if origin is None:
        stage.copies += [(source, paths[-1]) for source in paths[:-1]]
        return
    named = dict(stages) | {str(number): earlier for number, (_, earlier) in enumerate(stages)}
    if origin in named and any(map(_ENVIRONMENT.search, paths[:-1])):
        stage.take_packages(named[origin])

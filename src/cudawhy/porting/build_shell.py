"""Builds in shell, make and CMake."""

import re
from collections.abc import Callable

from cudawhy.porting import manual_tasks
from cudawhy.porting.compiler_flags import ANY_ARCH, ARCH_FLAGS, ARCH_LIST, NATIVE, OLD_STANDARD, TOOLKIT, Target
from cudawhy.porting.source import Source
from cudawhy.porting.syntax import ancestors, field, inside, parse, text_of, walk

_BUILDS = re.compile(rf"(?i:nvcc)|\b(?:setup|build)\.py\b|pip3? install|{ARCH_LIST}|-gencode")
# The nvcc on PATH may be a link or a wrapper outside its toolkit. Debian's toolkit is /usr itself.
_TOOLKIT_IN_SHELL = (
    '${CUDA_HOME:-$(d=$(dirname "$(dirname "$(command -v nvcc)")"); '
    '[ -d "$d/nvvm" ] || [ "$d" = /usr ] || d=/usr/local/cuda; echo "$d")}'
)
# Through the shell, since the line may be the one that sets make's own CUDA_HOME.
_TOOLKIT_IN_MAKE = f"$(shell echo {_TOOLKIT_IN_SHELL.replace('$', '$$')})"
_TOOLKIT_CHANGE = "the toolkit is that of CUDA_HOME, or of the nvcc on PATH"
_ONLY_PRINT = ("echo", "printf")
_COMMENT = re.compile(r"(?<!\\)#.*")
_CMAKE_ARCHITECTURES = re.compile(rf"{ANY_ARCH.pattern}|CUDA_(?:ARCHITECTURES|ARCH_LIST)[ \t]+\"?\d")
_CMAKE_STANDARD = re.compile(rf"{OLD_STANDARD.pattern}|(?:CXX|CUDA)_STANDARD[ \t]+1[14]\b")

IsCode = Callable[[int], bool]


def port_shell(source: Source, target: Target) -> None:
    if not _BUILDS.search(source.text):
        return
    tree = parse(source.text, "bash")

    def around(offset: int) -> set[str]:
        node = tree.descendant_for_byte_range(offset, offset + 1) or tree
        printed = text_of(field(inside(node, "command"), "name")) in _ONLY_PRINT
        return {one.type for one in (node, *ancestors(node))} | ({"comment"} if printed else set())

    def is_code(offset: int) -> bool:
        return not around(offset) & {"comment", "heredoc_body"}

    for found in TOOLKIT.finditer(source.text):
        kinds = around(found.start())
        if not is_code(found.start()) or "test_command" in kinds or ("expansion" in kinds and not found["release"]):
            continue
        if "raw_string" in kinds or not _only_locates(source.line(found.start())):
            if found["release"]:
                source.leave(manual_tasks.FIXED_TOOLKIT, found.start())
        else:
            source.replace(*found.span(), _TOOLKIT_IN_SHELL, _TOOLKIT_CHANGE)
    for assignment in walk(tree, "variable_assignment"):
        name, value = text_of(field(assignment, "name")), field(assignment, "value")
        fixed = re.fullmatch(rf"""(["']?)(?:[\w.;+ ]+|(\$\{{{ARCH_LIST}:-[\d.;]*\}}))\1""", text_of(value))
        if value and name == ARCH_LIST and fixed and (target.cards or not fixed[2]):
            source.replace(value.start_byte, value.end_byte, f'"${{{name}:-{target.arch_list}}}"', target.change)
    _architectures(source, target, is_code)
    _standards(source, is_code)


def _only_locates(line: str) -> bool:
    """A command that removes, links or installs must keep the folder that its author meant."""
    return not re.search(r"\b(?:rm|mv|ln|cp|sudo|mkdir|chmod|chown|tar|rsync)\b|--toolkitpath|>\s*/", line)


def port_makefile(source: Source, target: Target) -> None:
    if not _BUILDS.search(source.text):
        return

    def is_code(offset: int) -> bool:
        before = source.text[source.line_start(offset) : offset]
        return not _COMMENT.search(before) and not re.search(r"\becho\b[^;&|]*$|\$\((?:info|warning|error) ", before)

    for found in TOOLKIT.finditer(source.text):
        line = source.line(found.start())
        chooses = _TOOLKIT_IN_MAKE in line or "wildcard" in line or ("?=" in line and not found["release"])
        if is_code(found.start()) and not chooses and _only_locates(line):
            source.replace(*found.span(), _TOOLKIT_IN_MAKE, _TOOLKIT_CHANGE)
    _architectures(source, target, is_code)
    _standards(source, is_code)


def _architectures(source: Source, target: Target, is_code: IsCode) -> None:
    text, settled = source.text, []
    for found in ARCH_FLAGS.finditer(text):
        settled.append(range(*found.span()))
        if is_code(found.start()) and not target.keeps(found[0].split()):
            source.replace(*found.span(), " ".join(target.flags) or NATIVE, target.change)
    for found in re.finditer(r"""(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[:?]?=[ \t]*["']?(sm_\d+|native)\b""", text):
        uses = re.findall(rf"(-arch[= ]\"?)?\$[({{]?{found[1]}\b", text)
        if uses and all(uses) and len(target.cards) < 2:
            settled.append(range(*found.span()))
            source.replace(*found.span(2), target.described if target.cards else "native", target.change)
    for found in ANY_ARCH.finditer(text):
        if is_code(found.start()) and not any(found.start() in span for span in settled):
            source.leave(manual_tasks.FIXED_ARCHITECTURE, found.start())


def _standards(source: Source, is_code: IsCode) -> None:
    text = source.text
    for found in OLD_STANDARD.finditer(text):
        if is_code(found.start()):
            start, end = found.span()
            if text[start - 1] == " " and text[source.line_start(start) : start].strip():
                start -= 1
            elif text[end : end + 1] == " ":
                end += 1
            elif text[start - 1] == text[end : end + 1] in ("'", '"') and text[start - 2] != "=":
                start, end = start - 1, end + 1  # or the compiler would get an empty argument
            source.replace(start, end, "", f"{found[0]} goes: torch's headers need a later C++")


def list_cmake(source: Source) -> None:
    code = _COMMENT.sub(lambda comment: " " * len(comment[0]), source.text)
    for found in _CMAKE_ARCHITECTURES.finditer(code):
        source.leave(manual_tasks.FIXED_ARCHITECTURE, found.start())
    for found in _CMAKE_STANDARD.finditer(code) if re.search(r"(?i)\btorch", code) else ():
        source.leave(manual_tasks.FIXED_STANDARD, found.start(), "CMake does not pass it for you: ask for C++20")

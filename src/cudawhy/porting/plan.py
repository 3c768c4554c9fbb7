"""Runs every rewrite over a project. Nothing is written here."""

import re
from pathlib import Path

from cudawhy.porting import manual_tasks
from cudawhy.porting.aten_sources import port_aten_sources
from cudawhy.porting.build_python import is_aten_script, port_build
from cudawhy.porting.build_shell import list_cmake, port_makefile, port_shell
from cudawhy.porting.c_project import CProject
from cudawhy.porting.compiler_flags import Target
from cudawhy.porting.cython_sources import port_cython
from cudawhy.porting.ffi_sources import c_that_is_cxx, port_ffi_sources
from cudawhy.porting.kernels import port_kernels
from cudawhy.porting.project import Plan, Project, Rewrite
from cudawhy.porting.python_2 import port_python_2
from cudawhy.porting.python_autograd import port_functions
from cudawhy.porting.python_ffi import is_ffi_script, named_headers, port_ffi_python
from cudawhy.porting.python_file import PythonFile, syntax_error
from cudawhy.porting.python_libraries import port_libraries
from cudawhy.porting.python_operators import list_changed_operators
from cudawhy.porting.python_project import PythonProject
from cudawhy.porting.python_training import port_training

_OF_OLD_TORCH = re.compile(r"\bTHC?[/.]|\bAT_CHECK\b|\basync *=|\bvolatile *=|\.data\[0\]|def backward\(self\b")


def plan_for(root: Path, target: Target) -> Plan:
    project = Project(root)
    python = PythonProject(project.having(".py"))
    ffi_scripts = list(filter(is_ffi_script, python.files))
    ffi_paths = [file.source.path for file in ffi_scripts]
    aten_paths = [file.source.path for file in python.files if is_aten_script(file)]
    c = CProject(project, ffi_paths, aten_paths)
    uses_torch = bool(c.aten or c.ffi) or any(file.imports_from("torch") for file in python.files)
    if uses_torch:
        _port_native(c, ffi_scripts, target)
        _port_python(python, c, ffi_scripts, target)
    for file in python.files:
        if not uses_torch and ".cuda(" in file.source.text:
            port_training(file)
    added = project.place_support()
    for file in python.files:
        if uses_torch or file.source.edits:
            _check_syntax(file)
    rewrites = [Rewrite(path, one.data, one.edited_data()) for path, one in project.sources.items() if one.edits]
    return Plan(project, target, rewrites + added, uses_torch, ffi_paths, aten_paths, c_that_is_cxx(c))


def _port_native(c: CProject, ffi_scripts: list[PythonFile], target: Target) -> None:
    headers = {(script.source.path.parent, name) for script in ffi_scripts for name in named_headers(script)}
    bound = (file for path, file in c.files.items() if any((one, path.name) in headers for one in path.parents))
    port_ffi_sources(c, bound)
    port_aten_sources(c)
    port_kernels(c)
    _port_builds(c.project, target)
    port_cython(c.project, before_cython_3=any(map(c.th_includes, (*c.ffi, *c.aten))))


def _port_python(python: PythonProject, c: CProject, ffi_scripts: list[PythonFile], target: Target) -> None:
    for file in python.files:
        port_ffi_python(file, c.project, bool(ffi_scripts))
        port_build(file, target, file in ffi_scripts or is_aten_script(file))
        port_functions(file)
        port_libraries(file)
        port_training(file)
    if port_python_2(python) or c.ffi or _is_for_an_old_torch(c.project):
        for file in python.files:
            list_changed_operators(file)


def _is_for_an_old_torch(project: Project) -> bool:
    return any(_OF_OLD_TORCH.search(one.text) for one in project.sources.values() if one.edits or one.leftovers)


def _port_builds(project: Project, target: Target) -> None:
    for path, source in project.sources.items():
        if path.suffix in (".sh", ".bash"):
            port_shell(source, target)
        elif path.suffix == ".cmake" or path.name == "CMakeLists.txt":
            list_cmake(source)
        elif path.suffix == ".mk" or (path.stem.lower().endswith("makefile") and path.suffix != ".py"):
            port_makefile(source, target)


def _check_syntax(file: PythonFile) -> None:
    """A file that parsed must still parse. One that does not is listed, since it cannot be imported."""
    source, edited = file.source, file.source.edited_text()
    error = syntax_error(edited) if source.edits else file.error
    if error is None or any(one.task is manual_tasks.ASYNC_NAME for one in source.leftovers):
        return
    if source.edits and file.error is None:
        for edit in (edit for edit in source.edits if edit.what):
            source.leave(manual_tasks.NOT_REWRITTEN, edit.start, edit.what)
        source.withdraw()
        return
    offset = sum(len(line) + 1 for line in edited.split("\n")[: max((error.lineno or 1) - 1, 0)])
    for edit in source.edits:  # back to the file as it is
        if edit.start < offset:
            offset = max(edit.start, offset - len(edit.text) + edit.end - edit.start)
    source.leave(manual_tasks.PYTHON_2, min(offset, len(source.text)), error.msg)

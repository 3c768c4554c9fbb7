"""Finds the files that ran in Python 2, and rewrites what has one translation with the same value."""

import re
from collections.abc import Iterator

from cudawhy.porting import manual_tasks
from cudawhy.porting.python_2_differences import Difference, differences
from cudawhy.porting.python_file import PythonFile, arguments_of, call_of, is_guarded, owner_of
from cudawhy.porting.python_project import PythonProject
from cudawhy.porting.python_scopes import binder_of, is_variable
from cudawhy.porting.python_values import is_dict
from cudawhy.porting.syntax import Node, field, inside, kind, parts, text_of

# Once its print statements are gone, nothing else would tell a later run that the file was Python 2.
_REMINDER = "# Ported from Python 2. Until this comment is deleted, port lists the lines that may now act differently."
# Each name of these two tables is in Python 2.7.18, and not in 3.10.
_BUILTINS = {
    "xrange": "range",
    "unicode": "str",
    "basestring": "str",
    "long": "int",
    "unichr": "chr",
    "raw_input": "input",
    "reduce": "functools.reduce",
    "reload": "importlib.reload",
    "execfile": "runpy.run_path",
    "file": "open",
    "cmp": "(a > b) - (a < b)",
    "StandardError": "Exception",
}
_LIBRARY = {
    "cPickle": "pickle",
    "cStringIO": "io.StringIO or io.BytesIO",
    "StringIO": "io.StringIO or io.BytesIO",
    "Queue": "queue",
    "ConfigParser": "configparser",
    "Tkinter": "tkinter",
    "__builtin__": "builtins",
    "commands": "subprocess",
    "httplib": "http.client",
    "urllib2": "urllib.request",
    "urlparse": "urllib.parse",
    "urllib.urlopen": "urllib.request.urlopen",
    "urllib.urlretrieve": "urllib.request.urlretrieve",
    "itertools.izip": "zip",
    "itertools.imap": "map",
    "itertools.ifilter": "filter",
    "itertools.izip_longest": "itertools.zip_longest",
    "string.letters": "string.ascii_letters",
    "string.lowercase": "string.ascii_lowercase",
    "string.uppercase": "string.ascii_uppercase",
    "sys.maxint": "sys.maxsize",
}
_DICT_METHODS = {"iteritems": "items", "iterkeys": "keys", "itervalues": "values", "has_key": "the operator `in`"}
_OLD_SYNTAX = re.compile(r"except\s+[\w.]+\s*,|raise\s+[\w.]+\s*,|\bexec\s+[\w'\"]|<>|`|\b\d+L\b|\b0\d+\b|\bur['\"]")
_NEW_SYNTAX = r"\b[fF][rR]?['\"]|->|:=|\b(?:nonlocal|await)\b|(?<=\bsuper)\(\)"
_NEW_NODES = ("string_start", "->", ":=", "nonlocal", "await", "argument_list")
_CHOOSES_ITS_PYTHON = re.compile(r"version_info|\bPY[23]\b")


def port_python_2(project: PythonProject) -> bool:
    """Returns whether any file was Python 2."""
    old = {file for file in project.files if _port_names(file) | _has_old_syntax(file)}
    if not old:
        return False
    printing = {file for file in old if _has_print_statements(file)}
    new = {file for file in project.files if _has_new_syntax(file)}
    # What is imported together ran in one Python, even a file that is valid in both.
    programs = [program for program in project.programs() if program & old and not program & new]
    suspects = (old - (new - printing)).union(*programs)
    doubtful = {file for file in suspects if _port_differences(file, surely_old=file in printing and file not in new)}
    for file in printing:
        _port_prints(file, as_python_2=file not in new)
    for file in old & doubtful.union(*(program for program in programs if program & doubtful)):
        text = file.source.text
        if file.source.edits and _REMINDER not in text:
            line = "\n" * (not text.endswith("\n")) + f"{_REMINDER}\n"
            file.source.insert(len(text), line, "a comment records that the file was Python 2")
    return True


def _port_differences(file: PythonFile, surely_old: bool) -> bool:
    """Returns whether any line is left in doubt."""
    left = False
    for one in differences(file):
        if one.mend and surely_old:
            one.mend()
        else:
            file.source.leave(manual_tasks.PYTHON_2_MEANING, one.node.start_byte, one.remark)
            left = True
    return left


def _prints(file: PythonFile) -> Iterator[tuple[Node, Node]]:
    """Each statement that starts with the word, and the word."""
    for word in file.nodes(r"\bprint\b"):
        statement = inside(word, "print_statement", "expression_statement")
        if statement and statement.start_byte == word.start_byte and not binder_of(word):
            yield statement, word


def _is_redirected(statement: Node) -> bool:
    return kind(parts(statement)[0]) == "chevron"


def _has_print_statements(file: PythonFile) -> bool:
    """Then Python 3 has never run the file."""
    plain = (one for one, _ in _prints(file) if one.type == "print_statement" and not _is_redirected(one))
    return any(plain) and file.error is not None


def _has_old_syntax(file: PythonFile) -> bool:
    text = file.source.text
    redirected = [one for one, _ in _prints(file) if _is_redirected(one)]
    for statement in redirected:
        file.source.leave(manual_tasks.PYTHON_2_NAME, statement.start_byte, "use print(..., file=...)")
    if redirected or _REMINDER in text or re.match(r"#!.*python2", text) or _has_print_statements(file):
        return True
    error = file.error
    return bool(error and (_OLD_SYNTAX.search(error.text or "") or "parameters cannot be parenthesized" in error.msg))


def _has_new_syntax(file: PythonFile) -> bool:
    with_keywords = (one for _, word in _prints(file) for one in arguments_of(call_of(word)) if "keyword" in one.type)
    if not file.has_future("print_function") and any(with_keywords):
        return _REMINDER not in file.source.text  # port itself writes end=" "
    return any(node.type in _NEW_NODES for node in file.nodes(_NEW_SYNTAX))


def _port_prints(file: PythonFile, as_python_2: bool) -> None:
    """In Python 2 `print (a), b` printed both, and `print(a, b)` a tuple."""
    source = file.source
    for statement, word in _prints(file):
        call = call_of(word)
        whole = call and call.end_byte == statement.end_byte
        same = whole and len(arguments_of(call)) == 1 and not re.search(r",\s*\)$", text_of(call))
        if same or _is_redirected(statement) or not (as_python_2 or statement.type == "print_statement"):
            continue
        rest = source.text[word.end_byte : statement.end_byte]
        # Python 2 put no space after a line end.
        ending = ")" if not rest.endswith(",") else ' end="")' if re.search(r"\\n['\"]\s*,$", rest) else ' end=" ")'
        source.replace(word.start_byte, statement.end_byte - len(rest.lstrip(" \t")), "print(", "print is called")
        source.insert(statement.end_byte, ending)


def _port_names(file: PythonFile) -> bool:
    """Returns whether the file uses a name that only Python 2 has."""
    found = [*_old_builtins(file), *_old_library(file), *_old_methods(file)]
    chooses = _CHOOSES_ITS_PYTHON.search(file.source.text)
    for one in found:
        if one.mend and not chooses:
            one.mend()
        elif not file.source.is_edited(one.node.start_byte):
            file.source.leave(manual_tasks.PYTHON_2_NAME, one.node.start_byte, one.remark)
    return bool(found) and not chooses


def _renamed(file: PythonFile, name: Node, new: str) -> Difference:
    def mend() -> None:
        file.replace(name, new if owner_of(name) else file.builtin(new, name), f"{text_of(name)} becomes {new}")

    return Difference(name, f"use {new}", mend)


def _old_builtins(file: PythonFile) -> Iterator[Difference]:
    for name in file.names(*_BUILTINS):
        old = text_of(name)
        if not is_variable(name) or file.bindings(name) or "" in file.meanings(name) or is_guarded(name):
            continue
        if any(one.endswith(f"builtins.{old}") for one in file.project.assigned(old)):
            continue
        if old == "xrange" and file.is_unbound(old, name):
            yield _renamed(file, name, "range")
        elif old == "xrange" or file.is_unbound(old, name):
            yield Difference(name, f"use {_BUILTINS[old]} for {old}")


def _old_library(file: PythonFile) -> Iterator[Difference]:
    uses = [(one.node, one.name) for one in file.imports]
    members = {old.partition(".")[2] for old in _LIBRARY} - {""}
    uses += [(owner, one) for name in file.names(*members) if (owner := owner_of(name)) for one in file.meanings(owner)]
    for node, name in uses:
        head = name.partition(".")[0]
        new = _LIBRARY.get(name) or _LIBRARY.get(head)
        if new and not (file.project.module(file, head) or file.project.module(file, f".{head}") or is_guarded(node)):
            yield Difference(node, f"use {new}")


def _old_methods(file: PythonFile) -> Iterator[Difference]:
    """Other types have methods of these names too, so only a dict's are a sign of Python 2."""
    for name in file.names(*_DICT_METHODS):
        old, call = text_of(name), call_of(owner := owner_of(name))
        if not call or len(arguments_of(call)) != (old == "has_key") or is_guarded(name):
            continue
        new = _DICT_METHODS[old]
        if not is_dict(file, field(owner, "object")):
            if not file.project.definitions(old) or _has_print_statements(file):
                file.source.leave(manual_tasks.DICT_METHOD, name.start_byte, f"use {new}")
        elif old != "has_key" and kind(call.parent) in ("for_statement", "for_in_clause"):
            yield _renamed(file, name, new)
        else:
            yield Difference(name, f"use {new}")

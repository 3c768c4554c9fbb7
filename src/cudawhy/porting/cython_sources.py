"""Cython modules, which the same build script often compiles before the extension."""

import io
import re
import tokenize
from itertools import accumulate
from keyword import iskeyword

from cudawhy.porting.c_file import Token
from cudawhy.porting.project import Project
from cudawhy.porting.source import Source

# In Cython the built-in names are C types, and np.int_t must match the dtype that np.int gave.
_NUMPY = {"float": "float64", "int": "intp", "int_t": "intp_t"}
_STR_CALL = re.compile(r"str\(([^(),\n]+)\)(?=[ \t]*(?:#|$))", re.MULTILINE)  # of a value that is safe to read twice
_AS_A_TYPE = {"float": "double", "int": "long"}
_TYPE_TEST = re.compile(r"\b(?:isinstance|issubclass|type)\(")
_EXTRA_SOURCE = re.compile(r"^# *distutils: *sources *= *(\S+\.c(?:pp)?) *$", re.MULTILINE)
_OPENING_COMMENTS = re.compile(r"(?:#.*\n)*")


def port_cython(project: Project, before_cython_3: bool) -> None:
    needs_a_level = before_cython_3 and not any("language_level" in script.text for script in project.having(".py"))
    for source in project.having(".pyx", ".pxd"):
        _names(source)
        _stale_source(source, project)
        if needs_a_level and source.path.suffix == ".pyx" and "language_level" not in source.text:
            opening = _OPENING_COMMENTS.match(source.text)
            what = "it is read as Python 2, which was the default before Cython 3"
            source.insert(opening.end() if opening else 0, "# cython: language_level=2\n", what)


def _stale_source(source: Source, project: Project) -> None:
    """Cython's build_ext passed over this comment before release 3, so copies of a module kept wrong ones."""
    if found := _EXTRA_SOURCE.search(source.text):
        ending, name = re.sub(r"^(\.\.?/)+", "", found[1]), found[1].rpartition("/")[2]
        exists = any(f"/{path}".endswith(f"/{ending}") for path in project.sources)
        listed = any(name in script.text for script in project.having(".py") if script.path.name == "setup.py")
        if not exists and listed and source.path.with_name(name) in project.sources:
            source.remove(*found.span(), f"{found[1]} does not exist, and setup.py names the {name} that does")


def _tokens(source: Source) -> list[Token]:
    """Python's own tokenizer reads Cython."""
    starts = [0, *accumulate(len(line) + 1 for line in source.text.split("\n"))]
    try:
        found = list(tokenize.generate_tokens(io.StringIO(source.text).readline))
    except (tokenize.TokenError, SyntaxError):
        return []
    places = ((one.string, starts[one.start[0] - 1] + one.start[1]) for one in found)
    return [Token(text, start, start + len(text)) for text, start in places]


def _names(source: Source) -> None:
    tokens, of_bytes = _tokens(source), set()
    for first, second, third, after in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
        of_numpy = first.text in ("np", "numpy", "cnp") and second.text == "."
        declares = after.text.isidentifier() and not iskeyword(after.text)
        if of_numpy and declares and (new := _AS_A_TYPE.get(third.text)):
            source.replace(first.start, third.end, new, f"the type numpy.{third.text} becomes {new}")
        elif (
            of_numpy and third.text in _AS_A_TYPE and (after.text == "(" or _TYPE_TEST.search(source.line(first.start)))
        ):
            source.replace(first.start, third.end, third.text, f"numpy.{third.text} becomes {third.text}")
        elif of_numpy and (new := _NUMPY.get(third.text)):
            source.replace(third.start, third.end, new, f"numpy.{third.text} becomes numpy.{new}")
        elif (first.text, second.text) == ("cdef", "bytes"):
            of_bytes.add(third.text)
        elif first.text in of_bytes and second.text == "=" and (call := _STR_CALL.match(source.text, third.start)):
            new = f"{call[1]} if isinstance({call[1]}, bytes) else {call[0]}.encode()"
            source.replace(*call.span(), new, "str() gave bytes in Python 2")

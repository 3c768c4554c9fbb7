"""A file that port turns into Python 3 prints what Python 2.7 printed, or has the doubtful line listed."""

import io
import runpy
import shutil
import subprocess
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import cudawhy
from cudawhy.porting import python_2
from tests.support.old_code import by_hand, lay_out, ported

PYTHON_2 = next(Path.home().glob(".pyenv/versions/2.7.*/bin/python"), None) or shutil.which("python2.7")
needs_python_2 = pytest.mark.skipif(not PYTHON_2, reason="Python 2.7 is absent")
# Each program, and what Python 2.7 prints.
SAME = [
    ("print 15 / 2, -7 / 2", "7 -4"),
    ("n = len('abc')\nn /= 2\nfor i in xrange(3, 4): print i / 2, n", "1 1"),
    ("def f(n): return n / 2.0, float(n) / 2\nprint f(3)", "(1.5, 1.5)"),
    ("from __future__ import division\nprint 1 / 2", "0.5"),
    ("print range(2) + [5], zip([1], [2])[0], map(abs, [-1])", "[0, 1, 5] (1, 2) [1]"),
    ("pairs = zip([1], [2])\nprint len(list(pairs)), len(list(pairs))", "1 1"),
    ("seen = []\nmap(seen.append, [1])\nprint seen", "[1]"),
    ("d = {1: 2}\nfor k in d.keys(): del d[k]\nprint d, d.items()", "{} []"),
    ("a = [1, 2]\nfor x, _ in zip(a, 'ab'): a.remove(x)\nprint a", "[]"),
    ("def f(list): return range(list)\nprint f(1)", "[0]"),
    ("def f(**named):\n  for k, v in named.iteritems(): print k, v\nf(a=1)", "a 1"),
    ("print 1\nprint\nprint (1), 2\nprint ('%d') % 3\nprint(1, 2)\nprint(4)\nprint [5]", "1\n\n1 2\n3\n(1, 2)\n4\n[5]"),
    ("print 'a\\n',\nprint 'b',\nprint 'c'", "a\nb c"),
    ("print sum(map(abs, [-1])), sorted({1: 2}.keys()), [i for i in range(1)]", "1 [1] [0]"),
]
# The doubtful line is the last but one.
DIFFERENT = [
    ("def f(n):\n  return n / 2\nprint f(15)", "7"),
    ("def f(n):\n  n /= 2; return n\nprint f(15)", "7"),
    ("n = 3\nfor n in [1]: pass\nm = n / 2\nprint m", "0"),
    ("x = round(2.5)\nprint x", "3.0"),
    ("import math\nx = math.floor(2.5)\nprint x", "2.0"),
    ("x = filter(str.isdigit, 'a1')\nprint x", "1"),
    ("x = list(map(lambda a, b: b, [1, 2], [3]))\nprint x", "[3, None]"),
    ("def f(d):\n  return d.keys()\nprint f({1: 2})", "[1]"),
    ("import io, sys\nsys.stdin = io.BytesIO(bytearray([49])) if 0 else open('one')\nx = input()\nprint x * 2", "2"),
    ("x = b'a' == 'a'\nprint x", "True"),
    ("x = len('\\u00e9')\nprint x", "6"),
    ("# coding: utf-8\nx = len('é')\nprint x", "2"),
    ("x = open('one', 'rb').read()\nprint x", "1"),
    ("x = u'a'.encode('ascii')\nprint x", "a"),
    ("import struct\nx = struct.pack('B', 97)\nprint x", "a"),
    ("i = 0\n[i for i in (1, 2)]\nx = i\nprint x", "2"),
    ("best = None\nx = 1 > best\nprint x", "True"),
    ("class A(object):\n  def __nonzero__(self): return False\nprint bool(A())", "False"),
    ("class A(object):\n  def __eq__(self, other): return True\nprint A() != A()", "True"),
    ("class M(type): pass\nclass A:\n  __metaclass__ = M\nprint type(A).__name__", "M"),
    ("import random\nrandom.seed(1)\nprint random.randint(0, 999)", "134"),
    ("x = iter([1]).next()\nprint x", "1"),
    ("x = sorted([1, 2], lambda a, b: b - a)\nprint x", "[2, 1]"),
    ("x = {1: 2}.has_key(1)\nprint x", "True"),
    ("x = unicode(1)\nprint x", "1"),
    ("import sys\nx = sys.maxint > 0\nprint x", "True"),
]


def printed(root, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_path("a.py")
        except (TypeError, AttributeError, NameError) as error:
            print(error)
    return output.getvalue()


@needs_python_2
def test_the_expected_output_is_that_of_python_2(tmp_path):
    for program, output in SAME + DIFFERENT:
        lay_out(tmp_path, {"a.py": program, "one": "1"})
        assert subprocess.check_output([PYTHON_2, "a.py"], cwd=tmp_path, text=True) == f"{output}\n", program


@needs_python_2
def test_python_2_has_the_names_that_are_called_its_own():
    uses = [*python_2._BUILTINS, *(f"import {name.partition('.')[0]}; {name}" for name in python_2._LIBRARY)]
    subprocess.run([PYTHON_2, "-c", "\n".join(use for use in uses if "Tkinter" not in use)], check=True)


@pytest.mark.parametrize(("program", "output"), SAME)
def test_a_value_is_kept(tmp_path, monkeypatch, program, output):
    result = ported(tmp_path, {"a.py": f"{program}\n"})
    assert (printed(tmp_path, monkeypatch), result.findings) == (f"{output}\n", ())


@pytest.mark.parametrize(("program", "output"), DIFFERENT)
def test_a_value_that_changes_is_listed_before_and_after_the_write(tmp_path, monkeypatch, program, output):
    result = ported(tmp_path, {"a.py": f"{program}\n", "one": "1"})
    assert printed(tmp_path, monkeypatch) != f"{output}\n"
    assert by_hand(result)[-1] == by_hand(cudawhy.port(tmp_path))[-1] == ("a.py", program.count("\n"))


def test_deleting_the_comment_ends_the_listing(tmp_path):
    ported(tmp_path, {"a.py": "def f(n): return n / 2\nprint f(3)"})
    *code, comment = (tmp_path / "a.py").read_text().splitlines()
    assert comment.startswith("# Ported from Python 2") and cudawhy.port(tmp_path).exit_code == 1
    assert cudawhy.port(lay_out(tmp_path, {"a.py": "\n".join(code)})).exit_code == 0


def test_what_ran_together_with_python_2_is_listed_but_not_changed(tmp_path):
    half = "x = 15 / 2\n"
    files = {"main.py": "from pack import a\nprint a.x\n", "pack/__init__.py": "", "pack/a.py": f"import b\n{half}"}
    files |= {"pack/b.py": half, "apart.py": half, "new.py": f"import main\n{half}f'{{x}}'\n"}
    result = ported(tmp_path, files)
    assert {change.file for change in result.changes} == {"main.py"}
    assert by_hand(result) == by_hand(cudawhy.port(tmp_path)) == [("pack/a.py", 1), ("pack/a.py", 2), ("pack/b.py", 1)]


def test_a_stray_xrange_does_not_prove_that_a_file_never_ran(tmp_path):
    result = ported(tmp_path, {"a.py": "x = 15 / 2\nprint(x, x)\ndef unused(): xrange(3)\n"})
    assert (tmp_path / "a.py").read_text().startswith("x = 15 / 2\nprint(x, x)\ndef unused(): range(3)\n")
    assert by_hand(result) == [("a.py", 1)]

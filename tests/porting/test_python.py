"""What port makes of the Python around an extension."""

import runpy

import pytest

from tests.support.old_code import by_hand, ported, rewritten

HEAD = (
    "import torch\nimport torch.nn.functional as F\nimport numpy as np\nfrom torch.autograd import Function, Variable\n"
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x.cuda(0, async=True)  # async=True", "x.cuda(0, non_blocking=True)  # async=True"),
        ("é = 'é'; x.copy_(y,\n  async = flag)", "é = 'é'; x.copy_(y,\n  non_blocking = flag)"),
        ("Variable(x, volatile=False)", "Variable(x)"),
        ("Variable(x, volatile=False, requires_grad=True)", "Variable(x, requires_grad=True)"),
        ("Variable(x,  # why\n    volatile=False)", "Variable(x,  # why\n    )"),
        ("n = (x == y).sum().data[0]", "n = (x == y).sum().item()"),
        ("a = F.nll_loss(x, y)\nb = 2 * a\nf'{b.data[0]}'", "a = F.nll_loss(x, y)\nb = 2 * a\nf'{b.item()}'"),
        ("a = g(x)\na.backward()\na.data[0]", "a = g(x)\na.backward()\na.item()"),
        ("c = torch.nn.MSELoss().cuda()\ndef f():\n  a = c(x, y)\n  return a.data[0]",
         "c = torch.nn.MSELoss().cuda()\ndef f():\n  a = c(x, y)\n  return a.item()"),
        ("x.astype(np.float), np.float32, 'np.float'", "x.astype(float), np.float32, 'np.float'"),
        ("from torch._six import string_classes as s, inf", 's = (str, bytes)\ninf = float("inf")'),
        ("from collections import OrderedDict, Iterable",
         "from collections import OrderedDict\nfrom collections.abc import Iterable"),
        ("import collections\ncollections.Mapping", "import collections.abc\ncollections.abc.Mapping"),
        ("d = {}\nfor k, v in d.iteritems(): print k, v", "d = {}\nfor k, v in d.items(): print(k, v)"),
        ("if torch._six.PY3: pass", "if True: pass"),
        ("if data_version == 2: np.int", "if data_version == 2: int"),
        ("np.Inf, np.float_", "np.inf, np.float64"),
        ("try:\n  a = np.int\nfinally:\n  pass", "try:\n  a = int\nfinally:\n  pass"),
        ("def f(int): pass\nclass A:\n  int = 1\n  def g(self): np.int",
         "def f(int): pass\nclass A:\n  int = 1\n  def g(self): int"),
        ("print 'a',\nxrange(3)", "print('a', end=\" \")\nrange(3)"),
    ],
)  # fmt: skip
def test_a_safe_rewrite(tmp_path, old, new):
    assert rewritten(tmp_path, "a.py", f"{HEAD}{old}\n") == f"{HEAD}{new}\n"


@pytest.mark.parametrize(
    "text",
    [
        "send(x, async=True)",
        "Variable(x, volatile=True)",
        "Variable(x, volatile=not training)",
        "x.volatile = True",
        "y = model(x).data[0]",
        "y = x.sum(1).data[0]",
        "y = F.nll_loss(x, t, reduce=False).data[0]",
        "a = x.sum(); a = x; y = a.data[0]",
        "a = g(x); a.backward(gradient); y = a.data[0]",
        "a = x.sum(); f = lambda a: a.data[0]",
        "a = x.sum(); y = [a.data[0] for a in rows]",
        "from torch._thnn import type2backend",
        "print >>log, 'a'",
        "exec 'b'",
        "for key in cache.iterkeys(): pass",
        "np = other(); y = np.float",
        "y = np.ones(3).sum().data[0]",
        "s.a = g(x); y = s.a.data[0]; s.a = s.a.sum(); s.a.backward()",
        "a = g(x); train and a.backward(); y = a.data[0]",
        "c = torch.nn.MSELoss(); c.reduction = 'none'; y = c(x, t).data[0]",
        "a = x.sum(); (a := x); y = a.data[0]",
        "y = torch._six.container_abcs",
        "import urllib2",
        "class A(torch.autograd.function.InplaceFunction):\n  def forward(self, x): pass",
    ],
)
def test_what_is_not_provably_safe_is_listed(tmp_path, text):
    result = ported(tmp_path, {"a.py": f"{HEAD}{text}\n"})
    assert (result.changes, by_hand(result)) == ((), [("a.py", 5)])


@pytest.mark.parametrize(
    "text",
    [
        "async def f():\n  async with a as b: pass",
        "x.data[0] = 1; self.data[0]; x.data[0][1]; x.data[0].size()",
        "'''x.cuda(async=True)\nfrom torch.utils.ffi import create_extension'''",
        "cache(x, volatile=True)",
        "class A(Function):\n  @staticmethod\n  def forward(ctx, x): pass",
        "class A(Function):\n  def forward(self, x): pass\nA.apply(x)",
        "from sympy import Function as G\nclass A(G):\n  def forward(self, x): pass\nA()",
        "try:\n  from torch._six import inf\nexcept ImportError:\n  from math import inf",
        "xrange = range\nxrange(3)",
        "from six.moves import xrange\nxrange(3) / 2",
        "def f(np): return np.float",
        "def f(modules): return [np.int for np in modules]",
        "np.float = np.float32\nx.astype(np.float)",
        "t = np.float if hasattr(np, 'float') else np.float32",
        "try:\n  t = np.int\nexcept AttributeError:\n  t = np.int32",
        "import sys\nif sys.version_info[0] == 2:\n  import cPickle as pickle\nelse:\n  import pickle",
        "def Variable(x, volatile): pass\nVariable(x, volatile=False)",
        "a = x.sum(); a.data[0], b = 1, 2",
        "print (a, b); half = 15 / 2; round(half); rows = zip(a, b)",
        "x.long() / 2; F.grid_sample(x, grid)",
        "class A(Function):\n  def __init__(self): pass\nclass B(A):\n  @staticmethod\n  def forward(ctx): pass",
        "class A(Function):\n  def forward(ctx, x): pass\n  forward = staticmethod(forward)\nA()",
        "class A(Function):\n  def forward(self, x): pass\nf = A()\nf.apply(x)",
    ],
)
def test_what_works_today_is_left(tmp_path, text):
    result = ported(tmp_path, {"a.py": f"{HEAD}{text}\n"})
    assert (result.changes, result.findings) == ((), ())


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import b\nfor k in b.S().iterkeys(): pass", "b.py": "class S:\n  def iterkeys(self): pass"},
        {"a.py": "from b import *\nxrange(3)", "b.py": "def xrange(n): pass"},
        {"a.py": "import cPickle", "cPickle.py": ""},
        {"a.py": "import numpy as np\nnp.int(1.5)", "b.py": "import numpy\nnumpy.int = round"},
        {"p/a.py": "from . import collections\ncollections.Mapping", "p/collections.py": "Mapping = 1"},
        {"a.py": "v.sum().data[0]", "b.py": "class V:\n  def sum(self): self.data = [1, 2]; return self"},
    ],
)
def test_a_name_of_the_project_is_left(tmp_path, files):
    result = ported(tmp_path, files)
    assert (result.changes, result.findings) == ((), ())


def test_async_stays_where_the_project_takes_it(tmp_path):
    result = ported(tmp_path, {"a.py": "b.cuda(async=1)\n", "b.py": "def cuda(**options): options['async']\n"})
    assert (result.changes, by_hand(result)) == ((), [("a.py", 1)])


@pytest.mark.parametrize(
    "program",
    [
        "def f(object): return np.object\nsame = f(1) is (0).__class__.__base__",
        "def f():\n  global int\n  int = 3\nf()\nsame = np.int is type(0)",
        "from torch import *\nsame = np.float is type(0.5)",
        "from torch import float\nfrom torch._six import inf\nsame = inf == 1e999",
        "builtins = str = 1\nsame = np.str is type('')",
        "def f(range): return list(xrange(range))\nsame = f(2) == [0, 1]",
    ],
)
def test_a_hidden_builtin_is_still_reached(tmp_path, program):
    pytest.importorskip("torch")
    ported(tmp_path, {"a.py": f'"""Doc."""\nfrom __future__ import division\nimport numpy as np\n{program}\n'})
    module = runpy.run_path(str(tmp_path / "a.py"))
    assert module["same"] and module["__doc__"] == "Doc."


@pytest.mark.parametrize(
    ("line", "listed"),
    [
        ("rows = x.argmax(1) / width", True),
        ("_, best = x.topk(3); rows = best.view(-1) / width", True),
        ("share = (x == y).sum() / len(y)", True),
        ("rows = torch.div(x.max(1)[1], 2)", True),
        ("keep = x > 0; rest = 1 - keep", True),
        ("both = (x > 0) + y.gt(0)", True),
        ("x.masked_fill_(torch.zeros(3, dtype=torch.uint8), 0)", True),
        ("F.grid_sample(x, grid)", True),
        ("best = x.argmax(1); best = best.float(); best / 2", False),
        ("x.argmax(1) / 2.0; x / 2; np.argmax(x) / 2; x.max(1)[0] / 2", False),
        ("1 - (x > 0).float(); x.masked_fill(x > 0, 1); F.grid_sample(x, grid, align_corners=True)", False),
    ],
)
def test_operators_that_torch_changed_are_listed_in_an_old_project(tmp_path, line, listed):
    result = ported(tmp_path, {"a.py": f"{HEAD}{line}\n", "k.cu": "#include <THC/THC.h>\n"})
    assert by_hand(result) == [("a.py", 5)] * listed


def test_cython_keeps_its_dtypes_and_c_types_in_step(tmp_path):
    old = "cdef np.ndarray[np.int_t] a = np.zeros(3, np.int)  # np.int\nD = np.float\nctypedef np.float_t T\n"
    new = "cdef np.ndarray[np.intp_t] a = np.zeros(3, np.intp)  # np.int\nD = np.float64\nctypedef np.float_t T\n"
    assert rewritten(tmp_path, "a.pyx", old) == new


def test_cython_of_the_age_of_th_keeps_its_language_level(tmp_path):
    ported(tmp_path, {"a.cu": "#include <THC/THC.h>\n", "a.pyx": "# distutils: language = c\nhalf = 1 / 2\n"})
    assert (tmp_path / "a.pyx").read_text().splitlines()[1] == "# cython: language_level=2"


def test_a_cython_argument_gets_a_c_type(tmp_path):
    new = rewritten(tmp_path, "a.pyx", "def f(np.float limit): return np.float if limit else np.int\n")
    assert new == "def f(double limit): return np.float64 if limit else np.intp\n"


def test_cython_bytes_from_str_are_still_bytes(tmp_path):
    new = rewritten(tmp_path, "a.pyx", "cdef bytes b\nb = str(d['k'])\ns = str(x)\n")
    assert new == "cdef bytes b\nb = d['k'] if isinstance(d['k'], bytes) else str(d['k']).encode()\ns = str(x)\n"


@pytest.mark.parametrize(("named", "stays"), [("../elsewhere/api.c", False), ("tools/api.c", True)])
def test_a_cython_source_that_does_not_exist_is_dropped(tmp_path, named, stays):
    files = {
        "setup.py": "sources = ['tools/api.c']\n",
        "tools/api.c": "",
        "tools/a.pyx": f"# distutils: sources = {named}\n",
    }
    ported(tmp_path, files)
    assert bool((tmp_path / "tools/a.pyx").read_text()) is stays


def test_apex_is_optional_only_where_its_decorators_alone_are_used(tmp_path):
    layer = "from apex import amp\n@amp.float_function\ndef f(): return 3\n"
    result = ported(tmp_path, {"layer.py": layer, "train.py": "from apex import amp\namp.initialize(m)\n"})
    assert runpy.run_path(str(tmp_path / "layer.py"))["f"]() == 3
    assert by_hand(result) == [("train.py", 1)]


FUNCTIONS = """
import torch as t

class Base(t.autograd.Function):
    def __init__(self, power):
        super(Base, self).__init__()
        self.power, self.calls = power, 0

class Power(Base):
    def forward(self, x, y):
        self.calls += 1
        self.kept = x
        self.save_for_backward(y)
        order = x.argsort()
        self.mark_non_differentiable(order)
        return x ** self.power * y, order

    def backward(self, grad, _):
        (y,) = self.saved_tensors
        for_y = grad * self.kept ** self.power if self.needs_input_grad[1] else None
        return grad * y * self.power * self.kept ** (self.power - 1), for_y

class AddOne(t.autograd.Function):
    def forward(self, x):
        self.mark_dirty(x)
        return x.add_(1)

    def backward(self, grad):
        return grad
"""


def test_old_functions_give_true_gradients(tmp_path):
    torch = pytest.importorskip("torch")
    ported(tmp_path, {"a.py": FUNCTIONS})
    module = runpy.run_path(str(tmp_path / "a.py"))
    x, y = (torch.rand(4, dtype=torch.double, requires_grad=True) for _ in range(2))
    cube = module["Power"](3)
    assert not cube(x, y)[1].requires_grad and cube.calls == 1
    assert torch.autograd.gradcheck(lambda x, y: cube(cube(x, y)[0], y.detach().round())[0], (x, y))
    copy = x.clone()
    assert module["AddOne"]()(copy) is copy and torch.autograd.grad(copy.sum(), x)[0].tolist() == [1] * 4

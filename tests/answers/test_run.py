"""`run`, on programs that print a failure and on programs that the guard or the rehearsal stops."""

import importlib.util
import re
import sys

import pytest

from tests.support.answers import short_json
from tests.support.programs import run
from tests.support.samples import LABEL, OOM

END = "-- the program's last line --\n"
LAST_WORDS = f"import atexit, sys; atexit.register(sys.stderr.write, {END!r})\n"
PLAIN = {
    "healthy": "print('done')",
    "ordinary-exception": "{}['labels']",
    "out-of-memory": f"raise RuntimeError({OOM.partition(': ')[2]!r})",
    "assertion": f"sys.stderr.write({LABEL!r})\nraise RuntimeError('CUDA error: device-side assert triggered')",
}
WITH_TORCH = {
    "label": ("torch.nn.functional.cross_entropy(torch.ones(2, 3), torch.tensor([0, 3]))", []),
    "embedding": ("torch.nn.Embedding(10, 2)(torch.tensor([4, 10]))", []),
    "two-devices": ("torch.nn.Linear(2, 2).cuda()(torch.ones(2))", ["--rehearse"]),
    "rehearsed": ("torch.ones(2).cuda().sum()", ["--rehearse"]),
}


def answered(folder, source, *options):
    def unwrapped(block):
        """Where a line breaks depends on the length of this computer's paths."""
        return " ".join(block[0].split()) if str(folder) in block[0] or sys.executable in block[0] else block[0]

    result = run(folder, LAST_WORDS + source, *options)
    text = re.sub(r"(?m)^\S.*(\n +.*)*", unwrapped, result.errors.partition(END)[2])
    text = f"{source}\n{text}[exit code {result.status}]\n\n{short_json(result.report)}\n"
    text = re.sub(r'(<output>(?::|", "line": ))\d+', r"\1N", text)  # each Python's tracebacks have their own length
    return text.replace(str(folder), "/srv").replace(sys.executable, "python")


@pytest.mark.parametrize("name", PLAIN)
def test_plain(name, tmp_path, snapshot):
    assert answered(tmp_path, PLAIN[name]) == snapshot


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed: see the real-tools extra")
@pytest.mark.parametrize("name", WITH_TORCH)
def test_torch(name, tmp_path, snapshot):
    source, options = WITH_TORCH[name]
    assert answered(tmp_path, f"import torch\n{source}", *options) == snapshot

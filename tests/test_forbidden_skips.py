"""CI must not pass for want of a tool, also where its tests run in several processes."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.paths import TESTS

SKIPPING = {
    "test_body": "def test(): pytest.skip('no tool')",
    "test_mark": "@pytest.mark.skipif(True, reason='no tool')\ndef test(): pass",
    "test_fixture": "@pytest.fixture(scope='module')\ndef tool(): pytest.skip('no tool')\ndef test(tool): pass",
    "test_module": "pytest.importorskip('no_tool')",
    "test_gpu": "@pytest.mark.gpu\ndef test(): pytest.skip('no GPU')",
}


@pytest.mark.parametrize(("forbid", "status", "tally"), [("", 0, "5 skipped"), ("1", 1, "1 failed, 1 skipped")])
def test_only_a_test_that_needs_a_gpu_may_skip(tmp_path, forbid, status, tally):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    for name, source in SKIPPING.items():
        (tmp_path / f"{name}.py").write_text(f"import pytest\n{source}\n")
    variables = os.environ | {"CUDAWHY_FORBID_SKIPS": forbid}
    command = [sys.executable, "-m", "pytest", "-n", "2", "-rfE"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == status and tally in done.stdout, done.stdout
    named = {name for name in SKIPPING if f"FAILED {name}.py" in done.stdout or f"ERROR {name}.py" in done.stdout}
    assert named == (SKIPPING.keys() - {"test_gpu"} if forbid else set())

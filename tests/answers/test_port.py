"""`port` on a project of each generation."""

import pytest

from tests.support.answers import answer
from tests.support.old_code import copy_of


@pytest.mark.parametrize("project", ["aten", "ffi"])
def test_project(project, tmp_path, snapshot):
    copy_of(project, tmp_path)
    assert answer("port", project, "--gpu", "A100") == snapshot


def test_nothing_to_port(tmp_path, snapshot):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "train.py").write_text("import torch\n")
    assert answer("port", "new") == snapshot

"""Tests share code only through tests/support."""

import ast

from tests.support.paths import TESTS


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            yield from (f"{package}.{alias.name}" if package else alias.name for alias in node.names)


def test_no_test_imports_another():
    strays = [
        f"{file.relative_to(TESTS)} imports {name}"
        for file in TESTS.rglob("*.py")
        for name in imported_by(file)
        if name.startswith(("tests.", "test_", "conftest", ".")) and not name.startswith("tests.support.")
    ]
    assert strays == []

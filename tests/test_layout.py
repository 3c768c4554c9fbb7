"""Tests share code only through tests/support, and rules touch nothing outside."""

import ast

from tests.support.paths import ROOT, TESTS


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


def test_rules_call_no_builtin_that_reaches_outside():
    """The import contracts in pyproject.toml hold the rest, but cannot see a builtin."""
    calls = [
        f"{file.name}:{node.lineno}"
        for package in ("rules", "repair", "engine", "model")
        for file in (ROOT / "src" / "cudawhy" / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if getattr(node, "id", "") in ("open", "print", "input", "eval", "exec") and file.name != "registry.py"
    ]
    assert calls == []

"""pytest loads this in every run, so the work is in pytest_hooks.py."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("cudawhy").addoption(
        "--cudawhy",
        action="store_true",
        help="guard the tests against values that would poison the GPU, and name the test that did",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("cudawhy"):
        from cudawhy.integrations.pytest_hooks import Watch

        config.pluginmanager.register(Watch(config), "cudawhy-watch")

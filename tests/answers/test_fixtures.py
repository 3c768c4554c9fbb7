"""Each log in tests/rules/TOPIC/fixtures. `python3 start.py test tests/answers --snapshot-update` adds a new one."""

import re

import pytest

from cudawhy import Cause
from tests.support.answers import SNAPSHOTS, answer, fixture_logs


@pytest.mark.parametrize("log", fixture_logs(), ids=lambda log: f"{log.parents[1].name}-{log.stem}")
def test_log(log, snapshot, monkeypatch):
    monkeypatch.chdir(log.parent)
    assert answer("explain", log.name) == snapshot


def test_every_cause_has_a_snapshot(request):
    if request.config.option.update_snapshots:
        pytest.skip("the snapshots are being written")
    kept = "".join(file.read_text(encoding="utf-8") for file in SNAPSHOTS.rglob("*.txt"))
    assert {cause.value for cause in Cause} - set(re.findall(r'"cause": "([\w-]+)"', kept)) == set()

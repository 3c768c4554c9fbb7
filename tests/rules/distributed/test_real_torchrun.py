"""Real torchrun jobs over gloo, in which one rank raises, is killed, or hangs."""

import sys

import pytest

import cudawhy
from tests.support.job_logs import answer, playing
from tests.support.torchrun_jobs import run_job

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs gloo on Linux's loopback")


def test_a_rank_that_raises_on_the_second_of_two_nodes(tmp_path):
    logs = run_job(tmp_path, "label", culprit=3, nodes=2, each=2)
    assert "Root Cause" in (logs / "launcher-a.log").read_text(), "the first launcher blames a rank of its own"
    document = answer(logs)
    (finding,) = document["findings"]
    assert (finding["cause"], finding["ranks"]) == ("label-out-of-range", [3])
    assert finding["location"]["file"].endswith("train.py")
    assert [member["role"] for member in document["members"]] == ["victim", "victim", "victim", "culprit"]


def test_a_rank_that_is_killed_with_a_log_for_each_rank(tmp_path):
    found = cudawhy.explain(run_job(tmp_path, "SIGKILL", culprit=1, options=["--log-dir=logs", "--redirects=3"]))
    first = found.findings[0]
    assert (first.cause, first.confidence, first.ranks) == ("host-out-of-memory", "likely", (1,))
    assert playing("victim", found) == [0, 2]


def test_a_rank_that_hangs_is_found_in_the_logs_and_in_each_kind_of_dump(tmp_path):
    logs = run_job(tmp_path, "hang", culprit=2, DUMPS="dumps")
    dumps = tmp_path / "dumps"
    for paths in ([logs], [dumps / "pickle"], [dumps / "json"], [logs, dumps]):
        first = cudawhy.explain(*paths).findings[0]
        assert (first.cause, first.ranks) == ("collective-timeout", (2,)), paths
        assert ("never joined all_reduce" in first.summary) == (paths != [logs])


def test_an_ordinary_exception_in_the_last_of_two_attempts(tmp_path):
    found = cudawhy.explain(run_job(tmp_path, "bug", culprit=1, each=2, options=["--max-restarts=1", "--tee=3"]))
    assert (found.findings, playing("culprit", found)) == ((), [1])
    assert any("The one before failed when rank 1" in note and "KeyError" in note for note in found.notes)

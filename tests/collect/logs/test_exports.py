"""A log service's export gives the answer of the log itself."""

import csv
import io
import json

import pytest

import cudawhy
from tests.support.samples import ASSERTED, LABEL, LIB, OOM, progress, traceback

LOGS = {
    "frames": progress(3) + LABEL + traceback(ASSERTED, ("net.py", "loss", 'f(x, "mean")')),
    "quotes": 'OSError: [WinError 126] Error loading "D:\\e\\Lib\\site-packages\\torch\\lib\\shm.dll" or one of its\n',
    "lines that belong together": "GPU 00000000:17:00.0\n    Remapped Rows\n        Correctable Error : 0\n"
    "        Uncorrectable Error : 2\n        Pending : Yes\n        Remapping Failure Occurred : No\n",
    "two runs": traceback(OOM) + traceback("KeyError: 'a, b'"),
    "unexplained": traceback("ValueError: odd", (f"{LIB}/vllm/config.py", "check", "raise ValueError(")),
    "long": progress(1200).replace("\n", " grad=0.5" * 60 + "\n")
    + traceback(OOM)
    + ("cleaning up " * 50 + "\n") * 1200,
}


def stamp(index):
    return f"2026-05-04 10:{index // 60_000:02}:{index // 1000 % 60:02}.{index % 1000:03}"


def table(header, rows, delimiter=",", title=""):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([header, *rows])
    return title + text.getvalue()


FORMS = {
    "CloudWatch CSV": lambda rows: table(["timestamp", "message"], rows),
    "Insights CSV": lambda rows: table(["@timestamp", "@message", "@logStream"], [(*row, "a b") for row in rows]),
    "Excel": lambda rows: table(["Message", "Date"], [row[::-1] for row in rows], ";", "\ufeffJob 7\r\n\r\n"),
    "typed": lambda rows: (
        "```\rtime, message\r" + "".join(f'{at}, "{text.replace(chr(34), chr(34) * 2)}"\r' for at, text in rows)
    ),
    "titled JSON": lambda rows: "// job 7\n" + json.dumps([{"ts": at, "msg": text} for at, text in rows], indent=1),
    "tabs": lambda rows: table(["_time", "source", "_raw"], [(at, "out", text) for at, text in rows], "\t"),
    "CloudWatch JSON": lambda rows: json.dumps(
        {"events": [{"timestamp": at, "message": text, "eventId": "7"} for at, text in rows], "next": "f/1"}, indent=4
    ),
    "one line": lambda rows: json.dumps([{"time": at, "log": text + "\n", "note": "a b"} for at, text in rows]),
    "gcloud": lambda rows: json.dumps(
        [{"resource": {"labels": {"zone": "a"}}, "textPayload": text, "timestamp": at} for at, text in rows], indent=2
    ),
    "Insights JSON": lambda rows: json.dumps(
        {"results": [[{"field": "@timestamp", "value": at}, {"field": "@message", "value": text}] for at, text in rows]}
    ),
    "Loki": lambda rows: json.dumps(
        {"result": [{"values": [["".join(filter(str.isdigit, at)), text] for at, text in rows]}]}, indent=1
    ),
    "JSON lines": lambda rows: "".join(json.dumps({"@timestamp": at, "message": text}) + "\n" for at, text in rows),
}


def answer(text):
    found = cudawhy.explain(text)
    return (
        [(one.cause, one.confidence, one.summary, one.location, one.fix) for one in found.findings],
        found.ending,
        [one.text.strip() for one in found.all_evidence],
    )


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("log", LOGS)
def test_the_same_answer(log, form, order):
    rows = [(stamp(index), line) for index, line in enumerate(LOGS[log].splitlines())]
    assert any(answer(LOGS[log])) and answer(FORMS[form](rows[::order])) == answer(LOGS[log])


@pytest.mark.parametrize("form", ["CloudWatch CSV", "Excel", "CloudWatch JSON", "gcloud"])
def test_evidence_has_the_files_own_line(form):
    text = FORMS[form]([(stamp(0), "a\nb"), (stamp(1), "c"), (stamp(2), OOM)])
    assert OOM in text.split("\n")[cudawhy.explain(text).findings[0].evidence[0].line - 1]


def test_a_host_and_a_rank_come_along():
    (finding,) = cudawhy.explain(table(["time", "host", "rank", "message"], [(stamp(0), "gpu7", 3, OOM)])).findings
    assert (finding.host, finding.rank) == ("gpu7", 3)


@pytest.mark.parametrize("form", FORMS)
def test_nothing_is_lost_of_a_cut_export_or_of_what_follows_one(form):
    text = FORMS[form]([(stamp(0), "starting"), (stamp(1), "loading"), (stamp(2), OOM + " More words.")])
    whole = FORMS[form]([(stamp(index), "loading") for index in range(9)])
    for log in (text[: text.index("More")], whole + "\n" + traceback(OOM)):
        assert cudawhy.explain(log).findings[0].cause == "out-of-memory"


def test_a_log_that_prints_a_table_is_no_export():
    assert cudawhy.explain(f"id,text,label\n1,a,0\n{OOM}, twice, in all\n").findings[0].cause == "out-of-memory"

"""Each short cut in reading gives what the plain way gives."""

import re
from itertools import pairwise
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from cudawhy.collect.logs import collector, search
from cudawhy.collect.logs.documents import Document
from cudawhy.collect.logs.passage import Gates, Passage
from cudawhy.collect.logs.readers import tracebacks
from tests.support import job_logs
from tests.support.samples import LABEL, OOM, progress

PIECES = [
    LABEL,
    OOM,
    progress(3),
    job_logs.start(5, 16),
    job_logs.timed_out(5),
    job_logs.counters(5, 812, 811),
    job_logs.raised(5, job_logs.PEER_GONE),
    job_logs.raised(None, "pkg.errors.Stopped: at step 3"),
    job_logs.torchrun_summary(5),
    job_logs.xid(5),
    "me@box:~$ CUDA_VISIBLE_DEVICES=0 python train.py --epochs 3",
    "PyTorch version: 2.8.0+cu128\ntorchvision==0.23.0\nOS: Microsoft Windows 11\nWSL2",
    "[W301 10:00:00.1 alloc.cpp:12] CUDA error: out of memory, retrying",
    'Cell In[3], line 2\n     12 raise RuntimeError("CUDA error: device-side assert triggered")',
    "/app/model.py:40 in forward\n<ipython-input-3-a1> in f\n--- Logging error ---\nKeyboardInterrupt",
    "Exception ignored in: x\nDuring handling of the above exception\nthe direct cause of the following",
    "slurmstepd: error: *** JOB 77 ON gpu-01 CANCELLED AT 2026-03-01 DUE TO TIME LIMIT ***\nSegmentation fault",
]
FRAGMENTS = [fragment for piece in PIECES for fragment in (*piece.splitlines(), *piece.split())]
TEXTS = st.builds(
    str.join,
    st.sampled_from(["\n", "\n", " ", ""]),
    st.lists(st.sampled_from(PIECES) | st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=12),
)


def facts_of(texts):
    one = collector.Collector(in_a_crowd=True)
    for text in texts:
        one.add(Document("rank.log", [text.encode()]))
    return list(map(repr, [*one.facts, *one.process_facts]))


@settings(max_examples=150)
@given(TEXTS, st.randoms(use_true_random=True))
def test_logs_that_differ_in_their_numbers_give_the_facts_of_the_plain_way(text, chance):
    texts = [text, *(re.sub("[0-9]", lambda _: str(chance.randrange(10)), text) for _ in range(2))]
    with (
        patch.object(collector, "_gate_search", lambda: lambda packed: Gates(packed, {})),
        patch.object(Passage, "shape", property(lambda passage: passage.text)),
        patch.object(Passage, "find_lines", lambda *arguments: list(Passage.find(*arguments))),
        patch.object(tracebacks, "_tokens", tracebacks._TOKEN.finditer),
    ):
        plain = facts_of(texts)
    assert facts_of(texts) == plain


SEARCHER = search.Searcher([b"needle"])
RUNS = st.sampled_from([b"needle", b"nee\ndle", b"n\r\needl\ne", b"\n", b"\r", b"\n" * 40, b"hay " * 30])


@given(st.lists(st.lists(RUNS, max_size=9).map(b"".join).map(b"dle %b nee".__mod__), min_size=1, max_size=24))
def test_hits_stand_where_a_plain_search_finds_them(blocks):
    ends = [match.end() for match in re.finditer(b"[\r\n]*".join(map(bytes, zip(b"needle"))), b"".join(blocks))]
    starts = [sum(map(len, blocks[:count])) for count in range(len(blocks) + 1)]
    expected = [[(0, end - start) for end in ends if start < end <= stop] for start, stop in pairwise(starts)]
    found = list(SEARCHER.search(blocks))
    assert [one.hits for one in found] == expected
    assert [one.newlines for one in found] == [block.count(b"\n") for block in blocks]

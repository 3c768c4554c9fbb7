"""Many ranks and long logs, which are read in part and side by side, give the answer of a few short ones."""

import os
import subprocess
import sys

import pytest

import cudawhy
from cudawhy.collect.logs import workers
from tests.support.job_logs import (
    EACH,
    LAUNCH_FAILURE,
    OUT_OF_MEMORY,
    PEER_GONE,
    blame,
    explain,
    labelled,
    on,
    one_log,
    playing,
    raised,
    rank_logs,
    start,
    steps,
    timed_out,
    torchrun_summary,
    written,
    xid,
)

forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reads in forked workers")
WORLD, CULPRIT, STEPS = 256, 161, 200
ENDINGS = {"raises": raised(CULPRIT, OUT_OF_MEMORY), "is silent": ""}
CAUSES = {"raises": "out-of-memory", "is silent": "collective-timeout"}


def of_each_node(ending):
    logs = list(rank_logs({CULPRIT: ending}, WORLD, STEPS).values())
    return ["".join(logs[first : first + EACH]) + torchrun_summary(first) for first in range(0, WORLD, EACH)]


def beside_small_files(text):
    return {"job.out": text} | {f"dmesg-gpu-{node:02}.txt": "[    1.000000] eth0: up\n" for node in range(1, 70)}


LAYOUTS = {
    "a file for each rank": lambda ending: rank_logs({CULPRIT: ending}, WORLD, STEPS),
    "a file for each node": lambda ending: {f"{node}.log": text for node, text in enumerate(of_each_node(ending))},
    "interleaved": lambda ending: {"job.out": one_log({CULPRIT: ending}, WORLD, STEPS)},
    "beside small files": lambda ending: beside_small_files(one_log({CULPRIT: ending}, WORLD, STEPS)),
    "ranks end to end": lambda ending: {"all.log": "".join(rank_logs({CULPRIT: ending}, WORLD, STEPS).values())},
    "nodes end to end": lambda ending: {"all.log": "".join(of_each_node(ending))},
    "srun's labels": lambda ending: {
        "slurm-1.out": "".join(labelled(f"{node}: ", text) for node, text in enumerate(of_each_node(ending)))
    },
}


@pytest.mark.parametrize("how", ENDINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_one_rank_is_found(tmp_path, layout, how):
    found = cudawhy.explain(written(tmp_path, LAYOUTS[layout](ENDINGS[how])))
    assert blame(found) == on(CAUSES[how], CULPRIT)
    assert len(playing("victim", found)) == WORLD - 1


def test_the_next_nodes_lines_are_not_part_of_a_launchers_error():
    ending = {rank: timed_out(rank) for rank in range(WORLD * 4)} | {CULPRIT: ""}
    nodes = [range(first, first + EACH) for first in range(0, WORLD * 4, EACH)]
    ranks = ["".join(start(rank, WORLD * 4) + steps(rank) + ending[rank] for rank in node) for node in nodes]
    found = cudawhy.explain("".join(text + torchrun_summary(node[0]) for node, text in zip(nodes, ranks, strict=True)))
    assert blame(found) == on("collective-timeout", CULPRIT)
    assert found.timeline[1].text == "1,023 ranks timed out waiting"


def test_one_exception_among_thousands_of_others_is_found():
    endings = {rank: raised(rank, OUT_OF_MEMORY if rank == 1300 else PEER_GONE) for rank in range(2048)}
    assert blame(cudawhy.explain(one_log(endings, 2048))) == on("out-of-memory", 1300)


def test_evidence_has_the_true_line_number(tmp_path):
    files = rank_logs({CULPRIT: raised(CULPRIT, LAUNCH_FAILURE) + steps(CULPRIT, 40)}, WORLD, STEPS)
    found = cudawhy.explain(
        written(tmp_path, files | {"dmesg-gpu-41.txt": "[ 1.000000] eth0: up\n" * 900 + xid(CULPRIT)})
    )
    assert blame(found) == on("gpu-fell-off-bus", CULPRIT)
    for line in found.findings[0].evidence:
        assert (tmp_path / line.source).read_text().splitlines()[line.line - 1].split() == line.text.split()


@pytest.fixture
def cores(monkeypatch):
    """Sets the number of cores, and gives a list that grows with each fork."""
    forked, fork = [], os.fork
    monkeypatch.setattr(workers.threading, "active_count", lambda: 1)  # pytest's own do not lock what a worker needs
    monkeypatch.setattr(os, "fork", lambda: forked.append(1) or fork())

    def pretend(count):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(count)))
        return forked

    return pretend


@forks
def test_the_workers_are_capped_and_change_no_answer(tmp_path, cores):
    written(tmp_path, rank_logs({CULPRIT: ""}, WORLD, STEPS) | {"broken.log.gz": b"\x1f\x8b\x08" + bytes(40)})
    forked = cores(1)
    alone = cudawhy.explain(tmp_path)
    assert not forked
    cores(128)
    assert cudawhy.explain(tmp_path) == alone
    assert len(forked) == workers.MAX_PROCESSES


@forks
def test_the_work_of_a_worker_that_dies_is_not_lost(cores):
    parent = os.getpid()

    def square(number):
        if number == 5 and os.getpid() != parent:
            os._exit(9)
        return number * number

    forked = cores(3)
    assert list(workers.in_processes(square, range(12))) == [number * number for number in range(12)]
    assert len(forked) == 3


WITHOUT = {
    "threads": "threading.Thread.start = refusing(RuntimeError)",  # as Pyodide
    "fork": "os.fork = refusing(BlockingIOError)",
    "a second process": "fork = os.fork; os.fork = lambda: setattr(os, 'fork', refusing(BlockingIOError)) or fork()",
    "semaphores": "import multiprocessing.synchronize as s; s.SemLock.__init__ = refusing(OSError)",  # as AWS Lambda
    "multiprocessing": "sys.modules['_multiprocessing'] = None",
    "children": "import multiprocessing; multiprocessing.current_process().daemon = True",
}
LIMITED = """
import os, sys, threading
def refusing(error):
    def refuse(*arguments, **keywords):
        raise error
    return refuse
os.sched_getaffinity = lambda pid: {{0, 1, 2}}
{limit}
from cudawhy.cli.main import main
sys.exit(main())
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Many files and a long one, with the answer where nothing is lacking."""
    files = rank_logs({CULPRIT: ""}, WORLD, STEPS)
    files[f"rank{CULPRIT}.log"] += steps(CULPRIT, 400_000) + ENDINGS["raises"] + steps(CULPRIT, 2)
    folder = written(tmp_path_factory.mktemp("job"), files)
    return folder, explain(folder).stdout


@forks
@pytest.mark.parametrize("lacking", WITHOUT)
def test_the_answer_is_the_same_without(job, lacking):
    folder, expected = job
    command = [sys.executable, "-c", LIMITED.format(limit=WITHOUT[lacking]), "explain", folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == (expected, "")
    assert expected.startswith("out-of-memory")


@forks
def test_the_workers_end_with_a_parent_that_is_killed():
    program = (
        "import os; os.sched_getaffinity = lambda pid: {0, 1}; from cudawhy.collect.logs.workers import in_processes\n"
        "for _ in in_processes(abs, range(99)): os.kill(os.getpid(), 9)"
    )
    # Their copies of the pipe would keep it open.
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60).returncode == -9

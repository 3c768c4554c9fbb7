"""`explain` on each message of the catalogue, on a cluster's folder and on a snapshot."""

import json
import shutil
from pathlib import Path

import pytest

import cudawhy
from tests.support.answers import answer, printed, transcript
from tests.support.job_logs import (
    LAUNCH_FAILURE,
    OUT_OF_MEMORY,
    PEER_GONE,
    counters,
    one_log,
    raised,
    rank_logs,
    timed_out,
    torchrun_summary,
    written,
    xid,
)
from tests.support.messages import ROWS
from tests.support.paths import FORMAT_1, ROOT
from tests.support.samples import LIB, NO_IMAGE, OOM, progress, traceback

STACK = "PyTorch version: 2.4.1+cu121\nGPU 0: NVIDIA GeForce RTX 3090\nNvidia driver version: 535.104.05\n"
PLATFORMS = {
    "Linux": "OS: Ubuntu 22.04.4 LTS (x86_64)\n** Python executable: /srv/app/.venv/bin/python\n",
    "Windows": "OS: Microsoft Windows 11 Pro\n** Python executable: D:\\app\\venv\\Scripts\\python.exe\n",
    "conda": "OS: Ubuntu 22.04.4 LTS (x86_64)\n** Python executable: /opt/conda/envs/app/bin/python\n",
    "a container": "OS: Ubuntu 22.04.4 LTS (x86_64)\n$ docker run app\n",
    "Colab": "Cell In[3], line 1 of /content/app.ipynb on google.colab\n",
}


def steps_for(log):
    return {(step.text, step.command) for finding in cudawhy.explain(log).findings for step in finding.fix}


def first_of_each_key(cause):
    return reversed({row.key: row for row in reversed(ROWS) if row.cause == cause}.values())


each_cause = pytest.mark.parametrize("cause", sorted({row.cause for row in ROWS}))


@each_cause
def test_messages(cause, snapshot):
    answers = []
    for row in first_of_each_key(cause):
        Path(f"{row.key}.log").write_text(row.text + "\n", encoding="utf-8")
        answers.append(answer("explain", f"{row.key}.log"))
    assert "\n\n".join(answers) == snapshot


@each_cause
def test_places(cause, snapshot):
    """With versions and a platform. An answer is kept if it has a step that no earlier one has."""
    rows, answers = list(first_of_each_key(cause)), []
    seen = {step for row in rows for step in steps_for(row.text + "\n")}
    for row in rows:
        for place, lines in PLATFORMS.items():
            log = f"{STACK}{lines}{row.text}\n"
            if new := steps_for(log) - seen:
                seen |= new
                Path("job.log").write_text(log, encoding="utf-8")
                answers.append(
                    transcript(f"cudawhy explain job.log  # {row.key}, {place}", *printed("explain", "job.log"))
                )
    assert ("\n\n".join(answers) or "The steps are the same everywhere.\n") == snapshot


LOGS = {
    "healthy": (progress(5) + "Training complete\n", ""),
    "ordinary-exception": (traceback("KeyError: 'labels'"), ""),
    "unexplained": (traceback("RuntimeError: something new", (f"{LIB}/torch/cuda/graphs.py", "replay", "f()")), ""),
    "survived": (f"{OOM}\nretrying with a smaller batch\n{progress(60)}Training complete\n", ""),
    "versions-alone": ("PyTorch version: 2.4.1+cu121\nGPU 0: NVIDIA GeForce RTX 5080\n", ""),
    "card-too-new": (NO_IMAGE, "--gpu RTX5090 --torch 2.5.1+cu124"),
    "card-too-old": (NO_IMAGE, "--gpu GTX1080 --torch 2.8.0+cu128"),
    "card-fits": (NO_IMAGE, "--gpu RTX4090 --torch 2.1.2+cu121"),
    "card-unknown": (NO_IMAGE, "--gpu RTX9990 --torch 2.99.0"),
    "old-card-new-driver": ("RuntimeError: No CUDA GPUs are available\n", "--gpu K80 --driver 535.104.05"),
    "old-driver": ("RuntimeError: No CUDA GPUs are available\n", "--gpu T4 --torch 2.8.0+cu128 --driver 470.82"),
    "known-defect": ("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR\n", "--gpu L4 --torch 1.13.1+cu117"),
}


@pytest.mark.parametrize("name", LOGS)
def test_log(name, snapshot):
    log, options = LOGS[name]
    Path("job.log").write_text(log)
    assert answer("explain", "job.log", *options.split()) == snapshot


def eight_ranks(endings=()):
    return rank_logs(endings, world=8)


BEHIND = {rank: timed_out(rank) + counters(rank, 812, 811) for rank in range(8)} | {5: counters(5, 811, 811)}
CRASHED = {rank: raised(rank, PEER_GONE) for rank in range(8)} | {6: ""}
JOBS = {
    "one-rank-out-of-memory": {"job.out": one_log({5: raised(5, OUT_OF_MEMORY)}, world=8) + torchrun_summary(2)},
    "gpu-off-the-bus": eight_ranks({5: raised(5, LAUNCH_FAILURE)}) | {"dmesg-gpu-02.txt": xid(5)},
    "nvlink-under-timeouts": eight_ranks() | {"dmesg-gpu-01.txt": xid(1, 74)},
    "silent-rank": eight_ranks({6: ""}),
    "silent-node": eight_ranks(dict.fromkeys(range(4, 8), "")),
    "all-waited": eight_ranks(),
    "rank-behind": eight_ranks(BEHIND),
    "other-collective": eight_ranks({2: timed_out(2, call="BROADCAST")}),
    "ordinary-exception": eight_ranks({6: raised(6, "KeyError: 'labels'")}),
    "segmentation-fault": {"job.out": one_log(CRASHED, world=8) + torchrun_summary(6, code=-11)},
    "killed": {"job.out": one_log(CRASHED, world=8) + torchrun_summary(6, code=-9)},
    "node-failure": {
        "slurm-5521.out": one_log(dict.fromkeys(range(4, 8), ""), world=8)
        + "slurmstepd: error: *** JOB 5521 ON gpu-01 CANCELLED AT 2026-03-01T14:14:00 DUE TO NODE FAILURE ***\n"
        + "srun: error: Node failure on gpu-02\n"
    },
    "healthy": eight_ranks({rank: f"[rank{rank}]: training finished\n" for rank in range(8)}),
}


@pytest.mark.parametrize("name", JOBS)
def test_cluster(name, snapshot):
    written(Path("job"), JOBS[name])
    assert answer("explain", "job") == snapshot


@pytest.mark.parametrize(
    "log",
    [None, NO_IMAGE, "RuntimeError: CUDA error: unknown error", "KeyError: 'labels'"],
    ids=["alone", "no-image", "vague", "ordinary"],
)
def test_snapshot(log, snapshot):
    shutil.copy(FORMAT_1, "node.json")
    Path("job.log").write_text(traceback(log or ""))
    assert answer("explain", "node.json", *["job.log"] * bool(log)) == snapshot


@pytest.mark.parametrize("example", ["bad-label.log", "lost-gpu"])
def test_example(example, snapshot, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    assert answer("explain", example) == snapshot


def test_the_short_json_of_a_snapshot_loses_nothing():
    log = str(ROOT / "examples" / "lost-gpu")
    kept = answer("explain", log).partition("[exit code 1]\n")[2]
    assert json.loads(kept) == json.loads(printed("explain", log, "--format", "json")[1])

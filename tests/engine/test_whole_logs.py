"""Runs, survived errors, and victims."""

import pytest

import cudawhy
from tests.support.samples import LABEL, OOM, TIMEOUT, best, causes, notebook, progress, stream, traceback, verdict

LAUNCH = "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default\n"
KEY_ERROR = traceback("KeyError: 'labels'")
BANNER = "2026-01-04 10:00:01 loading the corpus from data/shards\n"


@pytest.mark.parametrize(
    "log",
    [
        traceback(OOM) + KEY_ERROR,
        LAUNCH + traceback(OOM) + LAUNCH + progress(10),
        BANNER + traceback(OOM) + BANNER.replace("10:00", "11:30") + progress(10),
    ],
    ids=["the script dies twice", "a launcher's banner", "the opening lines recur"],
)
def test_only_the_last_run_is_explained(log):
    diagnosis = cudawhy.explain(log)
    assert diagnosis.findings == ()
    assert any(note.startswith("In an earlier run, the GPU's memory ran out") for note in diagnosis.notes)


def test_an_earlier_ordinary_error_does_not_hide_the_last_run():
    assert causes(KEY_ERROR + traceback(OOM)) == ["out-of-memory"]


def test_a_chained_exception_is_the_same_run():
    assert causes(
        traceback(OOM) + "\nDuring handling of the above exception, another exception occurred:\n\n" + KEY_ERROR
    ) == ["out-of-memory"]


def test_buffered_output_after_a_crash_is_no_recovery():
    assert verdict(traceback(OOM) + progress(40) + "Training complete\n") == "out-of-memory likely"


def test_much_progress_after_an_error_lowers_the_confidence():
    diagnosis = cudawhy.explain(traceback(OOM) + progress(2000))
    assert diagnosis.findings[0].confidence == "likely"
    assert "goes on" in diagnosis.notes[0]


@pytest.mark.parametrize(
    "log",
    [
        progress(50),
        "WARNING could not load ops: /x/_C.so: undefined symbol: _ZN3c105ErrorC2Ev\n" + progress(5),
        "CUDA out of memory, skipping batch 17\n" + progress(1),
        "size mismatch for head.weight: copying a param with shape torch.Size([9, 4])\n" + progress(5),
        progress(5) + "Training completed\nncclSystemError: System call failed\n",
        "OS: macOS 15\nCUDA available: False\n" + progress(5),
    ],
)
def test_what_a_job_survived_is_no_finding(log):
    assert cudawhy.explain(log).exit_code == 0


def test_timeouts_are_victims_of_any_other_error():
    assert causes(TIMEOUT)[0] == "collective-timeout"
    assert causes(TIMEOUT + KEY_ERROR) == []
    finding = best(TIMEOUT, f"[rank5]: {OOM}\n[rank1]: {OOM}\n")
    assert (finding.cause, finding.rank, finding.ranks) == ("out-of-memory", 5, (1, 5))


def test_a_kill_is_memory_unless_the_scheduler_ordered_it():
    killed = "failed (exitcode: -9) local_rank: 0 (pid: 12)\n"
    assert verdict(killed) == "host-out-of-memory likely"
    assert verdict("Loading shards: 50%|##   | 2/4 [00:09<00:09, 4.5s/it]Killed\n") == "host-out-of-memory likely"
    diagnosis = cudawhy.explain(
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n" + killed
    )
    assert diagnosis.findings == ()
    assert "TIME LIMIT" in diagnosis.notes[0]


def test_a_status_line_does_not_undo_a_crash():
    assert causes(LABEL + "State: COMPLETED (exit code 0)\n") == ["label-out-of-range"]


def test_spliced_ranks():
    assert causes("OutOfMemoryErrorOutOfMemoryError: torch.cudaCUDA out of memory. Tried to: CUDA") == ["out-of-memory"]


def test_an_error_that_a_cell_caught_and_printed():
    uncaught = {
        "output_type": "error",
        "ename": "NameError",
        "evalue": "x",
        "traceback": ["Cell In[2], line 1", "NameError: x"],
    }
    caught = stream("failed: Expected all tensors to be on the same device\n")
    assert causes(notebook(("a()", [caught]), ("x", [uncaught]))) == []


@pytest.mark.parametrize(
    "lead", ["NCCL error (run with NCCL_DEBUG=INFO) Last error: ", "shm.cc:9 NCCL\nWARN ", "n1:7:8 [0] shm.h:9 WARN "]
)
def test_nccls_levels_are_no_warnings(lead):
    assert causes(lead + "Error while creating shared memory segment /dev/shm/nccl-a (size 9)") == [
        "shared-memory-too-small"
    ]

"""The latest run comes first, and facts stay with their machine."""

import os

import pytest

import cudawhy
from tests.support.samples import ASSERTED, LABEL, NO_IMAGE, OOM, progress, traceback

BAD_LABEL = LABEL + traceback(ASSERTED)
BAD_ID = (
    "Indexing.cu:1308: indexSelectLargeIndex: block: [1,0,0], thread: [2,0,0] Assertion `srcIndex < "
    "srcSelectDimSize` failed.\n"
)
NEW_CARD = "PyTorch version: 2.4.1+cu121\nGPU 0: NVIDIA GeForce RTX 5080\n"
OLD_CARD = "PyTorch version: 1.10.2+cu102\nGPU 0: Tesla K80\n"


@pytest.fixture
def read(tmp_path):
    def explained(files, days=()):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        for name, day in zip(files, days, strict=False):
            os.utime(tmp_path / name, (day * 86400, day * 86400))
        return cudawhy.explain(tmp_path)

    return explained


def sure(found):
    return [one.cause for one in found.findings if one.confidence != "possible"]


@pytest.mark.parametrize(
    ("log", "causes"),
    [
        (BAD_LABEL + progress(2) + traceback(OOM), ["out-of-memory"]),
        (f"2026-05-01 08:00:00 go\n{BAD_LABEL}2026-05-01 13:20:00 go\n{traceback(OOM)}", ["out-of-memory"]),
        (traceback(OOM) + progress(2) + BAD_LABEL, ["label-out-of-range"]),
        (BAD_ID + traceback(ASSERTED) + progress(2) + BAD_LABEL, ["label-out-of-range"]),
        (f"2026-05-01 08:00:00 go\n{BAD_LABEL}2026-05-09 08:00:00 go\n{progress(5)}", []),
        (
            traceback(OOM) + "+ python test.py\n" + traceback("FileNotFoundError: a.pt").replace("train", "test"),
            ["out-of-memory"],
        ),
        (traceback(OOM) + traceback("NameError: name 'y' is not defined").replace("30", "34"), ["out-of-memory"]),
        (traceback(ASSERTED) + progress(2) + LABEL, ["label-out-of-range"]),  # both were flushed at its death
    ],
)
def test_runs_in_one_file(log, causes):
    assert sure(cudawhy.explain(log)) == causes


@pytest.mark.parametrize(
    ("files", "days"),
    [
        (
            {"a.log": "2026-05-01 08:00:00 go\n" + BAD_LABEL, "b.log": "2026-05-01 09:00:00 go\n" + traceback(OOM)},
            (9, 1),
        ),
        ({"slurm-99.out": BAD_LABEL, "slurm-100.out": traceback(OOM)}, (9, 1)),
        ({"run_20260501_0800.log": BAD_LABEL, "run_20260502_0700.log": traceback(OOM)}, (9, 1)),
        ({"first.log": BAD_LABEL, "second.log": traceback(OOM)}, (1, 9)),
        ({"a.log": traceback(OOM), "b.log": BAD_LABEL}, (9, 1)),
    ],
    ids=["times in the logs", "job ids", "dates in the names", "the files' times", "against the names"],
)
def test_runs_in_a_folder(read, files, days):
    assert sure(read(files, days)) == ["out-of-memory", "label-out-of-range"]


def test_a_later_run_that_died_of_something_else_outdates_a_finding(read):
    found = read({"slurm-1.out": BAD_LABEL, "slurm-2.out": traceback("KeyError: 'x'")})
    assert found.exit_code == 0 and "KeyError" in found.ending
    assert any("slurm-1.out failed with label-out-of-range" in note for note in found.notes)


def test_another_program_outdates_nothing(read):
    plot = traceback("KeyError: 'x'").replace("train.py", "plot.py")
    assert sure(read({"train.log": BAD_LABEL, "plot.log": plot}, (1, 9))) == ["label-out-of-range"]


def test_two_streams_are_one_run(read):
    assert sure(read({"job.out": LABEL, "job.err": traceback(ASSERTED)})) == ["label-out-of-range"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.log": OLD_CARD + progress(1), "b.log": NEW_CARD + traceback(NO_IMAGE)},
        {"a-env.txt": OLD_CARD, "b.log": "GPU 0: NVIDIA GeForce RTX 5080\n" + NO_IMAGE, "c-env.txt": NEW_CARD},
        {"a/env.txt": OLD_CARD, "b/env.txt": NEW_CARD, "b/train.log": NO_IMAGE},
        {"a.log": OLD_CARD + progress(5), "b-env.txt": NEW_CARD, "train.log": NO_IMAGE},
        {"a.log": OLD_CARD + traceback(OOM) + NEW_CARD + traceback(NO_IMAGE)},
        {
            "a.log": "".join(
                f"gpu-0{n}: {line}\n"
                for n, text in enumerate((OLD_CARD, NEW_CARD + NO_IMAGE))
                for line in text.splitlines()
            )
        },
        {"a.txt": OLD_CARD, "b.txt": NEW_CARD},
    ],
    ids=["own facts", "agreeing", "same folder", "a healthy run", "an earlier run", "labelled hosts", "no error"],
)
def test_the_card_is_that_of_the_machine_that_failed(read, files):
    finding = read(files).findings[0]
    assert finding.cause == "gpu-too-new" and "5080" in finding.summary and "2.4.1" in finding.summary
    assert not any("K80" in line.text for line in finding.evidence)


def test_of_two_machines_neither_is_guessed(read):
    assert sure(read({"a.txt": OLD_CARD, "b.txt": NEW_CARD, "train.log": NO_IMAGE})) == []


def test_a_report_from_the_folder_beside_is_of_another_machine(read):
    assert sure(read({"laptop/smi.txt": OLD_CARD, "server/train.log": NO_IMAGE})) == []


def test_a_broken_node_stays_whatever_ran_later(read):
    assert sure(
        read(
            {
                "slurm-1.out": traceback("RuntimeError: CUDA error: uncorrectable ECC error encountered"),
                "slurm-2.out": traceback("KeyError: 'x'"),
            }
        )
    ) == ["gpu-memory-failure"]


def test_one_machines_torch_is_not_held_against_anothers_card(read):
    assert read({"a.txt": OLD_CARD, "b.txt": NEW_CARD.replace("2.4.1+cu121", "2.8.0+cu128")}).exit_code == 0

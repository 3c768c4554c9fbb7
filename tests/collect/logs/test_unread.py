"""Input that was not all read gives no all-clear."""

import gzip
import json
import os
import signal
import subprocess
import sys
import tarfile

import pytest

import cudawhy
from cudawhy.api import explain_documents
from cudawhy.cli.output import rendered
from cudawhy.collect.logs.documents import documents_at
from cudawhy.collect.logs.stream import Reading
from tests.support.samples import OOM, progress

PACKED = gzip.compress(progress(5000).encode())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "fine.log").write_text(progress(3))
    return tmp_path / "logs"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("cut.log.gz", PACKED[:-500]),
        ("headless.gz", PACKED[:12]),
        ("appended.log.gz", PACKED + OOM.encode()),
        ("error.md", f"It says:\n```\n{OOM}\n```\n".encode()),
        ("crash.rst", b"Segmentation fault (core dumped)\n"),
        ("cut.json", json.dumps([{"time": at, "message": "fine"} for at in range(9)], indent=1).encode()[:-20]),
        ("more.7z", b"7z\xbc\xaf\x27\x1c" + bytes(range(256))),
        ("garbled.log", bytes(range(1, 7)) * 99),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_is_named_and_the_answer_is_undecided(folder, name, data):
    (folder / name).write_bytes(data)
    found = cudawhy.explain(folder)
    assert (found.exit_code, found.unread) == (3, (str(folder / name),)) and name in found.notes[0]
    for form in ("text", "markdown", "html"):
        assert "undecided: not all of" in rendered(found, form) and "nothing found" not in rendered(found, form)
    (folder / "failed.log").write_text(OOM)
    assert cudawhy.explain(folder).exit_code == 1


def test_links(folder, tmp_path):
    (folder / "run-1").mkdir()
    (folder / "latest").symlink_to("run-1")
    assert cudawhy.explain(folder).exit_code == 0
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch" / "job.out").write_text(OOM)
    (folder / "outputs").symlink_to(tmp_path / "scratch")
    (folder / "purged.log").symlink_to("nowhere")
    assert set(cudawhy.explain(folder).unread) == {str(folder / "outputs"), str(folder / "purged.log")}
    assert cudawhy.explain(folder / "outputs").findings[0].cause == "out-of-memory"


def test_a_link_out_of_an_archive(folder, tmp_path):
    (folder / "job.out").symlink_to("/scratch/job.out")
    with tarfile.open(tmp_path / "logs.tar", "w") as archive:
        archive.add(folder, "logs")
    assert cudawhy.explain(tmp_path / "logs.tar").unread == (f"{tmp_path}/logs.tar/logs/job.out",)


def test_a_log_beside_a_python_environment(folder):
    (folder / "project").mkdir()
    for name in ("pyvenv.cfg", "train.log"):
        (folder / "project" / name).write_text(OOM)
    assert cudawhy.explain(folder).findings[0].evidence[0].source.endswith("train.log")


def test_what_shows_no_error_is_skipped_by_name(folder):
    for name in ("README.md", "config.yaml", "train.py"):
        (folder / name).write_text("lr: 3\n")
    found = cudawhy.explain(folder)
    assert found.exit_code == 0 and "Skipped 3 files" in found.notes[0] and "README.md" in found.notes[0]


def test_ctrl_c_in_a_file_names_it_and_those_after_it(tmp_path):
    paths = [str(tmp_path / name) for name in "abc"]
    for path, text in zip(paths, (progress(3), progress(90_000) + OOM, OOM), strict=True):
        with open(path, "w") as file:
            file.write(text)
    seen = []
    reading = Reading(lambda name, size: seen.append(name), lambda: paths[1] in seen)
    found = explain_documents(documents_at(paths, reading), reading)
    assert (found.exit_code, found.unread) == (3, tuple(paths[1:]))


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_in_a_pipe():
    command = [sys.executable, "-m", "cudawhy", "--format", "json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(progress(9000).encode())  # more than a pipe holds, so it is reading by now
        process.send_signal(signal.SIGINT)
        document = json.loads(process.stdout.read())
    assert (process.returncode, document["unread"]) == (3, ["<stdin>"])

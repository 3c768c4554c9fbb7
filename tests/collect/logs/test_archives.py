"""Archives, folders and notebooks, whole, cut and hostile."""

import bz2
import gzip
import io
import lzma
import os
import random
import sys
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudawhy
from cudawhy.collect.logs import stream as limits
from tests.support.properties import examples
from tests.support.samples import LABEL, OOM, best, causes, notebook, progress, stream

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LOG = LABEL.encode()
NOISE = random.Random(1).randbytes(400_000)


def tarred(files, form=tarfile.PAX_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=form) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return packed.getvalue()


PACKERS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "xz": lzma.compress,
    "zstd": zstd.compress,
    "bzip2": lambda data: bz2.compress(data, 1),
    "tar": lambda data: tarred({"job.log": data}),
    "zip": lambda data: zipped({"job.log": data}),
    "stored zip": lambda data: zipped({"job.log": data}, zipfile.ZIP_STORED),
    "tar.gz": lambda data: gzip.compress(tarred({"job.log": data}), mtime=0),
}


@pytest.mark.parametrize("kind", PACKERS)
def test_archives_are_known_by_their_content(kind, tmp_path):
    (tmp_path / "download").write_bytes(PACKERS[kind](LOG))
    diagnosis = cudawhy.explain(tmp_path / "download")
    assert (diagnosis.findings[0].cause, diagnosis.notes) == ("label-out-of-range", ())


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_archive_is_read_as_far_as_it_goes(kind):
    packed = PACKERS[kind](LOG + NOISE.hex("\n", 32).encode())
    diagnosis = cudawhy.explain(packed[: len(packed) // 2])
    assert diagnosis.findings[0].cause == "label-out-of-range"
    assert "cut short" in diagnosis.notes[0]


@pytest.mark.parametrize("kind", ["gzip", "xz", "zstd", "bzip2"])
def test_appended_frames(kind):
    assert causes(PACKERS[kind](b"starting\n") + PACKERS[kind](LOG)) == ["label-out-of-range"]


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_keep_their_names(form):
    name = "deep/" * 40 + "rank3.log"
    archive = tarred({"train.py": OOM.encode(), "weights": NOISE, name: gzip.compress(LOG)}, form)
    assert [f.evidence[0].source for f in cudawhy.explain(archive).findings] == [f"<text>/{name}"]


@examples(300)
@given(
    st.sampled_from(list(PACKERS)),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_a_damaged_archive_gets_an_answer_or_a_refusal(kind, damage):
    packed = bytearray(PACKERS[kind](LOG))
    for offset, byte in damage:
        packed[offset % len(packed)] = byte
    try:
        assert causes(bytes(packed)) in ([], ["label-out-of-range"])
    except cudawhy.InputError as error:
        assert "<text>" in str(error) or "no log" in str(error)


def test_absurd_nesting_is_refused():
    data = LOG
    for _ in range(30):
        data = zipped({"inner": data})
    with pytest.raises(cudawhy.InputError, match="more than 4 levels"):
        cudawhy.explain(data)


@pytest.mark.parametrize("start", ['{"a":', '{"cells":[{"cell_type":"code","outputs":', '["'])
def test_absurdly_nested_json_is_still_searched(start):
    assert causes(start + "[" * 100_000 + LABEL) == ["label-out-of-range"]


def test_a_bomb_is_refused_but_what_came_before_it_is_kept(monkeypatch):
    monkeypatch.setattr(limits, "FREE_UNPACKED_BYTES", 4 << 20)
    bomb = zstd.compress(b"a" * (1 << 24)) * 1000
    with pytest.raises(cudawhy.InputError, match="archive bomb"):
        cudawhy.explain(bomb)
    diagnosis = cudawhy.explain(zstd.compress(LOG) + bomb)
    assert diagnosis.findings[0].cause == "label-out-of-range"
    assert "archive bomb" in diagnosis.notes[0]


def test_too_many_members(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 5)
    with pytest.raises(cudawhy.InputError, match="holds more than"):
        cudawhy.explain(tarred({f"{n}.log": b"fine\n" for n in range(9)}))


@pytest.mark.parametrize(
    "data",
    [NOISE, bytes(50_000), b"\x7fELF" + LOG, zipped({"model/data.pkl": LOG})],
    ids=["random", "zeros", "elf", "checkpoint"],
)
def test_binary_files_are_refused(data):
    with pytest.raises(cudawhy.InputError, match="binary file"):
        cudawhy.explain(data)


def test_a_line_of_many_megabytes():
    assert causes(b"x" * 9_000_000 + LOG.strip() + b"y" * 9_000_000) == ["label-out-of-range"]


def test_a_folder_skips_what_merely_quotes_errors(tmp_path):
    for name in ("train.py", "README.md", "env/pyvenv.cfg", "env/notes.txt", ".git/packed", "model.pt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(OOM)
    (tmp_path / "submit").write_text(f"#!/bin/sh\n# {OOM}\n")
    quoting = cudawhy.explain(tmp_path)
    assert (quoting.findings, quoting.exit_code) == ((), 3)
    assert quoting.unread == (str(tmp_path / "README.md"), str(tmp_path / "submit"))
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "job.out").write_bytes(LOG)
    assert causes(tmp_path) == ["label-out-of-range"]


@pytest.mark.parametrize(
    "output",
    [
        stream(OOM),
        {"output_type": "error", "ename": "OutOfMemoryError", "evalue": "CUDA out of memory.", "traceback": []},
        {"output_type": "display_data", "data": {"text/plain": ["RuntimeError: CUDA out \n", "of memory."]}},
        {"output_type": "display_data", "data": {"text/html": ["<b>RuntimeError: </b>CUDA <i>out</i> of memory."]}},
    ],
)
def test_notebook_outputs_name_their_cell(output):
    (finding,) = cudawhy.explain(notebook((LABEL, []), ("go()", [output]))).findings
    assert (finding.cause, finding.evidence[0].source) == ("out-of-memory", "<text> cell 2")


def test_a_broken_notebook_is_read_as_far_as_it_goes():
    text = notebook((LABEL, []), ("go()", [stream(f"{OOM}\n{progress(2)}")]))
    for broken in (
        text[: text.index("epoch")],
        text.replace('"go()"', "<<<<<<< HEAD").replace('"metadata"', "=======", 2),
    ):
        diagnosis = cudawhy.explain(broken)
        assert [finding.cause for finding in diagnosis.findings] == ["out-of-memory"]
        assert "damaged" in diagnosis.notes[0]


def test_a_huge_image_does_not_hide_a_later_cell():
    image = {"output_type": "display_data", "data": {"image/png": "A" * 14_000_000}}
    assert best(notebook(("plot()", [image]), ("go()", [stream(OOM)]))).cause == "out-of-memory"

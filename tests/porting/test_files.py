"""The command, and its promises about files."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import cudawhy
from cudawhy.cli.main import main
from tests.support.old_code import ATEN, FFI_SCRIPT, contents, copy_of, lay_out, ported

OLD = f"// café\n{ATEN}#include <THC/THC.h>\nextern THCState *state;\nint f() {{ /* é */ THCudaCheck(e); }}"
NEW = (
    f"// café\n{ATEN}#include <c10/cuda/CUDAException.h>\n#include <ATen/cuda/CUDAContext.h>\n"
    "int f() { /* é */ C10_CUDA_CHECK(e); }"
)
SAVED_AS = [
    (codec, newline) for codec in ("utf-8", "utf-8-sig", "latin-1", "utf-16", "gbk") for newline in ("\n", "\r\n", "\r")
]


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "cudawhy", "port", *map(str, arguments)], capture_output=True)


@pytest.mark.parametrize(("codec", "newline"), SAVED_AS)
def test_every_other_byte_is_kept(tmp_path, codec, newline):
    ported(tmp_path, {"a.cu": OLD.replace("\n", newline).encode(codec)})
    assert (tmp_path / "a.cu").read_bytes() == NEW.replace("\n", newline).encode(codec)


def test_mixed_line_ends_and_a_declared_coding_are_kept(tmp_path):
    text = "# coding: shift_jis\r\ns = '表'; x.cuda(async=True)\nb = 1\r\nx.cuda(async=True)\r\n"
    ported(tmp_path, {"a.py": text.encode("shift_jis")})
    assert (tmp_path / "a.py").read_bytes() == text.replace("async", "non_blocking").encode("shift_jis")


@pytest.mark.skipif(not shutil.which("git"), reason="git is absent")
@pytest.mark.parametrize("repository", [None, ".", ".."])
def test_git_applies_the_patch_and_gives_what_write_gives(tmp_path, repository):
    root = copy_of("ffi", tmp_path)
    lay_out(
        root, {f'odd "dir"/é {n}.cu': OLD.replace("\n", end).encode(codec) for n, (codec, end) in enumerate(SAVED_AS)}
    )
    lay_out(root, {"plain space/a b.cu": OLD})
    if repository:
        subprocess.run(["git", "init", "-q", root / repository], check=True)
    before, done = contents(root), command(root, "--diff")
    assert done.returncode == 1 and contents(root) == before
    subprocess.run(["git", "apply"], cwd=root, input=done.stdout, check=True, capture_output=True)
    cudawhy.port(lay_out(tmp_path / "written", before), write=True)
    assert contents(root) == contents(tmp_path / "written") != before


def test_list_write_again_and_undo(tmp_path):
    root = copy_of("ffi", tmp_path)
    (root / "make.sh").chmod(0o750)
    before, listed = contents(root), command(root)
    assert listed.returncode == 1 and b"src/rows.c" in listed.stdout and b"--write" in listed.stdout
    assert contents(root) == before and not (root / ".cudawhy-port").exists()
    written = command(root, "--write")
    assert written.returncode == 0 and b"bash make.sh" in written.stdout
    assert (root / "make.sh").stat().st_mode & 0o777 == 0o750
    after = contents(root)
    assert all(b"cudawhy" not in data for data in after.values())
    again = command(root, "--write")
    assert again.returncode == 0 and again.stdout.startswith(b"nothing to port") and contents(root) == after
    assert command(root, "--diff").stdout == b""
    assert command(root, "--undo").returncode == 0 and contents(root) == before
    assert not (root / "legacy_torch").exists() and not (root / ".cudawhy-port").exists()
    assert b"nothing to undo" in command(root, "--undo").stderr


def test_undo_does_not_lose_a_later_edit(tmp_path):
    ported(tmp_path, {"a.cu": OLD, "b.cu": OLD})
    edited = contents(lay_out(tmp_path, {"b.cu": "mine"}))
    with pytest.raises(cudawhy.InputError, match=r"b\.cu was edited"):
        cudawhy.undo_port(tmp_path)
    assert contents(tmp_path) == edited


def mode_of(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755])
def test_no_copy_is_more_open_than_the_original(tmp_path, mode):
    root = lay_out(tmp_path / "in", {"a.cu": OLD, ".cudawhy-port/.gitignore": "*\n"})
    (root / "a.cu").chmod(mode)
    command(root, "--diff", "--report", tmp_path / "r.json")
    assert "THCudaCheck" in (tmp_path / "r.json").read_text() and not mode_of(tmp_path / "r.json") & ~mode
    cudawhy.port(root, write=True)
    backups = root / ".cudawhy-port"
    assert mode_of(root / "a.cu") == mode_of(backups / "1/0.orig") == mode
    assert [mode_of(backups / name) for name in (".", "1", "1/manifest.json")] == [0o700, 0o700, 0o600]
    (root / "a.cu").unlink()
    cudawhy.undo_port(root)
    assert mode_of(root / "a.cu") == mode


def test_a_group_that_cannot_be_kept_gains_nothing(tmp_path, monkeypatch):
    source = lay_out(tmp_path, {"a.cu": OLD}) / "a.cu"
    try:
        os.chown(source, -1, max([12345 * (os.getuid() == 0), *set(os.getgroups()) - {os.getgid()}]))
    except PermissionError:
        pytest.skip("this user has one group")
    source.chmod(0o664)
    monkeypatch.delattr(os, "chown")
    cudawhy.port(tmp_path, write=True)
    assert mode_of(source) == 0o644


def test_a_backup_of_format_1_is_restored(tmp_path):
    digest = "11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437"
    manifest = {"format": 1, "files": [{"path_hex": "612e63", "existed": True, "written_sha256": digest}]}
    files = {"a.c": "new", ".cudawhy-port/1/0.orig": "old", ".cudawhy-port/1/manifest.json": json.dumps(manifest)}
    cudawhy.undo_port(lay_out(tmp_path, files))
    assert contents(tmp_path) == {"a.c": b"old"}


@pytest.mark.parametrize("path", ["../outside", ".git/config", "link/outside", "\0"])
def test_a_backup_cannot_lead_elsewhere(tmp_path, path):
    manifest = {"format": 1, "files": [{"path_hex": path.encode().hex(), "existed": True, "written_sha256": ""}]}
    root = lay_out(
        tmp_path / "in", {".cudawhy-port/1/0.orig": "x", ".cudawhy-port/1/manifest.json": json.dumps(manifest)}
    )
    (root / "link").symlink_to(tmp_path)
    with pytest.raises(cudawhy.InputError, match=r"leads out|damaged"):
        cudawhy.undo_port(root)
    assert os.listdir(tmp_path) == ["in"] and not (root / ".git").exists()


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_nothing_changed(tmp_path, monkeypatch, error):
    root, replace, steps = copy_of("ffi", tmp_path), os.replace, []
    before, names = contents(root), set(root.rglob("*"))

    def failing(source, target):
        steps.pop()(source, target) if steps else replace(source, target)

    def fail(*_):
        raise error

    monkeypatch.setattr(os, "replace", failing)
    for working in range(20):
        steps[:] = [fail, *[replace] * working]
        with pytest.raises((cudawhy.InputError, KeyboardInterrupt)):
            cudawhy.port(root, write=True)
        assert contents(root) == before and set(root.rglob("*")) == names


def test_nothing_outside_the_folder_changes(tmp_path):
    outside = lay_out(tmp_path / "outside", {"a.cu": OLD, "b.cu": OLD})
    root = lay_out(tmp_path / "in", {"own.cu": OLD, "env/pyvenv.cfg": "", "env/x.cu": OLD, "build/lib.linux/x.cu": OLD})
    (root / "a.cu").symlink_to(outside / "a.cu")
    (root / "folder").symlink_to(outside)
    (root / "loop").symlink_to(root)
    (root / "gone.cu").symlink_to("nowhere")
    os.link(outside / "b.cu", root / "b.cu")
    os.mkfifo(root / "pipe.py")
    result = cudawhy.port(root, write=True)
    assert {change.file for change in result.changes} == {"own.cu", "b.cu"}
    assert set(contents(outside).values()) == {OLD.encode()} and "a.cu" in result.notes[0]


@pytest.mark.parametrize("name", ["legacy_torch", ".cudawhy-port"])
def test_a_link_in_the_place_of_its_own_folders_is_refused(tmp_path, name):
    root = lay_out(tmp_path / "in", {"build.py": FFI_SCRIPT})
    (tmp_path / "out").mkdir()
    (root / name).symlink_to(tmp_path / "out")
    with pytest.raises(cudawhy.InputError, match=name):
        cudawhy.port(root, write=True)
    assert contents(tmp_path) == {"in/build.py": FFI_SCRIPT.encode()}


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["absent"], "no such folder"),
        (["a.cu"], "is a file"),
        ([".", "--gpu", "Voodoo 2"], "not in cudawhy's tables"),
        ([".", "--write", "--report", "absent/r.md"], "absent"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(tmp_path, monkeypatch, capsys, arguments, reason):
    monkeypatch.chdir(lay_out(tmp_path, {"a.cu": OLD}))
    assert main(["port", *arguments]) == 2
    assert reason in capsys.readouterr().err and contents(tmp_path) == {"a.cu": OLD.encode()}


def test_a_file_that_is_not_text_is_named(tmp_path):
    result = ported(tmp_path, {"a.cu": OLD + "\0"})
    assert result.changes == () and result.notes[0].startswith("a.cu was not ported")
    assert (result.unread, result.exit_code) == (("a.cu",), 3)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    with pytest.raises(cudawhy.InputError, match="pip install tree-sitter-bash"):
        cudawhy.port(tmp_path)


def test_each_format_keeps_source_as_text(tmp_path):
    lay_out(tmp_path, {"roi_align\x1b[2J.cu": f"{OLD}\nTHCudaTensor_zero(t); // <script>\x1b[31m\n"})
    for form in ("text", "markdown", "html"):
        shown = command(tmp_path, "--format", form).stdout.decode()
        assert "\x1b" not in shown and "THCudaTensor_zero" in shown and "torchvision.ops" in shown
        assert "C10_CUDA_CHECK" in shown and (form != "html" or "<script>" not in shown)
    document = json.loads(command(tmp_path, "--format", "json", "--diff").stdout)
    assert (
        list(document)[:5] == ["schema", "findings", "unexplained", "notes", "unread"] and document["written"] is False
    )
    assert document["findings"][1]["location"]["line"] == 6 and document["patch"].startswith("--- ")

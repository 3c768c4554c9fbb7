"""The same program, plain and under `cudawhy run`, with files, pipes, devices and closed descriptors."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.programs import RUN, buffered, eventually, write
from tests.support.samples import ASSERTED, LABEL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's descriptors and bash")
DESCRIBE = """
    import errno, fcntl, json, os, stat, sys
    def attempt(call, *args):
        try: return call(*args)
        except OSError as error: return errno.errorcode[error.errno]
    def kind(n): return stat.S_IFMT(os.fstat(n).st_mode)
    seen = [sorted(os.listdir("/proc/self/fd")), attempt(os.path.sameopenfile, 1, 2)]
    for n, stream in enumerate([sys.stdin, sys.stdout, sys.stderr]):
        seen.append(stream and [type(stream).__name__, type(stream.buffer).__name__, stream.line_buffering])
        seen += [attempt(kind, n), attempt(fcntl.fcntl, n, fcntl.F_GETFL), os.isatty(n), attempt(os.fsync, n)]
        seen += [attempt(os.write, n, b"abc"), attempt(os.lseek, n, 0, 1)] if n else []
    json.dump(seen, open("seen", "w"))
"""


def in_bash(folder, script, wrapped, **options):
    """JOB in the script stands for the program. Gives the exit status, the output, and the file `seen`."""
    job = " ".join([*RUN, "--report", "report.json", "--"] * wrapped + [sys.executable, "job.py"])
    command = ["bash", "-o", "pipefail", "-c", script.replace("JOB", job)]
    done = subprocess.run(command, cwd=folder, env=buffered(), capture_output=True, text=True, timeout=60, **options)
    seen = folder / "seen"
    result = done.returncode, done.stdout, seen.exists() and seen.read_text()
    seen.unlink(missing_ok=True)
    return result


def same(folder, source, script, **options):
    write(folder, source)
    plain = in_bash(folder, script, False, **options)
    assert in_bash(folder, script, True, **options) == plain
    assert (folder / "report.json").exists()
    return plain


@pytest.mark.parametrize(
    "script",
    [
        "JOB >out 2>err; cat out",
        "JOB >out 2>&1; head -c 6 out",
        "echo old >out; JOB >>out 2>>out; head -c 10 out",
        "echo older >out; JOB 1<>out; cat out",
        "JOB",
        "JOB 2>&1 | cut -b 1-6 | sed -n 1p",
        "JOB >/dev/null 2>/dev/full",
        "JOB <&- >&- 2>&-",
        "JOB >&-",
        "JOB 2>&-",
        "JOB 7<job.py 9>extra",
    ],
)
def test_each_descriptor_is_as_without_it(script, tmp_path):
    status, _, seen = same(tmp_path, DESCRIBE, f"({script}) </dev/null")
    assert status == 0 and json.loads(seen)


@pytest.mark.parametrize("script", ["JOB >out 2>&1; head -4 out", "JOB 2>&1 | sed -n 1,4p"])
def test_buffering_and_order_are_pythons_own(script, tmp_path):
    source = "import os, sys; print('d'); print('a', file=sys.stderr); os.write(1, b'b\\n'); os.write(2, b'c\\n')"
    assert same(tmp_path, source, script)[1] == "a\nb\nc\nd\n"


def test_a_full_device_fails_the_program(tmp_path):
    assert same(tmp_path, "print('x')", "JOB >/dev/full")[0] == 120


def test_a_program_survives_a_file_that_is_full_for_a_moment(tmp_path):
    source = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
        try: os.write(1, b"lost")
        except OSError as error: reason = error.strerror
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(reason)
    """
    assert same(tmp_path, source, "JOB >out; cat out")[:2] == (0, "File too large\n")


@pytest.mark.parametrize(("handling", "status"), [("SIG_IGN", 1), ("SIG_DFL", 141)])
def test_a_reader_that_has_left_fails_the_very_next_write(handling, status, tmp_path):
    source = f"""
        import os, select, signal
        signal.signal(signal.SIGPIPE, signal.{handling})
        os.write(1, b"first\\n")
        poll = select.poll(); poll.register(1, 0); poll.poll()
        os.write(1, b"second\\n")
    """
    assert same(tmp_path, source, "JOB | head -1")[:2] == (status, "first\n")


@pytest.mark.parametrize(
    ("descriptor", "script"),
    [(1, "JOB | (cat; touch go)"), (5, "JOB 5>&1 >/dev/null | (cat; touch go)"), (0, "(yes; touch go) | JOB")],
)
def test_a_pipe_ends_when_the_program_closes_it(descriptor, script, tmp_path):
    source = (
        f"import os, time\nos.close({descriptor})\nwhile not os.path.exists('go'): time.sleep(0.01)\nos.remove('go')"
    )
    assert same(tmp_path, source, script)[0] == 0


def test_lines_of_two_jobs_in_one_pipe_stay_whole(tmp_path):
    source = "import os\nfor _ in range(20_000): os.write(1, b'0123456789' * 7 + b'\\n')"
    assert same(tmp_path, source, "(JOB & JOB; wait) | (sleep 0.5; sort -u)")[1] == "0123456789" * 7 + "\n"


@pytest.mark.parametrize("locale", [{"LANG": "C"}, {"LC_CTYPE": "C.UTF-8", "PYTHONPATH": "own", "ODD": "a=b\nc"}])
def test_a_command_gets_its_own_name_and_two_more_variables(locale):
    def seen(prefix, *command):
        return subprocess.run([*prefix, *command], env=locale, capture_output=True, text=True).stdout.split("\0")[:-1]

    plain, wrapped = (dict(one.split("=", 1) for one in seen(prefix, "env", "-0")) for prefix in ([], [*RUN, "--"]))
    assert wrapped.pop("PYTHONPATH").split(":")[1:] == plain.pop("PYTHONPATH", "").split()
    assert wrapped.pop("CUDAWHY_RUN") and wrapped == plain
    assert seen([*RUN, "--"], "cat", "/proc/self/cmdline") == ["cat", "/proc/self/cmdline"]


@pytest.mark.parametrize("redirection", ["", ">out 2>err", ">>out 2>&1", "2>&1 | cat", "2>err"])
@pytest.mark.parametrize("descriptor", [1, 2])
def test_what_a_native_program_prints_is_read_from_files_and_pipes(descriptor, redirection, tmp_path):
    write(tmp_path, f"import os\nos.execvp('sh', ['sh', '-c', 'cat text >&{descriptor}; exit 1'])")
    write(tmp_path, f"{LABEL}\n{ASSERTED}\n", "text")
    write(tmp_path, "AssertionError: Torch not compiled with CUDA enabled\n", "out")  # an earlier job's
    assert in_bash(tmp_path, f"JOB {redirection}", True)[0] == 1
    findings = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert [finding["cause"] for finding in findings] == ["label-out-of-range"]


def test_a_socket_stays_a_socket_and_pythons_output_is_read(tmp_path):
    source = f"import os, socket; socket.socket(fileno=os.dup(2)); print({LABEL!r}); raise SystemExit({ASSERTED!r})"
    write(tmp_path, source)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert subprocess.call([*RUN, "job.py"], cwd=tmp_path, stdout=theirs, stderr=theirs) == 1
        assert b"\nlabel-out-of-range (certain)" in ours.recv(1 << 16)


def test_a_job_that_is_told_to_end_does_so_though_nobody_reads_its_output(tmp_path):
    write(tmp_path, "import os\nos.write(2, b'y' * 70_000); open('full', 'w')\nwhile True: os.write(2, b'y' * 4096)")
    with subprocess.Popen([*RUN, "--report", "r.json", "job.py"], cwd=tmp_path, stderr=subprocess.PIPE) as job:
        assert eventually((tmp_path / "full").exists)
        job.terminate()
        assert job.wait(30) == -15
    assert os.path.getsize(tmp_path / "r.json")

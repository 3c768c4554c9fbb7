"""`cudawhy.install()` in a script."""

import os
import signal
import subprocess
import sys

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="standard error is read only on POSIX")
START = "import os, sys, cudawhy\ncudawhy.install()\ncudawhy.install()\n"
ASSERTS = """
os.write(2, b"Loss.cu:250: block: [0,0,0], thread: [5,0,0] Assertion `t >= 0 && t < n_classes` failed.\\n")
raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
"""


def run(program, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, "-c", program], text=True, timeout=60, **options)


@posix
@pytest.mark.parametrize("later", ["", "sys.excepthook = sys.__excepthook__"])
def test_the_answer_follows_the_traceback_once(later):
    done = run(START + later + ASSERTS)
    before, answer = done.stderr.split("\nlabel-out-of-range (certain)")
    assert (done.returncode, done.stdout) == (1, "") and before.startswith("Loss.cu") and "Traceback" in before
    assert "Memory is not the problem" in " ".join(answer.split())


@pytest.mark.parametrize(
    "ending", ["{}['k']", "sys.exit(3)", "raise KeyboardInterrupt", "print('ok', file=sys.stderr)"]
)
def test_any_other_ending_is_as_without_it(ending):
    plain, watched = run(f"import sys\n\n\n{ending}"), run(START + ending)
    assert (watched.returncode, watched.stderr) == (plain.returncode, plain.stderr)


def test_an_earlier_hook_still_runs():
    done = run(
        "import sys\nsys.excepthook = lambda *_: print('mine')\n" + START + "raise RuntimeError('CUDA out of memory.')"
    )
    assert done.stdout == "mine\n" and "out-of-memory" in done.stderr


def test_its_own_fault_is_not_the_programs():
    done = run(
        START + "sys.modules['cudawhy.integrations.process_errors'] = None\nraise RuntimeError('CUDA out of memory.')"
    )
    assert done.stderr.endswith("RuntimeError: CUDA out of memory.\n")


@posix
def test_a_flood_under_the_gil_and_a_crashs_last_words_come_through():
    flood = (
        "import ctypes\nctypes.PyDLL(None).write(2, b'x' * 2**22, 2**22)\nos.write(2, b'last')\nos.kill(os.getpid(), 9)"
    )
    done = run(START + flood)
    assert done.returncode == -signal.SIGKILL and done.stderr == "x" * 2**22 + "last"


@posix
def test_a_closed_standard_error_is_no_trouble():
    assert run("import os\nos.close(2)\n" + START + "print('ran')").stdout == "ran\n"


@posix
def test_the_program_has_no_new_child():
    assert run(START + "try: os.wait()\nexcept ChildProcessError: print('none')").stdout == "none\n"


@posix
def test_two_streams_in_one_pipe_keep_their_order():
    done = run(START + "for n in range(500): os.write(1 + n % 2, b'%d ' % n)", stderr=subprocess.STDOUT)
    assert done.stdout.split() == list(map(str, range(500)))


@pytest.mark.skipif(sys.platform != "linux", reason="a file is read back through /proc")
def test_a_file_stays_a_file_and_is_read(tmp_path):
    with open(tmp_path / "log", "w") as log:
        assert run(START + "os.fsync(2); print(os.lseek(2, 0, 1))" + ASSERTS, stderr=log).stdout == "0\n"
    assert "\nlabel-out-of-range (certain)" in (tmp_path / "log").read_text()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_a_write_error_reaches_the_program():
    with open("/dev/full", "w") as full:
        assert run(START + "try: os.write(2, b'x')\nexcept OSError as e: print(e.errno)", stderr=full).stdout == "28\n"

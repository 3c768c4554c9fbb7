"""A program under `cudawhy run` or `install()` has the real terminal, and its failure is still explained."""

import importlib.util
import sys

import pytest

from tests.support.programs import RUN, Terminal, eventually, state_of, write
from tests.support.samples import ASSERTED, LABEL, OOM

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's terminals")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="see the real-tools extra")
PLAIN, WRAPPED = [sys.executable, "job.py"], [*RUN, "--python", sys.executable, "job.py"]
INSTALLED = [sys.executable, "-c", "import cudawhy, runpy; cudawhy.install(); runpy.run_path('job.py')"]
EXPLAINED = pytest.mark.parametrize("command", [WRAPPED, INSTALLED], ids=["run", "install"])
NATIVE = """
    import ctypes, os, torch
    libc = ctypes.CDLL(None)
    def say(text): libc.fprintf(ctypes.c_void_p.in_dll(libc, "stderr"), b"%s\\n", text.encode())
"""


@pytest.mark.parametrize("command", [PLAIN, WRAPPED, INSTALLED], ids=["plain", "run", "install"])
def test_keys_modes_size_and_order(command, tmp_path):
    source = """
        import curses, getpass, os, signal, termios, tty
        print([os.ttyname(n) == os.ttyname(0) and os.tcgetpgrp(n) == os.getpgrp() for n in range(3)])
        def key(screen): screen.addstr("press"); screen.refresh(); return screen.getkey()
        print("key", curses.wrapper(key))
        print("secret", len(getpass.getpass("word:")))
        modes = termios.tcgetattr(2); tty.setraw(2); os.write(2, b"raw"); byte = os.read(2, 1)
        termios.tcsetattr(2, termios.TCSANOW, modes)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        print(byte, os.get_terminal_size(2).columns); signal.sigwait([signal.SIGWINCH])
        print(os.get_terminal_size(1).columns, signal.sigtimedwait([signal.SIGWINCH], 0.3))
        for n in range(300): os.write(1 + n % 2, b"%d " % n)
    """
    write(tmp_path, source)
    with Terminal(command, tmp_path) as terminal:
        terminal.expect("[True, True, True]").expect("press").type("q")
        terminal.expect("key q").expect("word:").type("hunter\n")
        terminal.expect("secret 6").expect("raw").type("\x03")
        terminal.expect("b'\\x03' 97").resize(20, 60)
        status, shown = terminal.finish()
    assert (status, "hunter" in shown) == (0, False)
    assert "60 None\n" + " ".join(map(str, range(300))) in shown


@pytest.mark.parametrize("prefix", [[], [*RUN, "--"]], ids=["plain", "run"])
@pytest.mark.parametrize("launcher", [[], ["timeout", "99"]], ids=["alone", "in a group of its own"])
def test_job_control_in_a_shell(prefix, launcher, tmp_path):
    source = """
        import os, signal
        signal.signal(signal.SIGINT, lambda *_: os._exit(5))
        open("pid", "w").write(str(os.getpid()))
        while True: print("got", input("line? "))
    """
    write(tmp_path, source)
    with Terminal(["bash", "--norc", "-i"], tmp_path) as terminal:
        terminal.expect("ready> ").type(" ".join([*prefix, *launcher, *PLAIN]) + "\n")
        terminal.expect("line? ").type("one\n")
        terminal.expect("got one").expect("line? ").type("\x1a")
        pid = (tmp_path / "pid").read_text()
        assert eventually(lambda: state_of(pid) == "T")
        terminal.expect("Stopped").expect("ready> ").type("fg\n")
        terminal.expect("job.py").type("two\n")
        terminal.expect("got two").expect("line? ")
        assert eventually(lambda: state_of(pid) == "S")  # Python misses a signal that comes just before it reads
        terminal.type("\x03")
        terminal.expect("ready> ").type("echo status $?\n")
        terminal.expect("status 5\r")
        assert ("ended with exit code 5" in terminal.shown) == bool(prefix)


def test_a_job_in_the_background_stops_when_it_reads_and_keeps_what_was_typed_ahead(tmp_path):
    write(tmp_path, "print('got', input())")
    with Terminal(["bash", "--norc", "-ib"], tmp_path) as terminal:
        terminal.expect("ready> ").type(" ".join(WRAPPED) + " &\n")
        terminal.expect("Stopped").type("fg\n")
        terminal.expect("fg\r").expect("job.py").type("late\necho $((6 * 7))\n")
        terminal.expect("got late").expect("Nothing imported torch").expect("42")


@pytest.mark.parametrize("command", [PLAIN, ["sh", "-c", " ".join(PLAIN) + " 2>&1 | cat; exit 1"]])
def test_what_python_prints_is_read(command, tmp_path):
    write(tmp_path, f"import logging; logging.error({OOM!r}); exit(1)")
    with Terminal([*RUN, "--", *command], tmp_path) as terminal:
        assert "\nout-of-memory (" in terminal.finish()[1]


@needs_torch
@EXPLAINED
def test_a_kernels_assertion_is_read_from_cs_stream(command, tmp_path):
    rest = f"""
    if not os.fork(): say("from a child"); os._exit(0)
    os.wait(); say({LABEL!r})
    import atexit; atexit.register(say, "a longer warning at exit " * 20)
    raise RuntimeError({ASSERTED[14:]!r})
    """
    write(tmp_path, NATIVE + rest)
    with Terminal(command, tmp_path) as terminal:
        status, shown = terminal.finish()
    assert shown.startswith(f"from a child\n{LABEL}")
    assert (status, "\nlabel-out-of-range (certain)" in shown) == (1, True)


@needs_torch
def test_the_reason_for_a_cpp_abort_is_read(tmp_path):
    reason = "CUDA error: uncorrectable ECC error encountered\nException raised from a watchdog\n"
    throw = f"ctypes.CDLL('libstdc++.so.6')._ZSt21__throw_runtime_errorPKc({reason.encode()!r})"
    write(tmp_path, f"import ctypes, resource, torch\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{throw}")
    with Terminal(WRAPPED, tmp_path) as terminal:
        status, shown = terminal.finish()
    assert (status, "\ngpu-memory-failure (certain)" in shown) == (-6, True), shown


def test_it_says_what_it_could_not_read(tmp_path):
    with Terminal([*RUN, "--", "sh", "-c", "echo broken; exit 3"], tmp_path) as terminal:
        shown = " ".join(terminal.finish()[1].split())
    assert "undecided: " in shown and "little but Python's own output was read" in shown

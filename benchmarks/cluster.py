"""Times `explain` on a failed job's folder beside ripgrep, with the memory of all its processes. Needs rg and Linux.

python benchmarks/cluster.py [--ranks 1024] [--megabytes 2000] [--repeats 3] [--cores 128]
"""

import argparse
import compileall
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from speed import LITERALS, cudawhy_command, run, training_line

import cudawhy

GPUS = 8
WATCHDOG = "[rank{rank}]:[E301 14:{minute}:{second:02}.{micro:09} ProcessGroupNCCL.cpp:{line}] "
TIMED_OUT = (
    "[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=88120, OpType=ALLREDUCE, "
    "NumelIn=4096, NumelOut=4096, Timeout(ms)=600000) ran for {ran} milliseconds before timing out.\n"
)
FRAMES = "".join(
    f"frame #{index}: c10d::ProcessGroupNCCL::watchdogHandler() + 0x{index + 3:x}2 "
    f"(0x{{address:x}}{index}6 in /opt/venv/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so)\n"
    for index in range(6)
)
# The same program, on a machine that seems to have this many cores.
ON_MORE_CORES = (
    "import os, sys; cores = int(sys.argv.pop(1)); os.cpu_count = lambda: cores; "
    "os.sched_getaffinity = lambda pid: set(range(cores)); from cudawhy.cli.main import main; sys.exit(main())"
)


def host_of(rank: int) -> str:
    return f"gpu-{rank // GPUS:04}"


def bus_of(rank: int) -> str:
    return f"{0x18 + rank % GPUS * 0x1B:02x}"


def opening(rank: int, ranks: int, chance: random.Random) -> str:
    pid = chance.randrange(10**4, 10**6)
    lead = f"{host_of(rank)}:{pid}:{pid + 90} [{rank % GPUS}] NCCL INFO "
    return (
        f"{lead}Bootstrap : Using eth0:10.1.{rank // GPUS // 200}.{rank // GPUS % 200 + 1}<0>\n"
        f"{lead}ncclCommInitRank comm 0x{chance.getrandbits(44):x} rank {rank} nranks {ranks} cudaDev {rank % GPUS} "
        f"nvmlDev {rank % GPUS} busId {bus_of(rank)}000 commId 0x5f3a9c - Init COMPLETE\n"
    )


def ending(rank: int, culprit: int, chance: random.Random) -> str:
    if rank == culprit:
        return (
            f'[rank{rank}]: Traceback (most recent call last):\n[rank{rank}]:   File "train.py", line 88, in <module>\n'
            f"[rank{rank}]:     loss.backward()\n[rank{rank}]: RuntimeError: CUDA error: unspecified launch failure\n"
        )

    def lead(line: int) -> str:
        return WATCHDOG.format(rank=rank, minute=13, second=rank % 9, micro=chance.randrange(10**9), line=line)

    timed_out = TIMED_OUT.format(rank=rank, ran=600_000 + chance.randrange(99))
    return (
        f"{lead(616)}{timed_out}"
        f"{lead(1785)}[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Exception (either an error or timeout) detected by "
        "watchdog at work: 88120, last enqueued NCCL work: 88121, last completed NCCL work: 88119.\n"
        f"{lead(636)}[Rank {rank}] To avoid data inconsistency, we are taking the entire process down.\n"
        f"terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  {timed_out}"
        + FRAMES.format(address=chance.getrandbits(36))
    )


def write_job(folder: Path, ranks: int, megabytes: float, interleaved: bool) -> int:
    """Gives the culprit, whose GPU falls off the bus."""
    chance, culprit = random.Random(0), ranks * 5 // 8 + 3
    folder.mkdir()
    steps = "".join(training_line(chance, step) for step in range(2000))
    for other in range(GPUS):
        steps = steps.replace(f"[rank{other}]", "[rank@]")
    for part in range(3) if interleaved else [None]:
        for rank in range(ranks):
            block = steps.replace("@", str(rank))
            size = int(megabytes * 10**6 / ranks)
            body = block * (size // len(block)) + block[: block.rfind("\n", 0, size % len(block)) + 1]
            parts = [opening(rank, ranks, chance), body, ending(rank, culprit, chance)]
            with (folder / ("job.out" if interleaved else f"rank{rank}.log")).open("a") as log:
                log.write("".join(parts) if part is None else parts[part])
    for rank in range(0, ranks, GPUS):
        lines = [f"[Sun Mar  1 09:{at // 60:02}:{at % 60:02} 2026] eth0: renamed from veth{at}\n" for at in range(300)]
        if host_of(rank) == host_of(culprit):
            xid = f"NVRM: Xid (PCI:0000:{bus_of(culprit)}:00): 79, pid='<unknown>', GPU has fallen off the bus."
            lines.append(f"[Sun Mar  1 14:03:01 2026] {xid}\n")
        (folder / f"dmesg-{host_of(rank)}.txt").write_text("".join(lines))
    return culprit


def peak_megabytes(command: list[str]) -> float:
    """Of the process and its workers together, with a page that they share counted once."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                family = [process.pid, *Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]
                rows = (row for pid in family for row in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
                peak = max(peak, sum(int(row.split()[1]) for row in rows if row.startswith("Pss:")))
            time.sleep(0.02)
    return peak * 1024 / 1e6


def measure(title: str, folder: Path, culprit: int, repeats: int, cores: int) -> float:
    ours = cudawhy_command("explain", folder)
    grep = ["rg", "--count", "--fixed-strings", *(f"--regexp={literal}" for literal in LITERALS), str(folder)]
    pairs = [(run(ours), run(grep)) for _ in range(repeats)]
    best, peer = min(pair[0] for pair in pairs), min(pair[1] for pair in pairs)
    first = json.loads(best.output)["findings"][0]
    if (first["cause"], first["ranks"], first["host"]) != ("gpu-fell-off-bus", [culprit], host_of(culprit)):
        raise SystemExit(f"{title}: expected rank {culprit}, got {first}")
    wide = peak_megabytes([sys.executable, "-c", ON_MORE_CORES, str(cores), "explain", str(folder)])
    print(
        f"{title:<34} cudawhy {best.seconds:6.2f} s ({best.cpu_seconds:.1f} s CPU) {peak_megabytes(ours):4.0f} MB "
        f"({wide:.0f} MB on {cores} cores)   ripgrep {peer.seconds:5.2f} s   ratio {best.seconds / peer.seconds:5.2f}"
    )
    return best.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", type=int, default=128)
    arguments = parser.parse_args()
    if not shutil.which("rg"):
        raise SystemExit("ripgrep (rg) is not installed")
    compileall.compile_dir(Path(cudawhy.__file__).parent, quiet=1)  # as pip does when it installs
    ranks, megabytes, seconds = arguments.ranks, arguments.megabytes, []
    # The last two have logs of the same length, so that they differ in the number of ranks alone.
    for count, size, interleaved in (
        (ranks, megabytes, False),
        (ranks, megabytes, True),
        (ranks, megabytes / 10, False),
        (10 * ranks, megabytes, False),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            culprit = write_job(folder := Path(scratch, "job"), count, size, interleaved)
            title = f"{count:,} ranks, {size:,.0f} MB" + (", one file" if interleaved else "")
            seconds.append(measure(title, folder, culprit, arguments.repeats, arguments.cores))
    print(f"ten times the ranks take {seconds[-1] / seconds[-2]:.1f} times as long")


if __name__ == "__main__":
    main()

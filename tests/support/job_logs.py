"""Writes what the ranks, launchers and nodes of a job print. Host `gpu-0N` has the ranks from 4 * (N - 1)."""

import json

from tests.support.command_line import cudawhy_says

EACH = 4
BUSES = ("18", "3b", "9a", "db")
LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PEER_GONE = (
    "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:317, remote process exited or there was a "
    "network error, NCCL version 2.21.5\nncclRemoteError: A call failed possibly due to a network error or a remote "
    "process exiting prematurely."
)


def host_of(rank):
    return f"gpu-{rank // EACH + 1:02}"


def gpu_of(rank):
    return f"0000:{BUSES[rank % EACH]}:00"


def pid_of(rank):
    return 41000 + 7 * rank


def labelled(label, text):
    return "".join(f"{label}{line}\n" for line in text.splitlines())


def start(rank, world, pid=None):
    pid = pid or pid_of(rank)
    return (
        f"{host_of(rank)}:{pid}:{pid + 3} [{rank % EACH}] NCCL INFO ncclCommInitRank comm 0x55d0a1 rank {rank} nranks "
        f"{world} cudaDev {rank % EACH} nvmlDev {rank % EACH} busId {BUSES[rank % EACH]}000 "
        "commId 0x9f - Init COMPLETE\n"
    )


def steps(rank, count=4, hour="13"):
    return "".join(
        f"[rank{rank}]: 2026-03-01 {hour}:{step % 60:02}:00 step {step} loss=1.{step}\n" for step in range(count)
    )


def raised(rank, error, script="train.py"):
    text = f'Traceback (most recent call last):\n  File "{script}", line 88, in <module>\n    step()\n{error}'
    return labelled("" if rank is None else f"[rank{rank}]: ", text)


def timed_out(rank, at="14:13:01", call="ALLREDUCE"):
    return (
        f"[rank{rank}]:[E301 {at}.000412 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught collective operation "
        f"timeout: WorkNCCL(SeqNum=812, OpType={call}, NumelIn=64, NumelOut=64, Timeout(ms)=600000) ran for 600021 "
        "milliseconds before timing out.\n"
    )


def counters(rank, enqueued, completed):
    return (
        f"[rank{rank}]:[E301 14:13:02.000412 ProcessGroupNCCL.cpp:1484] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] "
        "Received a dump signal due to a collective timeout from rank 0 and we will try our best to dump the debug "
        f"info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )


def torchrun_summary(rank, code=-6, at="14:13:09", agent=900):
    """Its launcher calls `rank` the root cause."""
    local, first = rank % EACH, rank - rank % EACH
    lead = f"0301 {at}.000000 {agent + first} torch/distributed/elastic/multiprocessing/api.py"
    closing = "".join(
        f"W{lead}:897] Sending process {pid_of(other)} closing signal SIGTERM\n"
        for other in range(first, first + EACH)
        if other != rank
    )
    name = {-6: "SIGABRT", -9: "SIGKILL", -11: "SIGSEGV"}.get(code)
    why = f"Signal {-code} ({name}) received by PID {pid_of(rank)}" if name else "To enable traceback see: the docs"
    return f"""{closing}\
E{lead}:869] failed (exitcode: {code}) local_rank: {local} (pid: {pid_of(rank)}) of binary: python
Traceback (most recent call last):
  File "/env/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
========================================
train.py FAILED
----------------------------------------
Failures:
  <NO_OTHER_FAILURES>
----------------------------------------
Root Cause (first observed failure):
[0]:
  time      : 2026-03-01_{at}
  host      : {host_of(rank)}
  rank      : {rank} (local_rank: {local})
  exitcode  : {code} (pid: {pid_of(rank)})
  error_file: <N/A>
  traceback : {why}
========================================
"""


def xid(rank, code=79, at="Sun Mar  1 14:03:00 2026", pid="'<unknown>'"):
    words = {79: "GPU has fallen off the bus.", 74: "NVLink: fatal error detected on link 2", 119: "Timeout after 6s"}
    return f"[{at}] NVRM: Xid (PCI:{gpu_of(rank)}): {code}, pid={pid}, name=python, {words.get(code, 'Ch 00000008')}\n"


def rank_logs(endings=(), world=16, count=4):
    """A file for each rank. Those not in `endings` time out."""
    endings = dict(endings)
    return {
        f"rank{rank}.log": start(rank, world) + steps(rank, count) + endings.get(rank, timed_out(rank))
        for rank in range(world)
    }


def one_log(endings=(), world=16, count=4):
    """The same in one text, in which the victims speak first."""
    endings, ranks = dict(endings), range(world)
    victims = [timed_out(rank) for rank in ranks if rank not in endings]
    return "".join([*(start(rank, world) + steps(rank, count) for rank in ranks), *victims, *endings.values()])


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def explain(*arguments):
    return cudawhy_says("explain", *arguments)


def answer(*paths):
    return json.loads(explain(*paths, "--format", "json").stdout)


def blame(diagnosis):
    first = diagnosis.findings[0]
    return first.cause, first.ranks, first.host, first.gpu


def on(cause, rank):
    return cause, (rank,), host_of(rank), gpu_of(rank)


def playing(role, incident):
    return [member.rank for member in incident.members if member.role == role]


def commands(diagnosis):
    return [step.command for step in diagnosis.findings[0].fix if step.command]


def noted(diagnosis, words):
    return any(words in note for note in diagnosis.notes)

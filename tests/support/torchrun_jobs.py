"""Real torchrun jobs over gloo, in which one rank is made to fail."""

import os
import socket
import subprocess
import sys

PROGRAM = """
import datetime, os, signal, sys, time
import torch, torch.distributed as dist, torch.nn.functional as F

fault, culprit = sys.argv[1], int(sys.argv[2])
store, rank, world = next(dist.rendezvous("env://"))
store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)  # which still holds the last attempt's ports
dist.init_process_group("gloo", store=store, rank=rank, world_size=world, timeout=datetime.timedelta(seconds=120))
dist.barrier()
dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=4))


def dump():
    if folder := os.environ.get("DUMPS"):
        c10d = torch._C._distributed_c10d
        for name, data in ("pickle", c10d._dump_fr_trace()), ("json", c10d._dump_fr_trace_json()):
            os.makedirs(f"{folder}/{name}", exist_ok=True)
            with open(f"{folder}/{name}/trace_{rank}", "wb") as file:
                file.write(data)


def main():
    for step in range(6):
        if step == 4 and rank == culprit:
            if fault == "label":
                F.cross_entropy(torch.ones(2, 3), torch.tensor([0, 8]))
            elif fault == "bug":
                {}["labels"]
            elif fault in ("SIGKILL", "SIGSEGV"):
                os.kill(os.getpid(), getattr(signal, fault))
            elif fault == "hang":
                time.sleep(1)  # gloo retires a call a moment after it returns
                dump()
                time.sleep(600)
        try:
            dist.all_reduce(torch.ones(4))
        except RuntimeError:
            dump()
            raise
        print(f"step {step} loss=0.{9 - step}", flush=True)
    print("training finished", flush=True)


main()
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def run_job(folder, fault, culprit, nodes=1, each=3, options=(), **environment):
    """The folder of logs, with one for each launcher."""
    logs = folder / "logs"
    logs.mkdir(parents=True)
    (folder / "train.py").write_text(PROGRAM)
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={each}"]
    # A slow watch lets the victims print their errors, as those on other nodes do.
    launch += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--monitor-interval=2", *options]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "100"} | environment
    launchers = []
    for node in range(nodes):
        with (logs / f"launcher-{'ab'[node]}.log").open("wb") as log:
            command = [*launch, f"--node-rank={node}", "train.py", fault, str(culprit)]
            launchers.append(subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log))
    try:
        for launcher in launchers:
            launcher.wait(240)
    finally:
        for launcher in launchers:
            launcher.terminate()
    return logs

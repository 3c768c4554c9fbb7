"""Stands in for `scontrol show` and `srun --label` in the quick suite, with the forms that Slurm 22.05 prints.

slurm.py FILE (scontrol | srun) ARGUMENTS...   where FILE has, for each node, the GPUs that Slurm counts
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading

_, file, program, *arguments = sys.argv
with open(file) as listing:
    NODES = json.load(listing)


def named(text):
    for stem, spans, plain in re.findall(r"([^,\[]+)\[(.*?)\]|([^,]+)", text):
        yield from [plain] if plain else ()
        for first, last in re.findall(r"(\d+)-?(\d*)", spans):
            yield from (f"{stem}{number}" for number in range(int(first), int(last or first) + 1))


def scontrol():
    if arguments[-2] == "job":
        print(f"JobId={arguments[-1]} JobName=train\n   JobState=RUNNING Reason=None\n   NodeList={','.join(NODES)}")
        for name, gpus in NODES.items():
            print(f"     Nodes={name} CPU_IDs=0 Mem=0 GRES=gpu:a100:{gpus}(IDX:0-{gpus - 1})")
    else:
        for name in named(arguments[-1]):
            print(f"NodeName={name} Arch=x86_64\n   Gres=gpu:a100:{NODES[name]}\n   State=MIXED ThreadsPerCore=1\n")


def task(label, name):
    given = {"SLURM_GPUS_ON_NODE": str(NODES[name]), "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(NODES[name])))}
    variables = {**os.environ, **given, "SLURMD_NODENAME": name}
    command = arguments[arguments.index("/bin/sh") :]
    process = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    while line := process.stdout.readline(1024):
        os.write(1, b"%d: %s\n" % (label, line.removesuffix(b"\n")))


def srun():
    listed = next(word for word in arguments if word.startswith("--nodelist=")).partition("=")[2]
    if os.getpgrp() != os.getpid():
        os.setsid()
    signal.signal(signal.SIGTERM, lambda *ignored: os.killpg(0, signal.SIGKILL))
    tasks = [threading.Thread(target=task, args=one) for one in enumerate(named(listed))]
    for thread in tasks:
        thread.start()
    for thread in tasks:
        thread.join()


{"scontrol": scontrol, "srun": srun}[program]()

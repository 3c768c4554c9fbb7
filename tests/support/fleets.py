"""A cluster's nodes: stand-in machines with eight GPUs, each behind a `python3` that enters it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile

from tests.support.command_line import cudawhy_says
from tests.support.machines import Machine, write, xid
from tests.support.paths import STAND_INS

GPUS = 8


class StandInNode(Machine):
    def __init__(self, folder, name, gpus=GPUS):
        folder.mkdir(parents=True)
        super().__init__(folder)
        self.name, self.mischief = name, ""  # shell commands that run before Python
        self.with_torch()
        if gpus:
            self.with_gpus(gpus)

    def lose_a_gpu(self):
        """The driver logs Xid 119 and lists seven GPUs, whose health DCGM finds good."""
        self.kernel_log(xid(7, 119))
        self.variables["FAKE_COUNT"] = "7"
        self.program("dcgmi", "echo '| Overall Health | Healthy |'")

    def change_torch(self, release, nccl=None):
        self.module("torch", release, "12.8")
        for name, number in {"torch": release.partition("+")[0], "nvidia_nccl_cu12": nccl}.items():
            if number:
                shutil.rmtree(next(self.site.glob(f"{name}-*.dist-info")))
                self.package(name, number)

    def script(self, variables):
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        return f'#!/bin/sh\n{exports}{self.mischief}\nexec {shlex.quote(str(self.python))} "$@"\n'

    def install(self, path):
        write(path, self.script(self.variables)).chmod(0o755)
        return path


def nodes_in(folder, count):
    return [StandInNode(folder / f"gpu{number}", f"gpu{number}") for number in range(1, count + 1)]


def shared_environment(folder):
    """At one path on every Slurm node, as on a shared disk. It leads to the `python3` installed for that node."""
    write(folder / "env/bin/python", f'#!/bin/sh\nexec {folder}/$SLURMD_NODENAME/python3 "$@"\n').chmod(0o755)
    return str(folder / "env")


class Job:
    """An allocation of a stand-in Slurm, for what does not depend on the engine."""

    def __init__(self, folder, count):
        self.folder, self.nodes = folder, nodes_in(folder, count)
        self.counted = {node.name: GPUS for node in self.nodes}
        for name in ("scontrol", "srun"):
            command = shlex.join(map(str, [sys.executable, "-IS", STAND_INS / "slurm.py", folder / "counted", name]))
            write(folder / "bin" / name, f'#!/bin/sh\nexec {command} "$@"\n').chmod(0o755)
        self.variables = bare_variables(folder) | {"SLURM_JOB_ID": "41", "VIRTUAL_ENV": shared_environment(folder)}
        self.variables["PATH"] = f"{folder / 'bin'}:{os.defpath}"

    def add_node(self, gpus, counted):
        name = f"gpu{len(self.nodes) + 1}"
        self.nodes.append(StandInNode(self.folder / name, name, gpus))
        self.counted[name] = counted

    def _ready(self):
        write(self.folder / "counted", json.dumps(self.counted))
        for node in self.nodes:
            node.install(node.folder / "python3")
        return self.variables

    def cudawhy(self, *arguments):
        return run(cudawhy_command(*arguments), self._ready(), self.folder)

    def python(self, script):
        return run([sys.executable, "-c", script], self._ready(), self.folder)

    def preflight(self, *options):
        return preflight("--slurm", self._ready(), *options)


def preflight(engine, variables, *options):
    """Each answer is also held against that of `explain` on what was saved, in a new folder of HOME."""
    saved = tempfile.mkdtemp(dir=variables["HOME"])
    answer = answer_of(run(cudawhy_command("preflight", engine, "--format=json", "--save", saved, *options), variables))
    again = answer_of(cudawhy_says("explain", saved, "--format=json"))
    assert {**again, "notes": None} == {**answer, "notes": None}
    assert set(again["notes"]) <= set(answer["notes"])  # which nodes were left out is not saved
    return answer


def cudawhy_command(*arguments):
    return [sys.executable, "-m", "cudawhy", *map(str, arguments)]


def run(command, variables, cwd=None):
    done = subprocess.run(command, env=variables, cwd=cwd, capture_output=True, text=True, timeout=150)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def bare_variables(home):
    """Nothing in them leads to a cluster that a test did not start."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1"}


def answer_of(done):
    assert done.returncode in (0, 1, 3), done.stderr
    answer = json.loads(done.stdout)
    failed, undecided = answer["findings"] or answer["unexplained"], answer.get("works", True) is None
    assert done.returncode == (1 if failed else 3 if undecided else 0)
    return answer


def refusal_of(done):
    assert (done.returncode, done.stdout) == (2, ""), done
    return done.stderr


def blamed(answer):
    return {finding["host"]: finding["cause"] for finding in answer["findings"]}


def states(answer):
    return {node["name"]: node["state"] for node in answer["nodes"]}


def finding_on(answer, host):
    (finding,) = (one for one in answer["findings"] if one["host"] == host)
    return finding


def commands_of(finding):
    return [step["command"] for step in finding["fix"] if step["command"]]

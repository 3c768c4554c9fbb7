"""A Ray head without GPUs, and a raylet for each node, all on this machine."""

import importlib.util
import json
import os
import secrets
import signal
import sys

import pytest

from tests.support.clusters.daemons import is_running
from tests.support.fleets import GPUS, bare_variables, run
from tests.support.machines import write

# `ray start --address` will not join a cluster that keeps to loopback. Ray's own helper for tests does.
_START = """
import json, os, time
from pathlib import Path
from unittest import mock
from ray.cluster_utils import Cluster

cluster = Cluster()
while not time.sleep(0.05):
    for wish in Path().glob("*.wanted"):
        variables, options = json.loads(wish.read_text())
        with mock.patch.dict(os.environ, variables):
            node = cluster.add_node(node_name=wish.stem, node_ip_address="127.0.0.1", num_cpus=1, **options)
        wish.write_text(json.dumps([cluster.address, node.all_processes["raylet"][0].process.pid]))
        wish.rename(wish.with_suffix(".started"))
"""
_NOTICE_DEATHS_SOON = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


class Ray:
    def __init__(self, daemons, nodes):
        if not importlib.util.find_spec("ray"):
            pytest.skip("needs ray")
        self.folder = daemons.folder
        self.variables = bare_variables(self.folder) | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # the head would still report that they are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
            "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # blank CUDA_VISIBLE_DEVICES, as earlier releases do unasked
        }
        # Without this file the head asks the clouds' metadata servers where it is, even with usage statistics off.
        write(self.folder / "ray_bootstrap_config.yaml", "provider: {type: local}\n")
        self._daemons, self._raylets = daemons, {}
        daemons.start("ray", [sys.executable, "-c", _START], self.variables)
        self._start("head", {}, num_gpus=0, include_dashboard=False, _system_config=_NOTICE_DEATHS_SOON)
        self.variables["RAY_ADDRESS"] = self.address
        for node in nodes:
            self.join(node)

    def _start(self, name, variables, **options):
        write(self.folder / "wish", json.dumps([variables, options])).rename(self.folder / f"{name}.wanted")
        started = self.folder / f"{name}.started"
        self._daemons.until(started.exists, f"Ray's node {name}")
        self.address, self._raylets[name] = json.loads(started.read_text())

    def join(self, node):
        """With its own driver, and a `python3` of its own on PATH."""
        own = {"PATH": f"{self.place(node).parent}:{node.programs}:{os.defpath}", "HOME": str(self.folder)}
        self._start(node.name, node.variables | own, num_gpus=GPUS, resources={node.name: 1})

    def python(self, script):
        return run([sys.executable, "-c", script], self.variables, self.folder)

    def place(self, node):
        return node.install(self.folder / node.name / "python3")

    def is_on(self, name):
        return is_running(self._raylets[name])

    def power_off(self, name):
        os.kill(self._raylets[name], signal.SIGKILL)

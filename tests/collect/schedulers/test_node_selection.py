"""Which nodes are asked, and under what names, in cases that a cluster on one machine cannot show."""

import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudawhy.collect.schedulers.options import Options
from cudawhy.collect.schedulers.ray_history import Life
from cudawhy.collect.schedulers.ray_nodes import chosen
from cudawhy.model.errors import InputError
from cudawhy.model.hostlist import expanded, folded
from cudawhy.repair.node_isolation import Scheduler, isolating_steps


def entry(number, alive=True, gpus=8, host=None, address=None):
    address = address or f"10.0.0.{number}"
    return {
        "NodeID": f"{number:x}" * 56,
        "Alive": alive,
        "NodeManagerAddress": address,
        "NodeName": address,
        "NodeManagerHostname": host or f"host{number}",
        "Resources": {"CPU": 8.0, **({"GPU": float(gpus)} if gpus else {})} if alive else {},
    }


def names(entries, lives=(), nodes=()):
    known = {one["NodeID"]: Life(*life) for one, life in zip(entries, lives, strict=False)}
    return [node.name for node, _ in chosen(entries, known, Options("ray", nodes=nodes)).nodes]


def test_ray_nodes_go_by_their_hosts_names_and_equals_by_their_addresses():
    entries = [entry(1), entry(2, host="worker"), entry(3, host="worker"), entry(4, host="a;b\x1b")]
    assert names(entries) == ["host1", "10.0.0.2", "10.0.0.3", "a_b_"]
    assert names(entries, nodes=("10.0.0.1", "4" * 56)) == ["host1", "a_b_"]


def test_a_machine_that_has_joined_again_is_not_dead():
    assert names([entry(1, alive=False), entry(2, host="host1", address="10.0.0.1")]) == ["host1"]


@pytest.mark.parametrize(
    ("lives", "dead"),
    [
        ([], ["host1", "host2"]),
        ([(8, 1, 50), (8, 1, 60), (8, 1, 0)], ["host1", "host2"]),
        ([(8, 1, 50), (8, 1, 60), (8, 70, 0)], ["host2"]),
        ([(8, 1, 50), (8, 55, 60), (8, 70, 0)], []),
        ([(4, 1, 50), (0, 1, 60), (8, 70, 0)], ["host1"]),
    ],
    ids=["no history", "none came since", "one for one", "twice replaced", "another kind, and no GPUs"],
)
def test_a_dead_ray_node_counts_until_a_like_one_joins(lives, dead):
    assert names([entry(1, alive=False), entry(2, alive=False), entry(3)], lives) == [*dead, "host3"]


def test_a_ray_cluster_without_gpus():
    with pytest.raises(InputError, match=r"offers a GPU.*--nodes: host1"):
        names([entry(1, gpus=0)])
    assert names([entry(1, gpus=0)], nodes=("host1",)) == ["host1"]


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
def test_many_ray_nodes_are_drained_by_one_command():
    ids = {"host1": "1" * 56, "host2": "2" * 56}
    (step,) = isolating_steps(Scheduler.RAY, ids, "node-lost", ids)
    done = subprocess.run(["sh", "-c", f'ray() {{ echo "$3"; }}; {step.command}'], capture_output=True, text=True)
    assert done.stdout.split() == list(ids.values())


@given(st.sets(st.from_regex(r"(gpu|a-1-|n\.)?0{0,2}[0-9]{1,3}(-ib)?", fullmatch=True), min_size=1))
def test_a_folded_list_names_the_same_hosts(hosts):
    assert sorted(expanded(folded(hosts))) == sorted(hosts)

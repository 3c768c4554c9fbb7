"""`preflight` through a stand-in Slurm. `Job.preflight` holds its answer equal to that for the saved folder."""

import pytest

from tests.support.answers import answer, make_portable
from tests.support.fleets import Job
from tests.support.machines import needs_gcc

pytestmark = needs_gcc


def healthy(job):
    pass


def lost_gpu_and_dead_node(job):
    job.nodes[0].lose_a_gpu()
    job.nodes[2].mischief = "echo 'no route to the image store'; exit 3"


def odd_versions(job):
    job.nodes[0].change_torch("2.7.1+cu128", nccl="2.26.2")
    job.nodes[2].variables["FAKE_DRIVER"] = "570.86.15"


def fewer_than_offered(job):
    job.add_node(gpus=4, counted=8)


def cpu_build_everywhere(job):
    for node in job.nodes:
        node.module("torch", "2.8.0+cpu")


@pytest.mark.parametrize(
    "set_up", [healthy, lost_gpu_and_dead_node, odd_versions, fewer_than_offered, cpu_build_everywhere]
)
def test_nodes(set_up, tmp_path, snapshot):
    job = Job(tmp_path, 3)
    set_up(job)
    job.preflight()
    saved = next(tmp_path.glob("*/gpu1.json")).parent.rename("saved")
    for file in saved.iterdir():
        make_portable(file, tmp_path)
    assert answer("explain", "saved") == snapshot

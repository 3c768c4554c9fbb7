"""What `preflight` makes of the nodes that answer. The probe is real, and Slurm and the driver are stand-ins."""

import json
from pathlib import Path

import pytest

from tests.support.fleets import Job, answer_of, blamed, commands_of, finding_on, refusal_of, states
from tests.support.machines import address, library, needs_gcc, write
from tests.support.real_tools import old_python

pytestmark = needs_gcc


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, 3)


def test_healthy_nodes(job):
    answer = job.preflight("--expect-gpus", 8)
    assert (answer["works"], answer["findings"], answer["notes"]) == (True, [], [])
    assert answer["summary"] == "3 of 3 nodes are fit to start"
    assert answer["nodes"][0] == {
        "name": "gpu1",
        "state": "healthy",
        "causes": [],
        "gpus": 8,
        "advertised": 8,
        "card": "NVIDIA A100-SXM4-80GB",
        "driver": "580.65.06",
        "torch": "2.8.0+cu128",
        "nccl": "2.27.3",
        "cordoned": False,
    }


def test_xid_119_with_seven_gpus_is_caught_though_dcgmi_passes(job):
    job.nodes[1].lose_a_gpu()
    answer = job.preflight()
    assert states(answer) == {"gpu1": "healthy", "gpu2": "faulty", "gpu3": "healthy"}
    (finding,) = answer["findings"]
    assert (finding["cause"], finding["host"], finding["gpu"]) == ("gpu-firmware-failure", "gpu2", address(7))
    assert finding["action"] == "reset"
    assert any("7 in CUDA" in line["text"] for line in finding["evidence"])
    assert commands_of(finding)[0] == "scontrol update NodeName=gpu2 State=DRAIN Reason='cudawhy: gpu-firmware-failure'"
    (saved,) = job.folder.glob("*/gpu2.json")
    machine = json.loads(saved.read_text())["machine"]
    assert "Healthy" in machine["dcgm"]["text"] and "119" in machine["kernel_log"]["lines"][0]["text"]


def test_fewer_gpus_than_the_scheduler_offers(job):
    job.add_node(gpus=4, counted=8)
    (finding,) = job.preflight()["findings"]
    assert (finding["cause"], finding["summary"]) == (
        "gpu-not-detected",
        "on gpu4, Slurm offers 8 GPUs, and CUDA sees 4",
    )


def test_a_node_with_no_gpu_at_all(job):
    job.add_node(gpus=0, counted=8)
    (finding,) = job.preflight()["findings"]
    assert finding["summary"] == "on gpu4, Slurm offers 8 GPUs, and the node has none"


def test_fewer_gpus_than_expected_is_one_finding_that_drains_no_node(job):
    (finding,) = job.preflight("--expect-gpus", 16)["findings"]
    assert finding["summary"] == "on gpu[1-3], 16 GPUs are expected, and CUDA sees 8"
    assert not any("DRAIN" in command for command in commands_of(finding))


def test_a_job_that_was_given_too_few_gpus_blames_no_hardware(job):
    job.counted["gpu3"] = 4
    assert states(job.preflight()) == dict.fromkeys(job.counted, "healthy")
    assert blamed(job.preflight("--expect-gpus", 8)) == {"gpu3": "gpu-hidden"}


@pytest.mark.parametrize(("count", "expected"), [(7, {"gpu4": "gpu-not-detected"}), (4, {})])
def test_a_node_that_agrees_with_its_scheduler_is_held_against_its_peers(job, count, expected):
    job.add_node(gpus=count, counted=count)
    answer = job.preflight()
    assert blamed(answer) == expected
    assert f"has {count} GPUs, and 3 other nodes have 8" in str(answer)


def test_the_odd_torch_is_a_finding_and_the_odd_driver_a_note(job):
    job.nodes[0].change_torch("2.7.1+cu128", nccl="2.26.2")
    job.nodes[2].variables["FAKE_DRIVER"] = "570.86.15"
    answer = job.preflight()
    (finding,) = answer["findings"]
    assert finding["summary"] == "on gpu1, torch is 2.7.1+cu128, and 2 other nodes have 2.8.0+cu128"
    assert answer["notes"] == ["gpu3 has driver 570.86.15, and 2 other nodes have 580.65.06. That alone breaks no job."]


def test_a_preloaded_nccl_is_the_odd_one(job):
    source = "int ncclGetVersion(int *code) { *code = 22809; return 0; }\n"
    job.nodes[1].variables["LD_PRELOAD"] = str(library(job.folder / "opt/libnccl.so.2", source=source))
    (finding,) = job.preflight()["findings"]
    assert finding["summary"] == "on gpu2, NCCL is 2.28.9, and 2 other nodes have 2.27.3"


def test_a_node_without_torch(job):
    (job.nodes[2].site / "torch/__init__.py").unlink()
    assert blamed(job.preflight()) == {"gpu3": "library-missing"}


def test_a_fault_of_the_install_is_said_once_for_all_nodes(job):
    for node in job.nodes:
        node.module("torch", "2.8.0+cpu")
    (finding,) = job.preflight()["findings"]
    assert (finding["cause"], finding["host"], finding["action"]) == ("cpu-only-build", "gpu[1-3]", "fix-install")
    assert not any("DRAIN" in command for command in commands_of(finding))


def test_nodes_picks_some(job):
    job.nodes[1].lose_a_gpu()
    assert states(job.preflight("--nodes", "gpu1", "--nodes", "gpu[3]")) == {"gpu1": "healthy", "gpu3": "healthy"}
    said = refusal_of(job.cudawhy("preflight", "--slurm", "--nodes", "gpu[3-5]"))
    assert "gpu[4-5], which is not in this job, which has gpu[1-3]" in said


def test_a_node_needs_only_python_3_6(job):
    node = job.nodes[0]
    node.python = Path(old_python("3.6"))
    node.variables |= {"PYTHONPATH": str(node.site), "LC_ALL": "C"}
    node.lose_a_gpu()
    assert blamed(job.preflight()) == {"gpu1": "gpu-firmware-failure"}
    (saved,) = job.folder.glob("*/gpu1.json")
    machine = json.loads(saved.read_text())["machine"]
    assert machine["python"]["version"].startswith("3.6.") and machine["unchecked"] == []


def test_no_module_of_the_project_runs_on_a_node(job):
    for name in ("base64", "zlib", "json"):
        write(job.folder / "work" / f"{name}.py", "raise SystemExit('a module of the project ran')")
    for node in job.nodes:
        node.mischief = f"cd {job.folder / 'work'}"
    assert job.preflight()["works"]


def test_every_format_and_a_report(job):
    job.nodes[1].lose_a_gpu()
    text = job.cudawhy("preflight", "--slurm", "--report", "report.json")
    assert (text.returncode, text.stderr) == (1, "")
    assert text.stdout.startswith("gpu-firmware-failure (certain): on gpu2, ")
    assert "\n2 of 3 nodes are fit to start, 1 faulty\n" in text.stdout
    assert finding_on(json.loads((job.folder / "report.json").read_text()), "gpu2")["gpu"] == address(7)
    markdown, page = (job.cudawhy("preflight", "--slurm", "--format", form).stdout for form in ("markdown", "html"))
    assert "| gpu\\[1,3\\] | healthy | 8 x NVIDIA A100-SXM4-80GB |" in markdown
    assert page.startswith("<!doctype html>") and "gpu[1,3]  healthy" in page


def test_text_from_a_node_stays_text(job):
    words = "<b>$(touch x)`id`;\x1b]0;title\x07\x1b[2J\u202e|"
    job.nodes[0].variables |= {"FAKE_NAME": words, "FAKE_DRIVER": words, "FAKE3_ECC": "2"}
    job.nodes[1].mischief = f"echo '{words}'; exit 3"
    answer = answer_of(job.cudawhy("preflight", "--slurm", "--format", "json", "--save", "saved"))
    assert blamed(answer) == {"gpu1": "gpu-memory-failure", "gpu2": "node-lost"}
    assert not any("touch" in command for one in answer["findings"] for command in commands_of(one))
    text, markdown, page = (job.cudawhy("explain", "saved", "--format", x).stdout for x in ("text", "markdown", "html"))
    assert text.count("<b>$(touch x)") >= 2 and not set(text + markdown + page) & set("\x1b\x07\u202e")
    assert "<b>" not in page and "<b>" not in "".join(markdown.split("```")[::2])


def test_the_function_raises_with_the_diagnosis(job):
    script = (
        "import pickle, cudawhy\n"
        "print(cudawhy.preflight('slurm', nodes=['gpu1']).summary)\n"
        "try: cudawhy.preflight('slurm', expect_gpus=8)\n"
        "except cudawhy.PreflightError as error:\n"
        "    error = pickle.loads(pickle.dumps(error))\n"
        "    print(error.diagnosis.findings[0].host, error, sep='\\n')\n"
    )
    job.nodes[2].lose_a_gpu()
    lines = job.python(script).stdout.splitlines()
    assert lines[:3] == ["1 of 1 node is fit to start", "gpu3", "2 of 3 nodes are fit to start, 1 faulty"]
    assert lines[4].startswith("gpu-firmware-failure")

"""Nodes that hang, die or answer garbage. The probe is real, and Slurm and the driver are stand-ins."""

import base64
import json
import zlib

from hypothesis import given
from hypothesis import strategies as st

from cudawhy.cli.output import rendered
from cudawhy.collect.schedulers import protocol
from cudawhy.collect.schedulers.options import Options
from cudawhy.commands.preflight.snapshots import checkup_of_many
from cudawhy.injected.probe.node import lines_of
from cudawhy.model.machine import Node
from tests.support.clusters.daemons import is_running, until
from tests.support.fleets import Job, finding_on, refusal_of, states
from tests.support.machines import needs_gcc, write
from tests.support.paths import FORMAT_1
from tests.support.properties import examples

pytestmark = needs_gcc


def an_answer(**parts):
    return json.loads(FORMAT_1.read_text())["machine"] | {"failures": {}} | parts


def packed(data):
    text = base64.b64encode(zlib.compress(data)).decode()
    return "".join(f"cudawhy-answer {text[at : at + 800]}\n" for at in range(0, len(text), 800)) + "cudawhy-answer .\n"


def printing(node, output):
    return f"/bin/cat {write(node.folder / 'output', output)}"


def test_a_node_that_hangs_or_dies_is_a_finding_and_the_others_are_reported(tmp_path):
    job = Job(tmp_path, 6)
    _, sick, asleep, killed, flooding, stuck = job.nodes
    sick.lose_a_gpu()
    asleep.mischief = f"echo $$ >{tmp_path / 'pid'}; exec /bin/sleep 600"
    killed.mischief = "kill -9 $$"
    flooding.mischief = (
        "PATH=/usr/bin:/bin; yes | head -n 300000; while sleep 0.1; do yes $(seq -s. 200) | head -c 99999; done"
    )
    stuck.variables["FAKE2_HANG"] = "nvmlDeviceGetMemoryInfo"
    answer = job.preflight("--timeout", 16)
    assert list(states(answer).values()) == ["healthy", "faulty", "unchecked", "unchecked", "unchecked", "faulty"]
    assert finding_on(answer, "gpu[3,5]")["summary"] == "on gpu[3,5], the node gave no answer in 16 s"
    assert finding_on(answer, "gpu4")["evidence"][-1]["text"] == "it ended with exit code 137"
    assert "nvmlDeviceGetMemoryInfo" in str(finding_on(answer, "gpu6"))
    assert answer["summary"] == "1 of 6 nodes are fit to start, 2 faulty, 3 not checked"
    until(lambda: not is_running(int((tmp_path / "pid").read_text())), "the end of the hung probe")


def test_garbage_is_a_finding(tmp_path):
    outputs = [
        b"",
        bytes(range(256)) * 40,
        b"x" * (20 << 20),
        FORMAT_1.read_bytes(),
        "cudawhy-answer !!!!\ncudawhy-answer .\n",
        "cudawhy-answer .\n",
        lines_of(an_answer())[:300] + "\ncudawhy-answer .\n",
        packed(b"[1, 2]"),
        packed(b"[" * 100_000),
        packed(b" " * (64 << 20)),
        lines_of({}),
        lines_of({"python": {}, "host": {}, "failures": {}}),
        lines_of(an_answer(cuda={"gpus": "eight"})),
        lines_of(an_answer(cuda={"gpus": [{"index": 0}] * 100_000})),
        lines_of(an_answer(failures=[1])),
    ]
    job = Job(tmp_path, 1 + len(outputs))
    for node, output in zip(job.nodes[1:], outputs, strict=True):
        node.mischief = f"{printing(node, output)}; exit"
    answer = job.preflight()
    (finding,) = answer["findings"]
    assert finding["summary"] == "on gpu[2-16], the node answered with something that is no snapshot"
    assert list(states(answer).values()) == ["healthy", *["unchecked"] * len(outputs)]
    assert len(json.dumps(answer)) < 10_000


def test_a_banner_around_the_answer_is_passed_over(tmp_path):
    job = Job(tmp_path, 2)
    job.nodes[0].mischief = printing(job.nodes[0], b'Welcome {"to": "the cluster"} \xff\n\x1b[1mLast login: ')
    write(
        job.nodes[1].site / "sitecustomize.py",
        "import sys; print('{', end='', flush=True); print('}', file=sys.stderr)",
    )
    assert states(job.preflight()) == {"gpu1": "healthy", "gpu2": "healthy"}


def test_a_node_cannot_answer_for_another(tmp_path):
    job = Job(tmp_path, 2)
    job.nodes[0].mischief = "echo cudawhy-node gpu2; echo 1: cudawhy-exit 0"
    job.nodes[1].mischief = "/bin/sleep 1; exit 9"
    assert states(job.preflight()) == {"gpu1": "healthy", "gpu2": "unchecked"}


def test_a_node_that_was_not_checked_is_neither_healthy_nor_drained(tmp_path):
    job = Job(tmp_path, 4)
    job.nodes[1].python = tmp_path / "unmounted/python"
    write(job.nodes[2].site / "sitecustomize.py", "import sys; sys.modules['_ctypes'] = None")
    write(job.nodes[3].site / "sitecustomize.py", "import sys; sys.modules['cudawhy_probe.nvml'] = None")
    answer = job.preflight()
    assert list(states(answer).values()) == ["healthy", "unchecked", "unchecked", "unchecked"]
    assert (answer["findings"], answer["works"]) == ([], None)
    assert any(note.startswith("gpu2: Undecided") and "unmounted/python" in note for note in answer["notes"])


def test_unread_xids_are_said(tmp_path):
    job = Job(tmp_path, 1)
    (job.nodes[0].root / "dev/kmsg").unlink()
    assert job.preflight()["summary"] == "1 of 1 node is fit to start, though Xids could not be read"


def test_a_python_that_no_node_has_is_bad_usage(tmp_path):
    said = refusal_of(Job(tmp_path, 2).cudawhy("preflight", "--slurm", "--python", "/no/such python"))
    assert "the probe started on no node" in said and "/no/such python" in said


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(inner)


@examples(300)
@given(st.data())
def test_no_value_in_one_answer_costs_the_report(data):
    reports = an_answer()
    odd = st.sampled_from([None, True, -1, 10**30, 1e999, "", "\ud800", "9" * 5000, "1.²", "(", "A" * 100_000, [], {}])
    places = list(places_in(reports))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = data.draw(odd)
    order = Options("ray")
    answers = {"odd": lines_of(reports), "usual": lines_of(an_answer())}
    result = checkup_of_many([protocol.opened(Node(name, "ray"), order, text, 0) for name, text in answers.items()])
    assert "gpu-firmware-failure" in result.nodes[1].causes
    assert len(rendered(result, "text").encode()) < 50_000

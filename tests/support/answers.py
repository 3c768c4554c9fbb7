"""Whole answers as the command line gives them, in the form that the snapshots in tests/answers keep."""

import json
import re
import shlex
from pathlib import Path

from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from tests.support.command_line import cudawhy_says
from tests.support.paths import TESTS

SNAPSHOTS = TESTS / "answers" / "__snapshots__"


class AnswerFile(SingleFileSnapshotExtension):
    _write_mode = WriteMode.TEXT
    file_extension = "txt"


def fixture_logs():
    """Each is explained and snapshotted by tests/answers/test_fixtures.py."""
    return sorted(TESTS.glob("rules/*/fixtures/*.log"))


def printed(*words):
    done = cudawhy_says(*words)
    return done.returncode, done.stdout + done.stderr


def short_json(value, indent=""):
    """JSON with one line for each step and each line of evidence."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not any(isinstance(one, dict | list) and one for one in inner):
        return json.dumps(value)
    deeper = indent + " "
    if isinstance(value, list):
        return "[" + f",\n{deeper}".join(short_json(one, deeper) for one in value) + "]"
    members = ", ".join(
        f"\n{deeper}" * bool(one and isinstance(one, dict | list)) + f'"{key}": {short_json(one, deeper + " ")}'
        for key, one in value.items()
    )
    return "{" + members.replace(", \n", ",\n") + "}"


def transcript(title, code, text, document=None):
    parts = [f"$ {title}\n{text}[exit code {code}]\n", short_json(json.loads(document)) + "\n" if document else ""]
    return "\n".join(filter(None, parts))


def answer(*words):
    """The text, the exit code and the JSON."""
    code, text = printed(*words)
    document = None if code == 2 else printed(*words, "--format", "json")[1]
    return transcript(shlex.join(["cudawhy", *words]), code, text, document)


def make_portable(saved, folder):
    """Takes this computer out of a snapshot that `check` or `preflight` saved of a stand-in machine in `folder`."""
    text = Path(saved).read_text().replace(str(folder), "/srv")
    text = re.sub(r"cpython-3\d+-\w+", "cpython-311-x86_64", re.sub(r"python3\.\d+", "python3.11", text))
    snapshot = json.loads(text)
    machine = snapshot["machine"]
    machine["taken"] = "2026-03-01T14:00:00Z"
    machine["host"] |= {"name": "node-3", "processor": "x86_64"}
    machine["python"] |= {"version": "3.11.7", "managed": False}
    Path(saved).write_text(json.dumps(snapshot))

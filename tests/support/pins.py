"""Projects' files, and which torch cudawhy says that they install."""

import re
from pathlib import Path
from textwrap import dedent

from cudawhy import compat
from cudawhy.collect.project.formats import read_pins
from cudawhy.collect.project.resolving import installs
from cudawhy.tables.builds import builds, plain_default
from cudawhy.tables.rows import dotted
from tests.support.wheels import WHL

LATEST = max(build.torch for build in builds())
NEWEST = f"{dotted(LATEST)}+{plain_default(LATEST, 'linux')}"


def write(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return str(path)


def answers(path, text, system="linux", python=()):
    return installs(read_pins(write(path, text)), system, python)


def answer(path, text, system="linux", python=()):
    (install,) = answers(path, text, system, python)
    return install


def values(install, topic):
    return [setting.value for setting in install.settings if setting.topic is topic]


def lines(install):
    return [origin.line for origin in install.origins]


UV_EXTRAS = f"""
[project]
name = "demo"
version = "1"
requires-python = ">=3.9"
dependencies = []

[project.optional-dependencies]
cpu = ["torch==2.6.0"]
gpu = [
    "torch>=2.4,<2.7",  # "a comment"
    'torchvision',
]
docs = ["sphinx"]

[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]

[tool.uv.sources]
torch = [
    {{ index = "plain", extra = "cpu" }},
    {{ index = "cuda", extra = "gpu", marker = "sys_platform == 'linux'" }},
]

[[tool.uv.index]]
name = "plain"
url = "{WHL}/cpu"
explicit = true

[[tool.uv.index]]
name = "cuda"
url = "{WHL}/cu118"
explicit = true
"""
POETRY = f"""
[tool.poetry.dependencies]
python = "~3.10"
torch = [
    {{ version = "^2.0", source = "cuda", platform = "linux" }},
    {{ version = "2.2.*", markers = "sys_platform != 'linux'" }},
]
torchvision = "*"

[[tool.poetry.source]]
name = "cuda"
url = "{WHL}/cu121"
priority = "explicit"
"""
EXPORTED = """
name: demo
channels:
  - pytorch
  - nvidia
  - defaults
dependencies:
  - cuda-cudart=11.8.89=0
  - cuda-nvcc=11.8.89=0
  - gxx_linux-64=11.2.0=hc2dff05_0
  - pip=23.3=py310h06a4308_0
  - python=3.10.13=h955ad1f_0
  - pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0
  - pytorch-cuda=11.8=h7e8668a_5
  - torchvision=0.16.0=py310_cu118
  - pip:
      - numpy==1.26.0
variables:
  TORCH_CUDA_ARCH_LIST: 8.6
"""
STAGES = f"""
# syntax=docker/dockerfile:1
ARG CUDA=11.8.0
FROM --platform=linux/amd64 nvidia/cuda:${{CUDA}}-devel-ubuntu22.04 AS base
ARG CUDA
ARG TORCH=2.1.2
ENV TORCH_CUDA_ARCH_LIST="7.5;8.6+PTX" SHORT=${{CUDA%.*}}
RUN apt-get install -y g++-11 cuda-compat-11-8 && \\
    # torch comes first
    python3.10 -m pip install --no-cache-dir \\

        "torch==$TORCH" torchvision \\
        --index-url {WHL}/cu${{SHORT//./}} > /dev/null 2>&1

FROM python:3.8 AS docs
RUN pip install torch==1.13.1

from base
RUN pip install 'torch>=2' numpy
"""


def project(*dependencies, rest=""):
    return f"[project]\nname = 'demo'\nversion = '1'\ndependencies = {list(dependencies)}\n{rest}"


def environment(channels, *dependencies):
    return f"channels: [{channels}]\ndependencies:\n" + "".join(f"- {item}\n" for item in dependencies)


IMAGE = "FROM pytorch/pytorch:2.1.0-cuda11.8-cudnn8-runtime\n"


UV_INDEX = f"[[tool.uv.index]]\nname = 'torch'\nurl = '{WHL}/cu118'\n"


def follow(steps):
    """Does what the steps say, in their order, as a person with an editor would."""
    for step in steps:
        if found := re.match(r"In (.+?), (?:line (\d+), )?(replace|delete|add|use) (.*)", step.text):
            path, rows = Path(found[1]), Path(found[1]).read_text().splitlines()
            verb, rest = found[3], found[4]
        else:
            continue
        if verb == "add":
            after = re.search(r"after line (\d+)", rest)
            place = int(after[1]) if after else 0 if "top" in rest else len(rows)
            indent = re.search(r"indented by (\d+)", rest)
            rows[place:place] = [" " * int(indent[1] if indent else 0) + line for line in step.command.split("\n")]
        elif verb == "use":
            rows = [re.sub(r"python3\.\d+", "python", row) for row in rows]
        elif found[2]:
            old, row = rest.split("`")[1], int(found[2]) - 1
            assert old in rows[row]
            rows[row] = rows[row].replace(old, step.command or "", 1)
        else:
            spans = [range(int(a), int(b or a) + 1) for a, b in re.findall(r"(\d+)(?: to (\d+))?", rest)]
            rows = [row for number, row in enumerate(rows, 1) if not any(number in span for span in spans)]
        path.write_text("\n".join(rows) + "\n")


def commands(**flags):
    result = compat(**flags)
    return [step.command for step in (result.findings[0].fix if result.findings else result.steps) if step.command]

"""Which torch a pyproject.toml, an environment.yml or a Dockerfile installs."""

import pytest

from cudawhy.model.facts import Topic
from tests.support.pins import (
    EXPORTED,
    IMAGE,
    NEWEST,
    POETRY,
    STAGES,
    UV_EXTRAS,
    answer,
    answers,
    environment,
    lines,
    project,
    values,
    write,
)
from tests.support.wheels import WHL


def summary(found):
    return [(install.label, install.torch, lines(install)) for install in found]


def test_conflicting_extras(tmp_path):
    file = tmp_path / "pyproject.toml"
    found = answers(file, UV_EXTRAS)
    assert summary(found) == [("extra cpu", "2.6.0+cpu", [8, 26]), ("extra gpu", "2.6.0+cu118", [10, 31])]
    assert values(found[1], Topic.PLATFORM) == ["uv"]
    assert summary(answers(file, UV_EXTRAS, "windows"))[1] == ("extra gpu", "2.6.0+cpu", [10])


def test_extras_and_groups_include_each_other(tmp_path):
    rest = """
        [project.optional-dependencies]
        all = ["demo[old, all]"]
        old = ["torch<2.2"]
        [dependency-groups]
        base = ["torchaudio==2.6.0"]
        test = [{ include-group = "base" }, "torch>2"]
    """
    found = answers(tmp_path / "pyproject.toml", project(rest=rest))
    assert summary(found) == [("extra all", "2.1.2+cu121", [8]), ("group base", "2.6.0+cu124", [10])]


def test_standard_tables_name_no_index(tmp_path):
    install = answer(tmp_path / "pyproject.toml", project("torch==2.0.1+cu118", rest="requires-python = '==3.10.*'"))
    assert (install.torch, install.conflict, values(install, Topic.PYTHON)) == ("2.0.1+cu118", "", ["3.10"])
    assert f"--extra-index-url {WHL}/cu118" in install.notes[0]


def test_dependencies_from_a_file(tmp_path):
    write(tmp_path / "wanted.txt", "torch==2.3.0")
    text = "[project]\ndynamic = ['dependencies']\n[tool.setuptools.dynamic]\ndependencies.file = 'wanted.txt'"
    assert answer(tmp_path / "pyproject.toml", text).torch == "2.3.0+cu121"


def test_poetry(tmp_path):
    file = tmp_path / "pyproject.toml"
    assert summary(answers(file, POETRY)) == [("", "2.5.1+cu121", [4, 11])]
    assert summary(answers(file, POETRY, "windows")) == [("", "2.2.2+cpu", [5])]
    assert values(answer(file, POETRY), Topic.PYTHON) == ["3.10"]


@pytest.mark.parametrize(
    ("wanted", "priority", "torch"),
    [
        ("^1.12", "explicit", "1.13.1+cu117"),
        (">= 2.0, < 2.3 || 1.9.0", "explicit", "2.2.2+cu121"),
        ("~2.1", "supplemental", "2.1.2+cu121"),
        ("2.1.0+cu118", "supplemental", "2.1.0+cu118"),
        ("*", "primary", "2.7.1+cu118"),
    ],
)
def test_poetry_ranges_and_priorities(tmp_path, wanted, priority, torch):
    source = f"[[tool.poetry.source]]\nname = 'x'\nurl = '{WHL}/cu118'\npriority = '{priority}'"
    assert answer(tmp_path / "a.toml", f"[tool.poetry.dependencies]\ntorch = '{wanted}'\n{source}").torch == torch


def test_exported_environment(tmp_path):
    install = answer(tmp_path / "env.yaml", EXPORTED)
    assert (install.channel, lines(install), install.exact) == ("pytorch", [12], True)
    assert {setting.topic.name: (setting.value, setting.origin.line) for setting in install.settings} == {
        "TORCH": ("2.1.0+cu118", 12),
        "PYTHON": ("3.10", 11),
        "PACKAGE": ("torchvision 0.16.0", 14),
        "EXTENSION_ARCHS": ("8.6", 18),
        "TOOLKIT": ("11.8", 8),
        "COMPILER": ("gcc-11", 9),
        "PLATFORM": ("conda torch", 12),
    }


@pytest.mark.parametrize(
    ("text", "torch", "channel"),
    [
        (environment("pytorch", "pytorch=1.12", "cudatoolkit=11.3"), "1.12.1+cu113", "pytorch"),
        (environment("pytorch", "pytorch==1.12.1", "cudatoolkit=11.0"), "1.12.1+cpu", "pytorch"),
        (environment("pytorch", "pytorch 2.0.1", "cudatoolkit=11.8"), "2.0.1+cpu", "pytorch"),
        (environment("pytorch, nvidia", "pytorch >=2, <2.3", "pytorch-cuda=11.8"), "2.2.2+cu118", "pytorch"),
        (environment("pytorch", "pytorch", "cpuonly"), "2.5.1+cpu", "pytorch"),
        (environment("nvidia", "pytorch::pytorch=2.4.*=*cuda12.4*"), "2.4.1+cu124", "pytorch"),
        (environment("conda-forge", "pytorch=2.5.1=cuda126_py312h0_301"), "2.5.1+cu126", "conda-forge"),
        (environment("conda-forge", "pytorch-gpu=2.5.1", "cuda-version=11.8"), "2.5.1+cu118", "conda-forge"),
        (environment("conda-forge", "pytorch[version='2.5.1', build='cpu*']"), "2.5.1+cpu", "conda-forge"),
        (environment("defaults, pytorch", "pytorch=1.12.1"), "pytorch=1.12.1", ""),
        (environment("pytorch-nightly", "pytorch"), "pytorch", ""),
        (environment("defaults", "python=3.8", "pip: [torch]"), "2.4.1+cu121", ""),
        (environment("pytorch", "pytorch=1.12.1", "pip: [torch==2.0.1]"), "2.0.1+cu117", ""),
        (
            environment("pytorch", "pytorch=1.12.1", "cudatoolkit=11.3", "pip: [torch==1.12.1]"),
            "1.12.1+cu113",
            "pytorch",
        ),
    ],
)
def test_environments(tmp_path, text, torch, channel):
    install = answer(tmp_path / "environment.yml", text)
    assert (install.torch, install.channel, install.conflict) == (torch, channel, "")


def test_conda_list_under_pips_name(tmp_path):
    file = tmp_path / "requirements.txt"
    assert answer(file, "python=3.8.5=h0_1\npytorch=1.7.1=py3.8_cuda11.0.221_cudnn8.0.5_0").torch == "1.7.1+cu110"
    assert answer(file, "python=3.8.5=h0_1\ntorch=1.9.0+cu111=pypi_0").torch == "1.9.0+cu111"


def test_stages_arguments_and_continuations(tmp_path):
    install = answer(tmp_path / "Dockerfile.gpu", STAGES, "windows", (3, 13))
    assert (install.system, lines(install)) == ("linux", [11, 12])
    assert {setting.topic.name: setting.value for setting in install.settings if setting.value != "torchvision"} == {
        "TORCH": "2.1.2+cu118",
        "PYTHON": "3.10",
        "PACKAGE": "cuda-compat",
        "EXTENSION_ARCHS": "7.5;8.6+PTX",
        "TOOLKIT": "11.8",
        "CUDA": "11.8",
        "COMPILER": "gcc-11",
        "PLATFORM": "container",
    }


@pytest.mark.parametrize(
    ("text", "torch"),
    [
        (IMAGE, "2.1.0+cu118"),
        ("FROM pytorch/pytorch:1.4-cuda10.1-cudnn7-devel", "1.4.0+cu101"),
        ("FROM pytorch/pytorch", "pytorch/pytorch:latest"),
        ("FROM nvcr.io/nvidia/pytorch:25.01-py3\nRUN pip install 'torch>=2'", "nvcr.io/nvidia/pytorch:25.01-py3"),
        ("FROM nvcr.io/nvidia/pytorch:25.01-py3\nRUN pip install torch==2.6.0", "2.6.0+cu124"),
        (IMAGE + "RUN pip install torch==2.1.0 torchvision", "2.1.0+cu118"),
        (IMAGE + "RUN pip install -qU torch", NEWEST),
        (IMAGE + "RUN pip install --force-reinstall torch==2.1.0", "2.1.0+cu121"),
        (IMAGE + "RUN pip install torchvision==0.21.0", "2.6.0+cu124"),
        (IMAGE + "RUN pip install --no-deps torchvision==0.21.0", "2.1.0+cu118"),
        (IMAGE + "RUN pip uninstall -y torch", ""),
        (IMAGE + "RUN echo pip install torch==2.6.0 # && pip install torch==2.6.0", "2.1.0+cu118"),
        ("FROM python:3.8-slim\nRUN pip install torch>=2.5", "2.4.1+cu121"),
        ("FROM a\nRUN pip install torch==2.1.0\nRUN pip install torchvision", NEWEST),
        (f"FROM a\nENV PIP_INDEX_URL {WHL}/cu118\nRUN pip install torch", "2.7.1+cu118"),
        (f"FROM a\nRUN pip config set global.index-url {WHL}/cu118\nRUN pip install torch", "2.7.1+cu118"),
        (f"FROM a\nRUN uv pip install --system torch --extra-index-url {WHL}/cu118", "2.7.1+cu118"),
        ("FROM a\nRUN uv pip install torch==2.6.0 --torch-backend=cu126", "2.6.0+cu126"),
        ('FROM a\nRUN ["pip", "install", "torch==2.6.0"]', "2.6.0+cu124"),
        ('FROM a\nRUN bash -lc "source x; conda run -n e pip install torch==2.6.0"', "2.6.0+cu124"),
        ("FROM a\nRUN <<EOF\nset -e\nV=2.6.0\npip install \\\n torch==$V\nEOF\nCMD x", "2.6.0+cu124"),
        ("FROM a\nRUN cat <<EOF > notes\npip install torch\nEOF", ""),
        ("# escape=`\nFROM a\nRUN pip install `\n torch==2.6.0", "2.6.0+cu124"),
        ("FROM a\nARG V\nRUN pip install torch==${V}", "torch==${V}"),
        ("FROM a\nRUN conda install -y pytorch=1.12.1 cudatoolkit=11.3 -c pytorch", "1.12.1+cu113"),
        ("FROM a AS b\nRUN pip install torch==2.6.0\nFROM c\nCOPY --from=b /opt/venv /opt/venv", "2.6.0+cu124"),
        ("FROM a AS b\nRUN pip install torch==2.6.0\nFROM c\nCOPY --from=b /model.onnx /", ""),
    ],
)
def test_dockerfiles(tmp_path, text, torch):
    install = answer(tmp_path / "Containerfile", text)
    assert (install.torch, install.conflict) == (torch, "")


@pytest.mark.parametrize(
    ("commands", "torch"),
    [
        ("COPY deps/gpu.txt /tmp/r.txt\nRUN pip install -r /tmp/r.txt", "2.3.0+cu121"),
        (f"COPY . /app\nRUN pip install -r /app/deps/gpu.txt -i {WHL}/cu118", "2.3.0+cu118"),
        ("RUN conda env create -f env.yml", "2.1.0+cu118"),
        ("RUN uv sync --extra gpu", "2.6.0+cu118"),
        ("RUN pip install -r absent.txt", ""),
    ],
)
def test_files_that_a_dockerfile_installs(tmp_path, commands, torch):
    for name, text in {"deps/gpu.txt": "torch==2.3.0", "env.yml": EXPORTED, "pyproject.toml": UV_EXTRAS}.items():
        write(tmp_path / name, text)
    install = answer(tmp_path / "docker/Dockerfile", f"FROM a\n{commands}")
    assert (install.torch, bool(install.notes)) == (torch, not torch)


@pytest.mark.parametrize("text", [UV_EXTRAS, POETRY, EXPORTED, STAGES])
def test_content_tells_the_format_of_any_name(tmp_path, text):
    assert "+cu1" in answers(tmp_path / "pasted.txt", text)[-1].torch

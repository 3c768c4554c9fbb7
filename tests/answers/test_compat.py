"""`compat` with flags, and with each kind of pins file."""

from pathlib import Path

import pytest

from tests.support.answers import answer

FLAGS = {
    "nothing": "",
    "card": "--gpu RTX5090",
    "two-cards": "--gpu GTX1080 --gpu H100",
    "no-build-for-both": "--gpu K80 --gpu B200",
    "unknown-card": "--gpu RTX3099",
    "torch": "--torch 2.1.2+cu118",
    "driver": "--driver 470.82",
    "works": "--gpu A100 --torch 2.8.0+cu128 --driver 570.86.10 --python 3.12 --cuda 12.8 --compiler gcc-12",
    "card-too-new": "--gpu RTX5090 --torch 2.4.1+cu121",
    "card-too-old": "--gpu GTX1080 --torch 2.8.0+cu128",
    "card-too-old-for-driver": "--gpu K80 --driver 535.104.05",
    "card-too-old-for-any": "--gpu GTX580",
    "driver-too-old": "--gpu T4 --torch 2.8.0+cu128 --driver 470.82",
    "driver-too-old-for-card": "--gpu RTX5090 --driver 550.54",
    "forward-compatible": "--gpu A100 --torch 2.8.0+cu128 --driver 470.82 --cuda-compat",
    "cpu-build": "--gpu T4 --torch 2.8.0+cpu",
    "no-wheel-for-python": "--gpu T4 --torch 1.13.1 --python 3.12",
    "toolkit": "--gpu T4 --torch 2.8.0+cu128 --cuda 11.8",
    "compiler": "--gpu T4 --cuda 11.8 --compiler gcc-13",
    "all-at-once": "--gpu RTX5090 --torch 1.13.1+cu117 --driver 470.82 --python 3.8 --cuda 11.7 --compiler gcc-13",
    "windows": "--gpu RTX4060 --torch 2.8.0 --os windows",
    "windows-compiler": "--gpu RTX4060 --cuda 11.3 --compiler msvc-2022",
    "conda": "--gpu RTX5090 --torch 2.4.1+cu121 --installer conda",
    "uv": "--gpu RTX5090 --torch 2.4.1+cu121 --installer uv",
    "notebook": "--gpu RTX5090 --torch 2.4.1+cu121 --shell notebook",
}
CU121 = "https://download.pytorch.org/whl/cu121"
FILES = {
    "requirements": ("requirements.txt", f"--extra-index-url {CU121}\nnumpy\ntorch==2.1.2\ntorchvision==0.16.2\n"),
    "requirements-range": ("requirements.txt", "torch>=2.0,<2.6\n"),
    "requirements-clash": ("requirements.txt", "torch==2.1.2\ntorchvision==0.15.2\n"),
    "requirements-no-torch": ("requirements.txt", "numpy\n"),
    "pyproject-uv": (
        "pyproject.toml",
        '[project]\nname = "demo"\nrequires-python = ">=3.11"\ndependencies = ["torch==2.4.1"]\n'
        f'[tool.uv.sources]\ntorch = {{ index = "gpu" }}\n[[tool.uv.index]]\nname = "gpu"\nurl = "{CU121}"\n',
    ),
    "pyproject-poetry": ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.11"\ntorch = "2.4.1"\n'),
    "uv-lock": (
        "uv.lock",
        'version = 1\nrequires-python = ">=3.11"\n\n[[package]]\nname = "torch"\nversion = "2.4.1+cu121"\n'
        f'source = {{ registry = "{CU121}" }}\n',
    ),
    "conda": (
        "environment.yml",
        "channels: [pytorch, nvidia]\ndependencies:\n  - python=3.10\n  - pytorch=2.1.2\n  - pytorch-cuda=11.8\n",
    ),
    "dockerfile-image": ("Dockerfile", "FROM pytorch/pytorch:2.1.0-cuda12.1-cudnn8-runtime\n"),
    "dockerfile-build": (
        "Dockerfile",
        'FROM nvidia/cuda:11.8.0-devel-ubuntu22.04\nENV TORCH_CUDA_ARCH_LIST="7.5;8.6"\n'
        "RUN pip install torch==2.1.2 --index-url https://download.pytorch.org/whl/cu118\n",
    ),
}


@pytest.mark.parametrize("name", FLAGS)
def test_flags(name, snapshot):
    words = FLAGS[name].split()
    on_linux = [] if "windows" in name else ["--os", "linux"]
    assert answer("compat", *words, *on_linux) == snapshot


@pytest.mark.parametrize("name", FILES)
def test_file(name, snapshot):
    file, text = FILES[name]
    Path(file).write_text(text)
    answers = (answer("compat", file, "--gpu", card, "--os", "linux") for card in ("T4", "RTX5090"))
    assert "\n\n".join(answers) == snapshot

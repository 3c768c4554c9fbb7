import re

import pytest

import cudawhy
from tests.support.samples import NO_IMAGE, advice, best, causes, verdict

CPU_BUILD = "AssertionError: Torch not compiled with CUDA enabled\n"


@pytest.mark.parametrize(
    ("gpu", "torch", "expected"),
    [
        ("RTX 5090", "2.5.1+cu124", "gpu-too-new certain"),
        ("RTX 3090", "1.10.0+cu102", "gpu-too-new certain"),
        ("GTX 1080 Ti", "2.8.0+cu128", "gpu-too-old certain"),
        ("k80", "2.1.0+cu121", "gpu-too-old certain"),
        ("RTX 4090", "2.1.2+cu121", "extension-arch-mismatch likely"),
        ("RTX 5090", "2.6.0a0+ecf3bae40a.nv25.01", "gpu-too-new likely"),
    ],
)
def test_too_old_too_new_or_the_extension(gpu, torch, expected):
    assert verdict(NO_IMAGE, gpu=gpu, torch=torch) == expected


def test_an_extension_built_for_another_card_is_rebuilt_and_torch_is_cleared():
    finding = best(
        "Tesla K80, torch 0.4.1, Driver Version: 460.32.03 CUDA Version: 11.2\n"
        "nvcc -c -o crop.cu.o crop.cu -x cu -arch=sm_60\n" + NO_IMAGE
    )
    assert (finding.cause, finding.confidence) == ("extension-arch-mismatch", "certain")
    assert "-arch=sm_37" in advice(finding)
    assert "not at fault" in advice(finding)
    assert "pip install" not in advice(finding)


def test_ptx_in_an_extension_serves_a_newer_card():
    assert verdict("nvcc -c op.cu -arch=sm_60\n" + NO_IMAGE, gpu="T4") != "extension-arch-mismatch certain"


def test_no_reinstall_helps_a_fermi_card():
    (finding,) = cudawhy.explain("my laptop: GT 630M, torch 1.13\n" + CPU_BUILD).findings
    assert (finding.cause, finding.confidence) == ("gpu-too-old", "certain")
    assert "no reinstall will help" in finding.summary
    assert "Colab" in advice(finding)
    assert "pip install" not in advice(finding)


@pytest.mark.parametrize(
    ("flags", "command"),
    [
        ({"gpu": "GTX 1060", "torch": "2.8.0+cpu"}, r"torch==2\.8\.0 torchvision==0\.23\.0 .*/cu126"),
        ({"gpu": "RTX 5070", "torch": "2.7.1+cpu"}, r"torch==2\.7\.1 .*/cu128"),
        ({"gpu": "K80", "driver": "470.82"}, r"torch==2\.7\.1 .*/cu118"),
        ({}, r"install torch==.*/cu12[89]"),
    ],
)
def test_the_install_command_fits_the_card_and_keeps_the_version(flags, command):
    assert re.search(command, advice(best(CPU_BUILD, **flags)))


def test_a_driver_that_serves_no_build_for_the_card_is_updated_first():
    assert best(CPU_BUILD, gpu="RTX 5090", driver="470.82").fix[0].text.startswith("Update the NVIDIA driver")


def test_an_old_driver_is_blamed_only_if_the_card_can_have_a_newer_one():
    log = "RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."
    assert verdict(log, gpu="T4", torch="2.1.0+cu121") == "driver-too-old certain"
    assert re.search(r"torch==2\.1\.0 .*/cu118", advice(best(log, gpu="T4", torch="2.1.0+cu121")))
    assert causes(log, gpu="K80", torch="2.1.0+cu121") == ["gpu-too-old"]


def test_a_warning_about_a_later_minor_version_is_needless():
    diagnosis = cudawhy.explain(
        "Found GPU0 NVIDIA GB10 which is of cuda capability 12.1.\n"
        "Minimum and Maximum cuda capability supported by this version of PyTorch is\n(7.5) - (12.0)\n"
    )
    assert diagnosis.findings == ()
    assert "earlier minor version" in diagnosis.notes[0]


def test_unknown_cards_and_releases_are_said_to_be_unknown():
    diagnosis = cudawhy.explain(NO_IMAGE, gpu="RTX 9990", torch="2.99.0")
    assert diagnosis.findings[0].confidence == "possible"
    assert "not in cudawhy's table" in diagnosis.notes[0]
    assert "newer than cudawhy's table" in diagnosis.notes[1]


def test_a_warning_is_the_lead_when_the_traceback_after_it_is_cut_off():
    log = (
        'setup.py:9: UserWarning: nvcc was not found.\nTraceback (most recent call last):\n  File "setup.py", line '
        "40, in <module>\n"
    )
    assert verdict(log) == "toolkit-missing likely"


NO_WHEEL = "ERROR: Could not find a version that satisfies the requirement {} (from versions: {})\n"


@pytest.mark.parametrize(
    ("log", "says", "step"),
    [
        (NO_WHEEL.format("torch==2.4.1+cu124", "2.4.0, 2.4.1"), "only on PyTorch's own index", "whl/cu124"),
        (NO_WHEEL.format("torchvision==0.19.1+cu124", "0.19.1"), "only on PyTorch's own index", "torch==2.4.1"),
        (NO_WHEEL.format("torch==2.4.1+cu128", "2.7.0+cu128"), "never published", "torch==2.4.1"),
        (NO_WHEEL.format("torch==1.13.1", "2.5.0, 2.5.1"), "no wheel of torch 1.13.1", "-m venv"),
        (NO_WHEEL.format("xformers==0.0.16", "0.0.27, 0.0.28"), "no wheel of xformers", "xformers==0.0.28"),
        (NO_WHEEL.format("triton", "none"), "no wheel of triton", "get_platform"),
    ],
)
def test_why_there_is_no_wheel(log, says, step):
    finding = best(log)
    assert finding.cause == "no-matching-wheel" and says in finding.summary and step in advice(finding)

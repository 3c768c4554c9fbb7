import pytest

from cudawhy.collect.logs.collector import Collector
from cudawhy.collect.logs.documents import Document
from cudawhy.engine.setup import Setup
from cudawhy.model.facts import Setting, Topic


def setup_of(text):
    collector = Collector()
    collector.add(Document("log", [text.encode()]))
    return Setup(fact for fact in collector.facts if isinstance(fact, Setting))


REPORTS = {
    "collect_env": (
        "PyTorch version: 2.1.0\nCUDA used to build PyTorch: 11.8\nGPU 0: NVIDIA A10G\nNvidia driver version: 535.54.03"
    ),
    "vllm": "PyTorch version              : 2.1.0+cu118\nGPU 0: NVIDIA A10G\nNvidia driver version        : 535.54.03",
    "detectron2": "PyTorch    2.1.0+cu118 @/x/torch\nGPU 0,1    NVIDIA A10G (arch=8.6)\nDriver version   535.54.03",
    "mmcv": "GPU 0,1: NVIDIA A10G\nPyTorch: 2.1.0\n  - CUDA Runtime 11.8\ndriver 535.54.03",
    "pip list and -L": "torch      2.1.0+cu118\nGPU 0: NVIDIA A10G (UUID: GPU-12)\nDriver Version: 535.54.03",
    "conda list and -q": (
        "pytorch  2.1.0  py3.10_cuda11.8_cudnn8.7.0_0\nProduct Name   : NVIDIA A10G\nDriver Version   : 535.54.03"
    ),
    "freeze and XML": (
        "torch==2.1.0+cu118\n<driver_version>535.54.03</driver_version>\n<product_name>NVIDIA A10G</product_name>"
    ),
    "table": (
        "torch-2.1.0+cu118\nDriver Version: 535.54.03\n|  0  NVIDIA A10G  On | 00000000:00:1E.0 Off |  0 |\n| 0MiB "
        "/ 23028MiB |"
    ),
    "prose": "I run pytorch 2.1.0 built with CUDA 11.8 on an A10G, driver 535.54.03.",
}


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("tool", REPORTS)
def test_every_tool_gives_the_same_facts(tool, flatten):
    setup = setup_of(" ".join(REPORTS[tool].split()) if flatten else REPORTS[tool])
    assert (setup.torch, setup.torch_cuda, setup.capabilities, setup.driver) == (
        (2, 1, 0),
        (11, 8),
        [(8, 6)],
        (535, 54, 3),
    )


def test_nvidia_smis_cuda_version_is_no_toolkit_and_no_build():
    setup = setup_of("| NVIDIA-SMI 550.54.14   Driver Version: 550.54.14   CUDA Version: 12.4 |")
    assert (setup.driver_cuda, setup.torch_cuda, setup.all(Topic.TOOLKIT)) == ((12, 4), (), [])


@pytest.mark.parametrize(
    "text", ["/data/A100/run_T4.log", "pytorch-lightning 2.1.0", "needs torch>=2.1", "use a card such as A100"]
)
def test_words_that_are_no_facts(text):
    setup = setup_of(text)
    assert (setup.cards, setup.torch) == ([], ())


def test_nvcc_flags():
    setup = setup_of("nvcc -gencode=arch=compute_70,code=sm_70 -gencode arch=compute_86,code=compute_86 a.cu")
    assert setup.architectures(Topic.EXTENSION_ARCHS) == ([(7, 0)], [(8, 6)])

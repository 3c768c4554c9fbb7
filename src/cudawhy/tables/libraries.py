"""Tells torch's and CUDA's libraries and symbols from any others, by their names."""

import re

from cudawhy.tables.paths import file_name

# These judge every file of an environment, and so are stricter than the patterns that read a log.
TORCH_OWN_FILE = re.compile(
    r"(?i)(?:lib)?(?:torch(?:_(?:cpu|python|global_deps|nvshmem|cuda(?:_cu|_cpp|_linalg)?))?|c10(?:_cuda)?"
    r"|caffe2(?:_gpu)?)\.(?:so(?:\.\d+)*|dll)"
)
NVIDIA_FILE = re.compile(
    r"(?i)(?:lib)?(?:cudart|cublas(?:Lt)?|cudnn[a-z_]*|cufftw?|curand|cusolver(?:Mg)?|cusparse(?:Lt)?|cupti|cufile"
    r"|cutensor(?:Mg)?|nccl|nvrtc(?:-builtins)?|nvJitLink|nvshmem_host|nvToolsExt|nvjpeg|npp[a-z]*)"
    r"(?:_?64_\w+|_\d\w*|[-.][0-9a-f]{8})?\.(?:so(?:\.\d+)*|dll)"
)
# What is declared inside torch's namespaces, as gcc mangles it. A function that merely takes a Tensor is not.
TORCH_OWN_SYMBOL = re.compile(
    r"_Z(?:T[VISHW]|GVZ?|Z)?N[KRO]*(?:2at|3c10|5torch|6caffe2|4c10d|8pybind116detail11type_casterIN(?:2at|3c10))"
    r"|TH(?:P|C|Float|Double|Long|Int)[A-Za-z]|(?:aoti_)?torch_"
)
# The file that holds most of torch's own kernels, from the newest layout to the oldest.
TORCH_KERNEL_FILES = ("torch_cuda_cu", "torch_cuda", "torch", "caffe2_gpu")
# These load their binaries where they can, and run without them (`torchao`).
OPTIONAL_KERNELS = frozenset({"torchao"})


def stem_of(path: str) -> str:
    """libcublas.so.12 and cublas64_12.dll are both cublas."""
    return re.sub(r"^lib|(?:64_\w+)?\.(?:so|dll|pyd).*", "", file_name(path))


def is_torch_or_nvidia(name: str) -> bool:
    return bool(TORCH_OWN_FILE.fullmatch(name) or NVIDIA_FILE.fullmatch(name))

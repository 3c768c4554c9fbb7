"""A card, a build and a driver that do not go together."""

from cudawhy.knowledge.messages.entry import Message, Role
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.steps import ChangeCode, Install, UpdateDriver

MESSAGES = (
    Message(
        "card-not-in-build",
        Role.FAULT,
        [Cause.GPU_TOO_NEW, Cause.GPU_TOO_OLD],
        "this torch build has no code for the card",
        [
            r"is not compatible with the current pytorch installation",
            r"which is of compute capability \(cc\)",
            r"minimum and maximum cuda capability supported by this version"
            r"( of pytorch is \((?P<oldest>[\d.]+)\) - \((?P<newest>[\d.]+)\))?",
            r"current pytorch install supports cuda capabilities",
        ],
        "torch-source torch-new",
        disabling=True,
    ),
    Message(
        "card-below-build",
        Role.FAULT,
        [Cause.GPU_TOO_OLD],
        "the card is older than anything this build supports",
        [
            r"pytorch no longer supports this gpu because it is too old",
            r"minimum cuda capability (that we support|supported by this library) is",
        ],
        "torch-source",
        disabling=True,
    ),
    Message(
        "card-above-build",
        Role.FAULT,
        [Cause.GPU_TOO_NEW],
        "the card needs a newer CUDA than this torch was built with",
        [r"which requires cuda_version >= \d+"],
        "torch-source torch-old",
        disabling=True,
    ),
    Message(
        "card-below-driver",
        Role.FAULT,
        [Cause.GPU_TOO_OLD],
        "the installed driver has dropped this card",
        [r"supported through the nvidia (?P<branch>\d+)\.xx legacy drivers", r"ignoring the legacy gpu"],
        "closed-modules",
        detail="the installed driver has dropped this card, whose last driver is {branch}",
        fix=[
            UpdateDriver(
                "Install the legacy driver branch that the message names, then a torch build old enough "
                "for that driver.",
                root=True,
            )
        ],
        disabling=True,
    ),
    Message(
        "card-above-driver",
        Role.FAULT,
        [Cause.DRIVER_TOO_OLD, Cause.GPU_TOO_OLD],
        "the installed driver does not know this card",
        [r"installed in this system is not supported by the"],
        "closed-modules open-modules",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "wrong-module-kind",
        Role.FAULT,
        [Cause.DRIVER_MISSING],
        "this card needs the other kind of kernel module, open or proprietary",
        [r"use of the nvidia open kernel modules", r"installed in this system is not supported by open"],
        "closed-modules open-modules",
        confidence=Confidence.LIKELY,
        fix=[
            UpdateDriver(
                "Blackwell and later need the open modules (packages ending in -open); "
                "Volta and earlier need the proprietary ones. Install the right kind, and reboot.",
                root=True,
            )
        ],
    ),
    Message(
        "library-architecture",
        Role.SYMPTOM,
        [Cause.GPU_TOO_OLD, Cause.GPU_TOO_NEW],
        "cuDNN or cuBLAS does not support this card",
        [r"an absent device architectural feature is required"],
        "torch-old cudnn9-h cudnn8-h cublas-h cusparse-h",
        codes=[
            "CUDNN_STATUS_ARCH_MISMATCH",
            "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH",
            "CUBLAS_STATUS_ARCH_MISMATCH",
            "CUSPARSE_STATUS_ARCH_MISMATCH",
        ],
        confidence=Confidence.LIKELY,
    ),
    Message(
        "no-kernel-image",
        Role.FAULT,
        [Cause.EXTENSION_ARCH_MISMATCH, Cause.GPU_TOO_NEW, Cause.GPU_TOO_OLD],
        "some binary has no code for this card",
        [r"no kernel image is available", r"invalid device function", r"error: named symbol not found"],
        "cudart-13.5 cuda-h-13.5",
        codes=[
            "cudaErrorNoKernelImageForDevice",
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
            "cudaErrorInvalidDeviceFunction",
            "cudaErrorSymbolNotFound",
        ],
        disabling=True,
    ),
    Message(
        "compiler-lacks-architecture",
        Role.FAULT,
        [Cause.GPU_TOO_NEW, Cause.GPU_TOO_OLD],
        "the CUDA compiler does not know this card's architecture",
        [
            r"unsupported gpu architecture '(?:compute|sm)_(?=(?P<arch>\d+))",
            r"value '(?:compute|sm)_(?P<arch>\d+)[af]?' is not defined for option",
            r"unknown cuda arch \((?P<arch>[\d.]+)[af]?(?:\+ptx)?\) or gpu not supported",
            r"invalid value for --gpu-architecture",
            r"'sm_(?P<arch>\d+)[af]?' is not a recognized processor",
            r"unsupported \.target 'sm_(?=(?P<arch>\d+))",
        ],
        "nvcc-strings nvrtc-strings torch-source triton",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "xformers-no-kernel",
        Role.FAULT,
        [Cause.EXTENSION_ABI_MISMATCH, Cause.FEATURE_NEEDS_NEWER_GPU, Cause.EXTENSION_ARCH_MISMATCH],
        "xFormers has no attention kernel for these inputs",
        [r"memory_efficient_attention` does not support inputs", r"no operator found for `memory_efficient_attention"],
        "xformers",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "xformers-card-new",
        Role.CLUE,
        [],
        "",
        [r"but your gpu has capability \(\d+, \d+\) \(too new\)"],
        "report-xformers-new-card",
    ),
    Message(
        "xformers-card-old",
        Role.CLUE,
        [],
        "",
        [
            r"requires a gpu with compute capability >",
            r"is only supported on a100\+ gpus",
            r"but your gpu has capability \(\d+, \d+\) \(too old\)",
        ],
        "xformers",
    ),
    Message("xformers-unbuilt", Role.CLUE, [], "", [r"xformers wasn't buil[dt] with cuda support"], "xformers"),
    Message("xformers-cpu-input", Role.CLUE, [], "", [r"device=cpu \(supported: \{'cuda'\}\)"], "xformers"),
    Message(
        "extension-lacks-card",
        Role.FAULT,
        [Cause.EXTENSION_ARCH_MISMATCH],
        "an add-on library was built without code for this card",
        [
            r"is for sm\d+-sm\d+, but was built for sm\d+",
            r"could not find compatible tinycudann extension",
            r"no compiled cutlass_scaled_\w+ for",
            r"arch conditional mma instruction used without targeting",
        ],
        "torch-source tiny-cuda-nn vllm cutlass",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "needs-newer-card",
        Role.FAULT,
        [Cause.FEATURE_NEEDS_NEWER_GPU],
        "the job asks for a feature that needs a newer card",
        [
            r"(?P<feature>flashattention) only supports (ampere|turing|hopper)",
            r"(?P<feature>bfloat16) is only supported on gpus with compute capability",
            r"current cuda device does not support (?P<feature>bfloat16)",
            r"feature '\.?(?P<feature>[^;]{1,60}?)' requires \.target sm_",
            r"' requires \.target sm_\d+",
            r"too old to be supported by the (?P<feature>triton) gpu compiler",
            r"(?P<feature>triton) only supports devices of cuda capability",
            r"(?P<feature>tf32) requires ampere",
            r"is only supported on cuda devices with compute capability",
            r"is not supported for the current gpu\. minimum capability",
            r"type (?P<feature>fp8e4nv) not supported in this architecture",
            r"(?P<feature>fp8e4nv) data type is not supported on cuda arch",
            r"conversion from/to f8e4m3nv is only supported on compute",
            r"compute capability [\d.x]+ or higher (is )?required",
            r"expected is_sm(80|8x|90|75).{0,40}?to be true",
            r"supported only on gpus with compute capability",
            r"requires (a )?(gpus? with )?compute capability (>=)? \d[\d.]* or (higher|newer|later|above)",
            r"requires gpus with sm75 or higher",
            r"is only supported on devices with compute capability",
            r"num_ctas > 1 requires nvidia sm90",
        ],
        "torch-source torch-new triton vllm transformers flash-attention flashinfer transformer-engine nvcc-strings",
        detail="{feature} needs a newer card than this one",
    ),
    Message(
        "bf16-refused",
        Role.FAULT,
        [Cause.FEATURE_NEEDS_NEWER_GPU, Cause.CPU_ONLY_BUILD],
        "bfloat16 needs a card of capability 8.0, and torch sees none",
        [r"your setup doesn't support bf16", r"bf16 mixed precision requires"],
        "transformers accelerate",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "triton-codegen",
        Role.FAULT,
        [Cause.FEATURE_NEEDS_NEWER_GPU],
        "Triton cannot generate this kernel for so old a card",
        [
            r"cannot select: intrinsic %llvm\.nvvm",
            r"layout conversion is only supported on ampere",
            r"unsupported conversion from (b?f16|f8e\w{3,8}) to",
        ],
        "triton",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "kernel-resources",
        Role.FAULT,
        [Cause.FEATURE_NEEDS_NEWER_GPU, Cause.TENSOR_TOO_LARGE],
        "a kernel asks for more on-chip memory or registers than this card has",
        [r"out of resource: (shared memory|threads|tensor memory), required"],
        "triton cudart-13.5",
        codes=["cudaErrorLaunchOutOfResources"],
        confidence=Confidence.LIKELY,
        fix=[
            ChangeCode(
                "Lower the kernel's block sizes, thread count or num_stages, or turn that kernel off. "
                "The batch size does not matter."
            )
        ],
    ),
    Message(
        "no-attention-kernel",
        Role.SYMPTOM,
        [Cause.FEATURE_NEEDS_NEWER_GPU, Cause.DTYPE_MISMATCH],
        "none of the allowed attention kernels can run here",
        [r"no available kernel\. aborting execution", r"cutlassf: no kernel found to launch"],
        "torch-source",
        confidence=Confidence.LIKELY,
        next="Retry in float16 with the math backend allowed: bfloat16 and flash attention need capability 8.0.",
    ),
    Message(
        "driver-too-old",
        Role.FAULT,
        [Cause.DRIVER_TOO_OLD],
        "the driver is older than this build's CUDA needs",
        [
            r"nvidia driver on your system is too old",
            r"cuda driver version is insufficient",
            r"unsatisfied condition: cuda>=",
            r"this container was built for nvidia driver release.{0,200}?compatibility mode is unavailable",
        ],
        "torch-source container-toolkit report-ngc-old-driver cudart-13.5",
        codes=["cudaErrorInsufficientDriver", "cudaErrorCallRequiresNewerDriver"],
        disabling=True,
    ),
    Message(
        "ptx-too-new",
        Role.FAULT,
        [Cause.DRIVER_TOO_OLD],
        "the driver is older than the toolkit that wrote this kernel's PTX, so it cannot compile it",
        [r"ptx was compiled with an unsupported toolchain"],
        "cudart-13.5",
        codes=["cudaErrorUnsupportedPtxVersion"],
        fix=[
            UpdateDriver(
                "Update the driver until nvidia-smi's 'CUDA Version' is at least the CUDA that the failing package "
                "was built with.",
                root=True,
            ),
            Install(
                "Without root: install that package's build for an older CUDA, or compile it here, so "
                "that no PTX is needed."
            ),
        ],
    ),
    Message(
        "ptx-version",
        Role.FAULT,
        [Cause.TOOLKIT_MISMATCH, Cause.DRIVER_TOO_OLD],
        "ptxas is older than the compiler that wrote the PTX",
        [r"unsupported \.version [\d.]+; current version is"],
        "nvcc-strings",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "invalid-image",
        Role.SYMPTOM,
        [Cause.DRIVER_TOO_OLD, Cause.EXTENSION_ARCH_MISMATCH],
        "the driver cannot load a compiled kernel, usually because a newer CUDA made it",
        source="cudart-13.5 cuda-h-13.5",
        codes=["cudaErrorInvalidKernelImage", "CUDA_ERROR_INVALID_IMAGE", "cudaErrorInvalidPtx"],
        confidence=Confidence.LIKELY,
        next="Compare nvidia-smi's 'CUDA Version' with torch.version.cuda. "
        "Triton brings a compiler of its own, which TRITON_PTXAS_PATH replaces.",
    ),
    Message(
        "forward-compatibility",
        Role.FAULT,
        [Cause.DRIVER_LIBRARY_MISMATCH, Cause.DRIVER_TOO_OLD],
        "the libcuda that was loaded is newer than the kernel's driver",
        source="cudart-13.5",
        codes=["cudaErrorCompatNotSupportedOnDevice"],
        confidence=Confidence.LIKELY,
        disabling=True,
        next="Run nvidia-smi on the host. 'Driver/library version mismatch' means reboot; "
        "if it works, the container's CUDA is too new for that driver.",
    ),
)

"""Compiling an extension."""

from cudawhy.knowledge.messages.entry import Message, Role
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.steps import EditFile, Install, SetVariable

_REQUIREMENT = r"(?P<requirement>[\w.+=<>~!,*-]{1,100}?)"

MESSAGES = (
    Message(
        "no-wheel",
        Role.FAULT,
        [Cause.NO_MATCHING_WHEEL],
        "the installer found no wheel that fits",
        [
            rf"could not find a version that satisfies the requirement {_REQUIREMENT}"
            r"(?: \(from [^:]{1,80}?\))? \(from versions: (?P<offered>[^)]{0,3000})\)",
            r"no matching distribution found for (?=(?P<requirement>[\w.+=<>~!,*-]+))",
            rf"there is no version of {_REQUIREMENT} and",
            rf"because (?:all versions of )?{_REQUIREMENT} ha(?:s|ve) no wheels with a matching",
            rf"distribution `{_REQUIREMENT} @ .{{0,200}}?can't be installed because it doesn't have a "
            r"source distribution",
            r"error: (?P<requirement>[\w.+-]{1,120})\.whl is not a supported wheel on this platform",
            r"error: cannot install (?P<pins>.{1,400}?) because these package versions have conflicting",
        ],
        "pip uv",
    ),
    Message(
        "legacy-ffi",
        Role.FAULT,
        [Cause.LEGACY_EXTENSION_API],
        "the extension is built on torch.utils.ffi, which torch 1.0 removed",
        [r"torch\.utils\.ffi is deprecated", r"no module named 'torch\.utils\.ffi"],
        "torch-old",
    ),
    Message(
        "legacy-api",
        Role.FAULT,
        [Cause.LEGACY_EXTENSION_API],
        "the extension's source uses an interface that this torch has removed",
        [
            r"thc/thc\w*\.(h|cuh)'?: no such file",
            r"(error|file): th/th\w*\.h'?: no such file",
            r"#include [<\"]?thc/thc\w*\.h>?.{0,60}?compilation terminated",
            r"thc/thc\w*\.(h|cuh)' file not found",
            r"error.{0,30}?at_check\W{0,3}(is undefined|was not declared|identifier not found)",
            r"identifier "
            r"\"(thc\w+|th(argcheck|error|assert|(float|double|long|int|byte)(tensor|storage))\w*)\" is undefined",
            r"(thcstate|thcudacheck|thcceildiv|thcudamalloc|thcudafree|thcudatensor)\w*' "
            r"(was not declared|does not name|has not been declared)",
            r"(convert|conversion).{0,40}?at::deprecatedtypeproperties.{0,20}?c10::scalartype",
            r"legacy autograd function with non-static forward",
            r"has no member (named )?'lazyinitcuda",
        ],
        "torch-source nvcc-strings report-thc-header report-th-identifier",
    ),
    Message(
        "host-compiler",
        Role.FAULT,
        [Cause.HOST_COMPILER_UNSUPPORTED],
        "this CUDA toolkit does not support the C++ compiler",
        [
            r"unsupported gnu version! gcc versions later than (?P<newest>\d+)",
            r"unsupported (gnu|clang|microsoft visual studio) version",
            r"is greater than the maximum required version by cuda",
            r"is less than the minimum required version by cuda",
            r"stl1002: unexpected compiler version",
            r"host compiler targets unsupported os",
            r"nvcc cannot find a supported version",
        ],
        "nvcc-strings torch-new msvc-stl",
        detail="this CUDA toolkit takes gcc {newest} at most, and found a newer one",
    ),
    Message(
        "host-compiler-old",
        Role.FAULT,
        [Cause.HOST_COMPILER_UNSUPPORTED],
        "the C++ compiler is too old for this torch",
        [
            r"trying to build pytorch with a too old version of gcc",
            r"c\+\+(14|17|20) or later compatible compiler is required",
            r"you need c\+\+(14|17|20) to compile pytorch",
            r"unrecognized command.?line option '-std=c\+\+(14|17|20)",
            r"value 'c\+\+(14|17|20)' is not defined for option",
        ],
        "torch-source gcc nvcc-strings",
        confidence=Confidence.LIKELY,
        fix=[
            EditFile("Remove any old -std=c++11 or -std=c++14 from the extension's setup.py."),
            SetVariable(
                "Point the build at a newer compiler that the toolkit still supports.",
                variables={"CC": "gcc-11", "CXX": "g++-11"},
            ),
        ],
    ),
    Message(
        "host-headers",
        Role.FAULT,
        [Cause.HOST_COMPILER_UNSUPPORTED],
        "nvcc cannot parse the C++ compiler's own headers, which are newer than it is",
        [
            r"std_function\.h.{0,20}?error: parameter packs not expanded",
            r"identifier \"(_float(32|64|128)x?|__builtin_(ia32|dynamic)_\w+)\" is undefined",
            r"mathcalls\.h.{0,20}?error: exception specification is incompatible",
            r"include/c\+\+/[\d.]+/(type_traits|chrono|tuple).{0,20}?error:(?! static assert)",
        ],
        "nvcc-strings report-std-function report-std-tuple",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "host-compiler-absent",
        Role.FAULT,
        [Cause.HOST_COMPILER_UNSUPPORTED, Cause.TOOLKIT_MISSING],
        "the build found no C++ compiler",
        [
            r"cannot find compiler 'cl\.exe' in path",
            r"microsoft visual c\+\+ [\d.]+ (or greater )?is required",
            r"command '\['where', 'cl'\]' returned non-zero",
            r"failed to find c compiler",
            r"(cannot execute|error trying to exec) 'cc1plus'",
            r"microsoft visual studio configuration file .{0,40}?could not be found",
        ],
        "nvcc-strings triton setuptools gcc torch-source",
        confidence=Confidence.LIKELY,
        fix=[
            Install(
                "Install one: g++ on Linux, or Visual Studio Build Tools with 'Desktop development with C++' on "
                "Windows, where you then build from the x64 Native Tools prompt.",
                root=True,
            )
        ],
    ),
    Message(
        "toolkit-differs",
        Role.FAULT,
        [Cause.TOOLKIT_MISMATCH],
        "the CUDA toolkit is not the version that torch was built with",
        [
            r"the detected cuda version \((?P<toolkit>[\d.]+)\) mismatches the version that was used to compile "
            r"pytorch \((?P<torch_cuda>[\d.]+)\)",
            r"installed cuda version (?P<toolkit>[\d.]+) does not match the version torch was compiled with "
            r"(?P<torch_cuda>\d+\.\d)(?! but since|\.detected)",
            r"mismatches the version that was used to compile",
            r"version of cuda that does not match the version used to compile",
            r"cuda compiler and cuda toolkit headers are incompatible",
        ],
        "torch-source deepspeed apex cccl",
        detail="the toolkit is CUDA {toolkit}, and torch was built with CUDA {torch_cuda}",
    ),
    Message(
        "companion-differs",
        Role.FAULT,
        [Cause.TOOLKIT_MISMATCH],
        "torch and a companion package were built with different CUDA versions",
        [r"pytorch and (?P<package>\w{4,20}?) were compiled with different cuda"],
        "torchvision torchaudio",
        detail="torch and {package} were built with different CUDA versions",
        fix=[
            Install(
                "Reinstall torch and its companions in one command, from one index, so that all carry the same +cu tag."
            )
        ],
    ),
    Message(
        "toolkit-absent",
        Role.FAULT,
        [Cause.TOOLKIT_MISSING],
        "the build needs the CUDA toolkit (nvcc and headers), and found none",
        [
            r"name 'bare_metal_version' is not defined",
            r"cuda_home environment variable is not set",
            r"cuda_home does not exist",
            r"\] no such file or directory: '([\w/:.-]{0,160}?/bin/)?nvcc",
            r"nvcc: (command not found|not found|no such file)",
            r"nvcc' failed: no such file",
            r"'nvcc' is not recognized as",
            r"command 'nvcc' not found, (but can be installed|did you mean)",
            r"nvcc was not found",
            r"could not find nvcc",
            r"cuda was not found on the system",
            r"no cmake_cuda_compiler could be found",
            r"cuda_toolkit_root_dir not found",
            r"no cuda toolset found",
            r"could not find cuda(toolkit)? \(missing",
            r"(error|file): (cuda|cuda_(runtime|runtime_api|fp16|bf16|profiler_api)|crt/host_\w+)\.h'?: no such file",
            r"(error|file): (cublas_v2|cublaslt|cusparse|cusolverdn|curand\w*|nvrtc|cudnn|nccl)\.h'?: no such file",
            r"(error|file): (thrust|cub|nv)/[\w./]{3,40}'?: no such file",
            r"cannot find -l(cudart|curand|cublas)",
        ],
        "torch-source deepspeed flash-attention cmake gcc shell report-cuda-header report-powershell",
    ),
)

"""What cannot be ported safely, and what to do about each."""

from typing import NamedTuple

from cudawhy.model.diagnosis import Cause, Confidence


class Task(NamedTuple):
    summary: str
    advice: str
    confidence: Confidence = Confidence.CERTAIN
    next: str | None = None
    cause: Cause = Cause.LEGACY_EXTENSION_API


_BUILD_IT = "Build it: the compiler says whether this line is used."

TH_IN_ATEN = Task(
    "a part of TH or THC has no direct replacement",
    "Rewrite it with at::Tensor: its sizes, data_ptr<T>() and operators. For arithmetic in a kernel, use the plain "
    "operators and CUDA's own functions.",
)
REMOVED_NAME = Task(
    "a name is no longer in torch's headers",
    "Call today's operator in its place, such as at::linalg_solve for gesv or at::fft_rfft for rfft. If it is a small "
    "macro or helper, copy it into the project from the old torch.",
    Confidence.LIKELY,
    _BUILD_IT,
)
REMOVED_HEADER = Task(
    "a header is no longer part of torch",
    "Remove the #include, and include <torch/extension.h> or <ATen/ATen.h> if the file has neither.",
    Confidence.LIKELY,
    _BUILD_IT,
)
TH_IN_FFI = Task(
    "a part of TH or THC is not in the C interface that port supplies",
    "Write it as a loop over the tensor's data pointer, or call the operator from Python and pass the result in. "
    "legacy_torch/th.h lists what there is.",
)
NO_BUILD_SCRIPT = Task(
    "C over TH tensors has no build script here that calls create_extension",
    "Run port on a folder that holds both this file and its build.py.",
)
UNBOUND_TYPE = Task(
    "a function takes or returns a C type that has no binding, so calling it from Python raises TypeError",
    "Pass the values in a tensor instead. Tensors, numbers, enums and char * are bound.",
    Confidence.POSSIBLE,
    "See whether Python calls it. If only C does, nothing is wrong.",
)
TYPE_OBJECT = Task(
    "tensors are made or described through at::Type, which is gone",
    "Use at::zeros(sizes, other.options()) and its kin, with options such as at::dtype(at::kFloat).device(at::kCUDA).",
)
WARP_WITHOUT_MASK = Task(
    "a warp function has no mask, which cards from sm_70 on require",
    "Call its _sync form, with the mask of the threads that reach it: 0xffffffff if the whole warp does.",
    Confidence.LIKELY,
    _BUILD_IT,
)
TEXTURE_REFERENCE = Task(
    "CUDA 12 removed texture references",
    "Make a texture object with cudaCreateTextureObject, or read the array through a const __restrict__ pointer.",
)
FIXED_ARCHITECTURE = Task(
    "a build names its GPU architectures in a way that port cannot rewrite",
    "Remove these so that torch chooses, or pass -arch=native to nvcc. In CMake, set CMAKE_CUDA_ARCHITECTURES to "
    "native.",
    Confidence.POSSIBLE,
    "See whether your card's architecture is among them, and whether `nvcc --list-gpu-code` has them all.",
    Cause.EXTENSION_ARCH_MISMATCH,
)
FIXED_STANDARD = Task(
    "a build asks for a C++ standard that torch's headers have outgrown",
    "Remove it. torch passes the standard that it needs.",
    Confidence.LIKELY,
    _BUILD_IT,
)
FIXED_TOOLKIT = Task(
    "a build names the folder of one CUDA toolkit",
    "Take the folder from the variable CUDA_HOME.",
    Confidence.POSSIBLE,
    "See whether that folder exists, and holds the CUDA that torch.version.cuda names.",
    Cause.TOOLKIT_MISSING,
)
FFI_OBJECT = Task(
    "a part of torch.utils.ffi or cffi is used that the new bindings lack",
    "Build with create_extension(...).build(), and pass tensors, numbers and bytes to the functions.",
)
SETUP_CONFLICT = Task(
    "setup() has cffi_modules beside its own ext_modules or cmdclass",
    "Call setup_arguments(cffi_modules) from legacy_torch/legacy_ffi.py, and merge the two keys that it returns.",
)
OLD_FUNCTION = Task(
    "an old-style autograd function has a base that port cannot adapt",
    "Make forward and backward static methods that take ctx, pass the options as arguments, and call it with .apply().",
)
ASYNC_NAME = Task(
    "async is a keyword since Python 3.7",
    "Rename it, here and in the function that takes it. torch calls it non_blocking.",
)
FIRST_ELEMENT = Task(
    ".data[0] fails on a scalar, such as a loss",
    "Where the tensor holds one number, write .item(). Where it has more, leave it.",
    Confidence.POSSIBLE,
    "Print the tensor's .dim(): the line fails if that is 0.",
)
VOLATILE = Task(
    "volatile no longer turns gradients off, so inference keeps its graph and may run out of memory",
    "Remove it, and put the forward pass that uses this tensor under `with torch.no_grad():`.",
    Confidence.POSSIBLE,
    "See whether that forward pass is already under torch.no_grad().",
)
REMOVED_MODULE = Task("a module that it imports is gone", "Replace each as its remark says.")
PYTHON_2 = Task(
    "a file does not parse in the Python 3 that runs cudawhy",
    "Correct the line, and run port again.",
    Confidence.LIKELY,
    "Run `python -m py_compile` on it with the project's Python, which may be newer.",
)
PYTHON_2_NAME = Task(
    "a name of Python 2 is gone",
    "Replace each as its remark says.",
    Confidence.LIKELY,
    "See whether the line can run under Python 3.",
)
DICT_METHOD = Task(
    "a method that Python 3's dict lacks is called on a value of unknown type",
    "If the value is a dict, replace the method as the remark says.",
    Confidence.POSSIBLE,
    "Print the value's type.",
)
PYTHON_2_MEANING = Task(
    "a line that ran in Python 2 may give another value in Python 3",
    "Check each against its remark. Then delete the comment 'Ported from Python 2', if --write put it at the end of a "
    "file, and these lines are no longer listed.",
    Confidence.POSSIBLE,
    "Run the line in both Pythons, with the values that it really gets.",
)
TORCH_MEANING = Task(
    "a line that ran in an old torch fails or gives another value today",
    "Change each as its remark says. Keep this list: once the rest is ported, port cannot tell the project's age.",
    Confidence.POSSIBLE,
    "Print the dtypes, and see which torch the project was written for.",
)
NOT_PROVED = Task(
    "an old name was left, since it may stand for something else here",
    "If it is the library's, replace it as the remark says.",
    Confidence.POSSIBLE,
    "See what the name is bound to at that line.",
)
NOT_REWRITTEN = Task(
    "a file was left as it is, because it would not have parsed after the changes",
    "Put each statement that the remark names on a line of its own, and run port again.",
)

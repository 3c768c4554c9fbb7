"""Loading torch, its CUDA libraries and its extensions."""

from cudawhy.knowledge.messages.entry import Message, Role
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence
from cudawhy.model.steps import ChangeCode, Install, OperateNode, Rerun, SetVariable

MESSAGES = (
    Message(
        "cpu-build",
        Role.FAULT,
        [Cause.CPU_ONLY_BUILD],
        "the installed torch was built without CUDA",
        [
            r"torch not compiled with cuda enabled",
            r"module 'torch\._c' has no attribute '_cuda_(setdevice|getdevice|init|reset|emptycache|memorystats)",
            r"pytorch is not linked with support for cuda devices",
            r"without aten_cuda library",
            r"type torch\.cuda\.\w+ not available",
            r"could not run 'aten::empty[\w.]*' with arguments from the 'cuda' backend",
            r"tried to instantiate dummy base class (event|stream|cuda|_cuda)",
        ],
        "torch-source",
        disabling=True,
    ),
    Message(
        "no-nccl",
        Role.FAULT,
        [Cause.CPU_ONLY_BUILD],
        "this torch has no NCCL: it is a CPU build, or one for Windows or macOS",
        [r"distributed package doesn't have nccl built in"],
        "torch-source",
        confidence=Confidence.LIKELY,
        fix=[
            ChangeCode(
                "On Windows or macOS use the gloo backend. On Linux install a CUDA build of torch.",
                'torch.distributed.init_process_group("gloo")',
            )
        ],
    ),
    Message(
        "companion-cpu-build",
        Role.FAULT,
        [Cause.CPU_ONLY_BUILD, Cause.TOOLKIT_MISMATCH],
        "a companion package or extension was built without CUDA",
        [
            r"could not run '(?P<package>torchvision|torchaudio|xformers)::\w+' with arguments from the 'cuda' backend",
            r"not compiled with (gpu|cuda) support",
            r"implementation for device cuda:\d+ not found",
        ],
        "torch-source mmcv detectron2",
        confidence=Confidence.LIKELY,
        detail="torch has CUDA, but {package} was built without it",
        fix=[
            Install("Reinstall that package from the same index as torch, so that both carry the same +cu tag."),
            Install(
                "If you compiled it, compile again where nvcc is found. "
                "In a Docker build or on a login node, set FORCE_CUDA=1 and TORCH_CUDA_ARCH_LIST."
            ),
        ],
    ),
    Message(
        "companion-abi",
        Role.FAULT,
        [Cause.EXTENSION_ABI_MISMATCH],
        "torchvision was built for another version of torch",
        [
            r"operator torchvision::\w+ does not exist",
            r"no such operator torchvision::",
            r"couldn't load custom c\+\+ ops",
            r"partially initialized module 'torchvision' has no attribute 'extension'",
        ],
        "torchvision torch-old report-torchvision-import",
        confidence=Confidence.LIKELY,
    ),
    Message(
        "xformers-abi",
        Role.FAULT,
        [Cause.EXTENSION_ABI_MISMATCH],
        "xFormers was built for another version of torch, so its kernels did not load",
        [
            r"xformers can't load c\+\+/cuda extensions(?:\. xformers was built for: pytorch "
            r"(?P<built>[\d.]{3,9}(?:\+\w{3,6}?)?) with cuda \w{3,4} \(you have (?P<installed>[\w.+]{3,40})\))?"
        ],
        "xformers",
        confidence=Confidence.LIKELY,
        disabling=True,
    ),
    Message(
        "extension-not-loaded",
        Role.SYMPTOM,
        [Cause.EXTENSION_ABI_MISMATCH, Cause.CPU_ONLY_BUILD, Cause.TOOLKIT_MISSING],
        "a package's compiled part did not load, or was never built",
        [
            r"'_opnamespace' ('\w+' )?object has no attribute",
            r"nameerror: name '_c' is not defined",
            r"cannot import name '_c' from",
        ],
        "torch-source",
        next="Import the compiled module by itself, as in `python -c 'import torch, PACKAGE._C'`, and pass that error.",
    ),
    Message(
        "cudnn-version",
        Role.FAULT,
        [Cause.LIBRARY_CONFLICT],
        "another cuDNN than torch's own was loaded",
        [r"cudnn version (incompatibility|mismatch): pytorch was compiled against", r"loaded runtime cudnn library"],
        "torch-source tensorflow cudnn9-h cudnn8-h",
        codes=["CUDNN_STATUS_VERSION_MISMATCH", "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"],
    ),
    Message(
        "cudnn-part",
        Role.SYMPTOM,
        [Cause.LIBRARY_CONFLICT, Cause.LIBRARY_MISSING],
        "cuDNN could not load one of its parts",
        [r"invalid handle\. cannot load symbol"],
        "cudnn-strings cudnn9-h",
        codes=["CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED", "CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE"],
        confidence=Confidence.LIKELY,
    ),
    Message(
        "nccl-versions",
        Role.FAULT,
        [Cause.LIBRARY_CONFLICT],
        "the ranks load different versions of NCCL",
        [r"mismatched nccl version detected", r"nccl version mismatch with remote peer"],
        "nccl",
        fix=[Rerun("Run every node from the same image or environment.")],
    ),
    Message(
        "stub-driver",
        Role.FAULT,
        [Cause.LIBRARY_CONFLICT],
        "the toolkit's stub libcuda.so was loaded in place of the driver's",
        source="cudart-13.5",
        codes=["cudaErrorStubLibrary"],
        disabling=True,
        fix=[
            SetVariable(
                "Take every folder that ends in /stubs out of LD_LIBRARY_PATH. Stubs are for linking only.",
                "export LD_LIBRARY_PATH=$(echo \"$LD_LIBRARY_PATH\" | tr : '\\n' | grep -v /stubs | paste -sd:)",
                terminal=True,
            )
        ],
    ),
    Message(
        "bitsandbytes-setup",
        Role.SYMPTOM,
        [Cause.LIBRARY_MISSING, Cause.CPU_ONLY_BUILD, Cause.TOOLKIT_MISMATCH],
        "bitsandbytes could not load its CUDA library",
        [
            r"bitsandbytes was compiled without gpu support",
            r"cuda setup failed despite gpu being available",
            r"cuda setup: setup failed",
            r"libbitsandbytes_cpu\.so: undefined symbol",
            r"configured cuda binary not found",
        ],
        "bitsandbytes",
        confidence=Confidence.LIKELY,
        fix=[
            Install(
                "Update it: recent releases carry a library for each CUDA version, and for Windows.",
                "{pip} install --upgrade bitsandbytes",
            )
        ],
        next="Run `python -m bitsandbytes`, which says which file it looked for.",
    ),
    Message(
        "undefined-symbol",
        Role.FAULT,
        [Cause.EXTENSION_ABI_MISMATCH, Cause.LIBRARY_CONFLICT],
        "a library needs a symbol that is not there",
        [
            r"symbol not found( in flat namespace|:) \(?_(?=(?P<symbol>_z\w+))",
            r"undefined symbol: (?=(?P<symbol>\w+))",
            r"symbol:? (?P<symbol>\w+),? version lib[\w.]+ not defined in file",
            r": version `(?P<symbol>lib(cu|nv)[\w.]+)' not found \(required by",
            r"version `(?P<symbol>(glibcxx|cxxabi)_[\d.]+)' not found \(required by (?P<file>[^)]{0,300})",
            r"procedure entry point (?P<symbol>.{1,200}?) could not be located",
        ],
        "glibc report-symbol-version report-macos-symbol report-entry-point",
    ),
    Message(
        "library-not-found",
        Role.FAULT,
        [Cause.LIBRARY_MISSING],
        "a library cannot be found",
        [
            r": cannot open shared object file",
            r" not found in the system path",
            r"unable to load any of \{(?P<library>lib[\w]+\.so)",
            r"could not (locate|load library) (?P<library>[\w]+\.dll)",
            r"library (?P<library>[\w.]+) is not found or cannot be loaded",
            r"failed to open (?P<library>libnvrtc-builtins[\w.]*|nvrtc-builtins[\w.]*)",
            r"(?P<library>libcuda\.so) cannot found",
            r"cannot find -l(?P<library>cuda)(?!rt|devrt)",
        ],
        "glibc gcc torch-new triton cudnn-strings nvrtc-strings ctranslate2 report-cudnn-dll",
    ),
    Message(
        "paging-file",
        Role.FAULT,
        [Cause.HOST_OUT_OF_MEMORY],
        "Windows ran out of memory and paging file",
        [
            r"\[winerror 1455\]",
            r"the paging file is too small for this operation",
            r"couldn't open shared (file mapping|event).{0,80}?1455",
        ],
        "torch-source report-paging-file",
        fix=[
            ChangeCode(
                "Lower the DataLoader's num_workers, to 0 at first: every worker loads the CUDA libraries again."
            ),
            OperateNode(
                "Enlarge the paging file under System > Advanced system settings > Performance > Virtual memory, on a "
                "disk with room.",
                root=True,
            ),
        ],
    ),
    Message(
        "windows-dll",
        Role.FAULT,
        [Cause.LIBRARY_MISSING],
        "Windows could not load a DLL",
        [r"\[winerror (?P<code>126|127|182|193|1114)\]", r"dll load failed(?: while importing (?P<module>\w+))?:"],
        "report-winerror report-dll-load",
    ),
)

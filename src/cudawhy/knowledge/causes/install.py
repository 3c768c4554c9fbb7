"""Faults in what is installed."""

from cudawhy.knowledge.causes.entry import LOOK_AT_THE_MACHINE, UNINSTALL_TORCH, CauseInfo
from cudawhy.knowledge.legacy import PORT_IT
from cudawhy.model.cause import Cause
from cudawhy.model.steps import (
    COLAB,
    CONTAINER,
    LINUX,
    POSIX,
    WINDOWS,
    WSL,
    Advice,
    ChangeCode,
    Inspect,
    Install,
    OperateNode,
    Rerun,
    SetVariable,
    UpdateDriver,
)

_ASK_COMPAT = 'cudawhy compat --gpu "NAME"'
_PRINTS_IT = "This prints the command, given your card's name as `nvidia-smi -L` shows it:"

OLDER_BUILD = Install(
    "Without root: install a torch built for the 'CUDA Version' that nvidia-smi shows, or an older one. "
    "This prints the command, given the card's name and the 'Driver Version' from nvidia-smi:",
    f"{_ASK_COMPAT} --driver VERSION",
)
FIND_THE_CARD = Inspect("Check that the machine has an NVIDIA card at all.", "lspci -d 10de:", on=LINUX)
CAUSES = (
    CauseInfo(
        Cause.CPU_ONLY_BUILD,
        "The installed torch, or a companion of it, was built without CUDA. "
        "Installing the CUDA toolkit does not change that.",
        [
            Install("Uninstall it first, or pip keeps it.", UNINSTALL_TORCH),
            Install(f"Install a CUDA build. {_PRINTS_IT}", _ASK_COMPAT),
            Advice("A plain `pip install torch` gives the CPU build: the --index-url is needed.", on=WINDOWS),
            Rerun("Choose a GPU under Runtime > Change runtime type, which brings a CUDA build.", on=COLAB),
        ],
        'Run `python -c "import torch; print(torch.version.cuda)"`. None means a CPU build.',
        "torch may be a CPU-only build",
    ),
    CauseInfo(
        Cause.GPU_TOO_OLD,
        "Builds drop old cards as they go. This one has no code for a card as old as yours.",
        [
            Install(f"Install an older torch, or a build of it for an older CUDA. {_PRINTS_IT}", _ASK_COMPAT),
            Rerun("Where no build is left, run on the CPU or on a hosted GPU."),
        ],
        LOOK_AT_THE_MACHINE,
        "the card may be older than this torch build supports",
    ),
    CauseInfo(
        Cause.GPU_TOO_NEW,
        "The card came out after this build or toolkit, which has no code for it.",
        [
            Install(f"Install a torch built with a CUDA that knows the card. {_PRINTS_IT}", _ASK_COMPAT),
            Install("Then rebuild or reinstall every compiled extension."),
        ],
        LOOK_AT_THE_MACHINE,
        "the card may be newer than this torch build",
    ),
    CauseInfo(
        Cause.EXTENSION_ARCH_MISMATCH,
        "Torch runs on the card, but an add-on was compiled for other cards only.",
        [
            Inspect(
                "Look up the card's architecture, a number such as 8.6.",
                "nvidia-smi --query-gpu=name,compute_cap --format=csv",
            ),
            Install(
                "Delete the extension's build folder and compiled files. Remove any -arch or -gencode from its build "
                "scripts, which `cudawhy port` does for you. Then build it again, with the environment variable "
                "TORCH_CUDA_ARCH_LIST set to that number."
            ),
            Advice("Sessions get different cards, so rebuild in each one.", on=COLAB),
        ],
        'Run `python -c "import torch; print(torch.ones(1).cuda() + 1)"`. '
        "If that works, torch is fine and the extension is at fault.",
        "a compiled extension may lack code for this card",
    ),
    CauseInfo(
        Cause.FEATURE_NEEDS_NEWER_GPU,
        "The card lacks hardware that the feature uses, so no reinstall helps.",
        [
            ChangeCode(
                "Turn the feature off. Use float16 or float32 in place of bfloat16 and TF32, "
                "attn_implementation='sdpa' in place of FlashAttention, and unquantised weights in place of FP8. "
                "For an error from Triton, remove torch.compile."
            ),
            Rerun(
                "Or move to a newer card: capability 8.0 (A100, RTX 30) for bfloat16 and FlashAttention 2, and "
                "8.9 (L4, RTX 40) for FP8."
            ),
            Rerun("The T4 is 7.5. Choose an L4 or A100 runtime.", on=COLAB),
        ],
        "Look up the card with `nvidia-smi --query-gpu=name,compute_cap --format=csv`.",
        "the feature may need a newer card",
    ),
    CauseInfo(
        Cause.DRIVER_TOO_OLD,
        "The NVIDIA driver is older than the CUDA that this build carries.",
        [
            OLDER_BUILD,
            UpdateDriver("Or update the driver and reboot. On Ubuntu:", "sudo ubuntu-drivers install", on=LINUX),
            UpdateDriver(
                "Or update the Windows driver from https://www.nvidia.com/drivers. Never install one inside WSL.",
                on=WINDOWS + WSL,
                root=True,
            ),
            UpdateDriver(
                "The driver is the host's: update it there, or take an image for an older CUDA.",
                on=CONTAINER,
                root=True,
            ),
            Rerun("The driver is fixed. Delete the runtime to get the preinstalled torch back.", on=COLAB),
        ],
        "Compare nvidia-smi's 'CUDA Version' with torch.version.cuda.",
        "the driver may be too old for this build",
    ),
    CauseInfo(
        Cause.DRIVER_MISSING,
        "No NVIDIA driver is running. A kernel update that left the module unbuilt is a common reason.",
        [
            FIND_THE_CARD,
            UpdateDriver(
                "Install the driver with the running kernel's headers, and reboot. On Ubuntu:",
                "sudo apt install linux-headers-$(uname -r) && sudo ubuntu-drivers install",
                on=LINUX,
            ),
            UpdateDriver(
                "Install the Windows driver from https://www.nvidia.com/drivers, and reboot.",
                on=WINDOWS + WSL,
                root=True,
            ),
            Install("Use WSL 2, and install no Linux driver in it. In PowerShell:", "wsl --update", on=WSL),
            UpdateDriver(
                "Install the driver on the host, and start the container with --gpus all.", on=CONTAINER, root=True
            ),
            Rerun("Choose a GPU under Runtime > Change runtime type.", on=COLAB),
        ],
        "Run nvidia-smi on the machine itself, outside any container.",
        "the NVIDIA driver may not be installed or loaded",
    ),
    CauseInfo(
        Cause.DRIVER_LIBRARY_MISMATCH,
        "The driver's files were updated while the old kernel module stayed loaded, or two versions are installed.",
        [
            OperateNode("Reboot, so that the new module loads.", "sudo reboot", on=LINUX),
            UpdateDriver(
                "If it persists, remove the driver packages that differ from this version.",
                "cat /proc/driver/nvidia/version",
                on=LINUX,
                root=True,
            ),
            UpdateDriver(
                "Reinstall the Windows driver, and reboot. Remove any Linux driver packages from WSL.",
                on=WINDOWS + WSL,
                root=True,
            ),
            Install(
                "If nvidia-smi works on the host, take the driver packages and cuda-compat out of the image. "
                "If not, reboot the host.",
                on=CONTAINER,
            ),
            Rerun("Delete the runtime, and do not install driver packages with apt.", on=COLAB),
        ],
        "Run nvidia-smi, which reports the mismatch in so many words.",
        "the driver's module and libraries may differ in version",
    ),
    CauseInfo(
        Cause.GPU_HIDDEN,
        "The GPU works, but this process is not allowed to see it.",
        [
            Inspect(
                "CUDA_VISIBLE_DEVICES must be unset or name GPUs that exist; empty or -1 hides all. "
                "Check the program for it too.",
                'echo "[${CUDA_VISIBLE_DEVICES-unset}]"',
                on=POSIX,
            ),
            SetVariable(
                "Clear CUDA_VISIBLE_DEVICES, and check that the program does not set it.",
                variables={"CUDA_VISIBLE_DEVICES": None},
                on=WINDOWS,
            ),
            Rerun("Under Slurm ask for a GPU, with --gres=gpu:1. Login nodes have none.", on=LINUX),
            Rerun(
                "Start the container with --gpus all (Apptainer: --nv; Kubernetes: a limit of nvidia.com/gpu).",
                on=CONTAINER + LINUX,
            ),
            Rerun("Choose a GPU under Runtime > Change runtime type.", on=COLAB),
        ],
        "Run `nvidia-smi -L` inside the job and outside it, and compare.",
        "CUDA_VISIBLE_DEVICES, a container or the scheduler may hide the GPU",
    ),
    CauseInfo(
        Cause.LIBRARY_CONFLICT,
        "Torch brings its own CUDA libraries, and a copy of another version was loaded first.",
        [
            Rerun(
                "Run without the system's CUDA on the library path. "
                "If that cures it, drop it from your shell profile or `module load`.",
                "env -u LD_LIBRARY_PATH python YOUR_SCRIPT.py",
                on=POSIX,
            ),
            SetVariable(
                "Take other CUDA and cuDNN folders out of PATH, and import torch before other GPU packages.", on=WINDOWS
            ),
            Inspect(
                "If not, look for NVIDIA packages of two CUDA versions, and install torch into a new environment.",
                "{pip} list",
            ),
            Rerun("Delete the runtime to get the preinstalled libraries back.", on=COLAB),
        ],
        "Run `cudawhy check` in the job's environment: it names the copy that loads.",
        "another copy of a CUDA library may be loaded in place of torch's own",
    ),
    CauseInfo(
        Cause.LIBRARY_MISSING,
        "A CUDA library that the program needs is not installed, or not where the loader looks.",
        [
            Install(
                "If torch itself needs it, reinstall the same torch version with pip and its dependencies. "
                "Lock files and --no-deps can leave out the nvidia-* packages."
            ),
            Inspect(
                "If another package needs it, look for a copy, and add its folder to LD_LIBRARY_PATH.",
                "find / -name 'libcu*.so*' -not -path '/proc/*' 2>/dev/null",
                on=POSIX + COLAB,
            ),
            Install(
                "Install the Visual C++ runtime, which torch's DLLs need.",
                "winget install Microsoft.VCRedist.2015+.x64",
                on=WINDOWS,
                root=True,
            ),
        ],
        "Run `cudawhy check` in the job's environment, or `ldd FILE` on the file that fails to load.",
        "a CUDA library may be missing",
    ),
    CauseInfo(
        Cause.LIBRARY_BUG,
        "This version of torch or a CUDA library has a known defect. Your code is not at fault.",
        [Install(f"Move to a later torch release, or to a build of it with a later CUDA. {_PRINTS_IT}", _ASK_COMPAT)],
        "Run the failing operation alone on small random input. If it still fails, the library is at fault.",
        "this version of the library may have a defect",
    ),
    CauseInfo(
        Cause.NO_MATCHING_WHEEL,
        "The torch that was asked for cannot be installed: it has no wheel for this Python, the index lacks it, or "
        "another pin rules it out.",
        [
            Inspect("See which Pythons and builds that release has.", "cudawhy compat --torch VERSION"),
            Install("Take a release that has your Python, or make an environment with a Python that the release has."),
        ],
        "Run `python --version`.",
        "there may be no wheel of that torch for this Python",
    ),
    CauseInfo(
        Cause.TOOLKIT_MISSING,
        "Compiling needs nvcc and the CUDA headers. Neither the driver nor torch includes them.",
        [
            Inspect("See which CUDA torch was built with.", 'python -c "import torch; print(torch.version.cuda)"'),
            Install(
                "Install that toolkit from https://developer.nvidia.com/cuda-toolkit-archive, or use `module "
                "load` or conda's cuda-toolkit, which need no root.",
                on=LINUX + WINDOWS,
            ),
            Install(
                "Install NVIDIA's WSL-Ubuntu toolkit of that version, which has no driver in it.", on=WSL, root=True
            ),
            Rerun("Build from an image tagged -devel, not -runtime.", on=CONTAINER),
            SetVariable(
                "Point the build at it.", "export CUDA_HOME=/usr/local/cuda PATH=/usr/local/cuda/bin:$PATH", on=POSIX
            ),
            Rerun("Open a new terminal, so that CUDA_PATH is set.", on=WINDOWS),
            Rerun("Choose a GPU runtime, which has the toolkit.", on=COLAB),
        ],
        "Run `nvcc --version`.",
        "the CUDA toolkit may be missing",
    ),
    CauseInfo(
        Cause.TOOLKIT_MISMATCH,
        "Torch and what is built against it must use the same major version of CUDA. "
        "nvidia-smi's 'CUDA Version' plays no part.",
        [
            Inspect("See which CUDA torch was built with.", 'python -c "import torch; print(torch.version.cuda)"'),
            Install(
                "Install the failing package's build for that CUDA. "
                "To compile, install that toolkit and point CUDA_HOME at it."
            ),
            Rerun("Or take a -devel image of that CUDA version.", on=CONTAINER),
            Install("Or install the torch build that matches `nvcc --version`."),
        ],
        "Compare `nvcc --version`, or the package's +cu tag, with torch.version.cuda.",
        "a package or the toolkit may be for another CUDA than torch",
    ),
    CauseInfo(
        Cause.HOST_COMPILER_UNSUPPORTED,
        "nvcc works only with a range of C++ compilers, and this one is outside it.",
        [
            Install(
                "Install a gcc that the toolkit supports (conda's gxx_linux-64 needs no root), and set CC and "
                "CXX to it.",
                on=POSIX + COLAB,
            ),
            Install(
                "Add an older MSVC toolset in the Visual Studio Installer, and select it with vcvars64.bat "
                "-vcvars_ver.",
                on=WINDOWS,
                root=True,
            ),
            Install("Or move to a later toolkit of the same major version. Delete the build folder before you retry."),
        ],
        "Pass the output of `nvcc --version` and `gcc --version` with this log.",
        "the C++ compiler may not suit the toolkit",
    ),
    CauseInfo(
        Cause.EXTENSION_ABI_MISMATCH,
        "A compiled package works only with the torch version that it was built against.",
        [
            Install(
                "Install the package's release for your exact torch version. Or compile it here, with its name in "
                "place of PACKAGE both times:",
                "{pip} install --force-reinstall --no-deps --no-cache-dir --no-build-isolation --no-binary "
                "PACKAGE PACKAGE",
            ),
            Install("For your own extension, delete its build folder and torch's torch_extensions cache, and rebuild."),
        ],
        "Compare torch.__version__ with the torch that the package's release notes name.",
        "a compiled package may be built for another torch",
    ),
    CauseInfo(
        Cause.LEGACY_EXTENSION_API,
        "The extension was written for an old torch, and uses parts that are gone.",
        [
            Install(PORT_IT, "cudawhy port . --write"),
            ChangeCode("Or, if it is NMS, ROI Align, ROI Pool or deformable convolution, use torchvision.ops instead."),
            Install(
                "Or build with the torch that its README names, if that runs on your card. torch.utils.ffi lasted "
                "until 0.4, AT_CHECK until 1.4, and THC until 1.10."
            ),
        ],
        "`cudawhy port` on the project's folder lists the removed interfaces that it uses.",
        "the extension may use a removed interface",
    ),
)

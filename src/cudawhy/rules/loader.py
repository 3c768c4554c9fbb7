"""Loader errors: whose library or symbol is missing says what is wrong."""

import re

from cudawhy.knowledge.builds import builds
from cudawhy.knowledge.causes import CAUSES
from cudawhy.knowledge.messages import MESSAGES
from cudawhy.knowledge.paths import file_name
from cudawhy.knowledge.stack import distribution_of
from cudawhy.knowledge.tables import dotted, version
from cudawhy.model.cause import Cause
from cudawhy.model.diagnosis import Confidence, Finding
from cudawhy.model.facts import Signal, Topic
from cudawhy.model.steps import ChangeCode, Inspect, Install, Platform, Step
from cudawhy.rules.case import Case, explains, signal_evidence
from cudawhy.rules.commands import index_option
from cudawhy.rules.frames import frames_of, innermost, package_of
from cudawhy.rules.installing import install_steps

_TORCH_SYMBOL = re.compile(
    r"_Z\w{0,8}?(?:3c10|2at|5torch|6caffe2|4c10d|8pybind11)|^(?:THP|THC|aoti_torch|torch_)|@(?:c10|at|torch)@"
)
_CUDA_SYMBOL = re.compile(
    r"^_*(?:nccl|nvJitLink|cublas|cudnn|cusparse|cusolver|cufft|cupti|nvrtc|nvshmem|cuda[A-Z]|lib(?:cu|nv))"
    r"|^_ZN\w{0,3}cudnn"
)
_CUDA_LIBRARY = re.compile(
    r"(?i)^(?:lib)?(?:cu(?:da|blas|dnn|fft|rand|solver|sparse|pti|file|tensor)|nccl|nv(?:rtc|jitlink|shmem"
    r"|tools|infer|vm|fuser)|npp|zlibwapi)"
)
_TORCH_LIBRARY = re.compile(r"(?i)^(?:lib)?(?:torch|c10|caffe2|shm|fbgemm)")
_TORCH_EXTENSION = re.compile(r"torch\w|pytorch3d|mmcv|detectron2|flash_attn|xformers|vllm|apex")
_PLAIN_NAME = re.compile(r"[A-Za-z]\w{0,40}", re.ASCII)
NEWER_CPP_RUNTIME = (
    Install("Update the C++ runtime of the environment; in conda:", "conda install -c conda-forge libstdcxx-ng"),
    Install("Or load the same compiler module at run time as for the build, or rebuild with an older g++."),
)


def _importer(signal: Signal, case: Case) -> str | None:
    """The package whose import failed. Empty for code that is no installed package, and None if unknown."""
    frames = [
        frame
        for frame in frames_of(case.traceback_for(signal))
        if not re.search(r"importlib|ctypes|_ops\.py", frame.file)
    ]
    if not frames:
        return None
    return "torch" if re.search(r"[\\/]torch[\\/_]", frames[-1].file) else package_of(frames[-1].file) or ""


def rebuild_steps(case: Case, package: str | None) -> list[Step] | None:
    setup = case.setup
    if package in ("torchvision", "torchaudio"):
        partners = {getattr(build, package) for build in builds() if build.torch == setup.torch} - {""}
        # On Windows, a plain reinstall would bring the CPU build.
        if len(partners) != 1 and (setup.cards or setup.system == "windows") and (steps := install_steps(setup)):
            return steps
        if len(partners) != 1:
            return [
                Install(
                    f"Install torch and {package} in one command and from one index, so that pip picks a pair "
                    "that fits.",
                    f"{{pip}} install --force-reinstall torch {package}",
                )
            ]
        tag = re.search(r"\+(cu\d+|cpu)$", setup.torch_name)
        index = index_option(tag[1]) if tag else ""
        command = f"{{pip}} install --force-reinstall --no-deps {package}=={partners.pop()}{index}"
        return [Install(f"Install the {package} that goes with torch {dotted(setup.torch)}.", command)]
    if package and _PLAIN_NAME.fullmatch(package):
        name = distribution_of(re.sub(r"_\d_cuda$", "", package))
        torch = f"torch {setup.torch_name}" if setup.torch_name else "your exact torch version"
        text = f"Install the release of {name} that was made for {torch}. Or compile it here, against that torch:"
        options = "--force-reinstall --no-deps --no-cache-dir --no-build-isolation"
        return [Install(text, f"{{pip}} install {options} --no-binary {name} {name}")]
    return None


@explains("companion-abi")
def torchvision_for_another_torch(signals: list[Signal], case: Case) -> list[Finding]:
    setup = case.setup
    vision = setup.package("torchvision")
    release = re.search(r"\d[\d.]*", vision.value) if vision else None
    partners = {build.torch[:2] for build in builds() if release and version(build.torchvision) == version(release[0])}
    fix, facts = (
        rebuild_steps(case, "torchvision"),
        [*setup.origins(Topic.TORCH), *([vision.origin] if vision else [])],
    )
    if release and partners and setup.torch and setup.torch[:2] not in partners:
        summary = (
            f"torchvision {release[0]} was built for torch {dotted(max(partners))}, and torch {setup.torch_name} is "
            "installed"
        )
        return [case.finding(Cause.EXTENSION_ABI_MISMATCH, Confidence.CERTAIN, summary, signals, facts, fix)]
    causes = [Cause.EXTENSION_ABI_MISMATCH, Cause.TOOLKIT_MISMATCH, Cause.CPU_ONLY_BUILD]
    return case.candidates(causes, signals, Confidence.LIKELY, "torchvision was built for another torch", facts, fix)


@explains("undefined-symbol")
def whose_symbol(signals: list[Signal], case: Case) -> list[Finding]:
    for signal in signals:
        symbol, path = signal.values.get("symbol", ""), signal.values.get("file", "")
        file, package = file_name(path), package_of(path) or _importer(signal, case)
        if _TORCH_SYMBOL.search(symbol):
            if package == "torch" and _TORCH_LIBRARY.match(file):
                return [
                    case.finding(
                        Cause.LIBRARY_CONFLICT,
                        Confidence.LIKELY,
                        "libraries of two torch installations are mixed",
                        [signal],
                    )
                ]
            summary = f"{file or 'an extension'} was built against another torch: it needs a symbol that this one lacks"
            return [
                case.finding(
                    Cause.EXTENSION_ABI_MISMATCH,
                    Confidence.CERTAIN,
                    summary,
                    [signal],
                    fix=rebuild_steps(case, package),
                )
            ]
        if re.match(r"(?i)_ZN?St|GLIBCXX|CXXABI|__cxa_", symbol):
            if package is None and not file:
                continue
            summary = (
                f"{file or 'an extension'} was compiled with a newer g++ than the C++ runtime (libstdc++) that "
                "is loaded"
            )
            return case.candidates(
                [Cause.HOST_COMPILER_UNSUPPORTED, Cause.EXTENSION_ABI_MISMATCH, Cause.LIBRARY_CONFLICT],
                [signal],
                Confidence.LIKELY,
                summary,
                fix=NEWER_CPP_RUNTIME,
            )
        if re.match(r"cu[A-Z]|nvml[A-Z]", symbol):
            return case.candidates(
                [Cause.DRIVER_TOO_OLD, Cause.LIBRARY_CONFLICT],
                [signal],
                Confidence.LIKELY,
                f"the driver's library lacks {symbol}, which newer drivers have",
            )
        if _CUDA_SYMBOL.search(symbol) or _CUDA_LIBRARY.match(file):
            if (
                package not in (None, "torch", "nvidia")
                and not _CUDA_LIBRARY.match(file)
                and not _TORCH_LIBRARY.match(file)
            ):
                summary = f"{file or 'an extension'} was built with another CUDA version than the one that is loaded"
                return case.candidates(
                    [Cause.TOOLKIT_MISMATCH, Cause.LIBRARY_CONFLICT, Cause.EXTENSION_ABI_MISMATCH],
                    [signal],
                    Confidence.LIKELY,
                    summary,
                )
            summary = (
                f"{file or 'torch'} needs {symbol[:60]}, and the copy of that library which was loaded is "
                "another version"
            )
            return [case.finding(Cause.LIBRARY_CONFLICT, Confidence.CERTAIN, summary, [signal])]
    return []


@explains("library-not-found")
def whose_library(signals: list[Signal], case: Case) -> list[Finding]:
    setup = case.setup
    for signal in signals:
        library = file_name(signal.values.get("library") or signal.values.get("file", ""))
        importer = _importer(signal, case)
        if re.match(r"libcuda\.so|cuda$|libnvidia-ml|nvcuda", library):
            if "library" in signal.values or library == "libcuda.so":
                fix: list[Step] = [
                    Inspect(
                        "This machine may have only libcuda.so.1 (under WSL, in /usr/lib/wsl/lib). "
                        "Find it, link it as libcuda.so, and put that folder on LD_LIBRARY_PATH.",
                        "ldconfig -p | grep libcuda",
                    )
                ]
                return case.candidates(
                    [Cause.LIBRARY_MISSING, Cause.DRIVER_MISSING],
                    [signal],
                    Confidence.LIKELY,
                    "the driver's libcuda.so cannot be found under that name",
                    fix=fix,
                )
            causes = [Cause.DRIVER_MISSING, Cause.GPU_HIDDEN, Cause.LIBRARY_MISSING]
            if setup.platform is Platform.CONTAINER and "nvidia-container-cli" not in signal.origin.text:
                causes = [Cause.GPU_HIDDEN, *causes]
            return case.candidates(
                causes,
                [signal],
                Confidence.LIKELY,
                f"{library} comes with the NVIDIA driver, and this process cannot find it",
            )
        if _TORCH_LIBRARY.match(library) and importer != "torch":
            if "cuda" in library and (setup.cpu_build or not re.search(r"_cu\.|_cpp\.", library)):
                summary = f"an extension needs {library}, which only CUDA builds of torch have"
                return case.candidates(
                    [Cause.CPU_ONLY_BUILD, Cause.EXTENSION_ABI_MISMATCH], [signal], Confidence.LIKELY, summary
                )
            fix = [
                ChangeCode("Import torch before the extension."),
                *(rebuild_steps(case, importer) or CAUSES[Cause.EXTENSION_ABI_MISMATCH].fix),
            ]
            summary = f"an extension needs {library}, which this torch lacks or has not loaded yet"
            return case.candidates(
                [Cause.EXTENSION_ABI_MISMATCH, Cause.LIBRARY_MISSING], [signal], Confidence.LIKELY, summary, fix=fix
            )
        if _CUDA_LIBRARY.match(library) or _TORCH_LIBRARY.match(library):
            return _missing_cuda_library(signal, case, library, importer)
    return []


def _missing_cuda_library(signal: Signal, case: Case, library: str, importer: str | None) -> list[Finding]:
    setup = case.setup
    # These carry CUDA's own version in their names. cuFFT, cuSPARSE and cuDNN count in other ways.
    numbered = re.match(r"lib(?:cudart|cublas|cublasLt|nvrtc)\.so\.([\d.]+)", library)
    wanted = version(numbered[1]) if numbered else ()
    installed = setup.torch_cuda or (setup.version(Topic.CUDA) if importer else ())
    differs = bool(wanted and installed) and (
        wanted[0] != installed[0] or (wanted < (11,) and wanted != installed[: len(wanted)])
    )
    who = importer if importer and _PLAIN_NAME.fullmatch(importer) else "an extension"
    if importer != "torch" and differs:
        summary = (
            f"{who} was built for CUDA {dotted(wanted) if wanted < (11,) else wanted[0]}, and torch for CUDA "
            f"{dotted(installed)}"
        )
        return case.candidates(
            [Cause.TOOLKIT_MISMATCH, Cause.LIBRARY_MISSING],
            [signal],
            Confidence.LIKELY,
            summary,
            setup.origins(Topic.TORCH, Topic.TORCH_CUDA),
        )
    # torch has loaded its own copy by now, so an extension that finds none wants another version.
    if not installed and _TORCH_EXTENSION.match(importer or "") and re.match(r"libcu(?:dart|blas|sparse)", library):
        summary = f"{who} needs {library}, which belongs to another CUDA version than torch's"
        return case.candidates([Cause.TOOLKIT_MISMATCH, Cause.LIBRARY_MISSING], [signal], Confidence.LIKELY, summary)
    others = [] if importer == "torch" else [Cause.TOOLKIT_MISMATCH]
    confidence = Confidence.CERTAIN if importer == "torch" else Confidence.LIKELY
    return case.candidates([Cause.LIBRARY_MISSING, *others], [signal], confidence, f"{library} cannot be found")


@explains("windows-dll")
def whose_dll(signals: list[Signal], case: Case) -> list[Finding]:
    for signal in signals:
        file, code = file_name(signal.values.get("file", "")), signal.values.get("code")
        in_torch = "\\torch\\" in signal.values.get("file", "") or _importer(signal, case) == "torch"
        wrong_version = code in ("127", "182") or "procedure" in signal.origin.text
        if in_torch and (wrong_version or code == "1114"):
            summary = f"{file or 'a DLL of torch'} exists, but binds to another version of a DLL that it needs"
            return case.candidates(
                [Cause.LIBRARY_CONFLICT, Cause.LIBRARY_MISSING], [signal], Confidence.LIKELY, summary
            )
        if in_torch:
            summary = f"a DLL that {file or 'torch'} needs is missing"
            return case.candidates(
                [Cause.LIBRARY_MISSING, Cause.LIBRARY_CONFLICT], [signal], Confidence.LIKELY, summary
            )
        module = f"{signal.values.get('module', '')} {innermost(case.traceback_for(signal), 3)}".lower()
        if re.search(r"^_c\b|^_ext\b|cuda|torch|flash_attn|xformers|mmcv|triton", module):
            causes = [Cause.EXTENSION_ABI_MISMATCH, Cause.LIBRARY_MISSING, Cause.TOOLKIT_MISMATCH]
            summary = "an extension's DLL does not fit the installed torch or CUDA"
            return case.candidates(
                causes, [signal], Confidence.LIKELY, summary, fix=rebuild_steps(case, _importer(signal, case))
            )
    return []


@explains("extension-not-loaded")
def warned_of_earlier(signals: list[Signal], case: Case) -> list[Finding] | None:
    """Packages catch the loader's error with a warning, and fail when the operator is first used."""
    for key, join in (("undefined-symbol", whose_symbol), ("library-not-found", whose_library)):
        if found := join([signal for signal in case.survived if signal.key == key], case):
            first = found[0]
            return [
                case.finding(
                    first.cause,
                    Confidence.LIKELY,
                    first.summary,
                    (),
                    [*first.evidence, *signal_evidence(signals)],
                    first.fix,
                )
            ]
    named = re.search(r"'_OpNamespace' '(\w+)'|from '(\w+)", signals[0].origin.text)
    package = (named and (named[1] or named[2])) or _importer(signals[0], case)
    if not package or package.startswith("_") or package == "torch" or not _PLAIN_NAME.fullmatch(package):
        return None
    step = f"Import the compiled module by itself, as in `python -c 'import torch, {package}._C'`, and pass that error."
    return case.candidates(MESSAGES[signals[0].key].causes, signals, fix=rebuild_steps(case, package), next_step=step)


@explains("xformers-abi")
def xformers_for_another_torch(signals: list[Signal], case: Case) -> list[Finding]:
    values, summary = signals[0].values, MESSAGES["xformers-abi"].summary
    if "built" in values and values["built"] != values["installed"]:
        summary = f"xFormers was built for torch {values['built']}, and torch {values['installed']} is installed"
    fix = rebuild_steps(case, "xformers")
    return case.candidates([Cause.EXTENSION_ABI_MISMATCH], signals, Confidence.LIKELY, summary, fix=fix)

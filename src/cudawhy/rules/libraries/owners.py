"""Whose library or package a loader's error is about."""

import re

from cudawhy.engine.context import Context
from cudawhy.engine.frames import frames_of, package_of
from cudawhy.model.facts import Signal
from cudawhy.model.steps import Install, Step
from cudawhy.repair.build_steps import index_option
from cudawhy.repair.torch_install import install_steps
from cudawhy.tables.builds import builds
from cudawhy.tables.rows import dotted
from cudawhy.tables.stack import distribution_of

CUDA_LIBRARY = re.compile(
    r"(?i)^(?:lib)?(?:cu(?:da|blas|dnn|fft|rand|solver|sparse|pti|file|tensor)|nccl|nv(?:rtc|jitlink|shmem"
    r"|tools|infer|vm|fuser)|npp|zlibwapi)"
)
TORCH_LIBRARY = re.compile(r"(?i)^(?:lib)?(?:torch|c10|caffe2|shm|fbgemm)")
REINSTALL = "{pip} install --force-reinstall --no-deps --no-cache-dir --no-build-isolation"
PLAIN_NAME = re.compile(r"[A-Za-z]\w{0,40}", re.ASCII)


def importer_of(signal: Signal, context: Context) -> str | None:
    """The package whose import failed. Empty for code that is no installed package, and None if unknown."""
    every = frames_of(context.traceback_for(signal))
    frames = [frame for frame in every if not re.search(r"importlib|ctypes|_ops\.py", frame.file)]
    if not frames:
        return None
    return "torch" if re.search(r"[\\/]torch[\\/_]", frames[-1].file) else package_of(frames[-1].file) or ""


def rebuild_steps(context: Context, package: str | None) -> list[Step] | None:
    setup = context.setup
    if package in ("torchvision", "torchaudio"):
        partners = {getattr(build, package) for build in builds() if build.torch == setup.torch} - {""}
        # On Windows, a plain reinstall would bring the CPU build.
        if len(partners) != 1 and (setup.cards or setup.system == "windows") and (steps := install_steps(setup)):
            return steps
        if len(partners) != 1:
            text = f"Install torch and {package} in one command and from one index, so that pip picks a pair that fits."
            return [Install(text, f"{{pip}} install --force-reinstall torch {package}")]
        tag = re.search(r"\+(cu\d+|cpu)$", setup.torch_name)
        index = index_option(tag[1]) if tag else ""
        command = f"{{pip}} install --force-reinstall --no-deps {package}=={partners.pop()}{index}"
        return [Install(f"Install the {package} that goes with torch {dotted(setup.torch)}.", command)]
    if package and PLAIN_NAME.fullmatch(package):
        name = distribution_of(re.sub(r"_\d_cuda$", "", package))
        torch = f"torch {setup.torch_name}" if setup.torch_name else "your exact torch version"
        text = f"Install the release of {name} that was made for {torch}. Or compile it here, against that torch:"
        return [Install(text, f"{REINSTALL} --no-binary {name} {name}")]
    return None

"""The machine in a few lines, from the card up."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cudawhy.engine.add_ons import AddOn
from cudawhy.engine.machine_view import MachineView, gpus
from cudawhy.model.checkup import Layer
from cudawhy.model.facts import Topic
from cudawhy.model.text import some
from cudawhy.repair.unsupported_cards import listed
from cudawhy.tables.libraries import stem_of
from cudawhy.tables.paths import file_name, folder_of
from cudawhy.tables.rows import dotted, sm

_SHOWN = {"cublas": "cuBLAS", "cudnn": "cuDNN", "nccl": "NCCL"}


def stack_of(view: MachineView, add_ons: Sequence[AddOn]) -> tuple[Layer, ...]:
    return tuple(Layer(name, text) for name, text in _layers(view, add_ons) if text)


def _layers(view: MachineView, add_ons: Sequence[AddOn]) -> Iterator[tuple[str, str]]:
    machine, setup, tools = view.machine, view.setup, view.machine.toolchain
    yield "card", _cards(view)
    serves = f", for CUDA up to {dotted(setup.served_cuda)}" if setup.served_cuda else ""
    yield "driver", setup.value(Topic.DRIVER) and setup.value(Topic.DRIVER) + serves
    yield "python", f"{machine.python.version}, {machine.python.executable}"
    archs, _ = setup.architectures(Topic.TORCH_ARCHS)
    yield "torch", setup.torch_name + (f", with code for {listed(archs)}" if archs else "")
    shown = [(name, one) for stem, name in _SHOWN.items() for one in machine.libraries if stem_of(one.name) == stem]
    first = {name: one.version if "." in one.version else one.path for name, one in reversed(shown)}
    yield "libraries", ", ".join(f"{name} {first[name]}" for name in _SHOWN.values() if name in first)
    names = [add_on.name or _module(add_on.binaries[0].path) for add_on in add_ons]
    yield "extensions", some(list(dict.fromkeys(names)), 6)
    yield (
        "toolkit",
        tools.cuda and f"CUDA {tools.cuda}, {tools.home}" + (f", {tools.compiler}" if tools.compiler else ""),
    )
    passed = sum(trial.passed for trial in machine.trials)
    yield "trial", f"a kernel, a matrix product and a convolution are right on {gpus(passed)}" if passed else ""


def _module(path: str) -> str:
    name = stem_of(path).partition(".")[0]
    return f"{file_name(folder_of(path))}.{name}" if name.startswith("_") else name


def _cards(view: MachineView) -> str:
    if not view.usable:
        names = (view.setup.describe(chip).removeprefix("the ") for chip in view.setup.capabilities)
        return ", ".join(names) + (", as given by --gpu" if not view.live and view.setup.cards else "")
    kinds = Counter(gpu.name + (f" ({sm(gpu.capability)})" if gpu.capability else "") for gpu in view.usable)
    text = ", ".join(f"{count} x {name}" if count > 1 else name for name, count in kinds.items())
    return text + (f", of {len(view.managed)} in the machine" if len(view.managed) > len(view.usable) else "")

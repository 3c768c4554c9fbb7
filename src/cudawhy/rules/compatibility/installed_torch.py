"""What only the installed files say of this torch: whether it is there, whose GPUs it is for, and its PTX."""

from collections.abc import Iterator
from dataclasses import replace

from cudawhy.engine.machine_view import MachineView
from cudawhy.engine.registry import Stage, rule
from cudawhy.model.facts import Topic
from cudawhy.model.machine import Binary
from cudawhy.model.results import Doubt, Found, Note, Result
from cudawhy.rules.compatibility.card_and_build import known_defects
from cudawhy.rules.compatibility.cpu_build import without_cuda
from cudawhy.rules.extensions.gpu_code import ptx_too_new, torch_kernels
from cudawhy.tables.compatibility import machine_code_runs
from cudawhy.tables.rows import sm


@rule(Stage.OTHER_MAKER)
def torch_for_nvidia(view: MachineView) -> Iterator[Result]:
    setup, torch, python = view.setup, view.torch, view.machine.python
    if torch is None and view.machine.node:
        option = "--image" if view.machine.node.scheduler == "kubernetes" else "--python"
        yield Note(f"Not checked: torch, which {python.executable} lacks. Name the job's with {option}.")
    elif torch is None:
        name, other = setup.cards[0].name if setup.cards else "NAME", python.nearby or "PATH"
        yield Doubt(f"torch is not installed for {python.executable}")
        text = f'Check another with `--python {other}`, or learn what to install from `cudawhy compat --gpu "{name}"`.'
        yield Note(text)
    elif (
        torch.cuda == "None"
        and (torch.other_gpu or not setup.cpu_build)
        and (view.host.system != "macOS" or not view.live)
    ):
        maker = {"hip": "for AMD's GPUs", "xpu": "for Intel's GPUs"}.get(torch.other_gpu, "without CUDA")
        yield replace(without_cuda(setup, certain=True), summary=f"torch {setup.torch_name} was built {maker}")


@rule(Stage.INSTALLABLE, Topic.TORCH, Topic.GPU)
def how_torch_runs(view: MachineView, found: Found) -> Iterator[Result]:
    setup, kernels = view.setup, torch_kernels(view.machine)
    if found or setup.cpu_build:
        return
    if kernels:
        yield from _by_its_binary(kernels, view)
    elif view.machine.node:  # the probe alone reads no binaries
        if not setup.builds:
            yield Note(f"Not checked: whether torch {setup.torch_name} fits the cards. Run `cudawhy check` on a node.")
    elif not view.trial_passed:
        unread = f"the GPU code of torch {setup.torch_name} could not be read"
        yield Note(f"Judged by cudawhy's table of builds, as {unread}.") if setup.builds else Doubt(unread)


def _by_its_binary(kernels: Binary, view: MachineView) -> Iterator[Result]:
    setup = view.setup
    archs, _ = setup.architectures(Topic.TORCH_ARCHS)
    for card in setup.capabilities:
        if not machine_code_runs(archs, card):
            slow = f"torch has only PTX for {sm(card)}. The driver compiles it, so the first start takes minutes."
            yield ptx_too_new([kernels], card, view) or Note(slow)
    if len(setup.builds) == 1:
        yield from known_defects(setup.builds[0], setup.capabilities)

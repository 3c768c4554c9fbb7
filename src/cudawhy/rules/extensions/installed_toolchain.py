"""What only the build of an extension would trip on. None of it is a finding."""

from collections.abc import Iterator

from cudawhy.engine.machine_view import MachineView
from cudawhy.engine.question import question_of
from cudawhy.engine.registry import Stage, rule
from cudawhy.model.diagnosis import Finding
from cudawhy.model.facts import Topic
from cudawhy.model.results import Note, Result
from cudawhy.rules.extensions.toolchain_versions import compiling


@rule(Stage.TOOLCHAIN)
def future_builds(view: MachineView) -> Iterator[Result]:
    tools, setup = view.machine.toolchain, view.setup
    if not setup.torch_cuda:
        return
    lead = "Only if you compile an extension:"
    if not tools.cuda:
        if tools.chosen_by in ("CUDA_HOME", "CUDA_PATH"):
            yield Note(f"{lead} {tools.chosen_by} is {tools.home}, which has no nvcc that runs.")
        return
    settled = [
        Topic.GPU,
        *([Topic.DRIVER, Topic.DRIVER_CUDA] if setup.served_cuda[:1] >= setup.toolkit[:1] else []),
    ]
    question = question_of([one for one in view.settings if one.topic not in settled]).with_cards(setup.cards)
    faults = [result.summary for result in compiling(question) if isinstance(result, Finding)]
    if not question.release.builds and setup.toolkit[:1] != setup.torch_cuda[:1]:
        faults.insert(0, f"the toolkit is CUDA {tools.cuda}, and torch was built with another major version")
    if not tools.has_headers:
        faults.append("the toolkit's folder has no include/cuda_runtime.h, so set CUDA_HOME to one that has")
    if not tools.compiler and view.host.system == "Linux":
        faults.append("there is no C++ compiler")
    where = f"{tools.home}, through {tools.chosen_by}" if tools.chosen_by else tools.home
    if faults:
        yield Note(f"{lead} {'; '.join(faults)}. A build would use {where}; `cudawhy compat` names one that fits.")

"""An extension for an old torch: port it, or find the old stack that the card still runs."""

from collections.abc import Iterable

from cudawhy.engine.context import Context
from cudawhy.engine.registry import Trait, add_cause, add_fault, explains
from cudawhy.engine.setup import Setup
from cudawhy.model.diagnosis import Cause, Finding
from cudawhy.model.facts import Signal
from cudawhy.model.steps import Advice, ChangeCode, Install, Step
from cudawhy.repair.build_choice import builds_that_run
from cudawhy.repair.build_steps import install_command, python_for
from cudawhy.tables.legacy import PORT_IT, Interface, oldest_interface, torchvision_advice
from cudawhy.tables.rows import dotted, sm
from cudawhy.tables.toolkits import cuda_targets, toolkits

add_cause(
    Cause.LEGACY_EXTENSION_API,
    "install",
    "The extension was written for an old torch, and uses parts that are gone.",
    "the extension may use a removed interface",
    Install(PORT_IT, "cudawhy port . --write"),
    ChangeCode("Or, if it is NMS, ROI Align, ROI Pool or deformable convolution, use torchvision.ops instead."),
    Install(
        "Or build with the torch that its README names, if that runs on your card. torch.utils.ffi lasted "
        "until 0.4, AT_CHECK until 1.4, and THC until 1.10."
    ),
    next="`cudawhy port` on the project's folder lists the removed interfaces that it uses.",
    traits=Trait.FAILS_WITHOUT_A_GPU,
    parts="torch extensions",
)

add_fault(
    "legacy-ffi",
    [Cause.LEGACY_EXTENSION_API],
    "the extension is built on torch.utils.ffi, which torch 1.0 removed",
    r"torch\.utils\.ffi is deprecated",
    r"no module named 'torch\.utils\.ffi",
    source="torch-old",
)
add_fault(
    "legacy-api",
    [Cause.LEGACY_EXTENSION_API],
    "the extension's source uses an interface that this torch has removed",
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
    source="torch-source nvcc-strings report-thc-header report-th-identifier",
)


def legacy_steps(interface: Interface | None, paths: Iterable[str], setup: Setup, folder: str = ".") -> list[Step]:
    return [Install(PORT_IT, f"cudawhy port {folder} --write"), *without_porting(interface, paths, setup)]


def without_porting(interface: Interface | None, paths: Iterable[str], setup: Setup) -> list[Step]:
    """`paths` are the extension's files, or lines that name them."""
    advice = torchvision_advice(paths)
    steps: list[Step] = [ChangeCode(f"Or drop the extension: {advice}")] if advice else []
    return [*steps, _old_stack(interface, setup)] if interface else steps


def _old_stack(interface: Interface, setup: Setup) -> Step:
    lasted = f"{interface.name} lasted until torch {dotted(interface.last_torch)}"
    fitting = [
        build
        for build in builds_that_run(setup, setup.driver)
        if build.torch[:2] <= interface.last_torch
        and build.cuda in toolkits()
        and all(cuda_targets(build.cuda, card) for card in setup.capabilities)
        and (build.torch >= (1,) or setup.system == "linux")
    ]
    if not fitting:
        where = " and ".join(map(setup.describe, setup.capabilities)) or "this system"
        text = f"An old torch is no way out: {lasted}, and no build of that age can compile and run it on {where}."
        return Advice(text)
    build = max(fitting, key=lambda one: (one.torch, one.cuda))
    toolkit = toolkits()[build.cuda]
    studio = toolkit.compilers.get("msvc", ((), ()))[1]
    on_windows = f"Visual Studio {dotted(studio)} or older" if studio else "a Visual Studio of its day"
    compiler = on_windows if setup.system == "windows" else f"gcc {toolkit.newest_gcc} or older"
    cards = "" if setup.capabilities else f", if your card is from {sm(build.archs[0])} to {sm(build.archs[-1])}"
    return Install(
        f"Or keep the code as it is{cards}: {lasted}. Use torch {build} in an environment with Python "
        f"{dotted(python_for(build, setup))}, the CUDA {dotted(build.cuda)} toolkit and {compiler}. If the project "
        "names an earlier torch, it may need that one.",
        install_command(build, setup),
    )


@explains("legacy-ffi", "legacy-api")
def port_or_go_back(signals: list[Signal], context: Context) -> list[Finding] | None:
    every = context.having("legacy-ffi", "legacy-api")
    lines = [signal.origin.text for signal in every]
    frames = [frame.file for signal in every if (trace := context.traceback_for(signal)) for frame in trace.frames]
    interface = oldest_interface(" ".join([*lines, *["torch.utils.ffi"] * bool(context.having("legacy-ffi"))]))
    (plain, *_) = context.as_catalogued(signals)
    fix = legacy_steps(interface, [*frames, *(line.partition(" ")[0] for line in lines)], context.setup)
    return context.certain(Cause.LEGACY_EXTENSION_API, plain.summary, signals, fix=fix)

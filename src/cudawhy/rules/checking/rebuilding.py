"""The commands that replace a binary with one made for this card and this torch."""

import re

from cudawhy.knowledge.causes.entry import Platform
from cudawhy.knowledge.paths import file_name, folder_of
from cudawhy.knowledge.tables import dotted, sm
from cudawhy.knowledge.toolchains import target_for
from cudawhy.knowledge.toolkits import toolkits
from cudawhy.model.diagnosis import Step
from cudawhy.model.machine import Binary, Package
from cudawhy.rules.checking.add_ons import AddOn
from cudawhy.rules.checking.interpreter import install_of, python_of
from cudawhy.rules.checking.scene import Scene
from cudawhy.rules.compiling import conda_toolkit_command, toolkit_steps
from cudawhy.rules.loader import rebuild_steps

_AFRESH = "--force-reinstall --no-deps --no-cache-dir --no-build-isolation"
_ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


def rebuilding(add_on: AddOn, binary: Binary, scene: Scene) -> list[Step]:
    package = add_on.package
    if add_on.name in ("torchvision", "torchaudio") and (steps := rebuild_steps(scene.case, add_on.name)):
        return steps
    if binary.place == "cache":
        steps = _from_the_cache(binary, scene)
    elif binary.build_file:
        steps = _in_the_project(binary, scene)
    elif package and package.installer == "conda":
        command = f"conda update {scene.setup.shell.word(package.name)}"
        return [Step(f"Take a build of {package.name} for this card and this torch.", command)]
    elif package and not (package.installer or package.source):
        # `setup.py install` leaves no trace of its source, and the same name on PyPI may be a stranger's.
        command = _line(f"{install_of(scene)} {_AFRESH} .", scene)
        steps = [Step(f"In the folder that {package.name} was built from, delete build/ and rebuild it.", command)]
    elif package and not binary.uses_torch and not package.source:
        command = _line(f"{install_of(scene)} --upgrade {scene.setup.shell.word(package.name)}", scene, False)
        return [Step(f"Take a release of {package.name} that supports this card, or build it from source.", command)]
    elif package:
        steps = _with_pip(package, scene)
    else:
        text = f"Rebuild {file_name(binary.path)} from its source{_for_the_card(scene)}."
        steps = [Step(text + _fixed_flags(scene), _setting(scene))]
    return [*_toolkit_first(binary, scene), *steps]


def _targets(scene: Scene) -> str:
    """torch refuses an architecture that its own CUDA does not know."""
    toolkit = toolkits().get(scene.setup.torch_cuda)
    cards = {(toolkit and target_for(card, toolkit)) or card for card in scene.setup.capabilities}
    return ";".join(map(dotted, sorted(cards)))


def _setting(scene: Scene) -> str | None:
    return scene.setup.shell.setting({_ARCH_LIST: _targets(scene)}) if scene.setup.capabilities else None


def _for_the_card(scene: Scene) -> str:
    return f" for {', '.join(map(sm, scene.setup.capabilities))}" if scene.setup.capabilities else ""


def _fixed_flags(scene: Scene) -> str:
    cards = scene.setup.capabilities
    return (
        f" Where the build passes a fixed -arch or -gencode to nvcc, change it to -arch={sm(cards[0])}."
        if cards
        else ""
    )


def _line(command: str, scene: Scene, compiles: bool = True, first: tuple[str, ...] = ()) -> str:
    shell, targets = scene.setup.shell, _targets(scene) if compiles else ""
    if shell.terminal.kind == "powershell":
        line = "; ".join([*first, *([f'$env:{_ARCH_LIST} = "{targets}"'] if targets else []), command])
    else:
        line = " && ".join([*first, f'{_ARCH_LIST}="{targets}" {command}' if targets else command])
    return f"!{line}" if shell.kind == "notebook" else line


def _toolkit_first(binary: Binary, scene: Scene) -> list[Step]:
    needed = scene.setup.torch_cuda
    found = scene.machine.toolchain.cuda.partition(".")[0]
    if not (binary.code and binary.uses_torch and needed) or found == str(needed[0]):
        return []
    get, *rest = toolkit_steps(needed, scene.setup)
    if scene.setup.platform is Platform.CONTAINER:
        command = conda_toolkit_command(needed)
        rest, get = [], Step(f"{get.text} Or add the toolkit here{', as with conda:' if command else '.'}", command)
    return [get, *(Step("Point the build at it.", step.command) for step in rest)]


def _with_pip(package: Package, scene: Scene) -> list[Step]:
    word = scene.setup.shell.word
    if package.source:
        what, origin = word(f"{package.name} @ {package.source}"), "from where it was installed"
    else:
        what = f"--no-binary {word(package.name)} {word(package.name + '==' + package.version.partition('+')[0])}"
        origin = "from its source, if it is the project of that name on PyPI"
    text = f"Rebuild {package.name}{_for_the_card(scene)} {origin}."
    steps = [Step(text, _line(f"{install_of(scene)} {_AFRESH} {what}", scene))]
    if package.folder:  # or setuptools finds its old objects up to date
        clean = _line(f"{python_of(scene)} setup.py clean --all", scene, False, (f"cd {word(package.folder)}",))
        steps.insert(0, Step("Clear its old build. If it has no setup.py, delete its build folder instead.", clean))
    if not package.source:
        steps.append(
            Step("If PyPI has no source for it, install the wheel that its makers name for this torch and card.")
        )
    return steps


def _in_the_project(binary: Binary, scene: Scene) -> list[Step]:
    word, python = scene.setup.shell.word, python_of(scene)
    name = file_name(binary.build_file)
    command = {
        "setup.py": f"{python} setup.py clean --all build_ext --inplace --force",
        "pyproject.toml": f"{install_of(scene)} {_AFRESH} -e .",
        "build.py": f"{python} build.py",
        "make.sh": "bash make.sh",
        "Makefile": "make -B",
        "CMakeLists.txt": f'cmake -B build "-DCMAKE_CUDA_ARCHITECTURES={_targets(scene).replace(".", "") or "native"}"',
    }.get(name)
    if command is None:
        return []
    first: tuple[str, ...] = (f"cd {word(folder_of(binary.build_file))}",)
    if name == "CMakeLists.txt":
        first, command = (*first, command), "cmake --build build --clean-first"
    text = f"Rebuild it{_for_the_card(scene)}.{_fixed_flags(scene) if binary.code else ''}"
    return [Step(text, _line(command, scene, first=first))]


def _from_the_cache(binary: Binary, scene: Scene) -> list[Step]:
    folder, shell = folder_of(binary.path), scene.setup.shell
    # torch gives each extension a folder of its own name. No other folder is offered for deletion.
    own = file_name(folder) == re.sub(r"(_v\d+)?\.\w+$", "", file_name(binary.path))
    remove = "Remove-Item -Recurse -LiteralPath" if shell.terminal.kind == "powershell" else "rm -r"
    command = _line(f"{remove} {shell.word(folder if own else binary.path)}", scene, compiles=False)
    steps = [Step("Delete the cached build. torch compiles it again when your program next loads it.", command)]
    if binary.code and (setting := _setting(scene)):
        steps.append(Step(f"Set this before that run.{_fixed_flags(scene)}", setting))
    return steps

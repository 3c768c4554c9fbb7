"""The steps that set up a toolkit and a compiler."""

from collections.abc import Mapping

from cudawhy.engine.setup import Setup
from cudawhy.model.steps import Install, Platform, Rerun, SetVariable, Step
from cudawhy.tables.rows import Version, dotted
from cudawhy.tables.toolchains import Compiler

_FIRST_CUDA_ON_CONDA_FORGE = (12, 0)
_FIRST_GCC_ON_CONDA_FORGE = (7,)


def cuda_home(cuda: Version, system: str) -> str:
    """Where NVIDIA's installer puts it."""
    if system == "windows":
        return rf"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v{dotted(cuda)}"
    return f"/usr/local/cuda-{dotted(cuda)}"


def from_conda(cuda: Version, setup: Setup) -> bool:
    return setup.shell.installer == "conda" and setup.system == "linux" and cuda >= _FIRST_CUDA_ON_CONDA_FORGE


def conda_toolkit_command(cuda: Version) -> str | None:
    if cuda < _FIRST_CUDA_ON_CONDA_FORGE:
        return None
    return f"conda install -y -c conda-forge cuda-toolkit={dotted(cuda)}"


def get_toolkit(cuda: Version, setup: Setup) -> Step:
    name = dotted(cuda)
    if setup.platform is Platform.CONTAINER:
        return Rerun(f"Build from an image tagged -devel for CUDA {name}, which has nvcc and the headers.")
    if from_conda(cuda, setup) and (command := conda_toolkit_command(cuda)):
        return Install(f"Install the CUDA {name} toolkit, with a gcc that suits it.", command)
    without_root = " Without root, give its .run file --toolkit --toolkitpath=FOLDER, and use that folder below."
    return Install(
        f"Install the CUDA {name} toolkit, without its driver, from https://developer.nvidia.com/cuda-toolkit-archive. "
        f"It can stand beside others.{without_root if setup.system == 'linux' else ''}"
    )


def select_toolkit(text: str, cuda: Version, setup: Setup, more: Mapping[str, str], in_conda: bool) -> Step:
    home = "$CONDA_PREFIX" if in_conda else cuda_home(cuda, setup.system)
    programs = "" if in_conda else home + (r"\bin" if setup.system == "windows" else "/bin")
    return SetVariable(text, variables={"CUDA_HOME": home, **more}, first_on_path=programs)


def toolkit_steps(cuda: Version, setup: Setup, then: str = ", delete the build folder, and retry") -> list[Step]:
    select = select_toolkit(f"Point the build at it{then}.", cuda, setup, {}, from_conda(cuda, setup))
    return [get_toolkit(cuda, setup), *([] if setup.platform is Platform.CONTAINER else [select])]


def get_compiler(compiler: Compiler, setup: Setup) -> tuple[Step, dict[str, str]]:
    """The step that installs it, and the variables that then select it."""
    number = dotted(compiler.version)
    if compiler.kind == "msvc":
        text = f"Install the C++ build tools of {compiler}, and work in its x64 Native Tools prompt."
        return Install(text, root=True), {}
    on_conda_forge = compiler.kind == "gcc" and compiler.version >= _FIRST_GCC_ON_CONDA_FORGE
    package = f"gxx_linux-{'aarch64' if setup.arm else '64'}={number}"
    if on_conda_forge and setup.shell.installer == "conda":
        command = f"conda install -y -c conda-forge {package}"
        return Install(f"Install {compiler}. Activating the environment selects it.", command), {}
    c, cxx = f"{compiler.kind}-{number}", f"{'g++' if compiler.kind == 'gcc' else 'clang++'}-{number}"
    if on_conda_forge:
        text = f"Install {compiler}. Without root, conda's {package} does too, and sets CC and CXX itself."
    elif compiler.kind == "gcc":
        text = f"Install {compiler}. Only old systems package it, so you may need a container of one."
    else:
        text = f"Install {compiler}."
    command = f"sudo apt install {c} {cxx if compiler.kind == 'gcc' else ''}".strip()
    return Install(text, command), {"CC": c, "CXX": cxx, "CUDAHOSTCXX": cxx}

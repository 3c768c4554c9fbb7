"""Where pip finds each wheel of torch. The rules are those of `torch-previous` and `torch-install-reports`."""

from typing import NamedTuple

from cudawhy.tables.builds import Build, plain_default
from cudawhy.tables.rows import Version, dotted

WHEELS = "https://download.pytorch.org/whl"
LONG_TERM_RELEASE = (1, 8, 2)  # has an index of its own, and is not on PyPI
FIRST_IN_AN_INDEX = (1, 11)  # earlier wheels are on pages of links
_FIRST_WITH_TAGS = (1, 2)  # before it, every build of a release has the same version
_FIRST_ALL_TAGGED = (1, 8, 1)  # before it, the build that PyPI has for Linux has no tag on any system
_LINUX_REUPLOADS: dict[Version, str] = {(0, 3, 0): ".post4", (1, 0, 1): ".post2"}


class InstallSource(NamedTuple):
    """PyPI has neither an option nor a url. A url with no option is the address of the wheel itself."""

    option: str  # "", "--index-url", "--extra-index-url" or "--find-links"
    url: str
    local: bool  # whether torch and torchvision must be written X+tag

    @property
    def is_wheel(self) -> bool:
        return bool(self.url) and not self.option


def index_url(torch: Version, tag: str) -> str:
    return f"{WHEELS}/{'lts/1.8/' if torch == LONG_TERM_RELEASE else ''}{tag}"


def is_tagged(torch: Version, tag: str) -> bool:
    """Whether the wheel's own version holds the tag."""
    return torch >= _FIRST_ALL_TAGGED or (torch >= _FIRST_WITH_TAGS and tag != plain_default(torch, "linux"))


def install_source(build: Build, python: Version = ()) -> InstallSource | None:
    """None where no pip command is known to give that build. A wheel's address is for `python`, or the newest."""
    if build.channel:
        return None
    if build.default:
        return InstallSource("", "", False)
    if build.torch < _FIRST_WITH_TAGS:
        return InstallSource("", _wheel_address("torch", _file_version(build), build, python), False)
    index = index_url(build.torch, build.tag)
    if build.torch >= (2,):
        return InstallSource("--index-url", index, False)
    if build.torch >= FIRST_IN_AN_INDEX:  # these indexes lack some dependencies, which PyPI must supply
        return InstallSource("--extra-index-url", index, True)
    if build.torch == LONG_TERM_RELEASE:
        return InstallSource("--extra-index-url", index, False)
    own_page = f"{index}/torch_stable.html"
    if build.torch >= (1, 10):  # on the common page, pip would take torchaudio's ROCm build
        lacks_torchvision = (build.system, build.tag) == ("windows", "cu111")
        return None if lacks_torchvision else InstallSource("--find-links", own_page, True)
    if not is_tagged(build.torch, build.tag):
        # Where PyPI has a CPU wheel of the same name, nothing makes pip choose this one.
        return None if plain_default(build.torch, build.system) else InstallSource("--find-links", own_page, False)
    return InstallSource("--find-links", f"{WHEELS}/torch_stable.html", True)


def pip_requirements(build: Build, python: Version = ()) -> dict[str, str]:
    """What to write for torch and each companion that it has, beside the source's option. Empty without a source."""
    source = install_source(build, python)
    if source is None:
        return {}
    local = f"+{build.tag}" if source.local else ""
    requirements = {"torch": source.url if source.is_wheel else f"torch=={dotted(build.torch)}{local}"}
    if source.is_wheel and build.torch >= (1, 1):  # from here on, torchvision has CUDA code of its own
        requirements["torchvision"] = _wheel_address("torchvision", build.torchvision, build, python)
    elif build.torchvision:
        requirements["torchvision"] = f"torchvision=={build.torchvision}{local}"
    if build.torchaudio:
        requirements["torchaudio"] = f"torchaudio=={build.torchaudio}"
    return requirements


def _file_version(build: Build) -> str:
    return dotted(build.torch) + (_LINUX_REUPLOADS.get(build.torch, "") if build.system == "linux" else "")


def _wheel_address(project: str, release: str, build: Build, python: Version) -> str:
    major, minor = python[:2] if len(python) > 1 else build.pythons[1]
    abi = "mu" if major == 2 else "m"
    platform = "win_amd64" if build.system == "windows" else "linux_x86_64"
    return f"{WHEELS}/{build.tag}/{project}-{release}-cp{major}{minor}-cp{major}{minor}{abi}-{platform}.whl"

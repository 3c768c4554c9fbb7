"""PyTorch's builds as the tests name them, and empty wheels that pip and uv install in their place."""

import zipfile

from cudawhy.tables.builds import arm_builds, builds, conda_builds

WHL = "https://download.pytorch.org/whl"
EVERY_BUILD = [*builds(), *arm_builds(), *conda_builds()]


def build_named(name, system="linux", channel=""):
    return next(build for build in EVERY_BUILD if (str(build), build.system, build.channel) == (name, system, channel))


def empty_wheel(folder, name, version, tags="py3-none-any", requires=""):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tags}.whl", f"{name}-{version}.dist-info"
    needs = requires and f"Requires-Dist: {requires}\n"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tags}\n")
        wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n")
    return path

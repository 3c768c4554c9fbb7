"""Finds the interpreter that the user means."""

import os
import shutil
import sys
from importlib.util import find_spec

from cudawhy.model.errors import InputError

_IN_AN_ENVIRONMENT = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def interpreter_for(given: str | None) -> str:
    """A program, a name on PATH or an environment's folder. Links stay, since a venv's python is one."""
    if given is None:
        return _active()
    path = os.path.expanduser(given)
    if os.path.isdir(path):
        if found := _inside(path):
            return found
        raise InputError(f"--python: {given} is a folder with no Python in it")
    if os.path.isfile(path):
        return os.path.abspath(path)
    try:
        os.stat(path)
    except PermissionError:
        raise InputError(f"cannot run {given}: this user may not reach {os.path.realpath(path)}") from None
    except (OSError, ValueError):
        pass
    if os.path.islink(path):
        raise InputError(
            f"{given} links to {os.path.realpath(path)}, which is gone. The Python that this environment "
            "was made from has been removed or moved, so make the environment again"
        )
    if path and (found := shutil.which(path)):
        return found
    raise InputError(f"--python: found no program called '{given}'")


def _inside(folder: str) -> str | None:
    paths = (os.path.abspath(os.path.join(folder, name)) for name in _IN_AN_ENVIRONMENT)
    found = next(filter(os.path.lexists, paths), None)
    return interpreter_for(found) if found and not os.path.isdir(found) else None


def _active() -> str:
    if "torch" in sys.modules:  # a program is asking about itself
        return sys.executable
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable) and (found := _inside(os.environ[variable])):
            return found
    if find_spec("torch"):  # cudawhy was installed into the very environment
        return sys.executable
    # uvx and `pipx run` put cudawhy's own environment first on PATH.
    own = os.path.dirname(sys.executable) if sys.prefix != sys.base_prefix else None
    others = os.pathsep.join(folder for folder in os.get_exec_path() if folder != own)
    found = shutil.which("python", path=others) or shutil.which("python3", path=others)
    if found and "WindowsApps" in found:  # perhaps only a link to the store
        found = shutil.which("py") or found
    return found or sys.executable

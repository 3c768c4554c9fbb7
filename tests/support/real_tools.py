"""Finds real packages and programs, and skips a test where one is absent."""

import glob
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def needs(*modules):
    absent = [module for module in modules if not importlib.util.find_spec(module)]
    return pytest.mark.skipif(bool(absent), reason=f"{absent} not installed: see the real-tools extra")


def needs_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not on PATH")


def output_of(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=240
    )
    return done.stdout


UV = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
needs_uv = pytest.mark.skipif(UV is None, reason="uv is not installed")


def old_python(release):
    found = [
        *glob.glob(os.path.expanduser(f"~/.pyenv/versions/{release}.*/bin/python")),
        shutil.which(f"python{release}"),
    ]
    for path in filter(None, found):
        if subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    pytest.skip(f"Python {release} is not installed")

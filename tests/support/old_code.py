"""Old projects on disk, and porting them."""

import shutil

import cudawhy
from tests.support.paths import SUPPORT

ATEN = "#include <torch/extension.h>\n"
FFI_SCRIPT = "import os, sys\nfrom torch.utils.ffi import create_extension\ncreate_extension('e', 'e.h', ['e.c'])\n"


def copy_of(name, folder):
    """Python files are stored as .py.old, since they are not today's Python."""
    root = shutil.copytree(SUPPORT / "old_projects" / name, folder / name)
    for old in root.rglob("*.old"):
        old.rename(old.with_suffix(""))
    return root


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def contents(root):
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in root.rglob("*")
        if path.is_file() and not {".cudawhy-port", ".git"} & set(path.parts)
    }


def ported(root, files, **options):
    """Also holds every port to its promise that a second one changes nothing."""
    result = cudawhy.port(lay_out(root, {"uses.py": "import torch\n", **files}), write=True, **options)
    assert cudawhy.port(root, **options).changes == cudawhy.port(root).changes == ()
    return result


def rewritten(root, name, text, **options):
    ported(root, {name: text}, **options)
    return (root / name).read_text()


def by_hand(result):
    return [(line.source, line.line) for finding in result.findings for line in finding.evidence]

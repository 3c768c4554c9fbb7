"""Whether a file that an option names can be written."""

import os

from cudawhy.model.errors import InputError


def check_can_write(path: str, option: str) -> None:
    folder = os.path.dirname(path) or "."
    if not path or os.path.isdir(path):
        raise InputError(f"{option} takes a file's name; got '{path}'")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise InputError(f"cannot write {path}: {'permission denied' if os.path.isdir(folder) else 'no such folder'}")

"""Reads small system files, any of which may be absent or forbidden."""

import os
from typing import List


def on_host(path: str) -> str:
    """A container may have the host's /proc, /sys and /dev mounted under a folder."""
    return os.environ.get("CUDAWHY_HOST_ROOT", "").rstrip("/") + path


def bytes_of(path: str, limit: int = 1 << 20) -> bytes:
    try:
        if not os.path.isfile(path):  # opening a pipe would wait for ever
            return b""
        with open(path, "rb") as file:
            return file.read(limit)
    except (OSError, ValueError):
        return b""


def text_of(path: str, limit: int = 1 << 20) -> str:
    return bytes_of(path, limit).decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()


def names_in(folder: str) -> List[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []

"""Lists the files that may be logs."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudawhy.collect.logs.stream import Reading
from cudawhy.model.errors import InputError

_SOURCE_ENDINGS = ".py .pyi .pyx .c .cc .cpp .cxx .cu .cuh .h .hpp .go .rs .java .js .ts .css .sh .bat .ps1 .cmake"
_DATA_ENDINGS = ".pt .pth .ckpt .safetensors .bin .gguf .onnx .npy .npz .h5 .distcp .parquet .arrow .whl .wandb .lock"
_NOT_LOGS = tuple(f"{_SOURCE_ENDINGS} {_DATA_ENDINGS} .patch .diff".split())
_DOCUMENTS = (".md", ".markdown", ".rst", ".tex", ".toml", ".yaml", ".yml", ".cfg", ".ini", ".sbatch", ".slurm")
_KUBECTL_LISTING = re.compile(r"(?<![a-z])(?:pods|events|nodes?)(?![a-z])[^/]*\.ya?ml$")
_NOT_LOG_FOLDERS = {".git", ".hg", ".ipynb_checkpoints", "__MACOSX", "__pycache__", "node_modules", "site-packages"}


class File(NamedTuple):
    path: str
    size: int
    named: bool  # the user pointed at this very file, so it is never skipped in silence


def files_at(paths: Iterable[str], reading: Reading) -> list[File]:
    files: list[File] = []
    folders: set[str] = set()
    links: list[str] = []
    for path in paths:
        try:
            if os.path.isdir(path):
                files += _in_folder(path, reading, folders, links)
            else:
                files.append(File(path, os.path.getsize(path), True))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    # Such a link may lead to a data set of millions of files, so the user decides.
    for link in links:
        if os.path.realpath(link) not in folders:
            reading.leave_unread(link, "is a link to a folder elsewhere, and was not followed. Name it to have it read")
    return files


def may_be_log(path: str) -> bool:
    return not path.lower().endswith(_NOT_LOGS) and _NOT_LOG_FOLDERS.isdisjoint(path.split("/"))


def is_a_document(path: str) -> bool:
    """Text that people write, in which an error may be a paste, or only an example."""
    return path.lower().endswith(_DOCUMENTS) and not _KUBECTL_LISTING.search(path)


def _in_folder(folder: str, reading: Reading, visited: set[str], links: list[str]) -> Iterator[File]:
    """Adds the real path of each folder to `visited`, and each link to a folder to `links`."""
    seen = set()
    folders = [folder]
    while folders and not reading.stops_at(folder):
        path = folders.pop()
        try:
            visited.add(real := os.path.realpath(path))
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            reading.leave_unread(path, f"cannot be read: {error.strerror}")
            continue
        below: list[str] = []
        if path != folder and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            # A Python environment, which may have been made in the project's own folder.
            entries = [entry for entry in entries if entry.name.endswith((".log", ".out", ".err", "logs"))]
        for entry in entries:
            try:
                target = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(real, entry.name)
                if entry.is_dir():
                    if entry.name not in _NOT_LOG_FOLDERS:
                        (links if entry.is_symlink() else below).append(entry.path)
                elif not may_be_log(entry.name) or not stat.S_ISREG(entry.stat().st_mode):
                    reading.skipped.append(entry.path)
                elif target not in seen:
                    seen.add(target)
                    yield File(entry.path, entry.stat().st_size, named=False)
            except OSError as error:
                reading.leave_unread(entry.path, f"cannot be read: {error.strerror}")
        folders += reversed(below)

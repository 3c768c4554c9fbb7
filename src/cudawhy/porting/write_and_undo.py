"""Applies the rewrites, all or none, and takes them back.

Each write keeps a numbered folder under .cudawhy-port: manifest.json, and the old bytes of each changed file.
Only its owner may enter that folder, since a file may have been private by its mode or by its own folder's.
"""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from cudawhy.model.errors import InputError
from cudawhy.porting.project import SUPPORT, Rewrite

BACKUPS = ".cudawhy-port"
_FORMAT = 1
_MANIFEST = "manifest.json"
_ACCESS_LIST = "system.posix_acl_access"


class _Entry(msgspec.Struct):
    path_hex: str  # the bytes of its name, which need not be text
    existed: bool
    written_sha256: str


class _Manifest(msgspec.Struct):
    format: int
    files: list[_Entry]


def write(root: Path, swaps: Sequence[Rewrite]) -> None:
    for path, before, _ in swaps:
        if _content(root, path) != before:
            raise InputError(f"{root / path} changed while port was reading. Nothing was written: run it again")
        if before is not None and not os.access(root / path, os.W_OK):
            raise InputError(f"cannot write {root / path}: it is read-only. Nothing was written")
    backup = _inside(root, PurePosixPath(BACKUPS, str(max(_backups(root), default=0) + 1)))
    try:
        _keep(root, backup, swaps)
        _swap_all(root, swaps, {})
    except BaseException as error:
        if all(_content(root, path) == before for path, before, _ in swaps):
            _discard(backup)
            state = "Nothing was changed"
        else:
            state = "Some files could not be put back: correct that, and run port with --undo"
        if isinstance(error, OSError):
            raise InputError(f"cannot write {error.filename or root}: {error.strerror}. {state}") from None
        raise


def undo(root: Path) -> list[Rewrite]:
    """Takes back the last write, even one that was killed half way."""
    if not (numbers := _backups(root)):
        raise InputError(f"there is nothing to undo: {root} has no backup from --write")
    folder = PurePosixPath(BACKUPS, str(max(numbers)))
    swaps: list[Rewrite] = []
    moved_aside = {}
    for number, entry in enumerate(_manifest(root, folder).files):
        path = PurePosixPath(os.fsdecode(bytes.fromhex(entry.path_hex)))
        now, old = _content(root, path), _content(root, folder / f"{number}.orig") if entry.existed else None
        if entry.existed and old is None:
            raise InputError(f"the backup of {path} is missing from {root / folder}. Nothing was changed")
        if now not in (old, None) and hashlib.sha256(now or b"").hexdigest() != entry.written_sha256:
            kept = f"Its old text is {root / folder}/{number}.orig" if entry.existed else "port added it"
            raise InputError(
                f"{root / path} was edited after port wrote it, and --undo would lose that. Nothing was changed. "
                f"{kept}. Move the edited file aside to go on"
            )
        swaps += [Rewrite(path, now, old)] if now != old else []
        if now is None:
            moved_aside[path] = root / folder / f"{number}.orig"
    try:
        _swap_all(root, swaps, moved_aside)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or root}: {error.strerror}. The backup is kept") from None
    _discard(root / folder)
    return swaps


def _manifest(root: Path, folder: PurePosixPath) -> _Manifest:
    try:
        manifest = msgspec.json.decode(_content(root, folder / _MANIFEST) or b"", type=_Manifest)
        if any(b"\0" in bytes.fromhex(entry.path_hex) for entry in manifest.files):
            raise ValueError("a path is no file name")
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"{root / folder / _MANIFEST} is damaged: {error}") from None
    if manifest.format != _FORMAT:
        raise InputError(f"{root / folder} was written by a later cudawhy, in format {manifest.format}")
    return manifest


def _inside(root: Path, path: PurePosixPath) -> Path:
    """A backup may have come with the project, so its paths are not trusted."""
    plain = not path.is_absolute() and ".." not in path.parts and ".git" not in path.parts
    if not plain or Path(os.path.realpath(root / path)) != Path(os.path.realpath(root), path):
        raise InputError(f"{root / path} is a link, or leads out of {root}. Nothing was changed")
    return root / path


def _content(root: Path, path: PurePosixPath) -> bytes | None:
    place = _inside(root, path)
    try:
        return place.read_bytes() if place.is_file() else None
    except OSError as error:
        raise InputError(f"cannot read {place}: {error.strerror}") from None


def _backups(root: Path) -> list[int]:
    folder = _inside(root, PurePosixPath(BACKUPS))
    if folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"cannot read {folder}: it is another user's. Run port as that user")
    return [int(one.parent.name) for one in folder.glob(f"*/{_MANIFEST}") if one.parent.name.isdecimal()]


def _keep(root: Path, backup: Path, swaps: Sequence[Rewrite]) -> None:
    shutil.rmtree(backup, ignore_errors=True)  # one with no manifest, from a write that was killed before it began
    backup.parent.mkdir(exist_ok=True)
    backup.parent.chmod(0o700)
    backup.mkdir(0o700)
    _put(backup.parent / ".gitignore", b"*\n", private=True)
    entries = []
    for number, (path, before, after) in enumerate(swaps):
        if before is not None:
            _put(backup / f"{number}.orig", before, like=root / path)
        entries.append(_Entry(os.fsencode(path).hex(), before is not None, hashlib.sha256(after or b"").hexdigest()))
    _put(backup / _MANIFEST, msgspec.json.encode(_Manifest(_FORMAT, entries)), private=True)


def _discard(backup: Path) -> None:
    shutil.rmtree(backup, ignore_errors=True)
    with suppress(OSError):
        if set(os.listdir(backup.parent)) <= {".gitignore"}:
            shutil.rmtree(backup.parent)


def _swap_all(root: Path, swaps: Sequence[Rewrite], permissions_from: Mapping[PurePosixPath, Path]) -> None:
    begun = []
    try:
        for path, before, after in swaps:
            begun.append((path, before))
            _put(root / path, after, like=permissions_from.get(path))
    except BaseException:
        for path, before in reversed(begun):
            with suppress(OSError):
                if _content(root, path) != before or before is None:
                    _put(root / path, before)
        raise


def _put(path: Path, data: bytes | None, like: Path | None = None, private: bool = False) -> None:
    """By a rename, so that a file is never half written, and another name for it elsewhere is not changed."""
    if data is None:
        path.unlink(missing_ok=True)
        if path.parent.name == SUPPORT and set(os.listdir(path.parent)) <= {"__pycache__"}:
            shutil.rmtree(path.parent)
        return
    path.parent.mkdir(exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".cudawhy-", dir=path.parent) as scratch:
            fresh = Path(scratch, "new")
            with open(fresh, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if private:
                fresh.chmod(0o600)
            elif (like or path).is_file():
                _copy_permissions(like or path, fresh)
            os.replace(fresh, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _copy_permissions(original: Path, copy: Path) -> None:
    status = original.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no chown
            os.chown(copy, *owner)
    with suppress(OSError, AttributeError):  # the access list that it inherited from its folder
        os.removexattr(copy, _ACCESS_LIST)
    with suppress(OSError, AttributeError):
        os.setxattr(copy, _ACCESS_LIST, os.getxattr(original, _ACCESS_LIST))
    mode = stat.S_IMODE(status.st_mode)
    if copy.stat().st_gid != status.st_gid:  # the new group gets no more than everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    copy.chmod(mode)

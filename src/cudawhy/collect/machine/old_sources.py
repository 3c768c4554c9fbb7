"""Notices source that was written for a torch which is gone, by its first lines."""

import re

from cudawhy.injected.probe.files import bytes_of
from cudawhy.model.machine import OldSource

MAY_SHOW_IT = re.compile(r"(?:^(?:build|setup)\w*\.py|\.(?:c|cc|cpp|cu))$")
_OLD = re.compile(
    rb'^[ \t]*(?:#[ \t]*include[ \t]*[<"]THC?/THC?\.h[>"]|(?:from|import) torch\.utils\.ffi\b)', re.MULTILINE
)
_HEAD = 8192


def old_source(path: str) -> OldSource | None:
    head = bytes_of(path, _HEAD).removeprefix(b"\xef\xbb\xbf")
    found = _OLD.search(head)
    return OldSource(path, head.count(b"\n", 0, found.start()) + 1, found[0].decode().strip()) if found else None

"""The rewrites as a patch, for `git apply` or `patch -p1` in the ported folder."""

import difflib
import io
import os
import re
from collections.abc import Iterable

from cudawhy.porting.project import Rewrite


def _label(side: bytes, path: bytes) -> bytes:
    name = side + path
    if re.search(rb'["\\\x00-\x1f\x7f]', name):
        return b'"%s"' % re.sub(rb'["\\\x00-\x1f\x7f]', lambda found: b"\\%03o" % found[0][0], name)
    return name + b"\t" * (b" " in name)


def patch_of(rewrites: Iterable[Rewrite]) -> bytes:
    """It has no `diff --git` lines: with them, git takes paths from the top of the repository."""
    patch = []
    for path, before, after in rewrites:
        name = os.fsencode(path)
        labels = b"/dev/null" if before is None else _label(b"a/", name), _label(b"b/", name)
        old, new = io.BytesIO(before or b"").readlines(), io.BytesIO(after or b"").readlines()
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, *labels):
            patch.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(patch)

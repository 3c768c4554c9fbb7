"""Files of torch's own that are gone, as after an install that was cut short."""

import os
import re

from cudawhy.collect.machine.file_owners import Owners
from cudawhy.injected.probe.files import text_of
from cudawhy.model.machine import Interpreter, Lack, Module

# People slim an image by deleting other files, which torch loads late or never.
_LOADED_AT_IMPORT = re.compile(r"(?:lib)?(?:c10(?:_cuda)?|shm|torch(?:_(?:cpu|cuda|python|global_deps))?)\.(?:so|dll)")
_IMPORTS_TYPING = re.compile(r"(?m)^(?:from|import) typing_extensions\b")


def missing_files(torch: Module, python: Interpreter, owners: Owners) -> list[Lack]:
    start = os.path.join(torch.folder, "__init__.py")
    source = text_of(start)

    def gone_from(folder: str) -> list[str]:
        listed = owners.listed_in(os.path.realpath(folder))
        return [os.path.basename(path) for path in listed if not os.path.exists(path)]

    names = list(filter(_LOADED_AT_IMPORT.fullmatch, gone_from(os.path.join(torch.folder, "lib"))))
    needs_core = "torch._C" in source or any(name.startswith("_C.") for name in gone_from(torch.folder))
    cores = [f"_C{suffix}" for suffix in python.suffixes]  # one for another Python does not count
    if needs_core and not any(os.path.exists(os.path.join(torch.folder, name)) for name in cores):
        names = cores[:1] + names
    lacks = [Lack(start, "library", name) for name in names]
    has_typing = any(os.path.exists(os.path.join(folder, "typing_extensions.py")) for folder in python.path)
    if not has_typing and _IMPORTS_TYPING.search(source):  # as after an install with --no-deps
        lacks.append(Lack(start, "module", "typing_extensions"))
    return lacks

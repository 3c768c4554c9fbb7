"""The Python files of a project: how they import one another, and what they define for one another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath

from cudawhy.porting.project import reachable
from cudawhy.porting.python_file import Imported, PythonFile, owner_of
from cudawhy.porting.python_scopes import binder_of
from cudawhy.porting.source import Source
from cudawhy.porting.syntax import Node, text_of


class PythonProject:
    def __init__(self, sources: Iterable[Source]) -> None:
        self.files = [PythonFile(source, self) for source in sources]
        self._modules: dict[PurePosixPath, PythonFile] = {}
        self._packages = set()
        for file in self.files:
            path = file.source.path
            if path.stem == "__init__":
                self._packages.add(path.parent)
            self._modules[path.parent if path.stem == "__init__" else path.with_suffix("")] = file
        if any(len(file.source.path.parts) == 1 and "__main__" in file.source.text for file in self.files):
            self._packages.discard(PurePosixPath())  # scripts are run from there, whatever it holds
        self._absolute: dict[str, list[PurePosixPath]] = defaultdict(list)
        for path in self._modules:
            for root in (root for root in path.parents if root not in self._packages):
                self._absolute[".".join(path.relative_to(root).parts)].append(path)
        self.assigned, self.definitions = cache(self._assigned), cache(self._definitions)

    def module(self, file: PythonFile, name: str) -> PythonFile | None:
        """Any folder that is not a package may be on sys.path, so the nearest that has the module counts."""
        here, dots = file.source.path.parents, len(name) - len(name.lstrip("."))
        if dots:
            return self._modules.get(here[dots - 1].joinpath(*name[dots:].split("."))) if dots <= len(here) else None
        fitting = self._absolute.get(name, ())
        nearest = max(fitting, key=lambda path: len(set(path.parents) & set(here)), default=None)
        return self._modules[nearest] if nearest else None

    def hides(self, file: PythonFile, library: str) -> bool:
        """Whether an import of that library finds a module of the project instead."""
        return any(path.parent in file.source.path.parents for path in self._absolute.get(library, ()))

    def sibling(self, file: PythonFile, imported: Imported) -> PythonFile | None:
        """The module beside it in its package, which Python 2 tried first."""
        head, folder = imported.name.partition(".")[0], file.source.path.parent
        found = self._modules.get(folder / head) if head and folder in self._packages else None
        return None if found is file or file.has_future("absolute_import") else found

    def imported_by(self, file: PythonFile) -> Iterator[PythonFile]:
        for one in file.imports:
            name = f".{one.name}" if self.sibling(file, one) else one.name
            for part in re.finditer(r"^\.+|\w+", name):
                if found := self.module(file, name[: part.end()]):
                    yield found

    def programs(self) -> list[set[PythonFile]]:
        """Each file, with all that it imports. They ran in one interpreter."""
        imports = {file: set(self.imported_by(file)) for file in self.files}
        return [set(reachable(file, imports.__getitem__)) for file in self.files]

    def _assigned(self, attribute: str) -> set[str]:
        """The dotted names with that ending that any file assigns to, as written and in full."""
        pattern = rf"(?<=\.){attribute}(?=\s*(?:[-+*/%]*=[^=]|,[^\n(]*=))"
        owners = ((file, owner_of(node)) for file in self._having(f".{attribute}") for node in file.nodes(pattern))
        targets = ((file, owner) for file, owner in owners if owner and binder_of(owner))
        return {name for file, one in targets for name in (text_of(one), *file.meanings(one))}

    def _definitions(self, function: str) -> list[Node]:
        found = (node for file in self._having(function) for node in file.nodes(rf"\bdef\s+{function}\b"))
        return [node for node in found if node.type == "function_definition"]

    def _having(self, text: str) -> Iterator[PythonFile]:
        return (file for file in self.files if text in file.source.text)

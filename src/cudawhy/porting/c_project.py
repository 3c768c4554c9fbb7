"""How the C files include one another, and which generation of torch each was written for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import PurePosixPath

from cudawhy.porting.c_file import CFile, Include
from cudawhy.porting.project import C_SUFFIXES, SUPPORT, Project, reachable

TH_NAME = re.compile(
    r"TH[A-Z]+[a-z]\w*|THC?U?NN_\w+|THC_\w+"
    r"|TH_(?:TENSOR_|CONCAT_|GENERIC_|REAL_|INDEX_BASE|API$|EXTERNC|sigmoid|MATH_NAME)\w*"
)
_TH_HEADER = re.compile(r"(?:.*/)?(?:TH|THC|THNN|THCUNN)/.*|(?:THC?|THC?[A-Z][a-z]\w*)\.(?:h|hpp|cuh)")
_TH_STAND_IN = re.compile(rf"(?:.*/)?{SUPPORT}/thc?\.h")
_ATEN_HEADER = re.compile(r"(?:torch|ATen|c10)/.*")
_OF_GLOG = re.compile(r"D?CHECK_\w+")
_HAS_GLOG = re.compile(r"(?:glog|absl|ceres|dmlc|mxnet|tvm|caffe|tensorflow|paddle|doctest|catch2?|folly)\b")


class CProject:
    def __init__(self, project: Project, ffi_scripts: Iterable[PurePosixPath], aten_scripts: Iterable[PurePosixPath]):
        self.project = project
        self.files = {source.path: CFile(source) for source in project.having(*C_SUFFIXES)}
        self._by_name = defaultdict(list)
        for path in self.files:
            self._by_name[path.name].append(path)
        self._included = {
            file: [found for name in file.mentioned_includes if (found := self._resolved(file, name))]
            for file in self.files.values()
        }
        # A file, and then all of the project that it includes.
        self.closure: Callable[[CFile], list[CFile]] = cache(lambda file: reachable(file, self._included.__getitem__))
        self.relatives = cache(self._relatives)
        self._scripts = {path.parent: False for path in aten_scripts} | {path.parent: True for path in ffi_scripts}
        self.has_ffi_script = any(self._scripts.values())
        self.ffi, self.aten = self._generations()

    def _relatives(self, file: CFile) -> list[CFile]:
        """All that is compiled together with it, its own closure first."""
        users = (one for one in (*self.aten, *self.ffi) if file in self.closure(one))
        return list(dict.fromkeys(one for user in (file, *users) for one in self.closure(user)))

    def defined_for(self, file: CFile) -> set[str]:
        return set().union(*(one.definitions for one in self.relatives(file) if self._may_define(one)))

    def is_own(self, file: CFile, name: str) -> bool:
        """Whether the name is the project's, or that of another library which it includes."""
        relatives = self.relatives(file)
        if _OF_GLOG.fullmatch(name) and any(map(_HAS_GLOG.match, self.foreign_includes(file))):
            return True
        given = re.compile(rf"""(?:-D|\(["']){name}\b""")  # on the compiler's command line
        scripts = self.project.having(".py", ".sh") if name.isupper() else ()
        by_script = (name in script.text and given.search(script.text) for script in scripts)
        return any(one.declares(name) for one in relatives) or any(by_script)

    def foreign_includes(self, file: CFile) -> set[str]:
        """The headers from outside the project that are compiled together with it."""
        pairs = ((one, include.name) for one in self.relatives(file) for include in one.includes)
        return {name for one, name in pairs if not self._resolved(one, name)}

    def th_includes(self, file: CFile) -> list[Include]:
        return self._foreign(file, _TH_HEADER)

    def aten_includes(self, file: CFile) -> list[Include]:
        return self._foreign(file, _ATEN_HEADER)

    @staticmethod
    def _may_define(file: CFile) -> bool:
        """Spares the parsing of libraries that the project carries."""
        return bool(re.search(r"\b(?:TH[A-Z_]|AT_|__shfl|__ballot|__any|__all)|\bdata\s*\(", file.source.text))

    def _foreign(self, file: CFile, pattern: re.Pattern[str]) -> list[Include]:
        includes = file.includes if any(map(pattern.fullmatch, file.mentioned_includes)) else ()
        return [one for one in includes if pattern.fullmatch(one.name) and not self._resolved(file, one.name)]

    def _resolved(self, file: CFile, name: str) -> CFile | None:
        """Beside the file, or else the nearest with that ending: the include folders are known only to the build."""
        here = file.source.path.parent
        if beside := self.files.get(PurePosixPath(posixpath.normpath(f"{here}/{name}"))):
            return beside
        fitting = (path for path in self._by_name.get(posixpath.basename(name), ()) if f"/{path}".endswith(f"/{name}"))
        nearest = max(fitting, key=lambda path: len(posixpath.commonpath([path, here])), default=None)
        return self.files[nearest] if nearest else None

    def _generations(self) -> tuple[list[CFile], list[CFile]]:
        files = list(self.files.values())
        patterns = (_TH_HEADER, _TH_STAND_IN, _ATEN_HEADER)
        marked = {pattern: {file for file in files if self._foreign(file, pattern)} for pattern in patterns}
        ffi: set[CFile] = set()
        aten: set[CFile] = set()
        for file in files:
            closure = set(self.closure(file))
            if closure & marked[_ATEN_HEADER]:
                aten |= closure
            elif closure & marked[_TH_STAND_IN]:
                ffi |= closure
            elif closure & marked[_TH_HEADER]:
                (ffi if file.source.path.suffix == ".c" or self._built_by_ffi(file) else aten).update(closure)
        # A header that C includes is C, whatever script lies nearest.
        aten -= {one for file in ffi if file.source.path.suffix == ".c" for one in self.closure(file)}
        ffi -= aten
        return [file for file in files if file in ffi], [file for file in files if file in aten]

    def _built_by_ffi(self, file: CFile) -> bool:
        return next((self._scripts[folder] for folder in file.source.path.parents if folder in self._scripts), False)

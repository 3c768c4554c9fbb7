#!/usr/bin/env python3
"""Writes the table of headers and names that old torch gave an extension, and today's does not.

Each FOLDER is the `include` folder of a CUDA build of torch: the old ones, oldest first, and then today's. The C++
preprocessor reads them, so g++ must be on PATH, and CPATH must lead to CUDA's headers, with those of its libraries.
"""

import argparse
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from cudawhy.porting.removed_names import BASE, ENTRIES

TABLE = Path(__file__).parent.parent / "src/cudawhy/tables/data/removed_names.tsv"
SOURCE = "torch-headers"
API = "torch/csrc/api/include"
# An old header that is gone -> the entry that port puts in its place.
REPLACED = {
    "TH/TH.h": BASE,
    "THC/THCAtomics.cuh": "ATen/cuda/Atomic.cuh",
    "THC/THCDeviceUtils.cuh": "ATen/cuda/DeviceUtils.cuh",
    **dict.fromkeys(
        ("THC/THC.h", "THC/THCNumerics.cuh", "THC/THCApply.cuh", "THC/THCReduceApplyUtils.cuh"),
        "ATen/cuda/CUDAContext.h",
    ),
}
NAMESPACES = (
    *("at", "at::cuda", "at::cuda::detail", "at::detail", "at::native", "c10", "c10::cuda", "std", "thrust"),
    *("torch", "torch::autograd", "torch::jit", "torch::nn"),
)
CLASSES = ("at::Tensor", "at::Context")
OF_TORCH = ("ATen/", "c10/", "c10d/", "caffe2/", "torch/")
# Private names, and those of TH, for which port has rules of its own.
NOT_WANTED = re.compile(r"(_|TH[A-Z]+[a-z_]|Py)\w*|.*_outf")
# Whoever calls these libraries gets them from an entry. The last has only the names of operators, as constants.
PASSED_OVER = ("Python.h", "cublas_v2.h", "cusparse.h", "cuda_runtime.h", "ATen/core/interned_strings.h")
TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|::|->|\S""")
NOT_NAMES = re.compile(
    r"__\w*|\d.*|\W.*|alignas|decltype|static_assert|noexcept|final|operator|void|const|struct|enum|union"
)
AFTER_A_NAME = ("(", ";", "=", "{", "[", ":", ",", "}", "final")

Names = dict[str, str]  # a name with its scope -> the header to include for it


def compiler(folder: Path) -> list[str]:
    paths = [*(folder / part for part in ("", API, "TH", "THC")), sysconfig.get_path("include")]
    return ["g++", "-std=c++20", "-w", *(f"-I{path}" for path in paths), "-x", "c++", "-"]


def preprocessed(folder: Path, headers: list[str]) -> Iterator[tuple[str, str]]:
    """Each line, with its torch header, or else the system header that a torch header asked for."""
    program = "".join(f"#if __has_include(<{name}>)\n#include <{name}>\n#endif\n" for name in headers)
    command = [*compiler(folder), "-D__CUDACC__", "-E", "-dD", "-dI"]
    done = subprocess.run(command, input=program, capture_output=True, text=True, errors="replace")
    if "fatal error" in done.stderr:  # wheels ship some headers without all that they include
        broken = headers[int(re.findall(r"<stdin>:(\d+)", done.stderr)[-1]) // 3]
        if broken in ENTRIES:
            sys.exit(done.stderr)
        print(f"{folder / broken} cannot be included, and is passed over", file=sys.stderr)
        yield from preprocessed(folder, [name for name in headers if name != broken])
        return
    header = asked = ""
    in_torch = True
    for line in done.stdout.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            in_torch = marker[1].startswith((f"{folder}/", "<stdin>"))
            header = marker[1].removeprefix(f"{folder}/").removeprefix(f"{API}/") if in_torch else asked
        elif include := re.match(r'#include [<"](.*)[>"]', line):
            asked = include[1] if in_torch else asked
        elif header:
            yield line, header


def declared(folder: Path, headers: list[str]) -> Names:
    macros: Names = {}
    tokens = []
    for line, header in preprocessed(folder, headers):
        if macro := re.match(r"#(define|undef) (\w+)(.*)", line):
            macros.pop(macro[2], None)
            if macro[1] == "define" and macro[3].strip():  # and not an include guard
                macros[macro[2]] = header
        elif not line.startswith("#"):
            tokens += [(token, header) for token in TOKEN.findall(line)]
    return visible(tokens) | macros


def visible(tokens: list[tuple[str, str]]) -> Names:
    """What each namespace and class declares, and what it takes from others."""
    members: dict[str, Names] = {}
    takes = {"at::Tensor": {"at::TensorBase"}}
    scopes: list[str | None] = [""]  # None is a body, whose names are its own
    statement: list[str] = []
    depth, named = 0, False
    for (token, header), (following, _) in pairwise(tokens):
        scope = scopes[-1]
        if token in ("{", "}", ";") or (token == ":" and statement[-1:] in (["public"], ["private"], ["protected"])):
            if token == "{":
                scopes.append(None if scope is None else opened(scope, statement))
            elif token == "}":
                scopes.pop()
            elif scope is not None and statement[:2] == ["using", "namespace"]:
                used = "".join(statement[2:]).removeprefix("::")
                takes.setdefault(scope, set()).update((used, f"{scope}::{used}"))
            statement, depth, named = [], 0, False
        elif scope is not None:
            depth += (token in "(<[") - (token in ")>]")
            named = named or (not depth and token in ("=", "operator", "friend", "namespace"))
            if not (depth or named or NOT_NAMES.fullmatch(token)) and following in AFTER_A_NAME:
                named = following != ","
                if statement[-1:] != ["::"] or statement[0] == "using":  # or it belongs to another scope
                    members.setdefault(scope, {}).setdefault(token, header)
            statement.append(token)
    return reachable(members, takes)


def reachable(members: dict[str, Names], takes: dict[str, set[str]]) -> Names:
    """By the names that an extension would use."""
    found: Names = {}
    for scope in ("", *NAMESPACES, *CLASSES):
        sources = [scope]
        for source in sources:
            sources += sorted(takes.get(source, set()) - set(sources))
            for name, header in members.get(source, {}).items():
                found.setdefault(f"{scope}::{name}".removeprefix("::"), header)
    return found


def opened(scope: str, statement: list[str]) -> str | None:
    text = re.sub(r"__attribute__ \( \(.*?\) \)(?: \))?|\[ \[.*?\] \]", "", " ".join(statement)).replace(" :: ", "::")
    if re.match(r'inline namespace|extern "C(\+\+)?"\s*$|(typedef )?enum\b(?! (class|struct))', text):
        return scope
    name = re.match(r"(?:namespace|class|struct)\s+([\w:]+)\s*(?:$|:|final)", text)
    return f"{scope}::{name[1]}".removeprefix("::") if name else None


def headers_in(folder: Path) -> dict[str, Path]:
    paths = {path.relative_to(folder).as_posix().removeprefix(f"{API}/"): path for path in folder.rglob("*.*")}
    return {name: path for name, path in paths.items() if name.startswith(OF_TORCH) and path.is_file()}


def words_of(header: Path) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"//.*|#\s*include.*|/\*(?s:.*?)\*/", "", header.read_text(errors="replace"))))


def removed_headers(old: list[Path], new: Path) -> Iterator[tuple[str, ...]]:
    """A folder that is gone as a whole is one row. A header has moved if one of its name has most of its words."""
    present = headers_in(new)
    folders = {folder for name in present for folder in Path(name).parents}
    for name, path in {name: path for folder in old for name, path in headers_in(folder).items()}.items():
        if name in present:
            continue
        words, gone = words_of(path), [f"{folder}/" for folder in Path(name).parents if folder not in folders]
        namesakes = (one for one in present if one.endswith(f"/{path.name}"))
        same = [one for one in namesakes if len(words & words_of(present[one])) > 0.7 * len(words) > 5]
        if words <= {"pragma", "once"}:  # it only passed on to another
            same = re.findall(r'#include [<"](.*)[>"]', path.read_text(errors="replace"))
            same = same if set(same) <= present.keys() else []
        yield ("header", name, same[0], "") if len(same) == 1 else ("header", gone[-1] if gone else name, "", "")


def still_compile(folder: Path, names: list[str]) -> set[str]:
    """The compiler has the last word, since `visible` follows no base classes and no templates."""
    lines = [f"#include <{entry}>" for entry in ENTRIES if entry.endswith(".h")]
    first = len(lines) + 1
    for number, name in enumerate(names):
        scope = name.rpartition("::")[0]
        lines.append(
            f"{f'struct p{number} : {scope}' if scope in CLASSES else f'namespace p{number}'} {{ using ::{name}; }};"
        )
    done = subprocess.run([*compiler(folder), "-fsyntax-only"], input="\n".join(lines), capture_output=True, text=True)
    failed = {int(line) - first for line in re.findall(r"<stdin>:(\d+):\d+: error", done.stderr)}
    return {name for number, name in enumerate(names) if number not in failed}


def removed_names(old: list[Path], new: Path) -> Iterator[tuple[str, ...]]:
    today = {entry: declared(new, [BASE, entry]) for entry in ENTRIES}
    lost: Names = {}
    for folder in old:
        for entry in (*ENTRIES, *REPLACED):
            kept = today[REPLACED.get(entry, entry)]
            lost |= {name: header for name, header in declared(folder, [entry]).items() if name not in kept}
    lost = {
        name: header for name, header in lost.items() if header not in PASSED_OVER and not NOT_WANTED.fullmatch(name)
    }
    nearby = (name for name in headers_in(new) if re.fullmatch(r"(ATen|c10)/cuda/(detail/)?\w+\.(h|cuh)", name))
    homes = {name for name in (*lost.values(), *nearby) if "/" not in name or name.startswith((*OF_TORCH, "thrust/"))}
    anywhere = declared(new, [*ENTRIES, *sorted(homes)])
    missed = still_compile(new, sorted(lost.keys() - anywhere.keys()))
    for name in lost.keys() - missed:
        home = anywhere.get(name, "") and (anywhere if lost[name].startswith(OF_TORCH) else lost)[name]
        yield "name", name, home, " ".join(entry for entry in ENTRIES if name in today[entry])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("new", metavar="FOLDER", type=Path)
    parser.add_argument("--output", type=Path, default=TABLE)
    arguments = parser.parse_args()
    *old, new = folders = [folder.resolve() for folder in (*arguments.old, arguments.new)]
    for folder in folders:
        if not (folder / "ATen/ATen.h").is_file():
            parser.error(f"{folder} is not torch's include folder: it has no ATen/ATen.h")
    rows = sorted({*removed_headers(old, new), *removed_names(old, new)})
    lines = [("kind", "name", "header", "entries", "source"), *((*row, SOURCE) for row in rows)]
    arguments.output.write_text("".join("\t".join(line) + "\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()

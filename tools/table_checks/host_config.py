"""Which host compilers a toolkit's host_config.h lets through."""

import operator
import re
from collections.abc import Mapping

from cudawhy.model.errors import InputError
from cudawhy.tables.rows import Version

_REFUSALS = {"gcc": "GNU version", "clang": "clang version", "msvc": "Microsoft Visual Studio version"}
_MACROS = {"gcc": ("__GNUC__", "__GNUC_MINOR__"), "clang": ("__clang_major__", "__clang_minor__")}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
LAST_MINOR = 9


def accepted(header: str, compiler: str) -> list[Version]:
    """In order: (major, minor) of gcc and clang, and (_MSC_VER,) of msvc. Empty if the header has no such check."""
    joined = re.sub(r"/\*.*?\*/|\\\n", "", header, flags=re.DOTALL)
    check = re.search(rf"^#\s*(?:el)?if (.*)\s+#\s*error\W+unsupported {_REFUSALS[compiler]}", joined, re.MULTILINE)
    if not check:
        return []
    if compiler == "msvc":
        return [(number,) for number in range(1000, 3000) if not _holds(check[1], {"_MSC_VER": number})]
    return [
        (major, minor)
        for major in range(1, 100)
        for minor in range(LAST_MINOR + 1)
        if not _holds(check[1], dict(zip(_MACROS[compiler], (major, minor), strict=True)))
    ]


def _holds(condition: str, macros: Mapping[str, int]) -> bool:
    """Evaluates comparisons of macros with numbers, joined by && and ||."""

    def compare(match: re.Match[str]) -> str:
        return str(int(_COMPARISONS[match[2]](macros[match[1]], int(match[3]))))

    def either(terms: str) -> str:
        return str(int(any("0" not in term for term in terms.split("||"))))

    truths = r"[01](?:(?:&&|\|\|)[01])*"
    text = re.sub(rf"({'|'.join(macros)})([<>]=?|[=!]=)([0-9]{{1,9}})", compare, "".join(condition.split()))
    while (simpler := re.sub(rf"\(({truths})\)", lambda match: either(match[1]), text)) != text:
        text = simpler
    if not re.fullmatch(truths, text):
        raise InputError(f"its host_config.h has a check of a new form: {condition.strip()}")
    return either(text) == "1"

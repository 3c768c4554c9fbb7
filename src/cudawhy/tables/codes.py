"""The error codes of CUDA and its libraries, and the driver's Xid and SXid codes."""

from functools import cache
from typing import NamedTuple

from cudawhy.model.diagnosis import Action, Cause
from cudawhy.tables.rows import rows


class ErrorCode(NamedTuple):
    library: str
    code: str
    name: str
    message: str
    meaning: str
    next: str


class XidCode(NamedTuple):
    role: str  # fatal, program, follows, harmless or unclear
    cause: Cause | None
    action: Action | None  # where it is not the usual one for that cause
    meaning: str
    next: str


@cache
def error_codes() -> dict[str, ErrorCode]:
    return {row["name"]: ErrorCode(*(row[field] for field in ErrorCode._fields)) for row in rows("error_codes")}


@cache
def runtime_codes() -> dict[str, ErrorCode]:
    """By number. The driver API uses the same numbers for the same errors."""
    return {code.code: code for code in error_codes().values() if code.library == "cuda"}


@cache
def xid_codes() -> dict[tuple[str, int], XidCode]:
    return {
        (row["kind"], int(row["code"])): XidCode(
            row["role"],
            Cause(row["cause"]) if row["cause"] else None,
            Action(row["action"]) if row["action"] else None,
            row["meaning"],
            row["next"],
        )
        for row in rows("xids")
    }


def xid_name(kind: str, code: int | str) -> str:
    return f"{'SXid' if kind == 'sxid' else 'Xid'} {code}"

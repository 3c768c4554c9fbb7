"""Xid and SXid lines from dmesg, the journal and the tools that quote them."""

import re
from collections.abc import Iterator

from cudawhy.collect.logs.passage import Passage
from cudawhy.collect.logs.readers.pci import address_in
from cudawhy.model.facts import Xid

TRIGGERS = ("xid (", "detected xid", "xidcriticalerror")
_XID = (
    r"(?P<kind>S?Xid)\s?\((?P<address>[\w:.\s-]{4,50})\):\s?(?P<code>\d{1,5})\b"
    r"|(?:Detected XID\s|XidCriticalError:\sXid=)(?P<reported>\d{1,3})\b"
)
_RECOVERY = r"\sfrom\s[^)]*\)\sto\s(?:0x\w+\s)?\(([^)]{1,40})\)|((?:Node\sReboot|GPU\sReset)\sRequired)"


def read(passage: Passage) -> Iterator[Xid]:
    for match in passage.find("xid", _XID):
        detail = re.split("NVRM|Xid ?\\(", passage.text[match.end() : match.end() + 200])[0]
        caused_by = re.search(r"caused\sby\sprevious\sXid\s(\d{1,3})", detail)
        recovery = re.search(_RECOVERY, detail) if match["code"] == "154" else None
        yield Xid(
            passage.origin(match.start()),
            (match["kind"] or "xid").lower(),
            int(match["code"] or match["reported"]),
            address_in((match["address"] or "").replace("\n", "")),
            int(caused_by[1]) if caused_by else None,
            _severity(detail),
            recovery=" ".join((recovery[1] or recovery[2]).split()) if recovery else None,
        )


def _severity(detail: str) -> str | None:
    # A memory error's line ends with whether it calls for a reset, now (RST) or after draining (D-RST).
    if re.search(r"\bRST:\sYes", detail):
        return "fatal"
    # A wrapped line has the word on its next row, but so may an unrelated line.
    stated = re.search(r"\b(Non-?fatal|Fatal)\sXC", detail) or re.match(r".{0,100}?\b(Non-?fatal|Fatal)\b", detail)
    return stated[1].lower().replace("-", "") if stated else None

"""The rows of messages.tsv: a line as its library prints it, its key in the catalogue, and its cause."""

from typing import NamedTuple

from tests.support.paths import TESTS


class Row(NamedTuple):
    line: int
    key: str
    cause: str
    text: str


def _read_rows():
    lines = (TESTS / "fixtures" / "messages.tsv").read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines[1:], 2):
        key, cause, text = line.split("\t")
        yield Row(number, key, cause, text.replace("\\n", "\n"))


ROWS = list(_read_rows())

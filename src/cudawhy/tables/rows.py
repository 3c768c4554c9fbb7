"""Reads the tables in `data/`. Each row's `source` is a key of sources.tsv."""

import os
import re
from functools import lru_cache

Version = tuple[int, ...]


def rows(table: str) -> list[dict[str, str]]:
    with open(os.path.join(os.path.dirname(__file__), "data", f"{table}.tsv"), encoding="utf-8") as file:
        header, *lines = file.read().splitlines()
    columns = header.split("\t")
    return [dict(zip(columns, line.split("\t"), strict=True)) for line in lines]


def version(text: str) -> Version:
    """The leading numbers, as integers: driver 440.100 is later than 440.33. Empty if there are none."""
    numbers = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", text)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def dotted(numbers: Version) -> str:
    return ".".join(map(str, numbers))


def span(first: Version, last: Version) -> str:
    return dotted(first) if first == last else f"{dotted(first)} to {dotted(last)}"


@lru_cache(256)
def capability(text: str) -> Version:
    """From "8.6", "86", "sm_86" or "sm_120a". The same rule reads a build tag: "cu118" is 11.8."""
    digits = re.search(r"([0-9]{1,2})\.?([0-9])", text)
    return (int(digits[1]), int(digits[2])) if digits else ()


def sm(card: Version) -> str:
    return f"sm_{card[0]}{card[1]}"

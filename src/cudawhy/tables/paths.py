"""Splits the paths of any system, as a log or a snapshot may come from another."""

import re


def file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def folder_of(path: str) -> str:
    return path[: max(len(path) - len(file_name(path)) - 1, 1)] if file_name(path) != path else "."

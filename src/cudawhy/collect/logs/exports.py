"""The log inside a log service's CSV or JSON export: its messages alone, oldest first."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import NamedTuple

from cudawhy.collect.logs.field_names import HOST_KEYS, LEVEL_KEYS, LOG_MESSAGE_KEYS, MESSAGE_KEYS, RANK_KEYS, TIME_KEYS
from cudawhy.collect.logs.stream import BLOCK_SIZE, Reading, Stream

_HEAD, _END = 256 << 10, 8 << 10
_TITLE_ROWS, _ROWS_COMPARED = 4, 200
_LARGEST_RECORD, _LARGEST_REVERSED = 16 << 20, 256 << 20
_RECORD = re.compile(r'\{\s*"|\[\s*(?:"\d{10,}"|\{\s*"field")')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")

Fields = dict[str, str]


class _Row(NamedTuple):
    line: int  # in the file
    text: str  # as lines that the readers take
    time: str = ""


def exported_log(name: str, stream: Stream, reading: Reading) -> tuple[str, Iterable[bytes]]:
    """The name to cite, and the text. What is no export passes unchanged."""
    head = stream.peek(_HEAD)
    parse = _json_rows if re.match(rb'(?:[^\n]{0,300}\n){0,4}?\s*(?:\[\s*)*\{\s*"', head) else _csv_rows
    rows = list(islice(parse([head]), _ROWS_COMPARED))
    first = [row for row in rows if row.time]
    if not first or (parse is _csv_rows and len(rows) - rows.index(first[0]) > 1.3 * len(first)):
        return name, stream
    line_by_line = parse is _json_rows and re.match(rb"\s*\{[^\n]*\}\r?\n\{", head)
    blocks = _to_its_bracket(stream, name, reading) if parse is _json_rows and not line_by_line else stream
    if _newest_first(first):
        return f"{name} (oldest first)", _blocks(_reversed(parse(blocks), name, reading))
    if line_by_line:
        return name, stream  # a record on each line is searched as it stands, which is far faster
    return name, _blocks(parse(blocks))


def _to_its_bracket(blocks: Iterable[bytes], name: str, reading: Reading) -> Iterator[bytes]:
    """A document that does not close its list of records was cut."""
    end = b""
    for block in blocks:
        end = (end + block[-_END:])[-_END:]
        yield block
    if not re.search(rb"[}\]]\s*\]", end) and not re.search(rb"\}\s*\n[^\s{}\[\],\"]", end):
        reading.damaged(name)


def _newest_first(rows: list[_Row]) -> bool:
    times = [[int(number[:20]) for number in re.findall(r"[0-9]+", row.time)] for row in rows]
    steps = list(pairwise(times))
    return sum(one > other for one, other in steps) > 2 * sum(one < other for one, other in steps)


def _reversed(rows: Iterator[_Row], name: str, reading: Reading) -> Iterator[_Row]:
    kept, size = [], 0
    for row in rows:
        kept.append(row.text)
        if (size := size + len(row.text) + 64) > _LARGEST_REVERSED:
            reading.leave_unread(name, f"is in reverse order, so only its latest {size >> 20} MB were read")
            break
    return (_Row(0, text) for text in reversed(kept))


def _blocks(rows: Iterable[_Row]) -> Iterator[bytes]:
    """Empty lines keep each message on the line that it has in the file."""
    block, line = io.StringIO(), 1
    for row in rows:
        text = "\n" * (row.line - line) + row.text + "\n"
        line += text.count("\n")
        block.write(text)
        if block.tell() >= BLOCK_SIZE:
            yield block.getvalue().encode(errors="replace")
            block = io.StringIO()
    yield block.getvalue().encode(errors="replace")


def _key(name: str) -> str:
    """Without its group, so `@message` and `jsonPayload.message` are both `message`."""
    return name.strip().lower().rpartition(".")[2].lstrip("@")


def _first_of(keys: Iterable[str], fields: Fields) -> str:
    return next((fields[key] for key in keys if fields.get(key)), "")


def _row(line: int, message: str, fields: Fields, one_line: bool) -> _Row:
    """A host, rank or level goes along in the form of a JSON log line."""
    labels = {key: fields[key] for key in (*HOST_KEYS, *LEVEL_KEYS, *RANK_KEYS) if fields.get(key)}
    message = message.removesuffix("\n")
    lines = [message] if one_line else message.split("\n")
    wrapped = labels or (one_line and "\n" in message)
    text = "\n".join(json.dumps({"log": one, **labels}, ensure_ascii=False) for one in lines) if wrapped else message
    return _Row(line, text, _first_of(TIME_KEYS, fields) or "0")


def _csv_rows(blocks: Iterable[bytes]) -> Iterator[_Row]:
    lines = _lines(blocks)
    for start, line in enumerate(islice(lines, _TITLE_ROWS + 1), 1):
        delimiter = max(",;\t", key=line.count)
        names = [_key(name.strip('"\r\n ')) for name in line.split(delimiter)]
        column = next((names.index(key) for key in MESSAGE_KEYS if key in names), None)
        telling = not {*TIME_KEYS, *LOG_MESSAGE_KEYS}.isdisjoint(names)
        if column is not None and telling and (len(names) > 1 or start == 1):
            break
        yield _Row(start, line.rstrip("\n"))
    else:
        return
    limit = csv.field_size_limit(_LARGEST_RECORD)
    table, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=f"{delimiter} " in line), start + 1
    try:
        for cells in table:
            if len(cells) == len(names):
                yield _row(number, cells[column], dict(zip(names, cells, strict=True)), one_line=False)
            elif len(cells) > len(names):  # written without quotes
                yield _Row(number, delimiter.join(cells[column:]), "0")
            elif "".join(cells).strip(" `"):
                yield _Row(number, delimiter.join(cells))
            number = start + table.line_num + 1
    except csv.Error:
        yield from (_Row(0, line.rstrip("\n")) for line in lines)
    finally:
        csv.field_size_limit(limit)


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    """A carriage return inside a line, as of a progress bar, would end the csv module's row."""
    rest = line_end = ""
    for text in codecs.iterdecode(blocks, "utf-8", "replace"):
        *lines, rest = (rest + text).split(line_end := line_end or ("\n" if "\n" in text else "\r"))
        if len(rest) > _LARGEST_RECORD // 2:
            lines, rest = [*lines, rest], ""
        yield from (line.rstrip("\r").replace("\r", "\f") + "\n" for line in lines)
    yield from [rest] if rest else []


def _json_rows(blocks: Iterable[bytes]) -> Iterator[_Row]:
    """Records are decoded one at a time, wherever in the document they stand. What lies around them is kept too."""
    decode = json.JSONDecoder(strict=False).raw_decode
    text, at, line = "", 0, 1
    for more in chain(codecs.iterdecode(blocks, "utf-8", "replace"), [None]):
        text, at = text[at:] + (more or ""), 0
        if line == 1 and '"apiVersion"' in text[:_HEAD]:
            return  # a Kubernetes listing, whose fields matter
        search_from = 0
        while opening := _RECORD.search(text, search_from):
            start = opening.start()
            try:
                value, end = decode(text, start)
            except (ValueError, RecursionError):
                if more is not None and len(text) - start < min(_LARGEST_RECORD, len(more) // 2):
                    break  # its end is in the next block
                value, end = None, start
            fields = _fields(value)
            message = _first_of(MESSAGE_KEYS, fields)
            if not (message and _first_of(TIME_KEYS, fields)):
                search_from = start + 1
                continue
            if not _BETWEEN_RECORDS.fullmatch(text, at, start):
                yield _Row(line, text[at:start].rstrip())
            line += text.count("\n", at, start)
            place = re.compile(rf'(?i){"|".join(key for key in MESSAGE_KEYS if fields.get(key))}"\s*:')
            found = place.search(text, start, end)
            yield _row(line + text.count("\n", start, found.start() if found else start), message, fields, True)
            line += text.count("\n", start, end)
            at = search_from = end
        keep_from = opening.start() if opening else len(text) if more is None else text.rfind("\n", at) + 1 or at
        if text[at:keep_from].strip(" \t\r\n,"):
            yield _Row(line, text[at:keep_from].rstrip())
        line, at = line + text.count("\n", at, keep_from), keep_from


def _fields(value: object, depth: int = 0) -> Fields:
    """A record's plain values by name, also from the objects in it. An outer name wins."""
    match value:
        case [str(time), str(message), *_]:  # Loki
            return {"time": time, "message": message}
        case [{"field": _}, *_] if isinstance(value, list):  # CloudWatch Logs Insights
            return _fields({str(one.get("field")): one.get("value") for one in value if isinstance(one, dict)})
        case dict() if depth < 4:
            fields: Fields = {}
            for member in value.values():
                fields |= _fields(member, depth + 1) if isinstance(member, dict) else {}
            fields |= {_key(name): str(one) for name, one in value.items() if isinstance(one, str | int | float)}
            traces = [text for key, text in fields.items() if "\n" in text.strip() and key not in MESSAGE_KEYS]
            if traces and not depth:  # as under `exception` or `stack_trace`
                fields["message"] = "\n".join([_first_of(MESSAGE_KEYS, fields), *traces])
            return fields
    return {}

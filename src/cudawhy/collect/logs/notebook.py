"""The outputs of a Jupyter notebook. Its source cells are left out: they may merely quote an error."""

import re
from collections.abc import Iterator

import ijson

from cudawhy.collect.logs.stream import Reading, Stream

UNPARSED = 0  # the cell number of whatever follows damage
_FEED = 64 << 10
_MAX_DEPTH = 64
_MAX_STRING = 12 << 20
_TAG = re.compile(r"<[^<>]{0,2000}>")


class _Outputs:
    """Follows parser events, and collects the text of each output as (cell, text)."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, str]] = []
        self.events = 0
        self._keys: list[str] = []
        self._cell = 0
        self._error: dict[str, str] = {}

    def send(self, parsed: tuple[str, object]) -> None:
        event, value = parsed
        keys = self._keys
        self.events += 1
        if event in ("start_map", "start_array"):
            self._cell += keys[-2:] == ["cells", "[]"]
            keys.append("[]" if event == "start_array" else "")
            if len(keys) > _MAX_DEPTH:
                raise ijson.JSONError("nested too deeply")
        elif event in ("end_map", "end_array"):
            keys.pop()
            if keys[-2:] == ["outputs", "[]"]:
                self.end_output()
        elif event == "map_key":
            keys[-1] = str(value)
        elif event == "string" and "outputs" in keys:
            self._string(keys[-2] if keys[-1] == "[]" else keys[-1], str(value))

    def _string(self, key: str, text: str) -> None:
        if key in ("ename", "evalue"):
            self._error[key] = text
        elif key == "traceback":
            self._error["last"] = text
            self.pieces.append((self._cell, text + "\n"))
        elif key in ("text", "text/plain", "application/vnd.jupyter.stderr"):
            self.pieces.append((self._cell, text))
        elif key == "text/html" and "Error" in text:
            self.pieces.append((self._cell, _TAG.sub("", text)))

    def end_output(self) -> None:
        error, self._error = self._error, {}
        if error.get("ename", "") not in error.get("last", ""):
            self.pieces.append((self._cell, f"{error['ename']}: {error.get('evalue', '')}\n"))
        elif self.pieces and not self.pieces[-1][1].endswith("\n"):
            self.pieces.append((self._cell, "\n"))


def cell_outputs(stream: Stream, name: str, reading: Reading) -> Iterator[tuple[int, bytes]]:
    outputs = _Outputs()
    parser = ijson.basic_parse_coro(outputs)
    pending: list[bytes] = []  # what the parser has taken but not yet given back
    whole = False
    while len(pending) * _FEED < _MAX_STRING:
        data, events = stream.read(_FEED), outputs.events
        pending.append(data)
        try:
            if data:
                parser.send(data)
            else:
                parser.close()
                whole = True
        except (ijson.JSONError, ValueError):
            reading.damaged(name)
            outputs.end_output()
            data = b""
        yield from ((cell, text.encode(errors="replace")) for cell, text in outputs.pieces)
        outputs.pieces.clear()
        if not data:
            break
        if outputs.events != events:
            pending = [data]
    if not whole:
        stream.unread(b"".join(pending))
        yield from ((UNPARSED, block) for block in _without_source(stream))


def _without_source(stream: Stream) -> Iterator[bytes]:
    source = re.compile(rb'"source"\s*:\s*\[(?:\s*"(?:[^"\\\n]|\\.){0,2000}",?){0,2000}')
    return (source.sub(b"", block) for block in stream)

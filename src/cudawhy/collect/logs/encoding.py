"""Tells text from binary data, and brings any encoding to one that the scan can search."""

import codecs
from collections.abc import Iterable, Iterator
from functools import lru_cache

SNIFF_SIZE = 8192
_WIDE = ("utf_16", "utf_16_le", "utf_16_be", "utf_32")
# Only code pages that leave ASCII alone, so that a wrong guess never hides a message.
_CODE_PAGES = ("cp1252", "cp1251", "cp1250", "gb18030", "cp932", "cp949", "big5", "cp850", "cp866")
_ENOUGH_TO_GUESS = 8  # bytes outside ASCII. With fewer, the library takes German for Chinese
_BINARY_MAGIC = (b"\x7fELF", b"\x89PNG", b"\xff\xd8\xff", b"%PDF-", b"\x93NUMPY", b"GGUF", b"\x89HDF", b"7z\xbc\xaf")
_PICKLE_MAGIC = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_NEVER_IN_TEXT = bytes([*range(1, 7), *range(0x0E, 0x1B), *range(0x1C, 0x20)])


@lru_cache(maxsize=4)
def _encoding_of(sample: bytes, candidates: tuple[str, ...]) -> str | None:
    from charset_normalizer import from_bytes

    # Tables, rules and paths make a log messier than the prose that the default threshold is for.
    best = from_bytes(sample, cp_isolation=list(candidates), threshold=0.5, preemptive_behaviour=False).best()
    return best.encoding if best else None


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32. Only a likely head is asked about: a log with stray NULs can pass for Chinese in UTF-16."""
    likely = head.startswith((codecs.BOM_LE, codecs.BOM_BE)) or (b"\0" in head and 3 * head.count(0) > len(head))
    return _encoding_of(head[: len(head) // 4 * 4], _WIDE) if likely else None


def is_binary(head: bytes) -> bool:
    if head.startswith(_BINARY_MAGIC + _PICKLE_MAGIC):
        return True
    content = head.replace(b"\0", b"")
    controls = len(content) - len(content.translate(None, _NEVER_IN_TEXT))
    return controls > 0.04 * len(content) + 2 and not wide_encoding(head)


def searchable(blocks: Iterable[bytes], head: bytes) -> Iterator[bytes]:
    """Blocks in which ASCII is ASCII. Dropping NULs also mends UTF-16 that was appended to a narrow log."""
    encoding = wide_encoding(head)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    for block in blocks:
        if decoder:
            block = _decode_wide(decoder, block)
        yield block.replace(b"\0", b"").replace(codecs.BOM_UTF16_LE, b"") if b"\0" in block else block


def _decode_wide(decoder: codecs.IncrementalDecoder, block: bytes) -> bytes:
    # Narrow text appended to a UTF-16 log would decode as Chinese. It is the tail with newlines but no NULs.
    narrow_from = block.rfind(b"\0") + 1
    if block.count(b"\n", narrow_from) and len(block) - narrow_from > 16 and block[narrow_from + 1 :].isascii():
        return decoder.decode(block[:narrow_from]).encode() + block[narrow_from:]
    return decoder.decode(block).encode()


def decode(data: bytes) -> str:
    """UTF-8 with a few broken characters, as at a cut, stays UTF-8."""
    text = data.decode("utf-8", "replace")
    broken = text.count("\ufffd") - data.count("\ufffd".encode())
    if not broken or broken * 2 <= len(text) - len(text.encode("ascii", "ignore")):
        return text
    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())[:SNIFF_SIZE]
    telling = len(sample) - len(sample.decode("ascii", "ignore")) >= _ENOUGH_TO_GUESS
    return data.decode((telling and _encoding_of(sample, _CODE_PAGES)) or _CODE_PAGES[0], "replace")

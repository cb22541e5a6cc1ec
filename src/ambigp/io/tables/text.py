"""Decode a text file."""

import codecs
import re
from contextlib import suppress

import chardet

from ambigp.io.messages import note

# Among all encodings, a few accented letters are too little to go on.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_END_OF_FILE = b"\x1a"  # Ctrl-Z, with which DOS programs end a text
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def as_utf8(data: bytes, source: str) -> bytes | None:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252 as plain UTF-8, or None if it is not text."""
    for encoding in filter(None, (_likely_encoding(data), "utf-8", "cp1252")):
        with suppress(UnicodeError):
            text = data.decode(encoding).encode()
            break
    else:
        return None
    if re.search(rb"[\x00-\x08]", text[:4096]) or (
        encoding == "cp1252" and data.startswith(_WIDE_MARKS)
    ):
        return None
    if encoding == "cp1252" and not text.isascii():
        note(source, "not UTF-8, so read as Windows-1252")
    return text.removeprefix(codecs.BOM_UTF8).removesuffix(_END_OF_FILE)


def _likely_encoding(data: bytes) -> str | None:
    """None for what chardet takes for binary, such as a text with colour codes."""
    head = data[:4096]
    if 4 * head.count(0) > len(head) and b"\0\0\0" not in head and not head.startswith(_WIDE_MARKS):
        # chardet may swap the bytes of UTF-16 that is not prose, but its zeros show their order.
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,  # the only accent may be in the last row
        include_encodings=_ENCODINGS,
        compat_names=False,
    )
    return found["encoding"]

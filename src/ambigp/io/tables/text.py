"""Decode a text file."""

import codecs
import re

import chardet

from ambigp.io.messages import note

# Among all encodings, a few accented letters are too little to go on.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_END_OF_FILE = b"\x1a"  # Ctrl-Z, with which DOS programs end a text
# chardet takes a text with over 1% of these, such as a short one with a colour code, for binary.
_HIDE_CONTROLS = bytes.maketrans(bytes(range(0x0E, 0x20)), b" " * 18)


def as_utf8(data: bytes, source: str) -> bytes | None:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252 as plain UTF-8, or None if it is not text."""
    encoding = chardet.detect(
        data.translate(_HIDE_CONTROLS) + data[:4],  # or a final accent looks like cut-off UTF-8
        max_bytes=len(data) + 5,  # the only accent may be in the last row
        include_encodings=_ENCODINGS,
        compat_names=False,
    )["encoding"]
    try:
        data = data.decode(encoding or "utf-8").encode()
    except UnicodeError:
        return None
    if re.search(rb"[\x00-\x08]", data[:4096]):
        return None
    if encoding == "cp1252" and not data.isascii():
        note(source, "not UTF-8, so read as Windows-1252")
    return data.removeprefix(codecs.BOM_UTF8).removesuffix(_END_OF_FILE)

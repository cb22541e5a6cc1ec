"""Turn a file's bytes into text."""

import codecs
import re

import chardet

from ambigp.io.messages import note, quote

# Code pages cannot be told apart by the few accented letters that most tables have.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
# UTF-8's Latin, Greek and Cyrillic letters and its characters of three bytes, such as curly quotes.
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2-\xe8][\x80-\xbf]{2}")
_END_OF_FILE = b"\x1a"  # Ctrl-Z, with which DOS programs end a text


def as_utf8(data: bytes, source: str) -> bytes | None:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252 as plain UTF-8, or None if it is not text."""
    data = data.removesuffix(_END_OF_FILE)
    encoding = chardet.detect(
        data.replace(b"\x1b", b" "),  # a terminal's colour codes do not make text binary
        max_bytes=len(data) + 1,  # the only accent may be in the last row
        include_encodings=_ENCODINGS,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        return None
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise ValueError(f"{source}: the text is cut off or damaged; save it again") from error
    if encoding == "cp1252" and not text.isascii():
        # No Western language has such words, and other scripts turn into them.
        if garbled := re.search(r"\b[À-ÿ]{3,}\b", text):
            raise ValueError(
                f"{source}: not UTF-8, nor Windows-1252, in which a word would read "
                f"{quote(garbled[0])}; save the file as UTF-8"
            )
        if in_utf8 := _UTF8_LETTER.search(data):
            line = data.count(b"\n", 0, in_utf8.start()) + 1
            raise ValueError(
                f"{source}: line {line} is UTF-8, but others are not; save each part of the file "
                "as UTF-8 before joining them"
            )
        note(source, "not UTF-8, so read as Windows-1252; if it is not, save the file as UTF-8")
    utf8 = text.encode().removeprefix(codecs.BOM_UTF8)
    # Files that were joined keep their marks, and Python's csv module on Windows may double a \r.
    return utf8.replace(b"\n" + codecs.BOM_UTF8, b"\n").replace(b"\r\r\n", b"\r\n")

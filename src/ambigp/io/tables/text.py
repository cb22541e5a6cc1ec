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
        note(source, "not UTF-8, so read as Windows-1252; if it is not, save the file as UTF-8")
    return text.encode().removeprefix(codecs.BOM_UTF8)

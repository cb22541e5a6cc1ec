"""Find the characters that a span's offsets mean, and check them against the text that it quotes.

Python counts code points. A browser counts an emoji twice, as UTF-16 does, and shows "\\r\\n" as
one line break. Versions of Label Studio have done each of those.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ambigp.io.exports.answers import Marks
from ambigp.io.exports.export import JsonObject
from ambigp.io.messages import plural, quote

_SPACES = re.compile(r"\s+|\\n")  # Label Studio quotes a line break as a backslash and an n


def located(spans: Marks, text: str) -> list[tuple[int, int]]:
    """The start and the end in `text` of each of one annotation's spans.

    Raises:
        ValueError: If no one way of counting gives every span its own text.
    """
    offsets = np.array([(span["start"], span["end"]) for span in spans], np.int64).reshape(-1, 2)
    problems = []
    for bounds in _readings(offsets, text):
        misfits = (
            _misfit(span, start, end, text)
            for span, (start, end) in zip(spans, bounds, strict=True)
        )
        problems.append(next(filter(None, misfits), None))
        if problems[-1] is None:
            return [(start, end) for start, end in bounds]
        if not any(span.get("text") for span in spans):  # nothing could confirm another reading
            break
    raise ValueError(problems[0])


def _readings(offsets: NDArray[np.int64], text: str) -> Iterator[list[list[int]]]:
    """The `offsets` [spans, 2] as positions in `text`, under each way of counting in turn."""
    yield offsets.tolist()
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    is_astral = codes > 0xFFFF
    is_return = np.append((codes[:-1] == ord("\r")) & (codes[1:] == ord("\n")), False)[: len(codes)]
    for emoji_twice, returns_dropped in [(0, 1), (1, 0), (1, 1)]:
        widths = 1 + emoji_twice * is_astral - returns_dropped * is_return
        yield np.searchsorted(np.cumsum([0, *widths]), offsets).tolist()


def _misfit(span: JsonObject, start: int, end: int, text: str) -> str | None:
    """Why a span cannot lie from `start` to `end` in `text`, or None if it can."""
    if not 0 <= start <= end <= len(text):
        return f"one runs from {start} to {end} of {plural(len(text), 'character')}"
    quoted = span.get("text")
    if quoted and _SPACES.sub("", quoted) != _SPACES.sub("", text[start:end]):
        return f"one quotes {quote(quoted)}, but its offsets give {quote(text[start:end])}"
    return None

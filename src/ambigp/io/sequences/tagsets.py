"""What a tag looks like, what stands for none, and which spellings are one tag."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from ambigp.io.tables.cells import GAPS

SPACE_TOKENS = frozenset([*" \u00a0\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B))])
"""Spaces that a treebank may have as words."""
NO_TAG = GAPS | SPACE_TOKENS | {"", "_", "?", "None"}
"""Cells that stand for no tag."""

_SPAN_TAG = re.compile(r"[BIMESLU]-\S+")
_CODE = re.compile(r"[A-Z][A-Z0-9$+_-]*|\d+(\.\d+)?|_")


def marks_a_span(cell: str) -> bool:
    """Whether a cell is a tag such as B-PER, or O for a token outside all spans."""
    return cell == "O" or _SPAN_TAG.fullmatch(cell) is not None


def looks_like_a_tag(cell: str) -> bool:
    """Whether a cell is written as tags are, and words of prose are not: B-PER, NOUN or 3."""
    return marks_a_span(cell) or _CODE.fullmatch(cell) is not None


def gaps_among(tags: Collection[str]) -> frozenset[str]:
    """What stands for no tag in a file with these `tags`. Beside "," or ".", a "?" is a tag."""
    return NO_TAG - {"?"} if "," in tags or "." in tags else NO_TAG


def commonest_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each name, the commonest of those that differ from it only in letter case.

    The parts of B-PER are settled apart, so that the tags of one span keep one type. Where all
    other tags mark spans, a zero is the letter O.
    """
    parts = {name: name.split("-", 1) for name in counts}
    uses = Counter[tuple[int, str]]()
    for name, count in counts.items():
        uses.update(dict.fromkeys(enumerate(parts[name]), count))
    commonest: dict[tuple[int, str], str] = {}
    for place, part in sorted(uses, key=lambda key: (-uses[key], key)):
        commonest.setdefault((place, part.casefold()), part)

    def respelled(pieces: Iterable[str]) -> str:
        return "-".join(commonest[place, part.casefold()] for place, part in enumerate(pieces))

    spelling = {name: respelled(pieces) for name, pieces in parts.items()}
    if (
        "0" in spelling
        and "O" in spelling
        and all(marks_a_span(spelling[name]) for name in counts if name != "0")
    ):
        spelling["0"] = spelling["O"]
    return spelling

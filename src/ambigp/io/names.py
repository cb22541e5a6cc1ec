"""The names that columns usually have, and when two spellings are one name."""

import re
import unicodedata
from collections.abc import Hashable

USUAL_NAMES = {
    "item": ("item", "task", "id", "item_id", "task_id"),
    "annotator": ("annotator", "worker", "rater", "annotator_id", "worker_id", "rater_id"),
    "label": ("label", "answer", "vote", "rating"),
}
"""For each role in a table of votes, the names by which its column is found without an option."""
REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "feedback")
"""The names of columns that hold free text, and so no votes or tags."""

_ZERO_WIDTH_SPACES = re.compile("[\u200b\u2060\ufeff]")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")


def name_key(name: Hashable) -> str:
    """What is left of a column name without letter case and word separators."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", str(name))).casefold()


def text_key(value: object) -> str:
    """What is left of a name without letter case, stray spaces and a final full stop."""
    text = unicodedata.normalize("NFKC", _ZERO_WIDTH_SPACES.sub("", str(value)))
    return " ".join(text.casefold().split()).removesuffix(".")


def label_key(value: object) -> str | int | float:
    """A key shared by all spellings of a label: "Yes" and "yes.", or "1", "+1" and "1.0"."""
    text = text_key(value).replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        return text
    number = float(text.replace(",", "."))
    if abs(number) >= 2**53:  # floats no longer tell neighbouring integers apart
        return text
    return int(number) if number.is_integer() else number

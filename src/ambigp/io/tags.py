"""Labels that hold several tags, such as "a;b"."""

import ast
import re
from collections.abc import Iterable

from ambigp.io.names import label_key

NO_TAGS = "(none)"
_TEXT = r"""\s*("[^"\\]*"|'[^'\\]*'|-?\d+)\s*"""
_LIST = re.compile(rf"\[({_TEXT}(,{_TEXT})*)?\]")


def as_label(tags: Iterable[object]) -> str:
    """One label for a set of tags, whatever their order."""
    return ";".join(sorted({str(tag) for tag in tags})) or NO_TAGS


def split_tags(labels: Iterable[str]) -> dict[str, list[str]]:
    """The tags of each of the distinct `labels`, most of which are usually one tag.

    A list, a semicolon or a bar parts tags. A comma does so only if the other labels show it,
    since "Yes, probably" is one answer: some label's parts are all labels, or come in two orders.

    Example:
        >>> split_tags(["b; a", "['c']", "Yes, probably"])
        {'b; a': ['b', 'a'], "['c']": ['c'], 'Yes, probably': ['Yes, probably']}
    """
    labels = list(labels)
    words = [label for label in labels if isinstance(label_key(label), str)]  # not 1,5
    known = {label_key(label) for label in labels}
    orders = {tuple(map(label_key, _parts(label, ","))) for label in words if "," in label}
    commas = len({frozenset(order) for order in orders}) < len(orders) or any(
        len(order) > 1 and known.issuperset(order) for order in orders
    )
    parted = {label: _parts(label, ";|," if commas else ";|") for label in words}
    return {label: parted.get(label, [label]) for label in labels}


def tags_key(label: object) -> frozenset[object]:
    """A key shared by all spellings of a label, and by all orders of its tags."""
    return frozenset(map(label_key, _parts(str(label), ";|")))


def have_tag(labels: Iterable[object], tag: object) -> list[bool]:
    """Whether each of the distinct `labels` is `tag`, or holds it among others."""
    labels = list(labels)
    tags, key = split_tags(map(str, labels)), label_key(tag)
    several = [
        len(tags[str(each)]) > 1 and key in map(label_key, tags[str(each)]) for each in labels
    ]
    alone = [bool(each == tag) for each in labels]
    if not any(alone):
        alone = [label_key(each) == key for each in labels]
    return [one or more for one, more in zip(alone, several, strict=True)]


def _parts(label: str, separators: str) -> list[str]:
    if _LIST.fullmatch(label):
        try:
            return [str(tag) for tag in ast.literal_eval(label)]
        except (SyntaxError, ValueError):  # such as [007]
            return [label]
    return list(filter(None, map(str.strip, re.split(f"[{separators}]", label)))) or [label]

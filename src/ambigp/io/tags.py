"""Labels that hold several tags, such as "a;b"."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable

from ambigp.io.names import label_key

NO_TAGS = "(none)"
"""The label of the empty set of tags."""
_WORDS_FOR_NO_TAGS = (NO_TAGS, "none", "none of the above", "none of these", "no tags")
_ELEMENT = r"""\s*("([^"\\]|\\["\\])*"|'[^'\\]*'|-?\d+)\s*"""  # quoted text, or an integer
_LIST = re.compile(rf"\[({_ELEMENT}(,{_ELEMENT})*)?\]")


def as_label(tags: Iterable[object], *, lone_is_class: bool = True) -> str:
    """One label for a set of tags, whatever their order.

    Tags that hold a separator themselves are written as a list. A lone one is left as it is if it
    may be an ordinary class, as in a tool's answer to a question of one choice.

    Example:
        >>> as_label(["b", "a"]), as_label([]), as_label(["b", "a;x"])
        ('a;b', '(none)', '["a;x", "b"]')
    """
    names = sorted({str(tag) for tag in tags})
    if any(re.search("[;|]", name) for name in names) and (len(names) > 1 or not lone_is_class):
        return json.dumps(names, ensure_ascii=False)
    return ";".join(names) or NO_TAGS


def is_list(label: str) -> bool:
    """Whether a label is written as a list, as JSON or Python writes one."""
    return _LIST.fullmatch(label) is not None


def tags_of(label: str) -> list[str]:
    """The tags of a `label` that `as_label` wrote."""
    return [] if label == NO_TAGS else _parts(label, ";|")


def tag_sets(labels: Iterable[str]) -> dict[str, list[str]]:
    """The tags of each of the distinct `labels`, which are known to be sets of tags.

    Unlike `split_tags`, this takes "none" for no tag, and "3,12" for two tags.

    Example:
        >>> tag_sets(["a;b", "None", "3,12"])
        {'a;b': ['a', 'b'], 'None': [], '3,12': ['3', '12']}
    """
    sets = split_tags(labels)
    sets |= {label: _parts(label, ",") for label in sets if re.fullmatch(r"\d+(, ?\d+)+", label)}
    return {
        label: [tag for tag in tags if label_key(tag) not in _WORDS_FOR_NO_TAGS]
        for label, tags in sets.items()
    }


def label_of_several_tags(labels: Iterable[str]) -> str | None:
    """One of the distinct `labels` that shows them to be sets of tags, or None if none does.

    It has several parts, one of which another label has too. "Yes; probably" alone is one class.

    Example:
        >>> label_of_several_tags(["a", "b;a"]), label_of_several_tags(["No", "Yes; probably"])
        ('b;a', None)
    """
    sets = {label: frozenset(map(label_key, tags)) for label, tags in split_tags(labels).items()}
    uses = Counter(tag for tags in sets.values() for tag in tags)
    for label, tags in sets.items():
        if len(tags) > 1 and any(uses[tag] > 1 for tag in tags):
            return label
    return None


def split_tags(labels: Iterable[str]) -> dict[str, list[str]]:
    """The tags of each of the distinct `labels`, most of which are usually one tag.

    A list, a semicolon or a bar parts tags. A comma does so only if the other labels show it,
    since "Yes, probably" is one answer: some label's parts are all labels, or come in two orders.

    Example:
        >>> split_tags(["b; a", "['c']", "Yes, probably"])
        {'b; a': ['b', 'a'], "['c']": ['c'], 'Yes, probably': ['Yes, probably']}
    """
    labels = list(labels)
    texts = [label for label in labels if isinstance(label_key(label), str)]  # not 1,5
    known = {label_key(label) for label in labels}
    orders = {tuple(map(label_key, _parts(label, ","))) for label in texts if "," in label}
    commas_part_tags = len({frozenset(order) for order in orders}) < len(orders) or any(
        len(order) > 1 and known.issuperset(order) for order in orders
    )
    listed_tags = {tag for label in texts if _LIST.fullmatch(label) for tag in _parts(label, ";|")}
    separators = ";|," if commas_part_tags else ";|"
    parted = {label: _parts(label, separators) for label in texts if label not in listed_tags}
    return {label: parted.get(label, [label]) for label in labels}


def tags_key(label: object) -> frozenset[object]:
    """A key shared by all spellings of a label, and by all orders of its tags."""
    return frozenset(map(label_key, _parts(str(label), ";|")))


def have_tag(labels: Iterable[object], tag: object) -> list[bool]:
    """Whether each of the distinct `labels` is `tag`, or holds it among others."""
    labels = list(labels)
    tags, key = split_tags(map(str, labels)), label_key(tag)
    among_several = [
        len(tags[str(name)]) > 1 and key in map(label_key, tags[str(name)]) for name in labels
    ]
    is_the_tag = [bool(name == tag) for name in labels]
    if not any(is_the_tag):
        is_the_tag = [label_key(name) == key for name in labels]
    return [
        exactly or among_others
        for exactly, among_others in zip(is_the_tag, among_several, strict=True)
    ]


def _parts(label: str, separators: str) -> list[str]:
    """The tags in a `label` that is a list, or that any of the `separators` part."""
    if _LIST.fullmatch(label):
        try:
            return [str(tag) for tag in ast.literal_eval(label)]
        except (SyntaxError, ValueError):  # such as [007]
            return [label]
    return list(filter(None, map(str.strip, re.split(f"[{separators}]", label)))) or [label]

"""Reading sets of tags as users give them, in votes and in gold labels.

It takes two steps. `with_text_labels` writes each list, set or row of 0s and 1s as one label such
as "a;b", so that the ordinary readers of votes can take it. `read_sets` then gives each distinct
set one spelling, and finds the tags.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ambigp.arrays import Codes, Flags
from ambigp.estimators.crowd import inputs
from ambigp.estimators.crowd.inputs import Gold
from ambigp.estimators.multilabel.data import labels_of
from ambigp.io.exports.project import Project
from ambigp.io.messages import inform, listing, quote
from ambigp.io.names import label_key
from ambigp.io.tables.table import as_table
from ambigp.io.tags import as_label, label_of_several_tags, tag_sets, tags_of
from ambigp.io.votes import Votes
from ambigp.io.votes.labels import Names, blank, native
from ambigp.io.votes.memory import VotesLike
from ambigp.io.votes.roles import usual_columns

type GoldLabels = pd.Series | dict[object, object] | Names
"""Gold with each set of tags as one label: by item, or else in the order of the items."""

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_MOST_BINARY_KEYS = 4  # the rows of a long table whose items and annotators are all 0 or 1


def holds_tags(votes: Votes, project: Project | None = None) -> bool:
    """Whether the labels of `votes` show themselves to be sets of tags. If so, that is logged.

    The `project` that they came from may know better: "Yes; probably" can be one of its choices.
    """
    labels = [str(label) for label in votes.classes.tolist()]
    if (example := label_of_several_tags(labels)) is None or (project and project.offers(labels)):
        return False
    inform(
        "labels",
        f"some hold several tags, as {quote(example)} does, so each tag gets a probability of its "
        "own; --no-multilabel or multilabel=False makes each set a class",
    )
    return True


def with_text_labels(y: VotesLike) -> tuple[VotesLike, Names | None]:
    """`y` in a form that `as_votes` takes, with each set of tags written as one label.

    Returns:
        The votes; and the tags [T], if `y` has a column of 0 and 1 for each.
    """
    if isinstance(y, sparse.sparray | sparse.spmatrix):
        y = y.toarray()
    if isinstance(y, Votes | pd.Series):
        return with_text_cells(y), None
    if isinstance(y, pd.DataFrame):
        return _from_frame(y)
    if isinstance(y, list | tuple) and (table := _nested_table(y)) is not None:
        y = table.to_numpy()
    if isinstance(y, list | tuple) or np.ndim(y) != 2:
        return with_text_cells(y), None
    votes, tags = _from_frame(pd.DataFrame(np.asarray(y)))
    return votes.to_numpy(), tags


def _nested_table(rows: Sequence[Any]) -> pd.DataFrame | None:
    """Nested lists as a table of ticks or of votes; None if each of the `rows` is a set of tags."""
    is_nested = all(isinstance(row, list | tuple | np.ndarray) for row in rows)
    if not is_nested or len(set(map(len, rows))) != 1:
        return None
    table = pd.DataFrame([list(row) for row in rows])
    return table if _are_ticks(table) or not all(map(_is_set_of_tags, rows)) else None


def with_text_cells(labels: Any) -> Any:
    """A table, a vector or a dict of `labels`, with each list or set in it written as one label.

    A table, a Series or a dict keeps its type, a list becomes an array, and all else is unchanged.
    """
    if isinstance(labels, pd.DataFrame):
        objects = labels.columns[labels.dtypes == object]  # noqa: E721
        labels = labels.copy()
        for name in objects:
            labels[name] = with_text_cells(labels[name])
        return labels
    if isinstance(labels, pd.Series):
        return labels.map(_as_text) if labels.dtype == object else labels
    if isinstance(labels, Mapping):
        return {item: _as_text(label) for item, label in labels.items()}
    is_vector = isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype == object
    if is_vector or isinstance(labels, list | tuple):
        return np.fromiter(map(_as_text, labels), object)
    return labels


def _as_text(label: object) -> object:
    """A list, set or array of tags as one label such as "a;b"; any other label as it is."""
    return as_label(label, lone_is_class=False) if isinstance(label, _COLLECTIONS) else label


def _from_frame(table: pd.DataFrame) -> tuple[pd.DataFrame | pd.Series, Names | None]:
    """`with_text_labels` of a table, which may have ids and annotators beside its ticks."""
    cells = as_table(table, "votes", "[items, tags]")
    keys = [*usual_columns(cells, "item"), *usual_columns(cells, "annotator")]
    has_labels = bool(usual_columns(cells, "label"))
    if len(table) > _MOST_BINARY_KEYS and _are_ticks(table):  # tags may be called "task" or "label"
        keys, has_labels = [], False
    ticks = table.drop(columns=keys)
    if has_labels or not _are_ticks(ticks):
        return with_text_cells(table), None
    unvoted, gaps = ticks.isna().all(axis=1).to_numpy(), ticks.isna().any(axis=1).to_numpy()
    if (gaps & ~unvoted).any():
        raise ValueError(
            f"votes: row {quote(table.index[np.argmax(gaps & ~unvoted)])} has a gap among its 0s "
            "and 1s. Each column is read as a tag, so write 0 where it was not ticked"
        )
    tags = native(ticks.columns)
    labels = np.where(unvoted, None, labels_of(ticks.isin([1, True]).to_numpy(), tags))  # type: ignore[call-overload]
    return table[keys].assign(label=labels) if keys else pd.Series(labels, table.index), tags


def _are_ticks(table: pd.DataFrame) -> bool:
    """Whether a table holds 0 and 1, or booleans, and nothing else but gaps."""
    cells = table.to_numpy(object)[table.notna().to_numpy(bool)]
    is_number = pd.api.types.is_number
    return len(cells) > 0 and all(
        (is_number(cell) or isinstance(cell, np.bool_)) and cell in (0, 1) for cell in cells
    )


def _is_set_of_tags(row: Iterable[object]) -> bool:
    """Whether a `row` may be one item's tags, rather than several annotators' votes on it.

    It must be votes if it has a gap, a cell with several tags, or the same label twice.
    """
    cells = list(row)
    if any(isinstance(cell, _COLLECTIONS) or pd.isna(cell) for cell in cells):
        return False
    return len(set(cells)) == len(cells) and all(len(tags_of(str(cell))) == 1 for cell in cells)


def read_sets(
    votes: Votes, golds: Iterable[Gold | None], tags: Names | None = None
) -> tuple[Votes, Codes | None, Names]:
    """Give each set of tags one label, whatever its order and its spelling.

    Args:
        votes: Votes whose classes are labels such as "a;b".
        golds: Trusted labels as `checked_gold` takes them, or None; a later one overrules.
        tags: [T] the tags, if they are known; by default, those that the votes hold.

    Returns:
        The votes, whose classes are their own sets and the gold's; the gold's codes [N] among
        those, with -1 for none, or None; and the tags.
    """
    gold_sources = [_gold_labels(gold) for gold in golds if gold is not None]
    voted = [str(label) for label in votes.classes.tolist()]
    gold_labels = {str(label) for gold in gold_sources for label in _filled(gold)}
    sets = tag_sets(dict.fromkeys([*voted, *gold_labels]))
    if tags is None:
        tags = _tags_among(sets, voted, np.bincount(votes.label, minlength=len(voted)))
    else:  # a column may be called "none"
        names = set(map(str, tags))
        sets |= {label: tags_of(label) for label in sets if names.issuperset(tags_of(label))}
    canonical = dict(zip(sets, labels_of(_membership(sets.values(), tags), tags), strict=True))
    classes = np.unique(list(canonical.values()))
    codes = np.searchsorted(classes, [canonical[label] for label in voted])
    votes = replace(votes, label=codes[votes.label], classes=classes)
    renamed_gold = (_renamed(gold, canonical) for gold in gold_sources)
    return votes, inputs.latest_gold(renamed_gold, votes), tags


def _membership(sets: Collection[list[str]], tags: Names) -> Flags:
    """Which of the `tags` [T] each of K `sets` holds, as [K, T]."""
    names = [str(tag) for tag in tags.tolist()]
    column_by_key = {_tag_key(name): column for column, name in enumerate(names)}
    column_by_name = {name: column for column, name in enumerate(names)}
    members = np.zeros((len(sets), len(tags)), bool)
    for row, tags_in_set in enumerate(sets):
        for tag in tags_in_set:
            if (column := column_by_name.get(tag, column_by_key.get(_tag_key(tag)))) is None:
                raise ValueError(
                    f"nobody voted for the tag {quote(tag)}; the tags are {listing(names, 30)}"
                )
            members[row, column] = True
    return members


def _tag_key(tag: str) -> object:
    """A key shared by all spellings of a tag. Codes such as 1.1 and 1.10 are different tags."""
    return tag if isinstance(key := label_key(tag), float) else key


def _tags_among(
    sets: Mapping[str, list[str]], labels: list[str], counts: NDArray[np.intp]
) -> Names:
    """The sorted tags in the `labels` [K], each in the spelling that has most votes.

    `sets` has the tags of each label, and `counts` [K] its number of votes.
    """
    spellings: dict[object, Counter[str]] = {}
    for label, count in zip(labels, counts, strict=True):
        for tag in sets[label]:
            spellings.setdefault(_tag_key(tag), Counter())[tag] += count
    if not spellings:
        raise ValueError("no vote holds any tag, so there is nothing to learn")
    if all(isinstance(key, int) for key in spellings):
        return np.sort(list(spellings))
    return np.sort([uses.most_common(1)[0][0] for uses in spellings.values()])


def _gold_labels(gold: Gold) -> GoldLabels:
    """Gold in any form as a Series, a dict or an array of labels."""
    if isinstance(gold, Votes):
        return dict(zip(gold.items[gold.item].tolist(), gold.classes[gold.label], strict=True))
    if isinstance(gold, Mapping | pd.Series):
        return with_text_cells(gold)
    labels = with_text_labels(gold)[0]
    if isinstance(labels, pd.DataFrame):
        labels = labels.set_index("item") if "item" in labels else labels
        if labels.shape[1] != 1:
            raise ValueError(
                f"gold: expected a column 'item' and one of labels, not {listing(labels)}"
            )
        return labels.iloc[:, 0]
    return labels


def _filled(gold: GoldLabels) -> list[object]:
    """The labels of `gold` that are not blank."""
    labels = pd.Series(list(gold.values()) if isinstance(gold, dict) else list(gold), dtype=object)
    return list(labels[~blank(labels)])


def _renamed(gold: GoldLabels, names: Mapping[str, str]) -> Gold:
    """`gold`, with each label replaced by its entry in `names`, and gaps by None."""
    if isinstance(gold, dict):
        return {item: names.get(str(label)) for item, label in gold.items()}
    labels = [names.get(str(label)) for label in gold]
    return pd.Series(labels, gold.index, object) if isinstance(gold, pd.Series) else labels

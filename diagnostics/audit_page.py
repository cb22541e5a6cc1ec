"""A label audit as one self-contained HTML page, on which the labels can be reviewed."""

import base64
import io
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ambigp.diagnostics.review_page import Question, Review, rows_of, write_review_page
from ambigp.io.atomic import require_writable
from ambigp.io.tags import tags_of
from ambigp.io.votes.container import Votes

_MOST_CLASSES = 12  # in a table of numbers; beyond either limit, tables are drawn as pictures
_MOST_CELLS = 60_000  # in all such tables together
_MOST_MISTAKES = 5  # listed for one annotator
_MOST_PAIRS = 16  # of annotators, whose agreement is shown
_FEWEST_SHARED = 20  # items that such a pair must both have voted on
_THUMBNAIL = 240, 240
_SHADES = np.linspace([255, 255, 255], [24, 86, 160], 16).round().astype(np.uint8)


class _Tally(NamedTuple):
    """An item's votes for one class, and those of the voters who are named."""

    label: object
    votes: int
    voters: list[object]


class _Item(NamedTuple):
    """What the page shows of one item.

    Attributes:
        id: The item's id.
        audited: Its row of the audit's table of items, by column.
        tallies: Its votes by class, the most frequent first.
        texts: Its texts, by name.
        picture: Its thumbnail as a data URL, or None.
    """

    id: object
    audited: dict[str, Any]
    tallies: list[_Tally]
    texts: Mapping[str, str]
    picture: str | None


class _Confusion(NamedTuple):
    """p(answer | true class) [K, K], and how many items [K] of each class the annotator saw."""

    table: NDArray[np.float64]
    seen: NDArray[np.intp]

    def mistakes(self) -> list[tuple[int, int]]:
        """The true class and the answer of the mistakes that are expected most often."""
        expected = self.seen[:, None] * self.table
        np.fill_diagonal(expected, 0)
        worst = np.argsort(-expected, axis=None, kind="stable")[:_MOST_MISTAKES]
        return [divmod(int(cell), len(expected)) for cell in worst if expected.flat[cell] >= 0.5]

    def picture(self) -> str:
        """The table as a PNG's data URL, with a pixel for each cell and unseen classes grey."""
        shades = np.round(self.table * (len(_SHADES) - 1))
        image = Image.fromarray(
            np.where(self.seen[:, None] > 0, shades, len(_SHADES)).astype(np.uint8)
        )
        image.putpalette([*_SHADES.ravel().tolist(), 226, 226, 226])
        return _embedded(image, "png")


def write_audit_page(
    path: str | os.PathLike[str],
    items: pd.DataFrame,
    annotators: pd.DataFrame,
    votes: Votes,
    *,
    listed: Mapping[int, str],
    similar: ArrayLike,
    probabilities: pd.DataFrame,
    multilabel: bool = False,
    picked: Sequence[str] | None = None,
    confusion: ArrayLike | None = None,
    classes: pd.DataFrame | None = None,
    agreement: pd.Series | None = None,
    pairs: pd.DataFrame | None = None,
    judges: pd.DataFrame | None = None,
    notes: Sequence[str] = (),
    title: str = "Label audit",
    texts: Mapping[int, Mapping[str, str]] | None = None,
    pictures: Mapping[int, NDArray[np.uint8]] | None = None,
) -> None:
    """Write the labels to review, similar items as evidence, and the annotators' confusion tables.

    Items are named by their positions in `items`, whose rows are those of `votes`.

    Args:
        path: The page to write.
        items: The columns `majority`, `consensus`, `probability` and `p_wrong` of an `Audit`, and
            optionally `gold`, the `expected` rating, and the tag in most `doubt`.
        annotators: `votes`, `accuracy`, `lower`, `upper` and any further numbers, by name.
        votes: What was audited.
        listed: The L items to review, in order, each with the way that it was picked.
        similar: [L, S] the items most like each of them, with -1 for none.
        probabilities: [items, classes]; its columns are what a reviewer chooses among.
        multilabel: Whether those are tags, and the labels sets of them.
        picked: [N] how the items of any gold labels were picked.
        confusion: [A, K, K] p(answer | true class), in the order of `votes.annotators`.
        classes, agreement, pairs, judges: Those of an `Audit`.
        notes: Paragraphs for the top of the page.
        title: Its heading.
        texts: The texts of any of those items, by their names.
        pictures: The picture [H, W] or [H, W, 3] of any of them, which is shrunk to a thumbnail.
    """
    require_writable(path)
    similar = np.asarray(similar, np.intp)
    if len(items) != len(votes.items) or len(listed) != len(similar):
        raise ValueError("items needs a row for each item, and similar one for each listed item")
    rows = np.union1d(list(listed), similar[similar >= 0]).astype(np.intp)
    shown = _items(items, votes, rows, {} if texts is None else texts, pictures or {})
    tables = {} if confusion is None else _confusions(np.asarray(confusion), items, votes)
    num_classes = len(votes.classes)
    questions = [
        _question(shown[row], way, probabilities.iloc[row], multilabel)
        for row, way in listed.items()
    ]
    earlier = _gold_rows(items, [""] * len(items) if picked is None else picked, votes)
    review = Review("tags" if multilabel else "classes", list(probabilities), questions, earlier)
    write_review_page(
        path,
        "audit_page.html",
        review,
        title=title,
        notes=notes,
        votes=votes,
        labelled=items[items["majority"].notna()],
        listed=[
            (shown[row], [shown[other] for other in similar_rows if other >= 0])
            for row, similar_rows in zip(listed, similar, strict=True)
        ],
        annotators=rows_of(annotators),
        classes=rows_of(classes),
        agreement={} if agreement is None else agreement.dropna().to_dict(),
        pairs=rows_of(None if pairs is None else _extreme_pairs(pairs)),
        judges=rows_of(judges),
        further=annotators.columns.drop(["votes", "accuracy", "lower", "upper"]),
        tables=tables,
        in_numbers=num_classes <= _MOST_CLASSES and len(tables) * num_classes**2 <= _MOST_CELLS,
    )


def _question(item: _Item, picked: str, probabilities: pd.Series, multilabel: bool) -> Question:
    """What is asked of an item: to confirm its majority, or choose among the `probabilities`."""
    majority, classes = item.audited["majority"], probabilities.index
    if multilabel:
        label = np.flatnonzero(classes.astype(str).isin(tags_of(majority)))
    else:
        label = np.flatnonzero(classes == majority)
    likely = np.argsort(-probabilities.to_numpy(), kind="stable")
    majority_first = list(dict.fromkeys(label.tolist() + likely.tolist()))
    return Question(item.id, picked, label.tolist(), majority_first)


def _gold_rows(
    items: pd.DataFrame, picked: Sequence[str], votes: Votes
) -> list[tuple[object, object, str]]:
    """The id, the label and the way of picking of each gold label."""
    spelled = {label: label for label in votes.classes.tolist()}
    rows = zip(items.index, items.get("gold", [None] * len(items)), picked, strict=True)
    return [(item, spelled.get(gold, gold), way) for item, gold, way in rows if pd.notna(gold)]


def _extreme_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs that share enough items, by falling kappa; of many, those at either end."""
    enough = pairs["items"] >= min(_FEWEST_SHARED, pairs["items"].max())
    ranked = pairs[enough].dropna().sort_values("kappa", ascending=False, kind="stable")
    if len(ranked) <= _MOST_PAIRS:
        return ranked
    return pd.concat([ranked[: _MOST_PAIRS // 2], ranked[-_MOST_PAIRS // 2 :]])


def _items(
    items: pd.DataFrame,
    votes: Votes,
    rows: NDArray[np.intp],
    texts: Mapping[int, Mapping[str, str]],
    pictures: Mapping[int, NDArray[np.uint8]],
) -> dict[int, _Item]:
    """What the page shows of the items at `rows`. Each one's most frequent answer comes first."""
    subset, table = votes.take(rows), items.iloc[rows]
    records = table.astype(object).where(table.notna(), None).to_dict("records")
    # Missing values make pandas turn the class 1 into 1.0, so labels are spelled as in `votes`.
    classes = {label: label for label in votes.classes.tolist()}
    for record in records:
        for key in ("majority", "consensus", "gold"):
            record[key] = classes.get(record.get(key), record.get(key))
    shown = {}
    for place, (row, counts) in enumerate(zip(rows.tolist(), subset.counts(), strict=True)):
        named = (subset.item == place) & (subset.annotator >= 0)
        tallies = [
            _Tally(
                subset.classes[label],
                counts[label],
                subset.annotators[subset.annotator[named & (subset.label == label)]].tolist(),
            )
            for label in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        ]
        picture = _thumbnail(pictures[row]) if row in pictures else None
        shown[row] = _Item(table.index[place], records[place], tallies, texts.get(row, {}), picture)
    return shown


def _confusions(
    confusion: NDArray[np.float64], items: pd.DataFrame, votes: Votes
) -> dict[Hashable, _Confusion]:
    """The table of each annotator who voted, by name."""
    A, K = len(votes.annotators), len(votes.classes)
    if confusion[:A].shape != (A, K, K):
        raise ValueError(f"confusion must be of shape {(A, K, K)}, not {confusion.shape}")
    consensus, named = pd.Index(votes.classes).get_indexer(items["consensus"]), votes.annotator >= 0
    seen = np.zeros((A, K), np.intp)
    np.add.at(seen, (votes.annotator[named], consensus[votes.item[named]]), 1)
    names = pd.Index(votes.annotators)
    return {names[a]: _Confusion(confusion[a], seen[a]) for a in np.flatnonzero(seen.any(axis=1))}


def _thumbnail(pixels: NDArray[np.uint8]) -> str:
    """An image's `pixels`, shrunk to fit `_THUMBNAIL`, as a data URL."""
    image = Image.fromarray(pixels).convert("RGB")
    image.thumbnail(_THUMBNAIL)
    return _embedded(image, "jpeg" if max(image.size) > 64 else "png")


def _embedded(image: Image.Image, kind: str) -> str:
    """An `image` as a data URL, in the format `kind`: "png" or "jpeg"."""
    stream = io.BytesIO()
    image.save(stream, kind)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"

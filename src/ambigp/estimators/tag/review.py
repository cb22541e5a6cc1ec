"""The page on which a person reviews a tagger's consensus, and the file that it downloads.

In that file a sentence's label is a JSON list of its spans. Each is its first word, its end, its
type and its text, as in `[[0, 2, "PER", "Ada Lovelace"]]`. Where tags mark no spans, as with parts
of speech, each word is a span of its own.
"""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ambigp.diagnostics.review_page import (
    Question,
    Review,
    review_order,
    rows_of,
    write_review_page,
)
from ambigp.estimators.tag.audit import TagAudit
from ambigp.estimators.tag.spans import marks_spans, spans
from ambigp.io.messages import listing, quote
from ambigp.io.reviews import PICKED
from ambigp.io.tables.cells import as_text
from ambigp.io.tables.reading import read_table

type Span = tuple[int, int, str]


class Reviewed(NamedTuple):
    """A sentence's trusted `tags`, and the `label` and the way of `picking` in its row."""

    tags: list[str]
    label: str
    picking: str


class _Sentence(NamedTuple):
    """T `words`, the `probabilities` [T] of their consensus, and each annotator's spans."""

    words: Sequence[str]
    probabilities: Sequence[float]
    marked: list[tuple[object, list[Span]]]


def spans_in(tags: Sequence[Any], are_spans: bool) -> list[Span]:
    """The spans that `tags` mark if they `are_spans`, or else one for each word with a tag."""
    if are_spans:
        return spans(tags)
    return [(word, word + 1, str(tag)) for word, tag in enumerate(tags) if tag is not None]


def write_page(
    path: str | os.PathLike[str],
    audit: TagAudit,
    ids: Sequence[object],
    words: Sequence[Sequence[str]],
    targets: Sequence[Any],
    classes: Sequence[str],
    earlier: dict[int, Reviewed],
) -> None:
    """Write the page of an `audit` of N sentences.

    Args:
        path: The page to write.
        audit: That of the `targets`.
        ids, words: Each sentence's id, and its words.
        targets: Each sentence's tags by annotator; or its trusted tags, which are not reviewed.
        classes: The tagger's tags.
        earlier: What was reviewed before, by the sentence's position.
    """
    are_spans = marks_spans(classes)
    types = sorted({kind for tag in classes for *_, kind in spans_in([tag], are_spans)})
    ends = np.cumsum([len(sentence) for sentence in words])[:-1]
    consensus = np.split(audit.tokens["consensus"].to_numpy(), ends)
    sureness = np.split(audit.tokens["probability"].to_numpy(), ends)
    num_wrong = np.array([np.sum(1 - probabilities) for probabilities in sureness])
    is_open = np.array([isinstance(tags, dict) and bool(tags) for tags in targets])
    by_doubt = np.argsort(-num_wrong, kind="stable")

    questions, sentences = [], []
    for row, picked in review_order(by_doubt[is_open[by_doubt]]).items():
        agreed = spans_in(consensus[row].tolist(), are_spans)
        marked = {name: spans_in(tags, are_spans) for name, tags in targets[row].items()}
        if not are_spans:  # every word has a tag, so only the differences are of interest
            marked = {name: sorted(set(tags) - set(agreed)) for name, tags in marked.items()}
        label = [(first, end, types.index(kind)) for first, end, kind in agreed]
        mentioned = [kind for version in (*marked.values(), agreed) for *_, kind in version]
        likely = [types.index(kind) for kind in dict.fromkeys(mentioned + types) if kind in types]
        questions.append(Question(ids[row], picked, label, likely, words[row]))
        sentences.append(_Sentence(words[row], sureness[row].tolist(), list(marked.items())))
    before = [(ids[row], done.label, done.picking) for row, done in earlier.items()]
    write_review_page(
        path,
        "spans_page.html",
        Review("spans" if are_spans else "words", types, questions, before),
        title="Tag audit",
        num_sentences=len(words),
        num_words=len(audit.tokens),
        num_wrong=num_wrong.sum(),
        sentences=sentences,
        annotators=rows_of(audit.annotators),
        further=audit.annotators.columns.intersection(["precision", "recall", "f1"]),
    )


def read_reviewed(
    path: str | os.PathLike[str],
    ids: Sequence[object],
    words: Sequence[Sequence[str]],
    examples: Iterable[Sequence[Any]],
) -> dict[int, Reviewed]:
    """Read the file that the page downloads.

    Args:
        path: The file.
        ids, words: Each sentence's id, and its words.
        examples: Tags that annotators gave to sentences, whose scheme the result follows.

    Returns:
        The sentences that the file has, by their positions.
    """
    table, scheme = read_table(path), _Scheme.of(examples)
    columns = [as_text(table.frame[table.column(name)]) for name in ("item", "label", PICKED)]
    positions = {str(name): position for position, name in enumerate(ids)}
    reviewed: dict[int, Reviewed] = {}
    for row, (name, label, picking) in enumerate(
        zip(*(c.fillna("") for c in columns), strict=True)
    ):
        if name not in positions:
            raise table.error(f"no sentence has the id {quote(name)}", row)
        try:
            tags = scheme.tags(json.loads(label), words[positions[name]])
        except (TypeError, ValueError, RecursionError) as error:
            problem = f"{error}; give the file that the page downloaded for these sentences"
            raise table.error(problem, row, "label") from error
        if reviewed.setdefault(positions[name], Reviewed(tags, label, picking)).tags != tags:
            raise table.error(f"sentence {quote(name)} has two different labels; keep one", row)
    return reviewed


def remembered(
    reviewed: dict[int, Reviewed], ids: Sequence[object], words: Sequence[Sequence[str]]
) -> str | None:
    """The `reviewed` sentences as JSON, each with its id and its words; None if there are none."""
    rows = [[str(ids[row]), list(words[row]), sentence] for row, sentence in reviewed.items()]
    return json.dumps(rows) if rows else None


def recalled(
    record: str | None, ids: Sequence[object], words: Sequence[Sequence[str]]
) -> dict[int, Reviewed]:
    """By position, the sentences of a `remembered` record whose `ids` and `words` are here too."""
    known = {(name, *text): Reviewed(*row) for name, text, row in json.loads(record or "[]")}
    keys = ((str(name), *text) for name, text in zip(ids, words, strict=True))
    return {position: known[key] for position, key in enumerate(keys) if key in known}


class _Scheme(NamedTuple):
    """How a corpus writes its spans.

    Attributes:
        types: Those of its spans.
        prefixes: Its tags' first letters, such as B, I and O; empty if they mark no spans.
        starts_inside: Whether a span starts with I unless it follows one of its type, as in IOB1.
    """

    types: set[str]
    prefixes: set[str]
    starts_inside: bool

    @classmethod
    def of(cls, examples: Iterable[Sequence[Any]]) -> "_Scheme":
        examples = list(examples)
        classes = {str(tag) for tags in examples for tag in tags if tag is not None}
        if not marks_spans(classes):
            return cls(classes, set(), False)
        starts = [(tags[first][0], kind) for tags in examples for first, _, kind in spans(tags)]
        starts_inside = 2 * sum(prefix == "I" for prefix, _ in starts) > len(starts)
        return cls({kind for _, kind in starts}, {tag[0] for tag in classes}, starts_inside)

    def tags(self, marked: Iterable[list[Any]], words: Sequence[str]) -> list[str]:
        """A tag for each of the `words`, from spans as the page writes them."""
        tags, previous = ["O"] * len(words), (0, None)
        for first, end, kind, text in sorted(marked):
            is_in_place = previous[0] <= first < end <= len(words)
            if not is_in_place or " ".join(words[first:end]) != text:
                raise ValueError(f"the sentence does not have {quote(text)} at word {first + 1}")
            if kind not in self.types:
                raise ValueError(f"{quote(kind)} is not one of {listing(sorted(self.types))}")
            tags[first:end] = self._span(end - first, kind, previous == (first, kind))
            previous = end, kind
        return tags

    def _span(self, length: int, kind: str, follows_its_like: bool) -> list[str]:
        if not self.prefixes:
            return [kind] * length
        may_start_inside = self.starts_inside and not (follows_its_like and "B" in self.prefixes)
        prefixes = ["I" if may_start_inside else "B", *"I" * (length - 1)]
        endings = self.prefixes & set("SU" if length == 1 else "EL")
        prefixes[-1] = min(endings, default=prefixes[-1])
        return [f"{prefix}-{kind}" if kind else prefix for prefix in prefixes]

"""The page on which a person reviews a tagger's consensus, and the file that it downloads.

In that file a sentence's label is a JSON list of its spans. Each is its first word, its end, its
type and its text, as in `[[0, 2, "PER", "Ada Lovelace"]]`. Where tags mark no spans, as with parts
of speech, each word is a span of its own.
"""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ambigp.diagnostics.review_page import (
    Question,
    Review,
    review_order,
    rows_of,
    write_review_page,
)
from ambigp.estimators.tag.audit import TagAudit
from ambigp.estimators.tag.spans import Span, marks_spans, spans
from ambigp.io.messages import quote
from ambigp.io.reviews import PICKED
from ambigp.io.tables.cells import as_text
from ambigp.io.tables.reading import read_table

type FileTags = Sequence[str | None]
"""A sentence's tags as a file gives them, with None for an unknown one."""
type FileTagging = FileTags | Mapping[str, FileTags]
"""A sentence's trusted tags, or its tags by annotator."""


class Reviewed(NamedTuple):
    """A sentence that a person has checked.

    Attributes:
        tags: Its trusted tags.
        label, picking: The cells "label" and "picked" of its row, as the file had them. The next
            page downloads them again, so that the newest file has all rounds.
    """

    tags: list[str]
    label: str
    picking: str


class _Sentence(NamedTuple):
    """T `words`, the `probabilities` [T] of their consensus, and each annotator's spans."""

    words: Sequence[str]
    probabilities: Sequence[float]
    marked: list[tuple[object, list[Span]]]


def spans_in(tags: Iterable[object], are_spans: bool) -> list[Span]:
    """The spans that `tags` mark if they `are_spans`, or else one for each word with a tag."""
    if are_spans:
        return spans(tags)
    return [(word, word + 1, str(tag)) for word, tag in enumerate(tags) if tag is not None]


def write_page(
    path: str | os.PathLike[str],
    audit: TagAudit,
    ids: Sequence[object],
    words: Sequence[Sequence[str]],
    taggings: Sequence[FileTagging],
    classes: Sequence[str],
    earlier: dict[int, Reviewed],
) -> None:
    """Write the page of an `audit` of N sentences.

    Args:
        path: The page to write.
        audit: That of the `taggings`.
        ids, words: Each sentence's id, and its words.
        taggings: Each sentence's tags by annotator; or its trusted tags, which are not reviewed.
        classes: The tagger's tags. The page offers those, and any more that `earlier` has.
        earlier: What was reviewed before, by the sentence's position.
    """
    are_spans = marks_spans(classes)
    offered = {*classes, *(tag for sentence in earlier.values() for tag in sentence.tags)}
    types = sorted({kind for tag in offered for *_, kind in spans_in([tag], are_spans)})
    ends = np.cumsum([len(sentence) for sentence in words])[:-1]
    consensus = np.split(audit.tokens["consensus"].to_numpy(), ends)
    probabilities = np.split(audit.tokens["probability"].to_numpy(), ends)
    expected_errors = np.array([np.sum(1 - of_sentence) for of_sentence in probabilities])
    votes = {row: tags for row, tags in enumerate(taggings) if isinstance(tags, Mapping) and tags}
    by_doubt = np.argsort(-expected_errors, kind="stable")

    questions, sentences = [], []
    for row, picked in review_order(by_doubt[np.isin(by_doubt, list(votes))]).items():
        agreed = spans_in(consensus[row].tolist(), are_spans)
        marked = {name: spans_in(tags, are_spans) for name, tags in votes[row].items()}
        if not are_spans:  # every word has a tag, so only the differences are of interest
            marked = {name: sorted(set(tags) - set(agreed)) for name, tags in marked.items()}
        label = [(first, end, types.index(kind)) for first, end, kind in agreed]
        # The types that anyone gave in this sentence get buttons before the others do.
        mentioned = [kind for version in (*marked.values(), agreed) for *_, kind in version]
        likely = [types.index(kind) for kind in dict.fromkeys(mentioned + types) if kind in types]
        questions.append(Question(ids[row], picked, label, likely, words[row]))
        sentences.append(_Sentence(words[row], probabilities[row].tolist(), list(marked.items())))
    before = [(ids[row], done.label, done.picking) for row, done in earlier.items()]
    write_review_page(
        path,
        "spans_page.html",
        Review("spans" if are_spans else "words", types, questions, before),
        title="Tag audit",
        num_sentences=len(words),
        num_words=len(audit.tokens),
        num_wrong=expected_errors.sum(),
        sentences=sentences,
        annotators=rows_of(audit.annotators),
        further=audit.annotators.columns.intersection(["precision", "recall", "f1"]),
    )


def read_reviewed(
    path: str | os.PathLike[str],
    ids: Sequence[object],
    words: Sequence[Sequence[str]],
    examples: Iterable[FileTags],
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
    rows = zip(*(column.fillna("") for column in columns), strict=True)
    for row, (name, label, picking) in enumerate(rows):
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


def reviews_to_json(
    reviewed: dict[int, Reviewed], ids: Sequence[object], words: Sequence[Sequence[str]]
) -> str | None:
    """The `reviewed` sentences, each with its id and words, for a tagger to keep; or None."""
    rows = [[str(ids[row]), list(words[row]), sentence] for row, sentence in reviewed.items()]
    return json.dumps(rows) if rows else None


def reviews_from_json(
    record: str | None, ids: Sequence[object], words: Sequence[Sequence[str]]
) -> dict[int, Reviewed]:
    """By position, the reviews in a tagger's `record` whose sentences have these ids and words."""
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
    def of(cls, examples: Iterable[FileTags]) -> Self:
        """The scheme that the `examples`, which are some sentences' tags, mostly follow."""
        examples = list(examples)
        classes = {str(tag) for tags in examples for tag in tags if tag is not None}
        if not marks_spans(classes):
            return cls(classes, set(), False)
        starts = [
            (str(tags[first])[0], kind) for tags in examples for first, _, kind in spans(tags)
        ]
        starts_inside = 2 * sum(prefix == "I" for prefix, _ in starts) > len(starts)
        return cls({kind for _, kind in starts}, {tag[0] for tag in classes}, starts_inside)

    def tags(self, marked: Iterable[tuple[int, int, str, str]], words: Sequence[str]) -> list[str]:
        """A tag for each of the `words`, from spans as the page writes them.

        A span may have a type that the corpus lacks, since its annotators may all have missed it.
        """
        tags, last_end, last_kind = ["O"] * len(words), 0, None
        for first, end, kind, text in sorted(marked):
            is_in_place = last_end <= first < end <= len(words)
            if not is_in_place or " ".join(words[first:end]) != text:
                raise ValueError(f"the sentence does not have {quote(text)} at word {first + 1}")
            if kind not in self.types and not (isinstance(kind, str) and kind.split() == [kind]):
                raise ValueError(f"the type of {quote(text)} must be one word, not {kind!r}")
            touches_same_type = (last_end, last_kind) == (first, kind)
            tags[first:end] = self._span_tags(end - first, kind, touches_same_type)
            last_end, last_kind = end, kind
        if not self.prefixes and "O" in tags and "O" not in self.types:
            raise ValueError(f"word {tags.index('O') + 1} has no tag")
        return tags

    def _span_tags(self, length: int, kind: str, touches_same_type: bool) -> list[str]:
        """The tags of one span, which `touches_same_type` if it starts where such a span ends."""
        if not self.prefixes:
            return [kind] * length
        needs_b = not self.starts_inside or (touches_same_type and "B" in self.prefixes)
        prefixes = ["B" if needs_b else "I"] + ["I"] * (length - 1)
        # BIOES and BILOU have prefixes of their own for a single word, and for a span's last.
        if endings := self.prefixes & ({"S", "U"} if length == 1 else {"E", "L"}):
            prefixes[-1] = min(endings)
        return [f"{prefix}-{kind}" if kind else prefix for prefix in prefixes]

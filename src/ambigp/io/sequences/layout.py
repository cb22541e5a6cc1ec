"""Find the columns that say which word a row is, and in which sentence it stands."""

import re
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from ambigp.io.messages import quote
from ambigp.io.names import USUAL_NAMES, name_key
from ambigp.io.sequences.corpus import GOLD
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.sequences.tagsets import NO_TAG, looks_like_a_tag, marks_a_span

WORD_NAMES = ("word", "words", "token", "tokens", "form", "text")
TAG_NAMES = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags")

_NUMBERED = r"[-.]?(id|idx|index|no|nr|num|number|#)"
_SENTENCE = re.compile(rf"(sentence|sent)({_NUMBERED})?\.?")
_DOCUMENT = re.compile(rf"(document|doc)({_NUMBERED})?\.?")
_POSITION = re.compile(rf"position|(token|tok|word){_NUMBERED}\.?")
_OTHER_NAMES = {name_key(name) for name in (*TAG_NAMES, GOLD, "pos", "upos", "lemma", "chunk")}
_NUMBERING = re.compile(r"(\d+)([-.]\d+)?")


class TokenLayout(NamedTuple):
    """The columns that place each row.

    Attributes:
        word: The column of the words.
        groups: The columns in which a new value starts a new sentence.
        has_ids: Whether the `groups` alone tell the sentences apart, and empty lines do not.
        position: Each token's number in its sentence, if the file gives it.
        annotator: Who gave the tag, in a file with a row for each vote.
    """

    word: int
    groups: tuple[int, ...] = ()
    has_ids: bool = False
    position: int | None = None
    annotator: int | None = None

    @property
    def columns(self) -> set[int | None]:
        """All the columns that have one of these roles."""
        return {self.word, *self.groups, self.position, self.annotator}


def is_usual_name(name: str) -> bool:
    """Whether `name` is a usual one for a column beside the words, such as "tag" or "sentence"."""
    key = name_key(name)
    patterns = (_SENTENCE, _DOCUMENT, _POSITION)
    return key in _OTHER_NAMES or any(pattern.fullmatch(key) for pattern in patterns)


def find_layout(sample: Sheet, words: str | None) -> TokenLayout:
    """The layout that a file's first rows show. `words` is the column that the user named."""
    word = sample.requested([words])[0] if words else _word_column(sample)
    beside_words = [column for column in range(len(sample.names)) if column != word]

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [
            column for column in beside_words if pattern.fullmatch(name_key(sample.names[column]))
        ]

    sentences, documents = matching(_SENTENCE), matching(_DOCUMENT)
    positions = [
        column
        for column in matching(_POSITION)
        if _holds_positions(sample, column, bool(sentences))
    ]
    annotator = _annotator_column(sample, word)
    # Under any other name, or none, a column in front of the words shows its role by its values.
    unknown = [
        column
        for column in beside_words
        if (column < word or name_key(sample.names[column]).endswith("id"))
        and not is_usual_name(sample.names[column])
        and column != annotator
    ]
    positions += [column for column in unknown if _counts_from_the_start(sample.columns[column])]
    in_runs = []
    if sentences or len(sample.ids) == 1:
        in_runs = [column for column in unknown if _comes_in_runs(sample.columns[column])]
    if annotator is None and sample.named:
        placing = {*sentences, *documents, *in_runs, *sample.called(*TAG_NAMES, GOLD)}
        _refuse_votes(sample, word, [column for column in beside_words if column not in placing])
    if annotator is not None:  # a number that never recurs only counts the votes
        positions = [
            column for column in positions if len(set(sample.columns[column])) < len(sample.lines)
        ]
    return TokenLayout(
        word,
        groups=tuple(sorted(sentences + documents + in_runs)),
        has_ids=bool(sentences or (in_runs and not positions)),
        position=positions[0] if positions else None,
        annotator=annotator,
    )


def as_position(cell: str) -> int | None:
    """The whole number in a cell, which pandas may have written as 3.0; None if there is none."""
    digits = cell.removesuffix(".0")
    return int(digits) if digits.isdecimal() else None


def _holds_positions(sample: Sheet, column: int, has_sentence_ids: bool) -> bool:
    """Whether a column such as "position" or "token_id" numbers the tokens of each sentence.

    Ids may be those of a vocabulary, so they have to count up. Where they do not, and could put
    each sentence's rows in another order, it is an error.
    """
    cells = map(as_position, sample.columns[column])
    numbers = [number for number in cells if number is not None]
    if len(numbers) < len(sample.lines):
        return False
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    counts_up = 2 * sum(step in (0, 1) for step in steps) >= len(steps)
    if counts_up or not name_key(sample.names[column]).endswith("id"):
        return True
    if has_sentence_ids:
        raise sample.error(
            f"the column {quote(sample.names[column])} does not count up, so it could hold the "
            "tokens' order or a vocabulary's ids; call it 'position' for the one, or delete it"
        )
    return False


def _word_column(sample: Sheet) -> int:
    """The column of words: the one that the header names, or the first that is no numbering."""
    if named := sample.called(*WORD_NAMES):
        return named[0]
    last = len(sample.columns) - 1
    word = next((column for column in range(last) if not _is_numbering(sample, column)), last)
    if _holds_tags(sample.columns[word]) and not _holds_tags(sample.columns[last]):
        raise sample.error(
            f"column {word + 1} looks like tags, so the words could be there or in column "
            f"{last + 1}; pass --words {word + 1}, or --words {last + 1} --tags {word + 1}"
        )
    return word


def _is_numbering(sample: Sheet, column: int) -> bool:
    """Whether a column holds numbers, or ranges such as 3-7, that rise within each sentence."""
    cells = sample.columns[column]
    numbers = [int(match[1]) for cell in cells if (match := _NUMBERING.fullmatch(cell))]
    if not len(numbers) == len(cells) > len(sample.ids):
        return False
    by_sentence = [numbers[rows.start : rows.stop] for rows in sample.sentences()]
    if len(sample.columns) == 2 and any(sentence[0] > 1 for sentence in by_sentence):
        return False  # these may be numerals with their tags
    steps = chain.from_iterable(map(pairwise, by_sentence))
    return not any(1 < later < earlier for earlier, later in steps)


def _holds_tags(cells: list[str]) -> bool:
    """Whether most cells are written as tags are, or stand for none."""
    return 2 * sum(cell in NO_TAG or looks_like_a_tag(cell) for cell in cells) > len(cells)


def _annotator_column(sample: Sheet, word: int) -> int | None:
    """The column with a name such as "annotator", unless it holds one annotator's tags."""
    for column in sample.called(*USUAL_NAMES["annotator"]):
        names = set(sample.columns[column]) - NO_TAG
        beside = [other for other in range(word + 1, len(sample.names)) if other != column]
        unlike_the_rest = beside and all(
            names.isdisjoint(sample.columns[neighbour]) for neighbour in beside
        )
        if sample.called(*TAG_NAMES) or (unlike_the_rest and not any(map(marks_a_span, names))):
            return column
    return None


def _refuse_votes(sample: Sheet, word: int, spare: list[int]) -> None:
    """Refuse a row for each vote, whose annotators are in one of the `spare` columns."""
    words = sample.columns[word]
    repeats = [row for row in range(1, len(words)) if words[row] == words[row - 1]]
    if not sample.called(*TAG_NAMES) or len(repeats) < 3 or 3 * len(repeats) < len(words):
        return
    for column in spare:
        cells = sample.columns[column]
        if 2 * len(set(cells)) <= len(cells) and all(
            cells[repeat] != cells[repeat - 1] for repeat in repeats
        ):
            raise sample.error(
                "the words repeat, so each row could be a token or one person's vote; call the "
                f"column {quote(sample.names[column])} 'annotator' for votes, or delete it"
            )


def _counts_from_the_start(cells: list[str]) -> bool:
    """Whether the cells are 1, 2, 3, 1, 2 or the like: they count up, and start again."""
    if not all(map(str.isdecimal, cells)):
        return False
    numbers = list(map(int, cells))
    restarts = [later for earlier, later in pairwise(numbers) if later != earlier + 1]
    return set(restarts) == {numbers[0]} <= {0, 1} and 2 * len(restarts) < len(numbers)


def _comes_in_runs(cells: list[str]) -> bool:
    """Whether the cells are like ids, each of which fills one stretch of rows, or starts it."""
    runs = [value for value, _ in groupby(filter(None, cells))]
    return 1 < len(runs) == len(set(runs)) <= 0.75 * len(cells) and not any(map(marks_a_span, runs))

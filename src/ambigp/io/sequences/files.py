"""Read tagged text, and write it as a CoNLL file."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from ambigp.io.atomic import atomic_write
from ambigp.io.exports.spans import read_spans
from ambigp.io.messages import listing, note, plural
from ambigp.io.sequences import columns
from ambigp.io.sequences.lines import Row, Sheet, read_sheet
from ambigp.io.tables.reading import read_bytes
from ambigp.io.tables.text import as_utf8

MOST_BYTES = 2**28
MOST_TOKENS = 10_000
"""In one sentence."""

_EXPORT = re.compile(r'\s*(\[\s*)?\{\s*"|.*\bannotation_id\b')


class Corpus(NamedTuple):
    """N sentences.

    Attributes:
        ids: [N], as the file has them, or numbers from 1.
        tokens: For each, T tuples of a word and its attributes.
        tags: For each, T tags by annotator or by column, with None for an unknown one.
    """

    ids: list[Any]
    tokens: list[list[tuple[str, ...]]]
    tags: list[dict[str, list[Any]]]

    @property
    def annotators(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.tags for name in each))

    @property
    def overlaps(self) -> bool:
        """Whether any sentence was tagged more than once."""
        return any(len(each) > 1 for each in self.tags)

    def targets(self, *, crowd: bool) -> list[Any]:
        """A tagger's `y`. In a `crowd`, the column "gold" stands where it tags a whole sentence."""

        def one(own: dict[str, list[Any]]) -> Any:
            trusted = (tags for name, tags in own.items() if name.lower() == columns.GOLD)
            whole = (tags for tags in trusted if None not in tags)
            return next(whole if crowd else iter(own.values()), own)

        return [one(each) for each in self.tags]


def read_corpus(
    path: str | os.PathLike[str],
    *,
    words: str | None = None,
    tags: Sequence[str] | None = (),
    attributes: Sequence[str] = (),
) -> Corpus:
    """Read a CoNLL file, or Label Studio's or Prodigy's spans, gzipped or not.

    Args:
        path: The file.
        words: The words' column, by name or by number from 1; in an export, the text's.
        tags: The tags' columns, by default as `tag_columns` finds them; in an export, the
            question. With None no tags are read.
        attributes: Columns that describe the words, such as their parts of speech.
    """
    source = os.fspath(path)
    if (data := as_utf8(read_bytes(path, MOST_BYTES), source)) is None:
        raise ValueError(
            f"{source}: not text; save it as UTF-8 text, with tabs between the columns"
        )
    text = data.decode()
    if _EXPORT.match(text[:4096]):
        spans = read_spans(path, text_column=words, label_column=tags[0] if tags else None)
        if spans is None:
            raise ValueError(f"{source}: not a CoNLL file, nor Label Studio's or Prodigy's spans")
        if attributes:
            raise ValueError(f"{source}: an export has no columns of attributes")
        corpus = Corpus(spans.items, [[(word,) for word in own] for own in spans.words], spans.tags)
    else:
        corpus = _from_sheet(read_sheet(text, source, words), words, tags, attributes)
    for name, own in zip(corpus.ids, corpus.tokens, strict=True):
        if len(own) > MOST_TOKENS:
            raise ValueError(
                f"{source}: sentence {name} has {len(own):,} tokens, and the most is "
                f"{MOST_TOKENS:,}; put an empty line after each sentence, or cut the text up"
            )
    if tags is not None and not corpus.annotators:
        raise ValueError(f"{source}: holds no tags; each line needs a word, and then its tag")
    return corpus


def write_conll(tokens: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a header and the rows, with an empty line where the index's first level changes."""
    lines, last = ["\t".join(map(str, tokens.columns))], None
    for (sentence, _), *cells in tokens.itertuples():
        lines += [""] * (last is not None and sentence != last)
        lines.append("\t".join("_" if pd.isna(c) else str(c).replace("\t", " ") for c in cells))
        last = sentence
    with atomic_write(path) as stream:
        stream.write("\n".join([*lines, ""]).encode(errors="replace"))


def _from_sheet(
    sheet: Sheet, words: str | None, tags: Sequence[str] | None, attributes: Sequence[str]
) -> Corpus:
    word = columns.named(sheet, [words])[0] if words else columns.word_column(sheet)
    described, names = [word, *columns.named(sheet, attributes)], columns.names_of(sheet)
    sentence, tagged = columns.sentence_column(sheet), columns.named(sheet, tags or ())
    if tags is not None and not tagged:
        free = [j for j in columns.beside_words(sheet, word) if j not in described]
        if (tagged := columns.tag_columns(sheet, free)) and len(free) > 1:
            found = (
                f"the {'columns' if tagged[1:] else 'column'} {listing(names[j] for j in tagged)}"
            )
            note(sheet.source, f"took the tags from {found}; --tags names others")
    if both := set(tagged) & set(described):
        raise ValueError(f"{sheet.source}: the column {names[min(both)]} cannot be the tags too")
    if len({names[j] for j in tagged}) < len(tagged):
        raise ValueError(f"{sheet.source}: two columns of tags have the same name; rename one")
    columns.check_first_line(sheet, tagged)
    corpus = Corpus([], [], [])
    for name, rows in _sentences(sheet.rows, sentence):
        if blank := [row.line for row in rows if not row.cells[word]]:
            raise ValueError(f"{sheet.source}, line {blank[0]}: there is no word in its column")
        given = {names[j]: [_tag(row.cells[j]) for row in rows] for j in tagged}
        corpus.ids.append(name or len(corpus.ids) + 1)
        corpus.tokens.append([tuple(row.cells[j] for j in described) for row in rows])
        corpus.tags.append({name: own for name, own in given.items() if any(own)})
    if sheet.names is None and len(corpus.ids) == 1 and (size := len(corpus.tokens[0])) > 200:
        note(sheet.source, f"has no empty line, so its {plural(size, 'token')} are one sentence")
    return corpus


def _sentences(rows: Sequence[Row], column: int | None) -> Iterator[tuple[str, list[Row]]]:
    """Empty lines part them; or a new value in their `column`, where a blank repeats the last."""
    name, own = "", list[Row]()
    for row in rows:
        typed = row.cells[column] if row.cells and column is not None else ""
        new = unicodedata.normalize("NFKC", typed) or name
        if own and (new != name or (not row.cells and not name)):
            yield name, own
            own = []
        name = new
        own += [row] * bool(row.cells)
    if own:
        yield name, own


def _tag(cell: str) -> str | None:
    return None if cell in columns.UNKNOWN else cell

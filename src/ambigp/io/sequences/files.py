"""Read tagged or plain text, and write it as a CoNLL file."""

import os
import re
from collections.abc import Sequence

import pandas as pd

from ambigp.io.atomic import atomic_write
from ambigp.io.exports.spans import read_spans
from ambigp.io.sequences.corpus import MOST_TOKENS, PROBABILITY, Corpus, too_long
from ambigp.io.sequences.layout import TokenLayout
from ambigp.io.sequences.lines import read_lines
from ambigp.io.sequences.plain import is_plain_text, read_plain_text, refuse_inline_tags
from ambigp.io.sequences.sentences import as_corpus
from ambigp.io.sequences.sheet import Sheet
from ambigp.io.sequences.tag_columns import check_tags, find_tag_columns
from ambigp.io.sequences.tagsets import marks_a_span
from ambigp.io.sequences.treebank import read_treebank, refuse_resaved_treebank, treebank_fields
from ambigp.io.tables.reading import read_bytes
from ambigp.io.tables.splitting import find_delimiter, has_stray_quote, with_row_names_column
from ambigp.io.tables.text import as_utf8

MOST_BYTES = 2**28

_HEAD_BYTES = 2**16  # bytes, from which the format is told
_EMPTY_LINE = re.compile(rb"\n\s*\n|\r\r")
# JSON, or the header of a table that Label Studio, Mechanical Turk or Toloka wrote.
_EXPORT = re.compile(
    rb'\s*(\[\s*)?\{\s*"|(?=.*\bannotation_id\b).*\blead_time\b|(?=.*WorkerId).*Answer\.|INPUT:'
)


def read_corpus(
    path: str | os.PathLike[str],
    *,
    words: str | None = None,
    tags: Sequence[str] | None = (),
    attributes: Sequence[str] = (),
    plain: bool | None = None,
) -> Corpus:
    """Read CoNLL, CoNLL-U, plain text, or Label Studio's or Prodigy's spans, gzipped or not.

    Args:
        path: The file.
        words: The words' column, by name or by number from 1; in an export, the text's.
        tags: The tags' columns, by default as `find_tag_columns` finds them; in an export, the
            question. With None no tags are read, and the file may be plain text.
        attributes: Columns that describe the words, such as their parts of speech.
        plain: Whether the file is plain text; by default, its first lines tell.
    """
    source = os.fspath(path)
    if (data := as_utf8(read_bytes(path, MOST_BYTES), source)) is None:
        raise ValueError(
            f"{source}: not text; save it as UTF-8 text, with tabs between the columns"
        )
    if not data[:_HEAD_BYTES].strip():
        raise ValueError(f"{source}: holds no tokens; check that this is the right file")
    if plain:
        if words or attributes:
            raise ValueError(f"{source}: plain text has no columns for --words or --attributes")
        corpus = read_plain_text(data, source)
    elif _EXPORT.match(data[:4096]):
        corpus = _from_export(path, words, tags, attributes)
    else:
        corpus = _from_text(data, source, words, tags, attributes, is_columns=plain is False)
    if tags is not None and not corpus.annotators:
        if corpus.export is not None:
            raise ValueError(
                f"{source}: holds no spans that Label Studio or Prodigy marked on plain text"
            )
        raise ValueError(f"{source}: holds no tags; each line needs a word, and then its tag")
    return corpus


def _from_export(
    path: str | os.PathLike[str],
    words: str | None,
    tags: Sequence[str] | None,
    attributes: Sequence[str],
) -> Corpus:
    """The spans in a tool's export, as tags. The arguments are those of `read_corpus`."""
    source = os.fspath(path)
    if tags and len(tags) > 1:
        raise ValueError(f"{source}: an export is read for one question; give --tags once")
    spans = read_spans(path, text_column=words, label_column=tags[0] if tags else None)
    if spans is None:
        raise ValueError(f"{source}: not a CoNLL file, nor Label Studio's or Prodigy's spans")
    if attributes:
        raise ValueError(f"{source}: an export has no columns of attributes")
    for item, text in zip(spans.items, spans.words, strict=True):
        if len(text) > MOST_TOKENS:
            raise too_long(f"{source}, item {item}")
    tokens: list[list[tuple[str, ...]]] = [[(word,) for word in text] for text in spans.words]
    return Corpus(spans.items, tokens, spans.tags, export=spans.export)


def _from_text(
    data: bytes,
    source: str,
    words: str | None,
    tags: Sequence[str] | None,
    attributes: Sequence[str],
    *,
    is_columns: bool,
) -> Corpus:
    """The sentences in CoNLL-U, in a file with a token on each line, or in plain text.

    Args:
        data: The file, as UTF-8.
        source: What messages call it.
        words, tags, attributes: As for `read_corpus`.
        is_columns: Whether the user said that the file is not plain text.
    """
    data = with_row_names_column(data)
    first_lines = data[:_HEAD_BYTES].splitlines(keepends=True)
    head = [line.decode(errors="ignore") for line in first_lines if line.strip()]
    if fields := treebank_fields(head):
        sheet = read_treebank(data, source, fields)
        if not sheet.ids:
            raise sheet.error("holds no tokens; check that this is the right file")
        layout = TokenLayout(word=sheet.requested([words or "form"])[0])
    else:
        uncommented = [line for line in head if not line.startswith(("#", "-DOCSTART-"))] or head
        delimiter = find_delimiter(uncommented, tokens=True)
        has_empty_lines = _EMPTY_LINE.search(data[:_HEAD_BYTES].strip()) is not None
        if not (is_columns or words or attributes):
            refuse_inline_tags(uncommented, source)
            if tags is None and is_plain_text(uncommented, delimiter, source, has_empty_lines):
                return read_plain_text(data, source)
        sheet, layout = read_lines(data, source, delimiter, words)
        if words is None:
            refuse_resaved_treebank(sheet)
    attribute_columns, tagged = sheet.requested(attributes), sheet.requested(tags or ())
    if tags is not None and not tagged:
        tagged = find_tag_columns(sheet, layout, attribute_columns)
    if both := set(tagged) & {layout.word, *attribute_columns}:
        raise sheet.error(f"the column {sheet.names[min(both)]} cannot be the tags too")
    typed = fields is None and not _holds_predictions(sheet, tagged)
    check_tags(sheet, layout.word, tagged)
    return as_corpus(sheet, layout, attribute_columns, tagged, typed=typed)


def _holds_predictions(sheet: Sheet, tagged: Sequence[int]) -> bool:
    """Whether a tagger wrote these tags, so that NA is one, and Vm and VM are two.

    Tags of spans have no such pairs, and stay open to the spellings of whoever corrects them.
    """
    tags = set[str]().union(*(sheet.columns[column] for column in tagged))
    return bool(sheet.called(PROBABILITY)) and not any(map(marks_a_span, tags))


def write_conll(tokens: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a header and a line for each token, with an empty line between sentences.

    Args:
        tokens: A row for each token, indexed by sentence and position. The index is not written.
        path: The file.
    """
    lines, last_sentence = ["\t".join(map(str, tokens.columns))], None
    for (sentence, _), *cells in tokens.itertuples():
        if last_sentence is not None and sentence != last_sentence:
            lines.append("")
        lines.append(
            "\t".join("_" if pd.isna(value) else str(value).replace("\t", " ") for value in cells)
        )
        last_sentence = sentence
    content = "\n".join([*lines, ""]).encode(errors="replace")
    # A lone quotation mark shows the reader that no cell is quoted. Without one, a word that starts
    # with a quotation mark or a space needs quotes.
    if not has_stray_quote(content, "\t"):
        in_quotes = re.compile(rb'(?<![^\t\n])[" ][^\t\n]*')
        content = in_quotes.sub(lambda cell: b'"%s"' % cell[0].replace(b'"', b'""'), content)
    with atomic_write(path) as stream:
        stream.write(content)

"""Tell plain text from columns of tokens, and read it: a sentence or a paragraph on each line."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np

from ambigp.io.messages import inform, listing, plural, quote
from ambigp.io.sequences.corpus import MOST_TOKENS, Corpus, too_long
from ambigp.io.sequences.layout import WORD_NAMES, is_usual_name
from ambigp.io.sequences.tagsets import looks_like_a_tag, marks_a_span
from ambigp.io.tables.header import has_usual_name
from ambigp.io.tables.splitting import SPACES, lines_of
from ambigp.io.words import HAN_AND_KANA, UNSPACED, UNSPACED_ALPHABETS, WORD

# A line without spaces is prose if it has Chinese punctuation, or is longer than words are.
_UNSPACED_PROSE = re.compile(rf"\w[。！？，、]|[{HAN_AND_KANA}]{{6}}|[{UNSPACED_ALPHABETS}]{{10}}")
_UNSPACED_RUN = re.compile(rf"^\s*[{UNSPACED_ALPHABETS}]+\s*$")  # a long word, or a short sentence
_EVEN = 0.8  # the share of lines that have one width, in columns with a few faulty lines


def is_plain_text(head: Sequence[str], delimiter: str, source: str, has_empty_lines: bool) -> bool:
    """Whether a file's first lines are prose rather than columns; an error if they may be both.

    Args:
        head: The first lines, without empty ones and comments.
        delimiter: What would part their cells, as `find_delimiter` gives it.
        source: What messages call the file.
        has_empty_lines: Whether any stand among those lines, as between sentences of tokens.
    """
    if delimiter == "\t":
        return False
    # A header shows columns.
    rows = [line.strip().split(None if delimiter == SPACES else delimiter) for line in head]
    names = [cell.strip(' "').lower() for cell in rows[0]]
    last_cells = [row[-1].strip(' "') for row in rows if len(row) > 1]
    has_header = any(name in WORD_NAMES for name in names) and len(rows) > 1
    is_even = len(set(map(len, rows))) == 1
    # Between spaces, "word" or "text" may well stand in the middle of a sentence.
    is_usual_header = names[0] in WORD_NAMES or sum(map(is_usual_name, names)) > 1
    is_usual_header &= not names[-1].endswith((".", "!", "?"))
    if has_header and (delimiter != SPACES or (is_even and len(names) > 1 and is_usual_header)):
        return False
    names_columns = any(map(is_usual_name, names)) or has_usual_name(names)
    if delimiter != SPACES and names_columns and not any(" " in name for name in names):
        raise ValueError(
            f"{source}: is a table, with the columns {listing(names)}; name the words' column "
            "with --words, or save the texts alone as plain text"
        )
    # So do tags at the ends of most lines.
    # A sentence may end in an acronym or a year, so codes must recur in what looks like a table.
    is_tabular = has_empty_lines and (is_even or not all(map(str.isdecimal, last_cells)))
    codes_tell = len(set(last_cells)) < len(last_cells) and (is_tabular or delimiter != SPACES)
    if 2 * sum(map(looks_like_a_tag if codes_tell else marks_a_span, last_cells)) > len(rows):
        return False

    # Prose shows in lines of uneven length, or in its full stops.
    width, count = Counter(len(line.split()) for line in head).most_common(1)[0]
    is_uneven = count < _EVEN * len(head)
    if is_uneven or (width == 1 and _mostly(_UNSPACED_PROSE, head)):
        if has_empty_lines and _mostly(_UNSPACED_RUN, head):
            raise ValueError(
                f"{source}: its script has no spaces, so each line could be a sentence or one "
                "word; pass --plain-text for sentences, or --columns for words"
            )
        return True
    if width == 1:
        return False
    if len(head) == 1 or 2 * sum(line.rstrip()[-1] in ".!?" for line in head) > len(head):
        return True
    num_distinct = len(set(last_cells))
    if num_distinct > 1 and len(last_cells) >= 10 * num_distinct:  # a few tags, in lower case
        return False
    raise ValueError(
        f"{source}: each line has {plural(width, 'word')}, so it could be a sentence, or a token "
        "with its tags; pass --plain-text or --columns"
    )


def _mostly(pattern: re.Pattern[str], lines: Sequence[str]) -> bool:
    """Whether the `pattern` is found in over half of the `lines`."""
    return 2 * sum(bool(pattern.search(line)) for line in lines) > len(lines)


def refuse_inline_tags(head: Sequence[str], source: str) -> None:
    """Refuse a file in most of whose first lines each word carries its tag, as in "dog/NN".

    Such lines would pass for columns if they were equally long, and otherwise for plain text.
    """
    for joiner in "/_|":
        tagged = [line for line in head if _has_inline_tags(line, joiner)]
        if 2 * len(tagged) > len(head):
            raise ValueError(
                f"{source}: {quote(tagged[0].strip())} looks like words that are joined to their "
                f"tags by {quote(joiner)}; put each word on a line of its own, with a tab before "
                "its tag and an empty line after each sentence, or pass --words if these are "
                "columns"
            )


def _has_inline_tags(line: str, joiner: str) -> bool:
    """Whether every word of a line, after any id and tab, is followed by `joiner` and a tag."""
    after_id = line.strip().rpartition("\t")[2]
    cells = (after_id if " " in after_id else line).split()
    pairs = [cell.rpartition(joiner)[::2] for cell in cells]
    if len(pairs) != 1:
        return bool(pairs) and all(word and tag for word, tag in pairs)
    [(word, tag)] = pairs  # a lone pair may be a row whose columns a comma or a bar parts
    is_row = re.search("[,;|]", line) is not None
    return bool(word) and not is_row and tag[:1].isalpha() and looks_like_a_tag(tag)


def read_plain_text(data: bytes, source: str) -> Corpus:
    """A sentence for each line that is not empty, whose id is the line's number."""
    ids, sentences, texts, offsets = [], [], [], []
    tokens: dict[str, tuple[str, ...]] = {}  # equal words share one tuple, to save memory
    for number, line in enumerate(lines_of(data), 1):
        words = list(islice(WORD.finditer(line), MOST_TOKENS + 1))
        if len(words) > MOST_TOKENS:
            raise too_long(f"{source}, line {number}")
        if words:
            ids.append(number)
            sentences.append([tokens.setdefault(word[0], (word[0],)) for word in words])
            offsets.append(np.array([word.span() for word in words], np.int32))
            texts.append(line.rstrip("\r\n"))
    inform(source, f"read as plain text, one sentence a line: {plural(len(ids), 'sentence')}")
    if letter := next(filter(re.compile(f"[{UNSPACED}]").match, tokens), None):
        inform(
            source,
            f"took each letter such as {quote(letter)} for a word, since its script has no spaces; "
            "if the tagger learned from whole words, put one on each line and pass --columns",
        )
    return Corpus(ids, sentences, [{} for _ in ids], texts, offsets)

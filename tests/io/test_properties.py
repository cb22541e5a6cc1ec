"""Two promises of the readers: no record vanishes, and what was written is read back unchanged."""

import csv
import io

import pandas as pd
import pytest
from accounts import logs, set_aside
from hypothesis import given, settings
from hypothesis import strategies as st

from ambigp.io.sequences.files import read_corpus, write_conll
from ambigp.io.tables.reading import read_table
from ambigp.io.tables.writing import write_csv
from ambigp.io.votes.files import read_votes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)

AWKWARD = ["=A1", "-xY3", "@a1", "'", "'=x", "007", "1,5", '"', '"so"', '""', "#", "#ml", "é猫"]
WORDS = st.sampled_from([*AWKWARD, "NA", "_", "word", "Text", "New York", " ", ",", ";", "|", "1"])
TEXTS = st.one_of(
    st.sampled_from(AWKWARD),
    st.text("ab1.'\"=+-@#,;|\t\r\n {é", min_size=1, max_size=5).map(str.strip).filter(bool),
)
TAGS = st.sampled_from(["O", "B-PER", "I-PER"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


def csv_text(rows, delimiter):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows(rows)
    return stream.getvalue()


HEADER = ("item", "annotator", "label")
VOTE = st.tuples(*map(st.sampled_from, (["a", "b"], ["al", "Al", "bo", ""], ["x", "y", "", "NA"])))
ROUND = st.lists(st.one_of(VOTE, st.just(HEADER), st.just(())), max_size=8)


@pytest.mark.slow
@quick
@given(st.lists(ROUND, min_size=1, max_size=2), st.sampled_from(",;\t"), st.booleans())
def test_each_row_of_votes_is_used_or_counted(folder, rounds, delimiter, titled):
    paths, written = [folder / f"{n}.csv" for n in range(len(rounds))], 0
    for path, rows in zip(paths, rounds, strict=True):
        rows = [*[("Our study",)] * titled, HEADER, ("a", "cy", "x"), *rows]
        path.write_text(csv_text(rows, delimiter))
        written += sum(map(bool, rows)) - 1
    with logs() as records:
        votes = read_votes(paths, ["a", "b"], latest=True)
    assert len(votes.label) + set_aside(records, "row", "vote") == written


SENTENCE = st.lists(
    st.tuples(WORDS.filter(lambda word: " " not in word), TAGS), min_size=1, max_size=4
)
ABOVE = st.sampled_from(["", "# sent_id = 1 of 2\n", "-DOCSTART-\tO\n\n", "word\ttag\n"])


@pytest.mark.slow
@quick
@given(st.lists(st.tuples(ABOVE, SENTENCE), min_size=1, max_size=4), st.sampled_from("\t "))
def test_each_line_of_tokens_is_used_or_counted(folder, sentences, delimiter):
    blocks = [above + "".join(f"{w}\t{tag}\n" for w, tag in rows) for above, rows in sentences]
    text = "\n".join(['word\ttag\n"\tO\n', *blocks]).replace("\t", delimiter)
    (folder / "f").write_text(text)
    with logs() as records:
        corpus = read_corpus(folder / "f")
    assert corpus.tokens[1:] == [[(word,) for word, _ in rows] for _, rows in sentences]
    num_lines = len(list(filter(None, text.splitlines())))
    assert sum(map(len, corpus.tokens)) + set_aside(records, "line") == num_lines - 1


@pytest.mark.slow
@quick
@given(st.data(), st.integers(0, 2), st.sampled_from([1, 40]))
def test_a_table_is_read_back_unchanged(folder, data, num_classes, copies):
    classes = st.lists(
        TEXTS,
        min_size=num_classes,
        max_size=num_classes,
        unique_by=lambda name: "".join(name.split()),
    )
    names = ["item", *(" ".join(f"p_{name}".split()) for name in data.draw(classes))]
    rows = data.draw(st.lists(st.tuples(*[TEXTS] * len(names)), min_size=1, max_size=4)) * copies
    write_csv(pd.DataFrame(rows, columns=names), folder / "f")
    frame = read_table(folder / "f").frame
    assert (list(frame), list(frame.itertuples(index=False, name=None))) == (names, rows)


@pytest.mark.slow
@quick
@given(
    st.lists(st.lists(st.tuples(WORDS, TAGS), min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from([write_conll, write_csv]),
)
def test_tagged_words_are_read_back_unchanged(folder, sentences, write):
    rows = [
        (number, position, word, tag, 0.5)
        for number, sentence in enumerate(sentences, 1)
        for position, (word, tag) in enumerate(sentence, 1)
    ]
    table = pd.DataFrame(rows, columns=["sentence", "position", "word", "tag", "probability"])
    write(table.set_index(["sentence", "position"]), folder / "f")
    corpus = read_corpus(folder / "f")
    assert corpus.tokens == [[(word,) for word, _ in sentence] for sentence in sentences]
    assert corpus.tags == [{"tag": [tag for _, tag in sentence]} for sentence in sentences]


def test_guarded_ids_come_back_as_votes(tmp_path):
    ids = ["-xY3", "@a1"]
    write_csv(pd.DataFrame({"item": ids, "label": ["+x", "y"]}), tmp_path / "f")
    votes = read_votes(tmp_path / "f", ids)
    assert (votes.item.tolist(), votes.classes.tolist()) == ([0, 1], ["+x", "y"])


def test_quotation_marks_between_tabs_swallow_no_rows(tmp_path):
    texts = ['"Well, I', "never", 'said so"', '"Hi" he said']
    (tmp_path / "f").write_text(
        "item\ttext\n" + "".join(f"{n}\t{t}\n" for n, t in enumerate(texts))
    )
    assert read_table(tmp_path / "f").frame["text"].tolist() == texts


@pytest.mark.parametrize("write", [write_conll, write_csv])
@pytest.mark.parametrize("later_word", ["so", "7"])
@pytest.mark.parametrize("word", ["#", "# x", "#1", "-DOCSTART-", "sep=;", "word", "\u2009"])
def test_no_written_token_is_taken_for_a_comment(tmp_path, word, later_word, write):
    words = [word, later_word, later_word]
    rows = [
        (sentence, position, text, "O", 0.5)
        for sentence in ("a", word.strip() or "b")
        for position, text in enumerate(words, 1)
    ]
    table = pd.DataFrame(rows, columns=["sentence", "position", "word", "tag", "probability"])
    write(table.set_index(["sentence", "position"]), tmp_path / "f")
    assert read_corpus(tmp_path / "f").tokens == [[(text,) for text in words]] * 2

"""Small files, and a real treebank, that were once read wrongly."""

import os
from pathlib import Path

import pytest
from support import DATA

from ambigp.io.sequences.files import read_corpus
from ambigp.io.words import WORD

pytestmark = pytest.mark.filterwarnings("error")

WORDS = ["Ada Lovelace wrote .", "Alan met Grace in Paris .", "In Rome Ada Lee"]
TAGS = ["B-PER I-PER O O", "B-PER O B-PER O B-LOC O", "O B-LOC B-PER I-PER"]
EWT = Path(os.environ.get("AMBIGP_DATA", "absent")) / "sequences" / "ewt"


def sentences(name, **options):
    corpus = read_corpus(DATA / "sequences" / name, **options)
    words = [" ".join(word for (word,) in sentence) for sentence in corpus.tokens]
    return words, [" ".join(tags) for by_name in corpus.tags for tags in by_name.values()]


@pytest.mark.parametrize(
    ("name", "words", "tags"),
    [
        ("Sentence_ID_space.csv", WORDS, TAGS),
        ("doc_and_sentence.csv", WORDS, TAGS),
        ("case_tags.conll", WORDS, TAGS),
        ("one_ann_comment.tsv", WORDS, TAGS),
        ("concat_headers.tsv", WORDS * 2, TAGS * 2),
        ("first_word_Text.conll", ["Text me", *WORDS], ["B-VERB O", *TAGS]),
        ("long_form2.csv", WORDS[:1], TAGS[:1] * 2),
        (
            "ud_comment.conllu",
            ["Cats read the text", "The old dog sat on the mat"],
            ["NOUN VERB DET NOUN", "DET ADJ NOUN VERB ADP DET NOUN"],
        ),
    ],
)
def test_tagged_files(name, words, tags):
    assert sentences(name) == (words, tags)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("plain_one_sentence.txt", ["Ada Lovelace wrote in London ."]),
        ("words_only_header.conll", ["Ada wrote", "Alan met"]),
    ],
)
def test_files_to_be_tagged(name, words):
    assert sentences(name, tags=None) == (words, [])


def test_nested_names_are_no_second_annotator():
    with pytest.raises(ValueError, match=r"annotators, or layers.*--tags '3,4'.*--tags '3'"):
        sentences("nested_column.tsv")
    assert sentences("nested_column.tsv", tags=["3"]) == (WORDS, TAGS)


@pytest.mark.skipif(not EWT.is_dir(), reason="needs the data sets, in the folder AMBIGP_DATA")
@pytest.mark.parametrize(("name", "sizes"), [("dev", (2001, 25147)), ("test", (2077, 25094))])
def test_the_english_web_treebank(name, sizes):
    corpus = read_corpus(EWT / f"{name}.conllu.gz")
    assert (len(corpus.ids), sum(map(len, corpus.tokens))) == sizes
    assert len({tag for by_name in corpus.tags for tag in by_name["upos"]}) == 17


@pytest.mark.filterwarnings("ignore")
def test_an_annotator_who_writes_in_small_letters_is_kept(tmp_path):
    rows = zip(" ".join(WORDS).split(), " ".join(TAGS).split(), strict=True)
    path = tmp_path / "crowd.conll"
    path.write_text("word ann bob\n" + "".join(f"{w} {t} {t.lower()}\n" for w, t in rows))
    (tags,) = read_corpus(path).tags
    assert list(tags) == ["ann", "bob"]
    assert tags["ann"] == tags["bob"]


@pytest.mark.parametrize(
    "words", [["می\u200cخواهم", "بروم"], ["co\u00adoperate", "!"], ["I", "❤\ufe0f", "👍\U0001f3fd"]]
)
def test_unseen_characters_neither_split_words_nor_become_them(words):
    assert WORD.findall("\u200f " + " ".join(words) + "\u200e") == words

"""CoNLL files as people save them."""

import gzip

import pytest
from tool_exports import annotation, result, task, write_json

from ambigp.io.sequences import files
from ambigp.io.sequences.files import read_corpus

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WORDS = [["Zoë", "said", '"', ",", "NA"], ["#", "1", "Oslo"]]
TAGS = [["B-PER", "O", "O", "O", None], ["O", "O", "B-LOC"]]


def lines(pattern, between="\n", quoted=lambda word: word):
    return between.join(
        "".join(
            pattern.format(word=quoted(word), tag=tag or "_", n=n, s=s) + "\n"
            for n, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for s, sentence in enumerate(zip(WORDS, TAGS, strict=True))
    )


def excel(word):
    return '"{}"'.format(word.replace('"', '""')) if word in '",' else word


PLAIN = lines("{word} {tag}")
SAVED = {
    "spaces": PLAIN,
    "aligned": lines("  {word:8}  {tag} ", "  \n\n"),
    "tabs": lines("{word}\t{tag}\t"),
    "repeated tabs": lines("{word}\t{tag}").replace("1\t", "1\t\t"),
    "tabs and spaces": PLAIN.replace(" ", "\t", 5),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "conll-2003": "-DOCSTART- -X- -X- O\n\n" + lines("{word} NN I-NP {tag}"),
    "label studio": "-DOCSTART- -X- O\n" + lines("{word} -X- _ {tag}"),
    "comments": "# made up\n# too\n" + lines("{word} {tag}", "\n# text = # 1 Oslo\n"),
    "numbered": lines("{n}\t{word}\t{tag}"),
    "conll-u": "1-2\tZs" + "\t_" * 8 + "\n" + lines("{n}\t{word}\tl\t{tag}\tX\t_\t0\troot\t_\t_"),
    "excel text": "Word\tNER\tnotes\n" + lines("{word}\t{tag}\t", "\t\t\n", excel),
    "excel csv": "My tags;\n;\ntoken;label\n" + lines("{word};{tag}", ";\n", excel),
    "tags first": "tag\tword\n" + lines("{tag}\t{word}"),
    "probabilities": "word\ttag\tp\n" + lines("{word}\t{tag}\t0.{s}{n}"),
    "sentence ids last": "ann,token,sentence\n" + lines("{tag},{word},{s}", "", excel),
    "sentence ids": "sentence,token,gold\n" + lines("{s},{word},{tag}", "", excel),
}


def read(tmp_path, content, **options):
    (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_corpus(tmp_path / "f", **options)


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_sentences(name, tmp_path):
    corpus = read(tmp_path, SAVED[name])
    assert [[word for (word,) in each] for each in corpus.tokens] == WORDS
    assert len(corpus.annotators) == 1
    assert corpus.targets(crowd=False) == TAGS
    assert read(tmp_path, SAVED[name], tags=None).tokens == corpus.tokens


def test_a_file_of_words_alone(tmp_path):
    corpus = read(tmp_path, lines("{word}"), tags=None)
    assert [[word for (word,) in each] for each in corpus.tokens] == WORDS


def test_a_header_is_known_by_the_column_that_is_asked_for(tmp_path):
    corpus = read(tmp_path, "Mot Classe\n" + PLAIN, words="mot")
    assert (corpus.annotators, corpus.targets(crowd=False)) == (["Classe"], TAGS)


def test_annotators_are_told_from_other_columns(tmp_path):
    text = "Ada NNP B-PER B-ORG O\nran VBD O ? O\n\nOslo NNP B-LOC B-LOC _\nBo NNP B-PER B-PER _\n"
    with pytest.warns(UserWarning, match="the columns '3', '4', '5'"):
        corpus = read(tmp_path, text)
    assert corpus.tags[0] == {"3": ["B-PER", "O"], "4": ["B-ORG", None], "5": ["O", "O"]}
    assert list(corpus.tags[1]) == ["3", "4"]
    chosen = read(tmp_path, text, tags=["3,4"], attributes=["2"])
    assert (chosen.annotators, chosen.tokens[0][0]) == (["3", "4"], ("Ada", "NNP"))


def test_gold_stands_where_it_is_whole_and_rows_may_stop_short(tmp_path):
    text = "word\tann\tbob\tgold\tnotes\nAda\tB\tO\tB\thard\n\nBo\tB\tB\nran\tO\n"
    assert read(tmp_path, text).targets(crowd=True) == [
        ["B"],
        {"ann": ["B", "O"], "bob": ["B", None]},
    ]


def test_label_studios_spans(tmp_path):
    marked = annotation(7, result("names", "labels", start=0, end=8, labels=["PER"]))
    path = write_json(tmp_path / "f", [task(5, "Ada King ran", marked, annotation(8))])
    corpus = read_corpus(path)
    assert (corpus.ids, corpus.tokens) == (["5"], [[("Ada",), ("King",), ("ran",)]])
    assert corpus.tags == [{"7": ["B-PER", "I-PER", "O"], "8": ["O"] * 3}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n\n", {}, "holds no tokens"),
        ("a\nb\n", {}, "holds no tags"),
        ("a O\nNew York B\nb O\n", {}, "line 2: 'New York B' has 3 columns, but most lines have 2"),
        ("a O\nb\nc O\n", {}, "line 2: 'b' has 1 column"),
        ("a\tO\n\tO\nc\tO\n", {}, "line 2: there is no word"),
        ('word,tag\n"a\nb",O\n' + "c,O\n" * 9, {}, "line 2: .* check its quotes"),
        ("term ann bob\n" + "a B B\nb O O\n" * 6, {}, "line 1 may be a header"),
        ("word x x\na O O\n", {}, "the same name"),
        ("a O\n", {"tags": ["3"]}, "has no column '3'"),
        ("a O\n", {"tags": ["1"]}, "cannot be the tags too"),
        ("a O\n" * 10_001, {}, "10,001 tokens, and the most is 10,000"),
        ("a " * 1001, {}, "over 1,000 columns"),
        (b"PK\x03\x04\x00\x00", {}, "not text"),
        ('{"a": 1}', {}, "nor Label Studio's"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_explained(content, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content, **options)


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 100_000)
    with pytest.raises(ValueError, match="holds over 100,000 bytes"):
        read(tmp_path, gzip.compress(b"a O\n\n" * 100_000))

"""`ambigp tag` on made-up sentences, with simulated annotators."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import DATA
from tool_exports import annotation, result, task, write_json

import ambigp as ag
from ambigp.cli import main
from ambigp.experiments.data.sequences import simulated
from ambigp.io.sequences.files import read_corpus

X, Y, NEW, TRUTH, VOTES = simulated(60, 0)
SAVED = str(DATA / "sequences" / "tagger.ambigp")


def write(name, header, sentences):
    blocks = ["".join("\t".join(row) + "\n" for row in zip(*s, strict=True)) for s in sentences]
    Path(name).write_text(header + "\n".join(blocks))


@pytest.fixture
def tag(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(
        "crowd.conll",
        "word\ta\tb\tc\td\n",
        [(x, *v.values()) for x, v in zip(X, VOTES, strict=True)],
    )
    write("test.conll", "", zip(NEW, TRUTH, strict=True))

    def tag(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["tag", *args])
        captured = capsys.readouterr()
        assert stop.value.code == status, captured.err
        return captured

    return tag


@pytest.mark.slow
def test_from_a_column_for_each_annotator_to_scores(tag):
    printed = tag("fit", "crowd.conll", "-o", "m").out
    assert "4 annotators (converged)" in printed
    held_out = "held-out tokens, against the annotators' consensus: accuracy {accuracy:.3f}"
    assert held_out.format(**ag.load("m").validation_) in printed
    tag("audit", "m", "crowd.conll", "-o", "consensus.conll", "--annotators", "people.csv")
    assert pd.read_csv("people.csv")["annotator"].tolist() == ["d", "c", "b", "a"]
    consensus = read_corpus("consensus.conll").targets(crowd=False)
    assert np.mean(np.concatenate(consensus) == np.concatenate(Y)) > 0.98

    tag("predict", "m", "test.conll", "-o", "tags.csv")
    table, tagger = pd.read_csv("tags.csv"), ag.load("m")
    expected = np.concatenate(tagger.predict_proba(NEW))
    np.testing.assert_allclose(table.filter(like="p("), expected, atol=1e-4)
    accuracy = np.mean(table["tag"] == np.concatenate(TRUTH))
    printed = tag("score", "m", "test.conll").out
    assert f"accuracy {accuracy:.4f}" in printed
    assert re.search(rf"all .* {tagger.score(NEW, TRUTH):.4f}\n", printed)
    assert re.search(rf"B-LOC +{np.sum(np.concatenate(TRUTH) == 'B-LOC')} ", printed)
    assert "name the true ones" in tag("score", "m", "crowd.conll", status=1).err


def test_gold_may_hold_tags_that_no_annotator_used(tag):
    model = str(DATA / "sequences" / "tagger-crowd.ambigp")
    first, second = X[0][0], " ".join(X[0][1:3])
    label = json.dumps([[0, 1, "ORG", first], [1, 3, "LOC", second]])
    pd.DataFrame({"item": [1], "label": [label], "picked": ["suspect"]}).to_csv(
        "gold.csv", index=False
    )
    outputs = "-o", "tags.csv", "--report", "page.html"
    said = tag("audit", model, "crowd.conll", "--gold", "gold.csv", *outputs).err
    assert "tags that no annotator used: 'B-ORG', 'I-LOC'" in said
    corrected = pd.read_csv("tags.csv").head(3)
    assert corrected["tag"].tolist() == ["B-ORG", "B-LOC", "I-LOC"]
    assert corrected["probability"].tolist() == [1, 1, 1]
    assert '["LOC", "ORG", "PER"]' in Path("page.html").read_text()


def test_from_label_studios_spans(tag):
    def marked(name):
        return annotation(
            len(name), result("names", "labels", start=4, end=4 + len(name), labels=["PER"])
        )

    tasks = [task(i, f"ask {name} now", marked(name)) for i, name in enumerate(["Ada", "Bo", "Cy"])]
    write_json(Path("export.json"), [*tasks, task(9, "ask Di now")])
    fitted = tag("fit", "export.json", "-o", "m")
    assert "no sentence was tagged twice" in fitted.err
    assert "too few tags to hold some out" in fitted.out
    assert "9 tokens: accuracy 1.0000" in tag("score", "m", "export.json").out
    tag("predict", "m", "export.json", "-o", "tags.conll")
    assert read_corpus("tags.conll").tags[-1] == {"tag": ["O", "B-PER", "O"]}


def test_plain_text_is_split_into_words_with_their_places(tag):
    line = "Today we met Ada, and left."
    Path("new.txt").write_text(f"{line}\n")
    tag("predict", SAVED, "new.txt", "-o", "tags.csv", "--plain-text")
    table = pd.read_csv("tags.csv")
    words = ["Today", "we", "met", "Ada", ",", "and", "left", "."]
    assert table["word"].tolist() == [line[a:b] for a, b in table[["start", "end"]].values] == words
    assert table["tag"].tolist() == ag.load(SAVED).predict([words])[0].tolist()


def test_words_stay_text_in_a_table(tag):
    Path("new.conll").write_text("=1+1\nAda\n")
    tag("predict", SAVED, "new.conll", "-o", "tags.csv")
    assert pd.read_csv("tags.csv")["word"].tolist() == ["'=1+1", "Ada"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fit", "test.conll", "-o", "test.conll"], "is an input"),
        (["predict", SAVED, "test.conll", "-o", "x", "--attributes", "2"], "with 0 columns"),
        (["audit", SAVED, "crowd.conll", "-o", "x"], "an audit needs several"),
        (["audit", SAVED, "crowd.conll", "-o", "x", "--annotators", "x"], "two outputs would go"),
        (["score", str(DATA / "format-1" / "gpstruct.ambigp"), "test.conll"], "not hold a tagger"),
    ],
)
def test_mistakes_are_explained(tag, args, message):
    assert message in tag(*args, status=1).err

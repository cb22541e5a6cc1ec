"""`tag audit --report` in a real browser, and its file back through `--gold`."""

import json
from pathlib import Path

import pandas as pd
import pytest
from browser import chromium, downloaded, press, visit  # noqa: F401

from ambigp.estimators.tag.review import read_reviewed

NAMES = ["Ada", "Bo", "Cy", "Di"] * 2
WORDS = ["Ada", "Lovelace", "Bo", "in", "Rome"]


@pytest.mark.slow
def test_spans_are_corrected_in_their_sentences(run, visit):  # noqa: F811
    def row(word, *tags):
        return "\t".join([word, *tags * (12 // len(tags))]) + "\n"

    sentences = [
        row("ask", "O") + row(name, "B-PER") + row("<b>", "O", "B-LOC") + row("Rome", "B-LOC")
        for name in NAMES
    ]
    header = row("word", *map("person{}".format, range(12)))
    Path("crowd.conll").write_text(header + "\n".join(sentences))
    run("tag", "fit", "crowd.conll", "-o", "m")
    printed = run("tag", "audit", "m", "crowd.conll", "--report", "page.html").out
    assert (printed.count("person"), printed.count("2 more annotators")) == (10, 1)

    page = visit(Path("page.html"))
    first, second = page.locator("article h3 bdi").all_text_contents()[:2]
    assert page.locator("article").first.locator(".word").nth(1).get_attribute("data-type") == "PER"
    # By keys, the first three words become a person. By mouse, the last two of the next a place.
    press(page, "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "2", "Enter")
    words = page.locator("article").nth(1).locator(".word")
    words.nth(2).drag_to(words.nth(3))
    page.locator("article").nth(1).get_by_role("button", name="LOC").click()
    words.nth(1).click()
    press(page, "0")
    page.reload()
    assert json.loads(downloaded(page, Path("gold.csv"))["label"][1]) == [[2, 4, "LOC", "<b> Rome"]]

    run("tag", "fit", "crowd.conll", "--gold", "gold.csv", "-o", "better")
    run("tag", "audit", "better", "crowd.conll", "--report", "next.html", "-o", "tags.csv")
    assert visit(Path("next.html")).locator("#progress").inner_text().startswith("0 of 6")
    assert b"Rome" not in Path("better").read_bytes()
    tags = pd.read_csv("tags.csv").groupby("sentence")["tag"].agg(" ".join)
    assert tags[int(first)] == "B-PER I-PER I-PER B-LOC"
    assert tags[int(second)] == "O O B-LOC I-LOC"

    run("tag", "predict", "m", "crowd.conll", "-o", "tasks.json")
    task = json.loads(Path("tasks.json").read_text())[0]
    assert task["data"] == {"text": "ask Ada <b> Rome", "item": "1"}
    value = task["predictions"][0]["result"][0]["value"]
    assert value == {"start": 4, "end": 7, "text": "Ada", "labels": ["PER"]}


def reviewed(tmp_path, spans, example, item="1"):
    rows = {"item": [item], "label": [json.dumps(spans)], "picked": ["random"]}
    pd.DataFrame(rows).to_csv(tmp_path / "gold.csv", index=False)
    return " ".join(read_reviewed(tmp_path / "gold.csv", [1], [WORDS], [example.split()])[0].tags)


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER B-PER O B-LOC",
        "I-PER I-PER B-PER O I-LOC",
        "B-PER E-PER S-PER O S-LOC",
        "B-PER L-PER U-PER O U-LOC",
    ],
)
def test_reviewed_spans_take_the_scheme_of_the_corpus(tmp_path, tags):
    spans = [[0, 2, "PER", "Ada Lovelace"], [2, 3, "PER", "Bo"], [4, 5, "LOC", "Rome"]]
    assert reviewed(tmp_path, spans, tags) == tags


def test_where_tags_mark_no_spans_each_word_has_its_own(tmp_path):
    tags = "NOUN NOUN NOUN ADP NOUN"
    spans = [[n, n + 1, kind, WORDS[n]] for n, kind in enumerate(tags.split())]
    assert reviewed(tmp_path, spans, tags) == tags
    with pytest.raises(ValueError, match="word 5 has no tag"):
        reviewed(tmp_path, spans[:-1], tags)


@pytest.mark.parametrize(
    ("spans", "item", "message"),
    [
        ([[0, 1, "PER", "Cy"]], "1", "does not have 'Cy' at word 1"),
        ([[0, 1, "", "Ada"]], "1", "the type of 'Ada' must be one word, not ''"),
        ([[0, 1, 3, "Ada"]], "1", "must be one word, not 3"),
        (3, "1", "give the file that the page downloaded"),
        ([], "2", "no sentence has the id '2'"),
    ],
)
def test_a_review_of_other_sentences_is_refused(tmp_path, spans, item, message):
    with pytest.raises(ValueError, match=message):
        reviewed(tmp_path, spans, "B-PER O", item)

import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ambigp as ag
from ambigp.diagnostics.audit_page import write_audit_page


class Page(HTMLParser):
    """The tags, the embedded pictures, and the text with single spaces."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.text += " " * (tag in ("td", "th", "span"))
        for name, value in attrs:
            assert name not in ("src", "href") or value.startswith(("data:image/", "#"))
            if name == "src":
                self.pictures.append(Image.open(io.BytesIO(base64.b64decode(value.split(",")[1]))))

    def handle_data(self, data):
        self.text += data * (self.lasttag not in ("script", "style"))


def audited(classes=("cat", "dog"), names=("ann", "bob", "idle"), ids=("a", "b", "c", "d")):
    """Item 0 is overturned, 1 is tied, 2 is unanimous, and 3 has no votes."""
    item, who, label = np.array([[0, 0, 0, 1, 1, 2], [0, 1, -1, 0, 1, 0], [1, 0, 0, 0, 1, 1]])
    votes = ag.Votes(item, who, label, *map(np.array, (classes, names, ids)))
    items = pd.DataFrame(
        {
            "majority": [classes[0], None, classes[1], None],
            "consensus": [classes[1], classes[0], classes[1], classes[0]],
            "probability": [0.8, 0.6, 0.999, 0.5],
            "p_wrong": [0.8, 0.5, 0.001, np.nan],
        },
        index=list(ids),
    )
    accuracy = np.array([0.3, 0.9, np.nan])
    annotators = pd.DataFrame(
        {
            "votes": [2, 3, 0],
            "accuracy": accuracy,
            "lower": accuracy - 0.1,
            "upper": accuracy + 0.1,
        },
        index=[names[1], names[0], names[2]],
    )
    return items, annotators, votes


def write(path, items, annotators, votes, listed, **extras):
    """The page, with all that is `listed` picked as a suspect."""
    even = pd.DataFrame(1 / len(votes.classes), items.index, votes.classes)
    suspects = dict.fromkeys(listed, "suspect")
    write_audit_page(path, items, annotators, votes, listed=suspects, probabilities=even, **extras)


SHOWN = {"listed": [0, 1, 3], "similar": [[2, 1], [0, -1], [-1, -1]]}
TABLES = [[[0.9, 0.1], [0.2, 0.8]], [[0.35, 0.65], [0.75, 0.25]], np.eye(2), np.eye(2)]


def test_it_shows_the_items_their_evidence_and_each_annotators_own_table(tmp_path):
    pictures = {2: np.full((1000, 500), 200, np.uint8)}
    texts = {0: {"text": "Woof"}}
    extras = {"confusion": TABLES, "texts": texts, "pictures": pictures, "notes": ["Mind."]}
    write(tmp_path / "p", *audited(), **SHOWN, **extras)
    page = Page(tmp_path / "p")
    for expected in (
        "Of the 2 majority labels, about 1 may be wrong, and the consensus overturns 1.",
        "any features. Mind.",
        "1. a Woof Majority cat (80% likely to be wrong) Consensus dog (80%)",
        "2 votes for cat, by bob and 1 more 1 vote for dog, by ann",
        "training items c 1 vote for dog Consensus dog (>99%) b",
        "2. b The votes are tied",
        "3. d No votes",
        "bob 2 30% (20 to 40) True class cat dog Items cat 35 65 1 dog 75 25 1",
        "ann 3 90% (80 to 100) True class cat dog Items cat 90 10 1 dog 20 80 2 idle 0 –",
    ):
        assert expected in page.text
    assert [(each.size, each.getpixel((9, 9))) for each in page.pictures] == [
        ((120, 240), (200, 200, 200))
    ]


def test_gold_and_ratings_are_shown(tmp_path):
    items, annotators, votes = audited(classes=(0, 1))
    items = items.assign(gold=[None, 0, None, None], expected=0.75)
    write(tmp_path / "p", items, annotators.assign(shift=-0.5), votes, **SHOWN)
    text = Page(tmp_path / "p").text
    assert "Majority 0 (80%" in text
    assert "tied Gold label 0, expected rating 0.8" in text
    assert "Shift bob 2 30% (20 to 40) -0.50" in text


def test_users_text_stays_text(tmp_path):
    marked = [f"<script>{n}</script>\"'&amp;{{{{7*7}}}}" for n in range(11)]
    data = audited(marked[:2], marked[2:5], marked[5:9])
    texts = {0: {"text": "<i>\x1b\u202e\ud800"}}
    extras = {"notes": marked[9:10], "title": marked[10], "texts": texts}
    write(tmp_path / "p", *data, **SHOWN, confusion=TABLES, **extras)
    page = Page(tmp_path / "p")
    assert (page.tags.count("script"), page.tags.count("i")) == (2, 0)  # the review and its data
    assert all(each in page.text for each in marked)
    assert r"<i>\x1b\u202e?" in page.text


def test_many_classes_and_annotators_are_drawn_and_stay_small(tmp_path):
    size, count = 50, 300
    item, who = np.arange(10 * count), np.arange(10 * count) // 10
    classes = np.array([f"k{k}" for k in range(size)])
    votes = ag.Votes(item, who, 0 * item, classes, np.arange(count), item)
    items = pd.DataFrame({"majority": "k0", "consensus": classes[item % 2]})
    items = items.assign(probability=0.5, p_wrong=0.5)
    annotators = pd.DataFrame({"votes": [10] * count, "accuracy": 0.5, "lower": 0.4, "upper": 0.6})
    table = np.eye(size)
    table[1, :2] = 0.6, 0.4
    shown = {"listed": [1], "similar": [[3]], "confusion": [table] * count}
    write(tmp_path / "p", items, annotators, votes, **shown)
    page = Page(tmp_path / "p")
    assert page.text.count("Took k1 for k0: 60% of 5 items") == len(page.pictures) == count
    red = np.asarray(page.pictures[0].convert("RGB"))[..., 0]
    assert red[0, 0] < red[1, 0] < red[1, 1] < red[2, 2] == red[2, 0] < red[0, 1]
    assert (tmp_path / "p").stat().st_size < 500_000


def test_unnamed_votes_and_an_empty_list(tmp_path):
    items, annotators, _ = audited()
    votes = ag.Votes.from_counts(pd.DataFrame({"cat": [2, 1, 0, 0], "dog": [1, 1, 1, 0]}))
    shown = {"listed": [], "similar": [], "confusion": TABLES}
    write(tmp_path / "p", items, annotators[:0], votes, **shown)
    text = Page(tmp_path / "p").text
    assert "There are none." in text
    assert "Annotators" not in text


def test_tables_of_the_wrong_shape_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"shape \(3, 2, 2\)"):
        write(tmp_path / "p", *audited(), **SHOWN, confusion=TABLES[:2])

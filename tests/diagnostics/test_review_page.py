"""The review on the audit's page, in a real browser, and the way back through `gold`."""

import numpy as np
import pandas as pd
import pytest
from browser import chromium, downloaded, press, visit  # noqa: F401
from scipy.stats import chisquare

import ambigp as ag
from ambigp.diagnostics.audit_page import write_audit_page
from ambigp.diagnostics.review_page import review_order

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
IDS = ["=1+1", 'say "hi", twice', "</script><i>", "007", "ünï", "-x", *map("i{}".format, range(24))]


def simulated_votes(classes):
    """Three simulated annotators, each right four times in five."""
    rng = np.random.default_rng(0)
    truth = np.arange(len(IDS)) % len(classes)
    slips = (rng.random((len(IDS), 3)) < 0.2) * rng.integers(1, len(classes), (len(IDS), 3))
    answers = np.array(classes)[(truth[:, None] + slips) % len(classes)]
    return pd.DataFrame(answers, IDS, ["al", "bo", "cy"])


def test_two_suspects_alternate_with_one_item_drawn_evenly_from_the_rest():
    places = []
    for size in range(1000, 1100):
        order = review_order(np.arange(size)[::-1])
        assert list(order.values()) == ["suspect", "suspect", "random"] * 40
        assert set(order) >= set(range(size - 80, size))
        suspects = [row for row, way in order.items() if way == "suspect"]
        assert suspects == sorted(suspects, reverse=True)
        places += [row / size for row, way in order.items() if way == "random"]
    assert chisquare(np.histogram(places, 9, (0, 0.9))[0]).pvalue > 0.01
    assert sorted(review_order(np.arange(5))) == list(range(5))


@pytest.mark.slow
def test_answers_by_keys_and_mouse_survive_a_reload_and_come_back_as_gold(visit, tmp_path):  # noqa: F811
    votes, path = simulated_votes(["@cat", "dog, big"]), tmp_path / "page.html"
    audit = ag.aggregate(votes, report=path, progress=False)
    page = visit(path)
    listed = page.locator("article h3 bdi").all_text_contents()
    assert listed[:2] == audit.items.sort_values("wrong_rank").index[:2].tolist()

    press(page, "2", "Enter", "2", "u", "1", "j")  # the third is undone, and the fourth skipped
    page.locator("article").nth(4).get_by_role("button", name="dog, big").click()
    page.reload()
    assert page.locator("#progress").inner_text().startswith("4 of 30 checked")
    assert page.locator("article.current h3 bdi").inner_text() == listed[3]
    ways = downloaded(page, tmp_path / "gold.csv")["picked"]
    assert ways.tolist() == ["suspect", "suspect", "random", "suspect"]

    labels = ["dog, big", audit.items["majority"][listed[1]], "@cat", "dog, big"]
    expected = dict(zip([*listed[:3], listed[4]], labels, strict=True))
    again = ag.aggregate(votes, tmp_path / "gold.csv", report=path, progress=False)
    assert again.items["gold"].dropna().to_dict() == expected

    # The next round asks about the others, and its file has both rounds.
    page = visit(path)
    assert page.locator("#progress").inner_text().startswith("0 of 26 checked")
    press(page, "k", *["1"] * 26)
    cells = downloaded(page, tmp_path / "gold.csv")
    assert {"'=1+1", "'-x", "007"} <= set(cells["item"])
    assert cells["picked"].value_counts().to_dict() == {"suspect": 21, "random": 9}
    gold = ag.aggregate(votes, tmp_path / "gold.csv", progress=False).items["gold"]
    assert gold.to_dict() == dict.fromkeys(IDS, "@cat") | expected


def test_a_rating_is_its_own_key_and_a_tie_cannot_be_confirmed(visit, tmp_path):  # noqa: F811
    votes = pd.DataFrame([[0, 3], [1, 1], [2, 2], [3, 3], [0, 0]], list("abcde"), ["al", "bo"])
    ag.aggregate(votes, ordered=True, report=tmp_path / "page.html", progress=False)
    page = visit(tmp_path / "page.html")
    press(page, "Enter")
    assert page.locator("#progress").inner_text() == "Choose a class."
    press(page, "2")
    assert downloaded(page, tmp_path / "gold.csv").to_numpy().tolist() == [["a", "2", "suspect"]]


def test_tags_are_ticked_and_those_without_a_button_are_in_a_menu(visit, tmp_path):  # noqa: F811
    tags, ids = [*"abcdefghij", "rare; odd"], ["x", "y", "z"]
    votes = ag.Votes.from_counts(pd.DataFrame(np.eye(3, dtype=int), ids, ["(none)", "a", "a;b"]))
    labels = {"majority": votes.classes, "consensus": votes.classes}
    items = pd.DataFrame(labels, ids).assign(probability=0.5, p_wrong=0.5)
    write_audit_page(
        tmp_path / "page.html",
        items,
        pd.DataFrame(columns=["votes", "accuracy", "lower", "upper"]),
        votes,
        listed={2: "suspect", 1: "suspect", 0: "random"},
        similar=np.empty((3, 0)),
        probabilities=pd.DataFrame([np.linspace(0.4, 0.1, 11)] * 3, ids, tags),
        multilabel=True,
    )
    page = visit(tmp_path / "page.html")
    press(page, "1", "3", "Enter", "1", "Enter", "2", "o", "r", "Enter")
    assert downloaded(page, tmp_path / "gold.csv")["label"].tolist() == [
        "b;c",
        "(none)",
        '["b","rare; odd"]',
    ]


def test_no_key_answers_for_an_item_that_is_out_of_sight(visit, tmp_path):  # noqa: F811
    ag.aggregate(simulated_votes(["a", "b"]), report=tmp_path / "page.html", progress=False)
    page = visit(tmp_path / "page.html")
    page.locator("article").nth(20).scroll_into_view_if_needed()
    press(page, "1")
    assert page.locator("#progress").inner_text().startswith("0 of 30")
    press(page, "1")
    assert page.locator("article").first.get_attribute("data-state") == "open"
    assert page.locator("#progress").inner_text().startswith("1 of 30")

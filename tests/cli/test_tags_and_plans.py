"""The commands on votes that are sets of tags, and `plan`."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import chromium, downloaded, press, visit  # noqa: F401
from stand_in_encoders import stand_ins  # noqa: F401
from support import DATA
from tool_exports import annotation, choice, result, task, write_json

import ambigp as ag
from ambigp.experiments.data.simulated_tags import simulate_tags
from ambigp.io.tags import as_label

X, TRUTH, VOTES = simulate_tags(
    150, np.array([0.4, 0.3, 0.15]), {"ann": 0.95, "bo": 0.9, "cy": 0.6}, 2, seed=0
)


@pytest.fixture(autouse=True)
def files(tmp_path):
    X.rename_axis("item").to_csv(tmp_path / "x.csv")
    votes = VOTES[VOTES["item"] < 120].replace("(none)", "none")
    votes.to_csv(tmp_path / "votes.csv", index=False)


def table(text):
    return pd.read_csv(io.StringIO(text), index_col="item")


@pytest.mark.slow
def test_tags_go_from_votes_to_predictions_an_audit_and_the_next_round(run, tmp_path):
    pd.DataFrame({"item": [0, 1], "label": ["tag02; tag00", "none"]}).to_csv(
        "gold.csv", index=False
    )
    fitted = run("fit", "x.csv", "votes.csv", "--gold", "gold.csv", "-o", "m")
    assert "each tag gets a probability of its own" in fitted.err
    assert "as a class" not in fitted.err
    assert "Tags: tag00, tag01, tag02." in fitted.out

    predicted, chances = table(run("predict", "m", "x.csv").out), ag.load("m").predict_proba(X)
    np.testing.assert_allclose(predicted[TRUTH.add_prefix("p_").columns], chances, rtol=1e-5)
    assert predicted["label"].tolist() == [as_label(TRUTH.columns[row]) for row in chances > 0.5]
    assert "predicts tags" in run("predict", "m", "x.csv", "--expected", status=1).err

    run("audit", "m", "-o", "audit.csv", "--report", "page.html")
    assert table((tmp_path / "audit.csv").read_text()).loc[0, "consensus"] == "tag00;tag02"
    assert pd.read_csv("audit-annotators.csv")["annotator"][0] == "cy"
    run("audit", "m", "-o", "tasks.json")
    results = [
        t["predictions"][0]["result"] for t in json.loads((tmp_path / "tasks.json").read_text())
    ]
    assert ["tag00", "tag02"] in [result[0]["value"]["choices"] for result in results if result]

    assert table(run("suggest", "m", "x.csv", "-n", "5").out).index.min() >= 120
    assert len(table(run("plan", "m", "-n", "7").out)) == 7
    assert "give it alone" in run("plan", "m", "votes.csv", status=1).err


@pytest.mark.slow
@pytest.mark.usefixtures("stand_ins")
def test_an_export_of_tags_is_reviewed_in_the_browser_and_goes_back(run, visit):  # noqa: F811
    """Task 0 is about nothing, but two of three simulated annotators ticked both tags."""

    def ticked(n):
        return ["bad; awful"] * (n % 2) + ["good"] * (n // 2 % 2)

    def answer(who, tags):
        return choice(who, *tags) if tags else annotation(who)

    def sent_back(*command):
        run(*command, "-o", "out.json")
        tasks = json.loads(Path("out.json").read_text())
        return {task["id"]: task["predictions"][0]["result"] for task in tasks}

    def results(tags):
        return [result("mood", "choices", choices=tags)] if tags else []

    texts = [f"Film {n}: {' '.join(ticked(n))}".ljust(30, ".") for n in range(36)]
    tasks = [task(n, texts[n], *(answer(who, ticked(n)) for who in "abc")) for n in range(32)]
    tasks[0]["annotations"][:2] = [answer(who, ticked(3)) for who in "ab"]
    write_json(Path("export.json"), tasks + [task(n, texts[n]) for n in range(32, 36)])
    run("fit", "export.json", "-o", "m", "--inducing", "12")
    run("audit", "m", "--report", "page.html")

    page = visit(Path("page.html"))
    first = page.locator("article").first
    assert first.locator("h3 bdi").inner_text() == "0"
    assert "look first at" in first.inner_text()
    press(page, "1", "2", "Enter", "Enter", "Enter")
    gold = downloaded(page, Path("gold.csv"))
    press(page, "Enter")
    assert page.locator("#progress").inner_text().startswith("4 of")
    assert gold["label"][0] == "(none)"
    assert gold["picked"].tolist() == ["suspect", "suspect", "random"]

    assert "3 gold labels" in run("fit", "export.json", "--gold", "gold.csv", "-o", "m").err
    right = {n: results(ticked(n)) for n in range(36)}
    assert sent_back("predict", "m", "export.json") == right
    assert sent_back("audit", "m").items() >= {n: right[n] for n in range(32)}.items()
    assert sent_back("suggest", "m", "export.json", "-n", "4") == {
        n: right[n] for n in range(32, 36)
    }
    assert sent_back("aggregate", "export.json", "--gold", "gold.csv")[0] == []


@pytest.mark.slow
def test_the_page_shows_an_exports_texts_though_nothing_encoded_them(run):
    labels = VOTES.groupby("item")["label"].first()[:30]
    tasks = [
        task(n, f"Ticket <{n}>", choice("a", *label.split(";"))) for n, label in labels.items()
    ]
    write_json(Path("export.json"), tasks)
    run("aggregate", "export.json", "--report", "command.html")
    ag.aggregate("export.json", report="file.html")
    ag.aggregate(
        labels, report="given.html", texts=labels.index.to_series().map("Ticket <{}>".format)
    )
    run("fit", "x.csv", "export.json", "-o", "m")
    run("audit", "m", "--report", "model.html")
    for name in ("command", "file", "given", "model"):
        page = Path(f"{name}.html").read_text()
        assert re.search(r"<bdi>7</bdi>.*</h3>\s*<blockquote[^>]*>Ticket &lt;7&gt;", page)


def test_a_projects_single_choices_are_never_parted_into_tags(run):
    answers = ["Yes; probably", "Yes; surely"] * 3
    write_json(Path("export.json"), [task(n, "", choice("a", a)) for n, a in enumerate(answers)])
    assert table(run("aggregate", "export.json").out)["consensus"].tolist() == answers
    assert ag.aggregate("export.json").items["consensus"].tolist() == answers


def test_aggregate_reads_tags_unless_told_not_to(run):
    printed = run("aggregate", "votes.csv")
    assert "each tag gets a probability of its own" in printed.err
    assert list(table(printed.out).filter(like="p_tag")) == ["p_tag00", "p_tag01", "p_tag02"]
    assert "p_tag00;tag01" in table(run("aggregate", "votes.csv", "--no-multilabel").out)
    refused = run("fit", "x.csv", "votes.csv", "-o", "m", "--multilabel", "--ordered", status=1)
    assert "--multilabel cannot go with" in refused.err


def test_plan_writes_whom_to_ask_and_prints_the_forecast(run):
    options = "-n", "30", "--ask", "ann", "--ask", "bo", "--limit", "12", "--rounds", "2"
    printed = run("plan", "votes.csv", *options, "-o", "ask.csv")
    requests = pd.read_csv("ask.csv")
    assert requests["annotator"].value_counts().to_dict() == {"ann": 12, "bo": 12}
    assert requests.merge(VOTES, on=["item", "annotator"]).empty
    assert "This round has 24 votes" in printed.out
    assert "Stop when" in printed.out
    VOTES.groupby("item").head(1).to_csv("first.csv", index=False)
    assert "Few items have two votes" in run("plan", "first.csv").err


def test_a_plan_is_made_from_a_model_of_the_first_format(run):
    model = str(DATA / "format-1" / "classifier.ambigp")
    assert len(table(run("plan", model, "-n", "3").out)) == 3

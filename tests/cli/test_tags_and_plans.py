"""The commands on votes that are sets of tags, and `plan`."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import ambigp as ag
from ambigp.cli import main
from ambigp.experiments.data.simulated_tags import simulate_tags
from ambigp.io.tags import as_label

X, TRUTH, VOTES = simulate_tags(
    150, np.array([0.4, 0.3, 0.15]), {"ann": 0.95, "bo": 0.9, "cy": 0.6}, 2, seed=0
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X.rename_axis("item").to_csv("x.csv")
    VOTES[VOTES["item"] < 120].replace("(none)", "none").to_csv("votes.csv", index=False)

    def run(*args, code=0):
        with pytest.raises(SystemExit) as exit:
            main(list(args))
        printed = capsys.readouterr()
        assert exit.value.code == code, printed.err
        return printed

    return run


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
    assert "predicts tags" in run("predict", "m", "x.csv", "--expected", code=1).err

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
    assert "give it alone" in run("plan", "m", "votes.csv", code=1).err


def test_aggregate_reads_tags_unless_told_not_to(run):
    printed = run("aggregate", "votes.csv")
    assert "each tag gets a probability of its own" in printed.err
    assert list(table(printed.out).filter(like="p_tag")) == ["p_tag00", "p_tag01", "p_tag02"]
    assert "p_tag00;tag01" in table(run("aggregate", "votes.csv", "--no-multilabel").out)
    refused = run("fit", "x.csv", "votes.csv", "-o", "m", "--multilabel", "--ordered", code=1)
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

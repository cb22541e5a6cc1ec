import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import annotated, significant

import ambigp as ag

X, TRUTH, VOTES = annotated(120, 2, [0.95, 0.9, 0.7], seed=0)
IDS = [f"{i:03}" for i in range(120)]
FEATURES = pd.DataFrame(X, pd.Index(IDS, name="item"), ["width", "height"])
LONG = (
    pd.DataFrame(np.array(["no", "yes"])[VOTES], FEATURES.index, ["ann", "bo", "=cy"])
    .rename_axis(columns="annotator")
    .stack()
    .reset_index(name="label")
)
FIT = ["fit", "x.csv", "votes.csv", "-o", "m.ambigp", "--inducing", "12"]


@pytest.fixture
def run(run):
    """The shared `run`, in a folder that holds features and votes."""
    FEATURES.to_csv("x.csv")
    LONG.to_csv("votes.csv", index=False)
    return run


def test_fit_predict_and_audit(run, tmp_path):
    assert "(converged). Classes: no, yes." in run(*FIT).out
    FEATURES[["height", "width"]].to_csv("new.csv", sep=";", decimal=",")
    table = pd.read_csv(io.StringIO(run("predict", "m.ambigp", "new.csv").out), dtype={"item": str})
    assert list(table) == ["item", "label", "p_no", "p_yes"]
    assert list(table["item"]) == IDS
    np.testing.assert_allclose(
        table[["p_no", "p_yes"]], significant(ag.load("m.ambigp").predict_proba(FEATURES), 6)
    )
    assert np.mean((table["label"] == "yes") == TRUTH) > 0.8

    assert "Most likely wrong" in run("audit", "m.ambigp", "-o", "audit.csv").out
    assert pd.read_csv("audit.csv")["p_wrong"].is_monotonic_decreasing
    assert pd.read_csv("audit-annotators.csv")["annotator"][0] == "'=cy"
    assert Image.open(tmp_path / "audit-plot.png").width > 500


@pytest.mark.slow
def test_fit_by_another_method_with_a_positive_label(run):
    assert (
        "fitted by Laplace"
        in run(*FIT, "--model", "gpc", "--method", "laplace", "--positive", "no").out
    )
    assert run("predict", "m.ambigp", "x.csv").out.startswith("item,label,p_no,p_yes\n")
    assert ag.load("m.ambigp").positive == "no"


@pytest.mark.slow
def test_compare_writes_a_report(run, tmp_path):
    arguments = ["--method", "ep", "--method", "elliptical", "--inducing", "8"]
    output = run("compare", "x.csv", "votes.csv", "--report", "r.html", *arguments).out
    assert "Held-out log-loss" in output
    assert (tmp_path / "r.html").read_text().count("<img") == 3


@pytest.mark.parametrize(
    ("features", "votes", "message"),
    [
        (FEATURES.mask(FEATURES > 1.5, np.inf), LONG, "x.csv, row"),
        (FEATURES, LONG.assign(label="yes"), "only one class"),
        (FEATURES[1:], LONG, "'000'"),
        (FEATURES, LONG[:0], "votes.csv"),
    ],
)
def test_bad_input_gets_one_line_and_no_model(run, tmp_path, features, votes, message):
    features.to_csv("x.csv")
    votes.to_csv("votes.csv", index=False)
    (line,) = run(*FIT, status=1).err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not (tmp_path / "m.ambigp").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fit", "absent.csv", "votes.csv", "-o", "m"], "absent.csv"),
        (["fit", "x.csv", "votes.csv", "-o", "absent/m"], "does not exist"),
        (["fit", "x.csv", "votes.csv", "-o", "votes.csv"], "is an input"),
        (["fit", "x.csv", "votes.csv", "-o", "m", "--model", "svm"], "model must be one of"),
        (["predict", "x.csv", "x.csv"], "not an ambigp model"),
        (["predict", "m", "x.csv", "-o", "p.xlsx"], "name it p.csv"),
    ],
)
def test_bad_arguments_get_one_line(run, args, message):
    (line,) = run(*args, status=1).err.splitlines()
    assert message in line


def test_the_demo(run, tmp_path):
    captured = run("demo")
    rows = {line.split()[0]: line.split()[1:] for line in captured.out.splitlines() if line}
    for model in ("GPC", "GPC^conf"):
        accuracy, precision, loss = map(float, rows[model])
        assert min(accuracy, precision) > 0.8 > 0.3 > loss
    assert "ambigp compare" in captured.out
    assert "Armato" in captured.err
    assert (tmp_path / "ambigp-demo.png").exists()


def test_help_loads_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "ambigp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in done.stdout
    assert not {"jax", "numpy", "pandas"} & {line.split()[-1] for line in done.stderr.splitlines()}


@pytest.mark.slow
def test_a_second_round_with_corrections_and_gold(run, tmp_path):
    first, later = LONG[:180], LONG[180:]
    first.to_csv("votes.csv", index=False)
    run(*FIT, "--target", "clean")
    batch = pd.read_csv(io.StringIO(run("suggest", "m.ambigp", "x.csv", "-n", "20").out), dtype=str)
    assert list(batch) == ["item", "rank", "label", "probability"]
    assert len(set(batch["item"]) - set(first["item"])) == 20

    changed = first[:1].assign(label="no" if first["label"][0] == "yes" else "yes")
    pd.concat([later[later["item"].isin(batch["item"])], changed]).to_csv("more.csv", index=False)
    (tmp_path / "gold.csv").write_text("item,truth\n001,YES\n119,no\n")
    again = [*FIT[:3], "more.csv", *FIT[3:], "--gold", "gold.csv"]
    assert "--latest" in run(*again, status=1).err
    assert "240 votes and 2 gold labels" in run(*again, "--latest").err
    assert "Most likely wrong" in run("audit", "m.ambigp", "--report", "page.html").out
    items = ag.load("m.ambigp").audit().items
    assert items["gold"].dropna().to_dict() == {"001": "yes", "119": "no"}
    assert f">{items['wrong_rank'].idxmin()}<" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_ratings_in_words(run):
    words = np.array(["low", "medium", "high"])[VOTES[:, :2].sum(axis=1)]
    pd.DataFrame({"item": IDS, "label": words}).to_csv("votes.csv", index=False)
    assert "--scale" in run(*FIT, "--model", "ordinal", status=1).err
    assert "must list each of" in run(*FIT, "--scale", "low,high", status=1).err
    run(*FIT, "--model", "ordinal", "--scale", "Low, Medium, High")
    table = pd.read_csv(io.StringIO(run("predict", "m.ambigp", "x.csv").out))
    assert list(table) == ["item", "label", "p_low", "p_medium", "p_high", "expected"]
    yes = 1 / (1 + np.exp(5 * X[:, 0]))  # the true expected rating is linear in this
    assert np.corrcoef(table["expected"], yes)[0, 1] > 0.9

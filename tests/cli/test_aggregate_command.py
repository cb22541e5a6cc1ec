import io

import numpy as np
import pandas as pd
import pytest
from support import DATA, annotated, significant
from tool_exports import choice, task, write_json

import ambigp as ag
from ambigp.cli import main

_, TRUTH, VOTES = annotated(80, 2, [0.95, 0.9, 0.7, 0.7], seed=0)
NAMES, IDS = np.array(["no", "yes"]), pd.Index([f"{i:03}" for i in range(80)], name="item")
WIDE = pd.DataFrame(NAMES[VOTES], IDS, ["ann", "bo", "<i>gpt</i>", "llama, large"])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    WIDE.rename_axis(columns="annotator").stack().rename("label").to_csv("votes.csv")

    def run(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["aggregate", *args])
        captured = capsys.readouterr()
        assert stop.value.code == status, captured.err
        return captured

    return run


def read(source):
    return pd.read_csv(source, dtype={"item": str}, index_col=0)


def test_the_command_gives_what_the_function_does(run, tmp_path):
    gold = pd.Series(NAMES[TRUTH[:20]], IDS[:20], name="gold")
    gold.to_csv("gold.csv")
    group = 'llms=<i>gpt</i>, "llama, large"'
    outputs = "-o", "consensus.csv", "--report", "page.html", "--annotators", "people.csv"
    printed = run("votes.csv", "--gold", "gold.csv", "--group", group, *outputs)
    audit = ag.aggregate(WIDE, gold, dict.fromkeys(WIDE.columns[2:], "llms"))
    table = read("consensus.csv")
    assert list(table.index) == list(IDS)
    assert table["consensus"].tolist() == audit.items["consensus"].tolist()
    np.testing.assert_allclose(table[["p_no", "p_yes"]], significant(audit.probabilities, 6))
    np.testing.assert_allclose(read("people.csv"), significant(audit.annotators, 4))
    assert "Krippendorff's alpha" in printed.out
    page = (tmp_path / "page.html").read_text()
    assert f"alpha is <b>{audit.agreement['alpha']:.2f}</b>" in page
    assert "less well" in page
    assert "<i>" not in page


def test_an_export_needs_no_encoder(run, tmp_path):
    tasks = [
        task(7 + row, f"text {row}", *(choice(who, vote) for who, vote in enumerate(votes)))
        for row, votes in enumerate(WIDE.to_numpy().tolist())
    ]
    table = read(io.StringIO(run(str(write_json(tmp_path / "export.json", tasks))).out))
    assert table.index[0] == "7"
    np.testing.assert_allclose(
        table["p_yes"], significant(ag.aggregate(WIDE).probabilities["yes"], 6), atol=1e-9
    )


def test_the_flags_say_whether_labels_are_ordered(run):
    ratings = np.clip(
        np.arange(60)[:, None] % 3 + np.random.default_rng(0).integers(2, size=(60, 3)), 0, 2
    )
    pd.DataFrame(ratings, IDS[:60], [*"abc"]).to_csv("numbers.csv")
    pd.DataFrame(np.array(["low", "mid", "high"])[ratings], IDS[:60], [*"abc"]).to_csv("words.csv")
    numbers = read(io.StringIO(run("numbers.csv", "--ordered").out))
    words = read(io.StringIO(run("words.csv", "--scale", "low,mid,high").out))
    np.testing.assert_allclose(words["expected"], numbers["expected"])
    assert "expected" not in run("numbers.csv", "--no-ordered").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--group", "ann,bo"], "as in llms=a,b"),
        (["--group", "a=ann,bo", "--group", "b=bo"], "'bo' is in both 'a' and 'b'"),
        (["--group", "a=ann,di"], "'di' cast no votes"),
        (["--ordered"], "ratings need labels with an order"),
        (["--method", "ep"], "method must be 'auto' or 'nuts'"),
        (["-o", "votes.csv"], "is an input of this command"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    assert message in run("votes.csv", *arguments, status=1).err


def test_a_scale_keeps_the_items_without_votes(run, tmp_path):
    (tmp_path / "words.csv").write_text("item,a,b\nz,low,mid\nx,,\ny,high,high\n")
    (tmp_path / "gold.csv").write_text("item,gold\nx,mid\n")
    printed = run("words.csv", "--scale", "low,mid,high", "--gold", "gold.csv")
    table = read(io.StringIO(printed.out))
    assert list(table["votes"].items()) == [("z", 2), ("x", 0), ("y", 2)]
    assert table.loc["x", "expected"] == 1
    assert "set aside" not in printed.err


def test_a_class_called_wrong_costs_no_column(run):
    marked = WIDE.replace({"no": "wrong", "yes": "right"})
    marked.to_csv("marked.csv")
    table, audit = read(io.StringIO(run("marked.csv").out)), ag.aggregate(marked)
    np.testing.assert_allclose(table["p_wrong"], significant(audit.probabilities["wrong"], 6))
    np.testing.assert_allclose(
        table["chance_majority_wrong"], significant(audit.items["p_wrong"], 6)
    )


def test_a_group_may_be_listed_a_line_each(run):
    assert run("votes.csv", "--group", "a=ann\nbo") == run("votes.csv", "--group", "a=ann,bo")


def test_a_row_of_totals_is_no_item(run, tmp_path):
    (tmp_path / "sums.csv").write_text("item,a,b\nx,1,2\ny,2,2\nTotal,3,4\n")
    assert "holds totals" in run("sums.csv", status=1).err
    (tmp_path / "words.csv").write_text("item,a,b\nx,1,1\ny,2,2\ntotal,1,2\n")
    assert len(read(io.StringIO(run("words.csv").out))) == 3


def test_counts_are_asked_about_and_then_read(run):
    counts = pd.DataFrame({name: (name == WIDE).sum(axis=1) for name in NAMES})
    counts.to_csv("counts.csv")
    assert "pass --counts or --no-counts" in run("counts.csv", status=1).err
    printed = run("counts.csv", "--counts")
    assert "read 'no', 'yes' as counts of 320 votes" in printed.err
    decided = counts["no"] != counts["yes"]
    consensus = read(io.StringIO(printed.out))["consensus"]
    assert consensus[decided].tolist() == counts[decided].idxmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("name", "tags", "unticked"),
    [
        ("mturk_multi_select.csv", ["a", "b"], 1),
        ("prodigy_none_ticked.jsonl", ["abuse", "spam"], 3),
    ],
)
def test_a_tools_ticks_are_tags_and_none_is_a_vote(run, name, tags, unticked):
    table = read(io.StringIO(run(str(DATA / "exports" / name), "--multilabel").out))
    assert [column for column in table if column[2:] in (*tags, "(none)")] == [
        f"p_{t}" for t in tags
    ]
    assert (table["votes"] == 1).all()
    assert (table["consensus"].iloc[-unticked:] == "(none)").all()

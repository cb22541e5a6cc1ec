"""Gold labels that say whether their items were picked at random or as suspects."""

import io

import numpy as np
import pandas as pd
import pytest

import ambigp as ag
from ambigp.cli.inputs import Layout, read_training
from ambigp.estimators.crowd.inputs import checked_gold


def crowd(size=600):
    """Votes [size, 3] and the truth. On a fifth of the items, everyone is misled."""
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=size)
    seems = truth ^ (rng.random(size) < 0.2)
    return seems[:, None] ^ (rng.random((size, 3)) < 0.1), truth


def review(truth, rows, picked):
    return pd.DataFrame({"item": rows, "label": truth[rows], "picked": picked})


def test_only_the_random_sample_calibrates(tmp_path):
    votes, truth = crowd()
    is_wrong = votes.mean(axis=1).round() != truth
    # Half of the suspects were right after all, so nothing but the record gives them away.
    suspects = np.r_[np.flatnonzero(is_wrong)[-60:], np.flatnonzero(~is_wrong)[-60:]]
    sample = review(truth, np.arange(100), "random")
    pd.concat([review(truth, suspects, "suspect"), sample]).to_csv(tmp_path / "g.csv", index=False)
    both, alone = ag.aggregate(votes, tmp_path / "g.csv"), ag.aggregate(votes, sample)

    assert both.items["consensus"].iloc[suspects].tolist() == truth[suspects].tolist()
    rest = np.setdiff1d(np.arange(100, 600), suspects)
    pd.testing.assert_frame_equal(both.probabilities.iloc[rest], alone.probabilities.iloc[rest])
    assert "of the 100 gold labels that can calibrate" in both.notes[0]
    unchecked = alone.items[100:]
    right = np.mean(unchecked["consensus"] == truth[100:])
    assert unchecked["probability"].mean() == pytest.approx(right, abs=0.06)


def test_a_random_sample_is_believed_though_it_contradicts_every_majority():
    votes, truth = crowd(200)
    wrong = np.flatnonzero(votes.mean(axis=1).round() != truth)
    plain = ag.aggregate(votes).items["p_wrong"].drop(wrong)
    suspects, sample = (
        ag.aggregate(votes, review(truth, wrong, way)) for way in ("suspect", "random")
    )
    pd.testing.assert_series_equal(suspects.items["p_wrong"].drop(wrong), plain)
    assert "cannot calibrate" in suspects.notes[0]
    assert sample.items["p_wrong"].drop(wrong).mean() > 2 * plain.mean()


def test_an_unknown_way_of_picking_is_refused():
    votes, truth = crowd(20)
    with pytest.raises(ValueError, match="'random', 'suspect' or nothing, not 'yes'"):
        ag.aggregate(votes, review(truth, [1], "yes"))


def test_the_record_is_read_beside_features(tmp_path):
    (tmp_path / "x.csv").write_text("item,x,label\na,1,cat\nb,2,dog\nc,3,cat\nd,4,dog\n")
    (tmp_path / "g.csv").write_text("item,label,picked\nc,dog,suspect\na,cat,random\nb,dog,\n")
    gold = read_training(tmp_path / "x.csv", [], Layout(), gold=tmp_path / "g.csv")[2]
    assert gold.fillna("").sort_index().to_numpy().tolist() == [
        ["cat", "random"],
        ["dog", ""],
        ["dog", "suspect"],
    ]


def test_against_the_rest_gold_may_name_either_side():
    votes = ag.Votes.from_counts(pd.DataFrame(np.eye(4, 3, dtype=int), columns=["a", "b", "c"]))
    gold = checked_gold(["not b", "b", "c", None], pd.RangeIndex(4), votes, "b")
    assert gold.tolist() == [0, 1, 0, -1]


def test_the_pages_file_loses_nothing_on_its_way_through_pandas():
    votes = pd.DataFrame([["NA"] * 2, ["=b"] * 2, ["NA", "=b"]], ["=x", "y", "z"], ["al", "bo"])
    text = "item,label,picked\n'=x,'=b,suspect\ny,NA,random\n"
    audit = ag.aggregate(votes, pd.read_csv(io.StringIO(text), keep_default_na=False))
    assert audit.items["gold"].dropna().to_dict() == {"=x": "=b", "y": "NA"}
    with pytest.raises(ValueError, match="keep_default_na=False"):
        ag.aggregate(votes, pd.read_csv(io.StringIO(text)))

"""An item without a gold label must not be scored, or revealed, as if it had one."""

import numpy as np
import pandas as pd
import pytest

from ambigp.experiments.data.vote_sets import vote_sets
from ambigp.experiments.protocols import votes
from ambigp.experiments.runs import perform

NUM_VOTED, NUM_TEST = 40, 10


def planned_runs(data, num_voted_with_gold):
    """The runs of `votes` on a set with its own test items, and gold for some voted ones."""
    (folder := data / "crowd" / "own").mkdir(parents=True)
    rng, size = np.random.default_rng(0), NUM_VOTED + NUM_TEST
    items, truth = np.array([f"item{i}" for i in range(size)]), np.arange(size) % 2
    features = {"item": items, "x": 3 * truth + rng.normal(size=size)}
    pd.DataFrame(features).to_csv(folder / "features.csv", index=False)
    answers = truth[:NUM_VOTED] ^ (np.arange(NUM_VOTED) < 2)  # everyone is wrong on two items
    table = pd.DataFrame({"item": items[:NUM_VOTED], "label": answers})
    pd.concat(table.assign(annotator=name) for name in "abc").to_csv(
        folder / "votes.csv", index=False
    )
    gold = pd.DataFrame({"item": items, "label": truth})
    gold.drop(range(num_voted_with_gold, NUM_VOTED)).to_csv(folder / "gold.csv", index=False)
    return votes.plan(votes.Settings(gold_repeats=1), data)


@pytest.mark.filterwarnings("ignore:CROWDLAB")
@pytest.mark.parametrize(("num_with_gold", "sizes"), [(0, []), (20, [20]), (40, [40])])
def test_only_items_with_gold_can_be_given_it(tmp_path, num_with_gold, sizes):
    _, *with_gold = planned_runs(tmp_path, num_with_gold)
    assert [len(run.arguments[0].X) for run in with_gold] == sizes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:CROWDLAB")
def test_only_items_with_gold_are_audited(tmp_path):
    classify, _ = planned_runs(tmp_path, 20)
    without_peers = classify._replace(arguments=(*classify.arguments[:-1], ()))
    rows = pd.DataFrame(perform(without_peers).rows).set_index(["part", "method"])
    majority = rows.loc["audit", "agreement"]
    assert (majority["items"], majority["wrong"]) == (20, 2)
    assert majority["consensus_accuracy"] == pytest.approx(18 / 20)


def test_a_gold_label_that_nobody_voted_for_is_never_revealed(tmp_path):
    (folder := tmp_path / "aggregation" / "pets").mkdir(parents=True)
    (folder / "votes.csv").write_text("item,annotator,label\nx,a,cat\ny,a,dog\nz,a,dog\nz,b,cat\n")
    (folder / "gold.csv").write_text("item,gold\nz,cat\ny,fish\nunvoted,dog\nx,dog\n")
    pets = vote_sets(tmp_path)["pets"]
    assert pets.votes.items[pets.listed].tolist() == ["z", "x"]
    assert pets.votes.classes[pets.gold[pets.listed]].tolist() == ["cat", "dog"]

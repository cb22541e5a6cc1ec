"""`aggregate` on votes that are sets of tags."""

import numpy as np
import pandas as pd
import pytest
from accounts import logs
from numpyro.infer.util import log_density

import ambigp as ag
from ambigp.experiments.data.simulated_tags import simulate_tags
from ambigp.inference.runtime.compilation import numerics
from ambigp.io.tags import as_label, tags_of
from ambigp.models.annotators.em.expectation import EStep

RATES = np.array([0.4, 0.2, 0.05, 0.01])
RECALLS = {"ann": 0.95, "bo": 0.9, "cy": 0.8, "di": 0.4}
_, TRUTH, VOTES = simulate_tags(800, RATES, RECALLS, 3, seed=0)
GOLD = TRUTH.apply(lambda row: as_label(TRUTH.columns[row]), axis=1)


def ticks(labels):
    return np.array([TRUTH.columns.isin(tags_of(label)) for label in labels])


@pytest.fixture(scope="module")
def audit():
    with logs("labels: some hold several tags"):
        return ag.aggregate(VOTES)


def test_the_consensus_beats_the_majority_and_keeps_rare_tags(audit):
    assert audit.multilabel
    assert audit.probabilities.columns.tolist() == TRUTH.columns.tolist()
    consensus, majority = (ticks(audit.items[name]) for name in ("consensus", "majority"))
    np.testing.assert_array_equal(consensus, audit.probabilities > 0.5)
    assert (consensus != TRUTH).sum().sum() < (majority != TRUTH).sum().sum()
    np.testing.assert_allclose(audit.classes["share"], RATES, rtol=0.25)
    assert (audit.classes["lower"] <= RATES).all()
    assert (audit.classes["upper"] >= RATES).all()
    assert f"tag03 {audit.classes['share'].iloc[3]:.4f}" in audit.summary()


def test_wrong_majorities_and_poor_annotators_come_first(audit):
    items = audit.items.assign(is_wrong=audit.items["majority"] != GOLD)
    first = items.nsmallest(20, "wrong_rank").query("is_wrong")
    assert len(first) >= 10
    is_the_wrong_tag = [
        (row.doubt in tags_of(row.majority)) != TRUTH.loc[item, row.doubt]
        for item, row in first.iterrows()
    ]
    assert np.mean(is_the_wrong_tag) > 0.8
    assert audit.annotators.index.tolist() == ["di", "cy", "bo", "ann"]
    assert audit.annotators["votes"].sum() == len(VOTES)


def test_agreement_is_that_of_each_tag_alone_and_of_whole_sets(audit):
    alone = ag.aggregate(VOTES.assign(label=ticks(VOTES["label"])[:, 1]))
    assert audit.classes["alpha"].iloc[1] == pytest.approx(alone.agreement["alpha"])
    whole = ag.aggregate(VOTES[:300], multilabel=False)
    assert not whole.multilabel
    part = ag.aggregate(VOTES[:300])
    assert part.agreement["pairs_agreeing"] == pytest.approx(whole.agreement["pairs_agreeing"])
    np.testing.assert_allclose(part.items["agreement"], whole.items["agreement"])


def test_skill_on_common_tags_decides_a_rare_one():
    rare = pd.DataFrame(
        {"item": [800, 800, 801, 801], "annotator": ["ann", "di"] * 2, "label": "(none)"}
    )
    rare.loc[[0, 3], "label"] = "new"
    chances = ag.aggregate(pd.concat([VOTES, rare])).probabilities["new"]
    assert chances[800] > 0.5 > chances[801]


def test_a_lone_vote_for_a_rare_tag_stands():
    audit = ag.aggregate(VOTES.query("annotator != 'di'").groupby("item").head(1))
    assert (audit.items["consensus"] == audit.items["majority"]).all()


def test_someone_who_ticks_at_random_does_not_inflate_rare_tags():
    coins = np.random.default_rng(0).random(TRUTH.shape) < 0.5
    labels = [as_label(TRUTH.columns[row]) for row in coins]
    spam = pd.DataFrame({"item": TRUTH.index, "annotator": "spam", "label": labels})
    audit = ag.aggregate(pd.concat([VOTES, spam]))
    np.testing.assert_allclose(audit.classes["share"], RATES, rtol=0.25)


@pytest.mark.slow
def test_gold_holds_and_only_a_random_sample_calibrates(audit):
    wrong = GOLD[audit.items["majority"] != GOLD]
    corrected = ag.aggregate(VOTES, gold=wrong)
    assert (corrected.items["consensus"][wrong.index] == wrong).all()
    assert not corrected.planner.crowd.calibrating.any()
    sampled = ag.aggregate(VOTES, gold=GOLD[:200])
    assert "of the 200 gold labels" in sampled.summary()
    assert sampled.items["probability"][200:].mean() > audit.items["probability"][200:].mean()
    ticked, present = ticks(VOTES["label"]), TRUTH.to_numpy()[VOTES["item"]]
    counts = {"right": ticked & present, "precision": ticked, "recall": present}
    counts = (
        pd.DataFrame({k: x.sum(axis=1) for k, x in counts.items()})
        .groupby(VOTES["annotator"])
        .sum()
    )
    for rate in ("precision", "recall"):
        assert (sampled.annotators[rate] - counts["right"] / counts[rate]).abs().max() < 0.06


@pytest.mark.slow
def test_em_has_the_density_of_the_numpyro_model_with_groups():
    audit = ag.aggregate(VOTES[:90], groups={"ann": "pair", "di": "pair"})
    ballots, posterior = audit.planner.crowd[:2]
    model, (sites,) = posterior.model, posterior.sites
    sites = sites | {name: draws[0] for name, draws in posterior.link._asdict().items()}
    with numerics():
        _, trace = log_density(model, (), ballots.arguments(), sites)
        expected = trace["answer"]["fn"].log_prob(ballots.answer)
    assert EStep(model, ballots).counts(sites).log_likelihood == pytest.approx(expected)

"""Planning the next round of votes."""

import numpy as np
import pandas as pd
import pytest

import ambigp as ag
from ambigp.estimators.annotators import planning
from ambigp.experiments.data.simulated_tags import simulate_tags

SKILLS = {"ann": 0.95, "bo": 0.8, "cy": 0.8, "di": 0.75, "ed": 0.34}


def crowd(size=400):
    """The truth, every annotator's simulated vote on every item, and two votes of each item."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=size)
    wide = {
        name: np.where(rng.random(size) < p, truth, (truth + rng.integers(1, 3, size)) % 3)
        for name, p in SKILLS.items()
    }
    votes = pd.DataFrame(wide).rename_axis(index="item", columns="annotator").stack()
    votes = votes.rename("label").reset_index()
    return truth, votes, votes.groupby("item").sample(2, random_state=0)


TRUTH, ALL, FIRST = crowd()


@pytest.fixture(scope="module")
def audit():
    return ag.aggregate(FIRST, ordered=False)


@pytest.mark.parametrize("tags", [False, True])
def test_a_votes_value_is_that_of_asking_the_model_about_each_answer(audit, tags):
    if tags:
        audit = ag.aggregate(simulate_tags(60, np.array([0.4, 0.1]), SKILLS, 2, seed=0).votes)
    ballots, posterior = audit.planner.crowd[:2]
    num_tags, num_classes = posterior.model.num_tags, posterior.model.num_classes
    beliefs = planning.Beliefs.of(posterior, ballots)
    tables = posterior.model.tables.logits(posterior.sites[0])
    beliefs = beliefs._replace(tables=np.exp(tables) / np.exp(tables).sum(-1, keepdims=True))
    item = int(beliefs.errors().argmax())
    joint, question = beliefs.joint(item, 0)[-1], (item + 1) * num_tags - 1
    for answer in range(num_classes):
        added = {"item": question, "annotator": 0, "answer": answer, "context": num_tags - 1}
        given = {k: np.append(v, added[k]) for k, v in ballots.arguments().items() if k in added}
        expected = posterior.truth(ballots._replace(**given)).probabilities[question]
        np.testing.assert_allclose(joint[:, answer] / joint[:, answer].sum(), expected)


def test_the_closed_forms_of_a_perfect_and_a_useless_vote():
    joint = np.array([[np.diag([0.5, 0.25, 0.25])], [np.outer([0.5, 0.25, 0.25], [0.2, 0.3, 0.5])]])
    np.testing.assert_allclose(planning.information(joint), [1.5, 0], atol=1e-12)
    np.testing.assert_allclose(planning.errors_removed(joint), [0.5, 0], atol=1e-12)


def test_a_round_removes_about_the_errors_forecast_and_more_than_a_random_one(audit):
    def errors_with(requests):
        votes = pd.concat([FIRST, ALL.merge(requests[["item", "annotator"]])])
        return np.sum(ag.aggregate(votes, ordered=False).items["consensus"].sort_index() != TRUTH)

    plan, before = audit.plan(120, annotators=SKILLS), np.sum(audit.items["consensus"] != TRUTH)
    removed = before - errors_with(plan.requests.reset_index())
    assert removed > 2 * (before - errors_with(ALL.drop(FIRST.index).sample(120, random_state=0)))
    assert 0.5 * removed < plan.forecast.loc[1, "errors_removed"] < 1.5 * removed
    assert plan.forecast["votes"].tolist() == [0, 120, 240, 360, 480, 600]
    assert plan.forecast["per_100_votes"][1] > 2 * plan.forecast["per_100_votes"][5]
    assert plan.forecast.loc[0, "errors_left"] == pytest.approx(
        np.sum(1 - audit.items["probability"])
    )
    loads = plan.requests["annotator"].value_counts()
    assert loads.index[0] == "ann"
    assert "ed" not in loads
    assert f"ask ann for {loads['ann']}" in plan.summary()


def test_nobody_is_asked_twice_or_beyond_their_limit_or_about_gold():
    groups = {"bo": "pair", "cy": "pair"}
    audit = ag.aggregate(FIRST, dict(enumerate(TRUTH[:50])), groups, ordered=False)
    requests = audit.plan(400, limit=40, rounds=2).requests.reset_index()
    assert sorted(requests["item"]) == list(range(50, 400))
    assert requests["annotator"].value_counts().max() == 40
    assert requests["annotator"].isna().any()
    voices = pd.concat([FIRST, requests]).replace({"annotator": groups})
    assert not voices.duplicated(["item", "annotator"])[len(FIRST) :].any()
    assert requests["vote_value"].is_monotonic_decreasing


def test_a_plan_ends_when_the_votes_on_offer_do(audit):
    among = ALL[(ALL["item"] < 10) & (ALL["annotator"] != "ann")]
    plan, left = audit.plan(50, among=among), among.drop(FIRST.index, errors="ignore")
    assert len(plan.requests.reset_index().merge(left)) == len(plan.requests) == 10
    assert plan.forecast["votes"].iloc[-1] == len(left)
    assert "Nobody" in audit.plan(among=FIRST).summary()


def test_unnamed_votes_ask_anyone():
    plan = ag.aggregate(ag.Votes.from_counts([[5, 0], [1, 1], [0, 5]] * 5)).plan(5)
    assert plan.requests.index.tolist() == [1, 4, 7, 10, 13]
    assert plan.requests["annotator"].isna().all()


def test_second_votes_on_one_class_alone_do_not_make_the_crowd_look_random():
    rng = np.random.default_rng(0)
    truth = rng.random(1000) < 0.2
    wide = pd.DataFrame(truth[:, None] ^ (rng.random((1000, 2)) < 0.15), dtype=object)
    wide.loc[~wide[0].astype(bool), 1] = None
    assert np.mean(ag.aggregate(wide).items["consensus"] == truth) > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"limit": 0.5}, "limit must be"),
        ({"annotators": ["zed"]}, "'zed' cast no votes"),
        ({"among": pd.DataFrame({"item": [999], "annotator": "ann"})}, "no item 999"),
    ],
)
def test_bad_options_are_refused(audit, options, message):
    with pytest.raises(ValueError, match=message):
        audit.plan(**options)

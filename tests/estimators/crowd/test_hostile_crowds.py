"""Simulated spammers, adversaries and camps, against the truth and a plain Dawid-Skene."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ambigp as ag
from ambigp.estimators.crowd.data import CrowdData
from ambigp.estimators.crowd.targets import VotesAlone
from ambigp.experiments.baselines.aggregation import dawid_skene
from ambigp.experiments.data.simulated_crowds import simulate
from ambigp.models.annotators.panels import Panels


def classifier(model="auto", **settings):
    return ag.CrowdClassifier(model, inducing=12, **settings)


def split(crowd, seed, classes=2):
    whole = simulate(crowd, 700, classes, seed)
    return whole.take(np.arange(200)), whole.take(np.arange(200, 700))


def gold(items):
    return pd.Series(items.votes.classes[items.side["gold"]])


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("crowd", ["spammers", "constant"])
def test_a_majority_of_spammers_is_seen_through(crowd, seed):
    train, test = split(crowd, seed)
    fitted = classifier("annotators").fit(train.X, train.votes)
    audit, baseline = fitted.audit(), dawid_skene(train.votes).argmax(axis=1) == train.side["gold"]
    assert np.mean(fitted.predict(test.X) == gold(test)) > 0.85
    assert np.mean(audit.items["consensus"] == gold(train)) >= baseline.mean()
    people = audit.annotators.sort_index()
    np.testing.assert_allclose(people["accuracy"][2:], 0.5, atol=0.1)
    assert (people["lower"][:2] > people["upper"][2:].max()).all()
    assert (people["upper"][:2] > 0.85).all()


def test_the_default_leaves_a_spoilt_majority_and_says_so():
    train, test = split("constant", 0)
    with pytest.warns(UserWarning, match="so the true class is predicted"):
        fitted = classifier().fit(train.X, train.votes)
    assert (fitted.model_, fitted.target_) == ("annotators", "clean")
    assert np.mean(fitted.predict(test.X) == gold(test)) > 0.85
    assert fitted.predict_proba(test.X, target="label")[:, 1].min() > 0.95


def test_the_default_keeps_a_majority_that_is_a_little_spoilt_and_says_that_it_matters():
    train, _ = split("rare classes", 0)
    with pytest.warns(UserWarning, match="annotators differ.*set the target to 'clean'"):
        fitted = classifier().fit(train.X, train.votes)
    assert fitted.target_ is None
    of_majority = fitted.predict_proba(train.X, target="label")
    np.testing.assert_array_equal(fitted.predict_proba(train.X), of_majority)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_the_target_decides_the_model_and_the_prediction():
    train, test = split("biased", 0)
    fits = {t: classifier(target=t).fit(train.X, train.votes) for t in ("label", "clean", "share")}
    assert fits["clean"].model_ == "annotators"
    rates = {
        "label": train.labels.mean(),
        "clean": train.side["gold"].mean(),
        "share": train.votes.label.mean(),
    }
    for target, fitted in fits.items():
        assert fitted.predict_proba(train.X)[:, 1].mean() == pytest.approx(rates[target], abs=0.03)
    assert rates["clean"] > rates["label"] + 0.08
    losses = {
        t: -np.log(f.predict_proba(test.X)[range(500), test.side["gold"]]) for t, f in fits.items()
    }
    assert min(losses, key=lambda target: losses[target].mean()) == "clean"


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 4, 10])
@pytest.mark.parametrize(
    ("crowd", "differ", "doubt"),
    [
        ("honest", False, None),
        ("guessers", True, None),
        ("two camps", None, "two camps"),
        ("all guess", False, "by chance"),
        ("one annotator", False, "no item has two votes"),
    ],
)
def test_what_the_votes_cannot_settle_is_said(crowd, differ, doubt, classes):
    items = simulate(crowd, 400, classes, seed=0)
    doubts = [note for note in ag.aggregate(items.votes).notes if "would settle it" in note]
    assert [doubt in note.lower() for note in doubts] == ([True] if doubt else [])
    if differ is not None:
        assert (VotesAlone(CrowdData(items.X, items.votes, None)).corrected_share > 0.01) == differ


@pytest.mark.slow
@pytest.mark.parametrize("mirrored", [False, True])
def test_gold_settles_which_camp_is_right(mirrored, recwarn):
    train, test = split("two camps", 0)
    with pytest.warns(UserWarning, match="two camps"):
        assert "two camps" in classifier("annotators").fit(train.X, train.votes).audit().summary()
    names = train.votes.classes[::-1] if mirrored else train.votes.classes
    trusted = pd.Series(names[train.side["gold"]][:12])
    fitted = classifier().fit(train.X, train.votes, gold=trusted)
    assert np.mean(fitted.predict(test.X) == names[test.side["gold"]]) > 0.85
    assert not recwarn


def test_an_annotator_without_votes_has_no_accuracy():
    train, _ = split("honest", 0)
    wide = pd.DataFrame(train.votes.panels()[0]).assign(absent=np.nan).rename(columns=str)
    people = classifier("annotators").fit(train.X, wide).audit().annotators
    assert people.index[-1] == "absent"
    assert people.iloc[-1].isna().tolist() == [False, True, True, True]
    assert people[:-1].notna().all(axis=None)


def test_an_item_that_everyone_answered_widens_no_other():
    item = np.append(np.repeat(np.arange(1000), 3), np.zeros(3000, int))
    who = np.append(np.arange(3000), 3000 + np.arange(3000))
    rng = np.random.default_rng(0)
    answer, log_tables = rng.integers(2, size=6000), np.log(rng.dirichlet([1, 1], (6000, 2)))
    panels = Panels.seating(item, who, answer, 1000)
    assert sum(each.size for each in panels) < 10 * len(item)
    expected = [np.bincount(item, log_tables[who, k, answer]) for k in range(2)]
    np.testing.assert_allclose(
        panels.log_likelihood(jnp.asarray(log_tables)).T, expected, rtol=1e-4
    )
    assert panels.take(np.array([5, 0])).counts(2).sum(axis=1).tolist() == [3, 3003]


@pytest.mark.slow
def test_a_wide_panel_fits_as_it_would_in_a_table():
    train, _ = split("honest", 0)
    wide = np.full((200, 45), -1)
    wide[:, :5], wide[0, 5:] = train.votes.panels()[0], np.arange(40) % 4 == 0
    model, columns = ag.GPAnnotators(ag.GP(inducing=12)), np.tile(np.arange(45), (200, 1))
    listed, seated = ag.fit(model, train.X, wide), ag.fit(model, train.X, wide, columns)
    assert "overflow" in listed.kwargs
    assert "overflow" not in seated.kwargs
    assert listed.log_evidence == pytest.approx(seated.log_evidence, abs=1e-3)

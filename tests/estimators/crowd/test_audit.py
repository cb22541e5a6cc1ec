import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import annotated, coin_flip_data

import ambigp as ag

ACCURACIES = np.array([0.9, 0.75, 0.55])


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_the_audit_beats_the_majority_and_rates_annotators(classes):
    X, truth, votes = annotated(400, classes, ACCURACIES, seed=0)
    wide = votes.astype(float)
    wide[:20] = np.nan
    audit = ag.CrowdClassifier("annotators", inducing=12).fit(X, wide).audit()
    items = audit.items
    labelled = items["majority"].notna().to_numpy()
    wrong = (items["majority"] != truth)[labelled]
    assert np.mean((items["consensus"] != truth)[labelled]) < wrong.mean() - 0.02
    ours, agreement = items["p_wrong"][labelled], items["agreement"][labelled]
    assert roc_auc_score(wrong, ours) > roc_auc_score(wrong, -agreement) + 0.05
    assert ours.sum() > wrong.sum()  # it allows for shared mistakes, and these votes have none

    assert items["p_wrong"][:20].isna().all()
    assert items["vote_value"][:20].mean() > items["vote_value"][20:].mean()
    assert sorted(items["wrong_rank"]) == list(range(1, 401))
    people = audit.annotators
    assert list(people.index) == [2, 1, 0]
    realised = np.mean(votes[20:] == truth[20:, None], axis=0)[people.index]
    assert (people["lower"] < realised).all()
    assert "Most likely wrong" in audit.summary()


@pytest.mark.slow
def test_with_gold_the_audit_expects_as_many_wrong_labels_and_votes_as_there_are():
    X, truth, votes = annotated(800, 2, ACCURACIES, seed=0)
    fitted = ag.CrowdClassifier("annotators", inducing=12).fit(
        X, votes, gold=pd.Series(truth[:300])
    )
    audit = fitted.audit()
    items, people = audit.items[300:], audit.annotators.sort_index()
    realised = np.mean(votes == truth[:, None], axis=0)
    assert ((people["lower"] < realised) & (realised < people["upper"])).all()
    assert items["p_wrong"].sum() == pytest.approx(
        np.sum(items["majority"] != truth[300:]), rel=0.3
    )


def test_single_labels_are_audited_by_their_confidence():
    X, y, agreement, clean = coin_flip_data(400, seed=0)
    audit = ag.CrowdClassifier("gpc", inducing=12).fit(X, y, confidence=agreement).audit()
    assert roc_auc_score(y != clean, audit.items["p_wrong"]) > 0.95
    assert audit.annotators.empty


def test_single_labels_are_audited_by_their_features():
    X, truth, votes = annotated(400, 2, [0.9], seed=0)
    audit = ag.CrowdClassifier(inducing=12).fit(X, votes[:, 0]).audit()
    assert roc_auc_score(votes[:, 0] != truth, audit.items["p_wrong"]) > 0.85


@pytest.mark.slow
def test_a_class_that_was_hardly_voted_for_takes_over_nothing():
    X, _, votes = annotated(300, 2, [0.9, 0.9, 0.85], seed=0)
    votes[0, 0] = 2
    items = ag.CrowdClassifier("annotators", inducing=12).fit(X, votes).audit().items
    assert np.sum(items["consensus"] == 2) <= 1
    unanimous = items[items["agreement"] == 1]
    assert np.mean(unanimous["consensus"] != unanimous["majority"]) <= 0.01


def test_a_group_has_one_voice_in_the_classifier_and_in_the_audit():
    X, truth, votes = annotated(300, 2, [0.9, 0.9], seed=0)
    misled = (X[:, 0] + 2 * X[:, 1] < 0).astype(int)  # five copies of a judge with another rule
    wide = np.column_stack([votes, *[misled] * 5])
    fitted = ag.CrowdClassifier(inducing=12).fit(X, wide, groups=dict.fromkeys(range(2, 7), "llm"))
    assert (fitted.model_, fitted.target_) == ("annotators", "clean")
    assert np.mean(fitted.predict(X) == (X[:, 0] < 0)) > 0.85 > np.mean(misled == (X[:, 0] < 0))
    assert np.mean(fitted.audit().items["consensus"] == truth) > 0.9


@pytest.mark.slow
def test_a_sampler_reaches_the_audit(monkeypatch):
    def refuse(self, problem, seed):
        raise RuntimeError(f"{self.sampler} was asked")

    X, _, votes = annotated(120, 2, ACCURACIES, seed=0)
    fitted = ag.CrowdClassifier("annotators", inducing=12).fit(X, votes).set_params(method="nuts")
    monkeypatch.setattr(ag.MCMC, "run", refuse)
    with pytest.raises(RuntimeError, match="nuts was asked"):
        fitted.audit()

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from support import annotated, coin_flip_data

import ambigp as ag
from ambigp.estimators.crowd.hard_items import probability_of_hard_items

ACCURACIES = np.array([0.9, 0.75, 0.55])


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
    assert ours.sum() == pytest.approx(wrong.sum(), rel=0.3)

    assert items["p_wrong"][:20].isna().all()
    assert items["vote_value"][:20].mean() > items["vote_value"][20:].mean()
    assert sorted(items["wrong_rank"]) == list(range(1, 401))
    people = audit.annotators
    assert list(people.index) == [2, 1, 0]
    realised = np.mean(votes[20:] == truth[20:, None], axis=0)[people.index]
    assert ((people["lower"] < realised) & (realised < people["upper"])).all()
    assert "Most likely wrong" in audit.summary()


def test_single_labels_are_audited_by_their_confidence():
    X, y, agreement, clean = coin_flip_data(400, seed=0)
    audit = ag.CrowdClassifier("gpc", inducing=12).fit(X, y, confidence=agreement).audit()
    assert roc_auc_score(y != clean, audit.items["p_wrong"]) > 0.95
    assert audit.annotators.empty


def test_single_labels_are_audited_by_their_features():
    X, truth, votes = annotated(400, 2, [0.9], seed=0)
    audit = ag.CrowdClassifier(inducing=12).fit(X, votes[:, 0]).audit()
    assert roc_auc_score(votes[:, 0] != truth, audit.items["p_wrong"]) > 0.85


@pytest.mark.parametrize("errors", ["independent", "lured", "clustered"])
def test_errors_in_common_are_told_from_independent_ones(errors):
    rng = np.random.default_rng(0)
    prior = rng.dirichlet([0.5] * 4, 1000)
    truth = np.argmax(np.log(prior) + rng.gumbel(size=prior.shape), axis=1)
    lead = 2 + 1.2 * rng.normal(size=(1000, 1)) * (errors == "clustered")
    logits = lead * np.eye(4)[truth] + 1.5 * prior * (errors == "lured")
    answers = np.argmax(logits[:, None] + rng.gumbel(size=(1000, 4, 4)), axis=2)
    cast = *np.indices(answers.shape).reshape(2, -1), answers.ravel()
    found = probability_of_hard_items(
        prior, np.tile(softmax(2 * np.eye(4), axis=1), (4, 1, 1)), cast
    )
    assert found == pytest.approx(float(errors != "independent"), abs=0.01)

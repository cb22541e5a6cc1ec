import itertools

import numpy as np
import pandas as pd
import pytest
from support import annotated

import ambigp as ag
from ambigp.estimators.crowd.inputs import checked_votes
from ambigp.estimators.crowd.ratings import find_scale

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 2))
VALUE = 3 + X[:, 0] + 0.3 * RNG.normal(size=120)
READINGS = VALUE[:, None] + [-0.5, 0, 0.5] + [0.3, 0.6, 0.3] * RNG.normal(size=(120, 3))
RATINGS = np.clip(READINGS.round(), 1, 5).astype(int)
WORDS = pd.CategoricalDtype(["never", "seldom", "at times", "often", "always"], ordered=True)


def classifier(model="auto", **settings):
    return ag.CrowdClassifier(model, inducing=12, **settings)


def certain(y, features=X):
    scale = find_scale(y, checked_votes(y, pd.RangeIndex(len(y)), None), features, ordered=None)
    return scale and scale.certain


def test_ratings_are_told_from_the_codes_of_classes():
    features, truth, votes = annotated(400, 6, [0.8, 0.8, 0.7], seed=0)
    assert certain(RATINGS) is True
    assert certain(RATINGS[:, 0] / 2) is True
    assert certain(RATINGS[:, 0]) is False
    assert certain(votes, features) is None
    assert certain(np.column_stack([truth, (truth + 1) % 6]), features) is None
    assert certain(np.array([0, 3, 1, 5, 2, 4])[truth], features) is None


def test_noisy_real_ratings_are_known_by_their_order():
    features = ag.read_features(ag.datasets.LIDC_NODULES / "features.csv")
    counts = ag.read_votes(ag.datasets.LIDC_NODULES / "ratings.csv", features.index).counts()
    for order in itertools.permutations(range(5)):
        votes = ag.Votes.from_counts(counts[:, order])
        scale = find_scale(votes, votes, features.to_numpy(), ordered=None)
        assert bool(scale and scale.certain) == (order in [(0, 1, 2, 3, 4), (4, 3, 2, 1, 0)])


@pytest.mark.slow
def test_the_automatic_choice_takes_the_ordinal_model_and_the_audit_finds_the_shifts():
    fitted = classifier(target="share").fit(X, RATINGS)
    assert fitted.model_ == "ordinal"
    assert np.abs(fitted.expected_rating(X) - np.clip(3 + X[:, 0], 1, 5)).mean() < 0.15
    audit = fitted.audit()
    raters = audit.annotators.sort_index()
    np.testing.assert_allclose(raters["shift"] - raters["shift"].mean(), [-0.5, 0, 0.5], atol=0.15)
    assert raters["noise"].idxmax() == 1
    assert (
        np.corrcoef(audit.items["expected"], VALUE)[0, 1]
        > np.corrcoef(RATINGS.mean(1), VALUE)[0, 1]
    )


@pytest.mark.slow
def test_words_in_order_are_as_good_as_numbers(tmp_path):
    words = pd.DataFrame(np.array(WORDS.categories)[RATINGS - 1]).astype(WORDS)
    ag.save(
        classifier("ordinal").fit(pd.DataFrame(X), words, gold={0: "often"}), tmp_path / "model"
    )
    fitted, numbers = (
        ag.load(tmp_path / "model"),
        classifier("ordinal").fit(pd.DataFrame(X), RATINGS, gold={0: 4}),
    )
    assert fitted.classes_.tolist() == list(WORDS.categories)
    np.testing.assert_allclose(fitted.predict_proba(X), numbers.predict_proba(X), atol=1e-6)
    assert fitted.score(X, words) == numbers.score(X, RATINGS)
    ours, theirs = fitted.audit().items, numbers.audit().items
    assert ours["consensus"].tolist() == list(WORDS.categories[theirs["consensus"] - 1])
    np.testing.assert_allclose(ours["vote_value"], theirs["vote_value"], atol=1e-6)


@pytest.mark.slow
def test_half_points_are_levels():
    halves = np.clip((2 * READINGS).round() / 2, 1, 5)
    fitted = classifier("ordinal").fit(X, halves)
    assert fitted.classes_.tolist() == np.arange(1, 5.5, 0.5).tolist()
    assert fitted.expected_rating(X).mean() == pytest.approx(halves.mean(), abs=0.05)


def test_labels_without_an_order_are_refused():
    with pytest.raises(ValueError, match="need labels with an order"):
        classifier("ordinal").fit(X, np.array(list("abcde"))[RATINGS - 1])
    with pytest.raises(ValueError, match="not read as ratings"):
        classifier("gpc").fit(X, X[:, 0] > 0).expected_rating(X)


@pytest.mark.slow
def test_the_audit_of_real_ratings_stays_near_them():
    features = ag.read_features(ag.datasets.LIDC_NODULES / "features.csv")
    votes = ag.read_votes(ag.datasets.LIDC_NODULES / "ratings.csv", features.index)
    items = ag.CrowdClassifier("votes", inducing=16).fit(features, votes).audit().items
    counts = votes.counts()
    split = items[(counts == [0, 0, 1, 2, 1]).all(axis=1)]  # rated 3, 4, 4 and 5
    assert split["consensus"].between(3, 5).all()
    assert split["consensus"].mode().tolist() == [4]
    assert split["probability"][split["consensus"] != 4].max() < 0.7  # where the features differ
    unanimous = items[(items["agreement"] == 1) & (items["votes"] > 1)]
    assert np.mean(unanimous["consensus"] != unanimous["majority"]) <= 0.01
    several = counts.sum(axis=1) >= 3
    mean = counts[several] @ votes.classes / counts[several].sum(axis=1)
    assert np.abs(items["consensus"][several] - mean).max() < 1.5


@pytest.mark.slow
def test_the_models_name_or_the_user_says_whether_numbers_are_ordered():
    def is_audited_as_ratings(model, **settings):
        return "expected" in classifier(model, **settings).fit(X, RATINGS).audit().items

    assert not is_audited_as_ratings("annotators")
    assert is_audited_as_ratings("annotators", ordered=True)
    assert classifier("annotators", ordered=False).fit(X, RATINGS).scale_ is None
    with pytest.raises(ValueError, match="ordered cannot be False"):
        classifier("ordinal", ordered=False).fit(X, RATINGS)

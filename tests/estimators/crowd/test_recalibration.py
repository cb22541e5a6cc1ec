import numpy as np
import pytest
from scipy.special import ndtr, softmax

import ambigp as ag
from ambigp.estimators.crowd.recalibration import Recalibration

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=1500)
PROBIT = np.diff(ndtr([-1.5, -0.5, 0.5, 1.5] - VALUES[:, None]), prepend=0, append=1)
FOND_OF_THE_MIDDLE = softmax(np.log(PROBIT) + np.array([0, -0.3, 0.8, -0.3, 0]), axis=1)
ONES = np.ones(len(VALUES))


def drawn(probabilities, seed=0):
    return np.random.default_rng(seed).multinomial(3, probabilities)


@pytest.mark.slow
def test_a_model_that_fits_is_seldom_changed():
    found = [Recalibration.fitted(PROBIT, drawn(PROBIT, seed), ONES) for seed in range(20)]
    assert sum(each is None for each in found) >= 17


def test_the_raters_habits_are_recovered():
    corrected = Recalibration.fitted(PROBIT, drawn(FOND_OF_THE_MIDDLE), ONES)(PROBIT)
    assert np.abs(PROBIT - FOND_OF_THE_MIDDLE).mean() > 0.06
    assert np.abs(corrected - FOND_OF_THE_MIDDLE).mean() < 0.01


def test_a_weight_of_two_repeats_an_item():
    counts, twice = drawn(FOND_OF_THE_MIDDLE), np.r_[:1500, :500]
    weighted = Recalibration.fitted(PROBIT, counts, ONES + (np.arange(1500) < 500))
    repeated = Recalibration.fitted(PROBIT[twice], counts[twice], ONES[twice])
    np.testing.assert_allclose(weighted(PROBIT), repeated(PROBIT), atol=1e-4)


@pytest.mark.slow
def test_the_classifier_follows_raters_who_answer_3_when_in_doubt():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4300, 1))
    ratings = np.clip(np.round(3 + 1.5 * X + rng.normal(0, 0.5, (4300, 3))), 1, 5)
    ratings[rng.random(ratings.shape) < 0.3] = 3
    fitted = ag.CrowdClassifier("ordinal", inducing=8).fit(X[:300], ratings[:300])

    def log_loss(probabilities):
        return -np.log(np.take_along_axis(probabilities, ratings[300:].astype(int) - 1, 1)).mean()

    plain = fitted.fit_.predict_proba(fitted.scaling_(X[300:]), target="share")
    assert log_loss(fitted.predict_proba(X[300:], target="share")) < log_loss(plain) - 0.05

import numpy as np
import pandas as pd
import pytest
from support import annotated

import ambigp as ag
from ambigp.estimators.crowd import suggestion
from ambigp.inference.predict.covariance import covariance
from ambigp.inference.runtime.compilation import numerics

X, TRUTH, _ = annotated(120, 2, [1.0], seed=0)


@pytest.fixture(scope="module")
def fitted():
    return ag.CrowdClassifier("gpc").fit(X[:30], TRUTH[:30])


def test_greedy_picks_match_conditioning_by_brute_force():
    rng = np.random.default_rng(0)
    root, (weight, noise) = rng.normal(size=(9, 4)), rng.uniform(0.1, 1, (2, 9))
    C = root @ root.T

    def left(rows):
        gain = C[:, rows] @ np.linalg.inv(C[np.ix_(rows, rows)] + np.diag(noise[rows]))
        return weight @ np.diag(C - gain @ C[rows])

    expected = []
    for _ in range(5):
        expected.append(min(set(range(2, 9)) - set(expected), key=lambda j: left([*expected, j])))
    picked, gains = suggestion.greedy(C, weight, noise, 5, np.arange(9) >= 2)
    assert picked.tolist() == expected
    assert gains.sum() == pytest.approx(weight @ np.diag(C) - left(expected))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_covariance_is_that_of_joint_draws(classes):
    X, y, _ = annotated(40, classes, [1.0], seed=0)
    fit, new = ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.0), 0.0)), X, y=y), 1.5 * X[:6]
    f = fit.predictive(new, num_draws=20_000)["f"]
    f = f if classes == 2 else (f[..., 0] - f[..., 1]) / np.sqrt(2)
    with numerics():
        found = covariance(fit.problem, fit.result, "f", new)
    np.testing.assert_allclose(found, np.cov(f.T), atol=0.12)


def test_a_batch_is_doubtful_and_varied(fitted):
    doubt = fitted.predict_proba(X[30:]).min(axis=1)
    pool = np.vstack([X[30:], np.tile(X[30 + doubt.argmax()], (20, 1)), [[50.0, 50.0]]])
    batch = fitted.suggest(pd.DataFrame(pool, [f"new {i}" for i in range(len(pool))]), 8)
    rows = batch.index.str[4:].astype(int)
    assert batch["rank"].tolist() == list(range(1, 9))
    assert batch["label"].tolist() == fitted.predict(pool[rows]).tolist()
    assert 1 - batch["probability"].mean() > doubt.mean() + 0.1
    assert len(np.unique(pool[rows], axis=0)) >= 7
    assert 0 < batch["gain"].sum() < 1


def test_labelled_items_are_skipped(fitted):
    with pytest.warns(UserWarning, match="only 3 items without labels"):
        assert sorted(fitted.suggest(X[:33][::-1], 5).index) == [0, 1, 2]
    with pytest.raises(ValueError, match="labelled already"):
        fitted.suggest(X[:30])
    with pytest.raises(ValueError, match="n must be"):
        fitted.suggest(X, 0)


def test_a_large_pool_is_sampled_without_bias():
    doubt = np.random.default_rng(1).beta(0.3, 2, 100_000)
    rows, weight = suggestion._candidates(doubt, 3000)
    assert len(set(rows)) == 3000
    assert weight.sum() == pytest.approx(doubt.sum(), rel=0.06)

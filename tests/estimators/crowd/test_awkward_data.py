"""Awkward data end in proper probabilities and positive variances, or in a clear error.

Most cases share one shape and a fixed number of inducing inputs, so that they share compiled code.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import annotated

import ambigp as ag

MODELS = ["gpc", "gpc-conf", "gpc-plus", "votes", "annotators"]
ITEMS = 32
seeded = settings(max_examples=12, deadline=None, derandomize=True, database=None)


def classifier(model, **changes):
    return ag.CrowdClassifier(model, **{"inducing": 6, **changes})


def assert_proper(fit, X):
    chances, (mean, variance) = fit.predict_proba(X), fit.latent("f", X)
    assert fit.converged
    assert np.isfinite(fit.log_evidence)
    assert np.isfinite(mean).all()
    assert (chances >= 0).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-12)
    assert ((variance > 0) & np.isfinite(variance)).all()


@st.composite
def awkward(draw):
    """Features [32, 2] and three simulated votes on each item, with any mixture of troubles."""
    X, _, votes = annotated(ITEMS, 2, [0.95, 0.8, 0.7], draw(st.integers(0, 1000)))
    if draw(st.booleans(), label="duplicated rows"):
        X = X[np.arange(ITEMS) % 8]
    if draw(st.booleans(), label="separable, with constant confidence"):
        votes[:] = X[:, :1] > np.median(X[:, 0])
    if draw(st.booleans(), label="a constant column"):
        X[:, 1] = 3.0
    votes[X[:, 0].argmax()], votes[X[:, 0].argmin()] = 1, 0
    kind = draw(st.sampled_from([np.float64, np.float32, np.int64]))
    scales = 10.0 ** np.array([draw(st.integers(-8, 8)) for _ in range(2)])
    return (X * (np.maximum(scales, 1000) if kind is np.int64 else scales)).astype(kind), votes


@pytest.mark.parametrize("model", [*MODELS, "auto"])
@seeded
@given(awkward())
@pytest.mark.slow
def test_awkward_data(model, data):
    X, votes = data
    fitted = classifier(model).fit(X, votes)
    assert_proper(fitted.fit_, fitted.scaling_(np.concatenate([X, 1e3 * X])))


@pytest.mark.slow
@settings(seeded, max_examples=6)
@given(awkward())
def test_awkward_data_under_laplace(data):
    X, votes = data
    fitted = classifier("gpc", method="laplace").fit(X, votes)
    assert_proper(fitted.fit_, fitted.scaling_(np.concatenate([X, 1e3 * X])))


@pytest.mark.slow
@settings(seeded, max_examples=6)
@given(awkward())
def test_awkward_data_with_three_classes(data):
    X, votes = data
    votes[np.argsort(X[:, 0])[12:20]] = 2
    fitted = classifier("gpc").fit(X, votes)
    assert_proper(fitted.fit_, fitted.scaling_(np.concatenate([X, 1e3 * X])))


@seeded
@given(awkward())
def test_unscaled_features_straight_into_fit(data):
    X, votes = data
    y = (votes.mean(axis=1) > 0.5).astype(int)
    assert_proper(ag.fit(ag.GPC(ag.GP(inducing=6), num_classes=2), X, y=y), X)


@pytest.mark.parametrize("model", MODELS)
@seeded
@given(st.integers(0, 1000), st.permutations(range(ITEMS)), st.integers(-8, 8))
@pytest.mark.slow
def test_row_order_units_and_class_names_do_not_matter(model, seed, order, exponent):
    X, _, votes = annotated(ITEMS, 2, [0.95, 0.8, 0.7], seed)
    expected = classifier(model).fit(X, votes).predict_proba(X)
    renamed, scaled = np.array(["z", "a"])[votes], X * [10.0**exponent, 1]
    other = classifier(model).fit(scaled[order], renamed[order])
    assert other.classes_.tolist() == ["a", "z"]
    np.testing.assert_allclose(other.predict_proba(scaled)[:, ::-1], expected, atol=5e-3)


@settings(seeded, max_examples=30)
@given(st.integers(-8, 8), st.integers(-8, 8))
@pytest.mark.slow
def test_extreme_kernel_parameters(variance, lengthscale):
    X, y, _ = annotated(ITEMS, 2, [1.0], seed=0)
    kernel = ag.kernels.RBF(np.array(10.0**variance), np.array(10.0**lengthscale))
    assert_proper(ag.fit(ag.GPC(ag.GP(kernel, 0.0)), X, y=y), X)


@seeded
@given(st.integers(0, 1000), st.sampled_from([10**2, 10**4, 10**6]), st.booleans())
@pytest.mark.slow
def test_very_many_votes_an_item(seed, panel, unanimous):
    X, truth, _ = annotated(ITEMS, 2, [1.0], seed)
    shares = truth if unanimous else 1 / (1 + np.exp(-X[:, 0]))
    yes = np.random.default_rng(seed).binomial(panel, shares)
    fit = ag.fit(ag.GPVotes(ag.GP(inducing=6)), X, counts=np.column_stack([panel - yes, yes]))
    assert_proper(fit, X)
    if not unanimous:
        assert np.abs(fit.predict_proba(X, target="share")[:, 1] - shares).mean() < 0.1


@pytest.mark.parametrize(
    ("items", "features", "inducing"),
    [(2, 1, "auto"), (5, 300, 50)],
    ids=["two items", "more features and inducing inputs than items"],
)
def test_few_items(items, features, inducing):
    X = np.random.default_rng(0).normal(size=(items, features))
    fitted = classifier("gpc", inducing=inducing).fit(X, np.arange(items) % 2)
    assert_proper(fitted.fit_, fitted.scaling_(X))


def test_one_positive_in_500():
    X = np.random.default_rng(0).normal(size=(500, 2))
    fitted = classifier("gpc").fit(X, np.arange(500) == 0)
    assert_proper(fitted.fit_, X)
    assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(1 / 500, abs=0.004)


def test_identical_rows_give_the_base_rate():
    fitted = classifier("gpc").fit(np.ones((ITEMS, 2)), np.arange(ITEMS) < 8)
    assert_proper(fitted.fit_, np.zeros((3, 2)))
    np.testing.assert_allclose(fitted.predict_proba(np.ones((1, 2))), [[0.75, 0.25]], atol=0.02)

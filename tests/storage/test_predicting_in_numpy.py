"""A saved classifier predicts without tracing or compiling, and as the compiled code does."""

import jax
import numpy as np
import pytest
from support import annotated

import ambigp as ag
from ambigp.inference.predict import marginals
from ambigp.inference.runtime.compilation import numerics
from ambigp.models.numerics.arrays import in_numpy

KERNELS = [
    ag.kernels.RBF(2.0, np.array([1.0, 3.0])) + ag.kernels.Linear(0.5) * 2.0,
    ag.kernels.Matern12(1.0, 2.0) * ag.kernels.Matern32(1.0, 2.0, active_dims=[1]),
    ag.kernels.Matern52(1.0, 2.0) + ag.kernels.White(0.3),
    ag.kernels.RationalQuadratic(1.0, 2.0, alpha=0.5) + ag.kernels.Periodic(1.0, 1.0, 3.0),
]


@pytest.fixture
def jax_work():
    """A list that gains the name of each tracing or compilation."""
    events = []

    def listener(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.mark.parametrize("kernel", KERNELS, ids=range(len(KERNELS)))
@numerics()
def test_a_kernel_is_the_same_in_numpy(kernel, jax_work):
    X = np.random.default_rng(0).normal(size=(7, 2))
    with in_numpy():
        covariance, diagonal = kernel(X, X[:3]), kernel.diagonal(X)
    assert not jax_work
    np.testing.assert_allclose(covariance, kernel(X, X[:3]), rtol=1e-12)
    np.testing.assert_allclose(diagonal, kernel.diagonal(X), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes", "inducing"), [("votes", 2, 8), ("annotators", 3, None), ("ordinal", 3, 8)]
)
def test_a_saved_classifier_needs_no_jax_work(model, classes, inducing, jax_work, tmp_path):
    X, _, votes = annotated(40, classes, [0.9, 0.8, 0.8], seed=0)
    fitted = ag.CrowdClassifier(model, kernel=ag.kernels.RBF(4.0, 2.0), inducing=inducing)
    fit, new = fitted.fit(X, votes).fit_, X[:9] + 0.1
    with numerics():
        link = fit.label_noise("label")
        compiled = marginals.expectation(fit.problem, fit.result, "f", new, link, plug_in=False)
    np.testing.assert_allclose(fit.predict_proba(new, target="label"), compiled, atol=1e-7)

    private, expected = ag.save(fitted, tmp_path / "model"), fitted.predict_proba(new)
    for _ in ("with the private file", "without"):
        jax_work.clear()
        loaded = ag.load(tmp_path / "model")
        np.testing.assert_allclose(loaded.predict_proba(new), expected, atol=1e-12)
        assert not jax_work
        assert "problem" not in vars(getattr(loaded.fit_, "stand_in", loaded.fit_))
        private.unlink(missing_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("num_tags", [1, 3])
def test_a_saved_classifier_of_tags_needs_no_jax_work(num_tags, jax_work, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    fitted = ag.MultiLabelClassifier(kernel=ag.kernels.RBF(4.0, 2.0), inducing=8)
    fit, new = fitted.fit(X, X[:, :num_tags] > 0).fit_, X[:9] + 0.1
    with numerics():
        link = fit.label_noise("clean")
        compiled = marginals.expectation(fit.problem, fit.result, "f", new, link, plug_in=False)
    np.testing.assert_allclose(fit.predict_proba(new), compiled, atol=1e-7)

    private, expected = ag.save(fitted, tmp_path / "model"), fitted.predict_proba(new)
    assert expected.shape == (9, num_tags)
    for _ in ("with the private file", "without"):
        jax_work.clear()
        np.testing.assert_allclose(ag.load(tmp_path / "model").predict_proba(new), expected)
        assert not jax_work
        private.unlink(missing_ok=True)

"""The methods whose cost is linear in the classes, against NUTS on a small problem."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import log_loss
from support import annotated, rbf

import ambigp as ag
from ambigp.inference.variational import on_host

X, Y, VOTES = annotated(40, 3, [0.9, 0.7, 0.8], seed=0)
NEW = X + 0.3
MODEL = ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.0), 0.0, None))


@pytest.fixture(scope="module")
def nuts():
    return ag.fit(MODEL, X, y=Y, method=ag.MCMC("nuts", num_chains=2, num_samples=8000))


def contrasts(fit):
    """Draws of f less its mean over the classes, which is all that a softmax sees."""
    f = fit.predictive(NEW[:12], num_draws=4000)["f"]
    return f - f.mean(axis=2, keepdims=True)


def assert_near(fit, nuts, probability, mean, deviation):
    assert_allclose(fit.predict_proba(NEW), nuts.predict_proba(NEW), atol=probability)
    found, exact = contrasts(fit), contrasts(nuts)
    assert np.abs((found.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)).max() < mean
    assert np.median(found.std(axis=0) / exact.std(axis=0)) == pytest.approx(1, abs=deviation)


@pytest.mark.slow
def test_ep_with_a_joint_covariance(nuts):
    fit = ag.fit(MODEL, X, y=Y, method=ag.EP())
    assert_near(fit, nuts, probability=0.02, mean=0.15, deviation=0.05)
    assert fit.loo_log_predictive().sum() == pytest.approx(ag.diagnostics.loo(nuts).elpd, abs=0.7)


@pytest.mark.slow
def test_ep_with_a_covariance_for_each_class(nuts, monkeypatch, tmp_path):
    monkeypatch.setattr("ambigp.inference.approximation.target._MOST_JOINT", {"sampled": 0})
    fit = ag.fit(MODEL, np.c_[X, 0 * Y], y=Y, method=ag.EP())  # other shapes, so compiled anew
    assert fit.result.posterior.by_column("f_weights").scale.shape == (3, 40, 40)
    assert_allclose(fit.predict_proba(np.c_[NEW, 0 * Y]), nuts.predict_proba(NEW), atol=0.05)
    ag.save(fit, tmp_path / "fit")
    assert_allclose(ag.load(tmp_path / "fit").loo_proba(), fit.loo_proba())


@pytest.mark.slow
def test_the_default_is_variational_and_near_nuts(nuts):
    fit = ag.fit(MODEL, X, y=Y)
    assert fit.method.name == "Variational"
    assert_near(fit, nuts, probability=0.04, mean=0.25, deviation=0.1)
    assert np.median(fit.latent("f", NEW).variance / nuts.latent("f", NEW).variance) > 0.88
    assert fit.loo_log_predictive().sum() == pytest.approx(ag.diagnostics.loo(nuts).elpd, abs=1.5)
    assert -1 < fit.log_evidence - ag.fit(MODEL, X, y=Y, method=ag.EP()).log_evidence < 0.1
    tree = ag.to_arviz(fit, num_draws=4000)
    assert_allclose(tree.posterior["f"].var(["chain", "draw"]), fit.latent("f", X).variance, 0.12)


@pytest.mark.slow
def test_laplaces_method_gives_one_answer_for_the_built_in_model_and_a_function(nuts):
    built = ag.fit(MODEL, X, y=Y, method=ag.Laplace())
    three = MODEL.replace(num_classes=3)
    own = ag.fit(lambda X, y=None: three(X, y), X, y=Y, method=ag.Laplace())
    assert_allclose(own.predict_proba(NEW), built.predict_proba(NEW), atol=0.03)  # of 1,024 draws
    assert_near(built, nuts, probability=0.03, mean=0.15, deviation=0.05)
    assert built.loo_log_predictive().sum() == pytest.approx(ag.diagnostics.loo(nuts).elpd, abs=1.0)


@pytest.mark.slow
def test_laplaces_method_predicts_separable_classes_as_well_as_the_variational_one():
    X = np.random.default_rng(0).uniform(0, 3, (560, 1))
    model, y = ag.GPC(ag.GP(ag.kernels.RBF(100.0, 1.0), 0.0, 8)), X[:, 0].astype(int)
    fits = [ag.fit(model, X[:60], y=y[:60], method=m) for m in (ag.Laplace(), ag.Variational())]
    laplace, variational = (log_loss(y[60:], fit.predict_proba(X[60:])) for fit in fits)
    assert laplace < 1.15 * variational


@pytest.mark.slow
def test_it_guides_the_ellipse_to_the_exact_posterior(nuts):
    fit = ag.fit(MODEL, X, y=Y, method=ag.MCMC(thinning=5))
    assert fit.result.stats["guided"]
    assert_near(fit, nuts, probability=0.025, mean=0.15, deviation=0.05)


def test_the_bound_is_the_evidence_for_gaussian_outputs():
    """Here the likelihood sees the outputs' mean too, and their covariances are all the same."""
    outputs = np.column_stack([X, X.sum(axis=1)]) + 1

    def model(X, y=None):
        f = ag.GP(ag.kernels.RBF(2.0, 1.0), 0.0, None).prior("f", X, outputs=3)
        numpyro.sample("y", dist.Normal(f, 0.5).to_event(1), obs=y)

    fit = ag.fit(model, X, y=outputs, method=ag.Variational(tol=1e-9))
    covariance, cross = rbf(X, X, 2.0, 1.0) + 0.25 * np.eye(40), rbf(NEW, X, 2.0, 1.0)
    evidence = stats.multivariate_normal.logpdf(outputs.T, cov=covariance).sum()
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-4)
    gain, (mean, variance) = np.linalg.solve(covariance, cross.T).T, fit.latent("f", NEW)
    assert_allclose(mean, gain @ outputs, atol=1e-3)
    assert_allclose(variance[:, 1], 2 - np.sum(gain * cross, axis=1), atol=1e-3)


@pytest.mark.slow
def test_it_learns_the_kernel_and_the_annotators_up_the_bound():
    fit = ag.fit(ag.GPAnnotators(), X, votes=VOTES)
    variance, lengthscale = (fit.hyperparameters[f"f_{k}"] for k in ("variance", "lengthscale"))
    assert fit.hyperparameters["skill"].argmax() == 0
    for a, b in ((4, 1), (0.25, 1), (1, 2), (1, 0.5)):
        kernel = ag.kernels.RBF(np.array(a * variance), np.array(b * lengthscale))
        assert (
            ag.fit(ag.GPAnnotators(ag.GP(kernel)), X, votes=VOTES).log_evidence < fit.log_evidence
        )


@pytest.mark.slow
@pytest.mark.parametrize("inducing", [None, 12])
@pytest.mark.parametrize("learned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_compiled_linear_algebra_agrees_with_lapack(inducing, learned, monkeypatch):
    """GPC^conf has a GP of outputs, and a scalar one with a residual if it is sparse."""
    kernel = ag.kernels.RBF() if learned else ag.kernels.RBF(4.0, 1.0)
    g = ag.GP(ag.kernels.RBF(1.0, 0.3), None if learned else -1.0, inducing and 3)
    model = ag.GPCConf(ag.GP(kernel, 0.0, inducing), g)
    data = {"y": Y, "confidence": np.linspace(0, 1, 40), "weight": 1.0 + np.arange(40) % 2}
    fit = ag.fit(model, X, **data, method=ag.Variational(tol=1e-8))
    assert on_host.suits(fit.problem)
    monkeypatch.setattr(on_host, "suits", lambda _: False)
    compiled = ag.fit(model, X, **data, method=fit.method)
    tolerance = 0.02 if learned else 1e-3  # the searches stop near the optimum, not on it
    assert fit.log_evidence == pytest.approx(compiled.log_evidence, abs=5 * tolerance)
    assert_allclose(fit.predict_proba(NEW), compiled.predict_proba(NEW), atol=tolerance)
    assert_allclose(fit.loo_proba(), compiled.loo_proba(), atol=tolerance)


@pytest.mark.slow
def test_the_classes_do_not_cut_the_inducing_inputs():
    X, y, _ = annotated(1500, 40, [1.0], seed=0)
    fit = ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(25.0, 2.0))), X, y=y)
    assert fit.problem.gps["f"].weights == (128, 40)
    assert sum(x.size for x in jax.tree.leaves(fit.result) if hasattr(x, "size")) < 200_000
    new, labels, _ = annotated(1500, 40, [1.0], seed=1)
    held_out = log_loss(labels, fit.predict_proba(new))
    assert held_out < np.log(40) - 0.5
    assert log_loss(y, fit.loo_proba()) == pytest.approx(held_out, abs=0.1)


@pytest.mark.slow
def test_ep_says_so_when_its_draws_cannot_follow_a_sharp_likelihood():
    def model(X, y=None):
        f = ag.GP(ag.kernels.RBF(1.0, 0.01), 0.0, None).prior("f", X, outputs=3)
        numpyro.sample("y", dist.Laplace(f, 0.02).to_event(1), obs=y)

    with pytest.warns(ag.ConvergenceWarning, match="too sharp"):
        ag.fit(model, X[:8], y=X[:8, [0, 1, 0]], method=ag.EP(max_sweeps=5))


def test_a_wide_prior_does_not_teach_the_tables_that_votes_are_noise():
    X, truth, votes = annotated(200, 5, [0.8, 0.7], seed=1)
    fit = ag.fit(ag.GPAnnotators(ag.GP(ag.kernels.RBF(400.0, 8.0), inducing=16)), X, votes=votes)
    tables = np.exp(fit.model.log_confusion(fit.hyperparameters))
    right = np.mean(votes == truth[:, None], axis=0)
    assert_allclose(np.trace(tables, axis1=1, axis2=2) / 5, right, atol=0.12)


@pytest.mark.slow
def test_a_users_softmax_model_predicts_as_the_built_in_one_does():
    def model(X, y=None):
        numpyro.sample("y", dist.Categorical(logits=MODEL.f.prior("f", X, outputs=3)), obs=y)

    own, built = ag.fit(model, X, y=Y), ag.fit(MODEL, X, y=Y)
    assert own.method.name == "Variational"
    probabilities = own.predict_proba(NEW)
    assert_allclose(probabilities, built.predict_proba(NEW), atol=0.035)
    assert_allclose(np.exp(own.log_predictive(NEW, y=Y)), probabilities[np.arange(40), Y])

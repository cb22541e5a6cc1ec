"""MCMC, Laplace's method and SVI behind `fit`."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats
from scipy.special import log_ndtr, log_softmax, softmax
from sklearn.gaussian_process import GaussianProcessClassifier, kernels
from support import REFERENCE, annotated, coin_flip_data, rbf, reference_case, reference_fit

import ambigp as ag
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.density import density
from ambigp.models.numerics.quadrature import normal_points


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nuts", "guided", "plain"])
@pytest.mark.parametrize("model", ["gpc", "gpc-conf", "gpc-plus"])
def test_samplers_match_the_exact_posterior(model, sampler):
    fit, case = reference_fit("tiny", model, sampler), REFERENCE["tiny"]
    error = 4 / np.sqrt(min(fit.result.stats["ess"], 8000))
    assert fit.result.stats["guided"] == (sampler == "guided")
    assert fit.log_evidence is None
    for name, inputs in (("f", case["X"]), ("g", case["confidence"]))[: 1 + (model != "gpc")]:
        mean, variance = fit.latent(name, inputs)
        exact = [np.array(case["exact"][model][f"{name}_{k}"]) for k in ("mean", "variance")]
        assert (np.abs(mean - exact[0]) < 0.01 + error * np.sqrt(exact[1])).all()
        assert (np.abs(variance - exact[1]) < 0.01 + 2 * error * exact[1]).all()


def test_a_seed_fixes_the_draws_and_short_chains_say_so():
    model, X, data = reference_case("tiny", "gpc")
    method = ag.MCMC(guide=None, num_warmup=0, num_samples=10)
    with pytest.warns(ag.ConvergenceWarning, match="effective draws"):
        fits = [ag.fit(model, X, method=method, seed=seed, **data) for seed in (1, 1, 2)]
    first, again, other = (fit.result.posterior.values["f_weights"] for fit in fits)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not fits[0].converged


@pytest.mark.parametrize("method", [ag.MCMC("nuts", guide="ep"), ag.MCMC(thinning=10)])
@pytest.mark.slow
def test_a_hyperparameter_with_a_prior_is_sampled(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 1))
    y = 2 * np.sin(2 * X[:, 0]) + rng.normal(size=10)

    def model(X, y=None):
        kernel = ag.kernels.RBF(dist.LogNormal(0.0, 0.7), 1.0)
        numpyro.sample("y", dist.Normal(ag.GP(kernel, 0.0, None).prior("f", X), 1.0), obs=y)

    grid = np.linspace(0.02, 20, 500)
    evidence = [stats.multivariate_normal.pdf(y, cov=rbf(X, X, v, 1.0) + np.eye(10)) for v in grid]
    weights = evidence * stats.lognorm.pdf(grid, 0.7)
    means = [rbf(X, X, v, 1.0) @ np.linalg.solve(rbf(X, X, v, 1.0) + np.eye(10), y) for v in grid]
    fit = ag.fit(model, X, y=y, method=method)
    assert fit.hyperparameters["f_variance"] == pytest.approx(grid @ weights / weights.sum(), 0.06)
    np.testing.assert_allclose(fit.latent("f", X).mean, weights @ means / weights.sum(), atol=0.07)


def test_mcmc_holds_learned_hyperparameters_at_the_evidence_optimum():
    _, X, data = reference_case("dense", "gpc")
    ep, exact = (ag.fit(ag.GPC(), X, method=m, **data) for m in (ag.EP(), ag.MCMC()))
    assert exact.hyperparameters == ep.hyperparameters
    np.testing.assert_allclose(exact.predict_proba(X), ep.predict_proba(X), atol=0.03)


@pytest.mark.slow
def test_laplace_matches_scikit_learn_with_learned_hyperparameters():
    X, y, _ = annotated(60, 2, [1.0], seed=0)

    def model(X, y=None):
        f = ag.GP(mean=0.0, inducing=None).prior("f", X)
        numpyro.sample("y", dist.Bernoulli(logits=f), obs=y)

    theirs = GaussianProcessClassifier(1.0 * kernels.RBF()).fit(X, y)
    fit = ag.fit(model, X, y=y, method=ag.Laplace())
    found = [fit.hyperparameters[f"f_{name}"] for name in ("variance", "lengthscale")]
    assert fit.log_evidence == pytest.approx(
        theirs.log_marginal_likelihood(np.log(found)), abs=1e-4
    )
    assert fit.log_evidence == pytest.approx(theirs.log_marginal_likelihood_value_, abs=0.01)


@pytest.fixture(scope="module")
def three_classes():
    X, y, _ = annotated(30, 3, [1.0], seed=0)
    return ag.GPC(ag.GP(ag.kernels.RBF(2.0, 1.0), 0.0, None)), X, y


@pytest.mark.slow
def test_softmax_laplace_matches_a_direct_computation(three_classes):
    model, X, y = three_classes
    root = np.linalg.cholesky(rbf(X, X, 2.0, 1.0) + 1e-10 * np.eye(30))

    def peak(noise):
        """The peak of the log posterior, its likelihood averaged over `noise` [draws, 30, 3]."""

        def loss(u):
            f = root @ u.reshape(30, 3) + noise
            slope = u + (root.T @ (softmax(f, axis=2).mean(axis=0) - np.eye(3)[y])).ravel()
            return u @ u / 2 - log_softmax(f, axis=2).mean(axis=0)[np.arange(30), y].sum(), slope

        best = optimize.minimize(loss, np.zeros(90), jac=True, tol=1e-10, method="L-BFGS-B")
        f = root @ best.x.reshape(30, 3)
        p = softmax(f + noise, axis=2)
        bend = np.mean(p[..., None] * (np.eye(3) - p[..., None, :]), axis=0)
        hessian = np.eye(90) + np.einsum("na,nkl,nb->akbl", root, bend, root).reshape(90, 90)
        covariance = np.linalg.inv(hessian).reshape(30, 3, 30, 3)
        evidence = -best.fun - np.linalg.slogdet(hessian)[1] / 2
        return evidence, f, np.einsum("na,akbl,nb->nkl", root, covariance, root)

    fit = ag.fit(model, X, y=y, method=ag.Laplace())
    evidence, _, covariances = peak(np.zeros((1, 30, 3)))
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-4)
    points = normal_points(3)[np.r_[:32, 256:288]]
    _, f, covariances = peak(np.einsum("nkl,sl->snk", np.linalg.cholesky(covariances), points))
    variance = np.diagonal(covariances, axis1=1, axis2=2)
    np.testing.assert_allclose(fit.latent("f", X), [f, variance], atol=1e-4)

    rest = [np.arange(30) != item for item in range(6)]
    sparse = model.replace(f=model.f.replace(inducing="auto"))
    refits = (ag.fit(sparse, X[r], y=y[r], method=ag.Laplace()) for r in rest)
    refitted = [refit.predict_proba(X[~r])[0] for refit, r in zip(refits, rest, strict=True)]
    np.testing.assert_allclose(fit.loo_proba()[:6], refitted, atol=0.02)


@pytest.mark.slow
def test_softmax_svi_agrees_with_nuts(three_classes):
    model, X, y = three_classes
    svi, nuts = (ag.fit(model, X, y=y, method=m) for m in (ag.SVI(), ag.MCMC("nuts")))
    np.testing.assert_allclose(svi.predict_proba(X + 0.3), nuts.predict_proba(X + 0.3), atol=0.03)


@pytest.mark.slow
def test_svi_finds_the_best_gaussian():
    """For one weight, the optimum of the ELBO can be found by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)

    def loss(q):
        expected = weights @ log_ndtr(3 * (q[0] + np.exp(q[1]) * nodes)) / weights.sum()
        return (q[0] ** 2 + np.exp(2 * q[1]) - 1) / 2 - q[1] - expected

    def model(X, y=None):
        f = ag.GP(ag.kernels.Constant(9.0), 0.0, None).prior("f", X)
        numpyro.factor("y", jax.scipy.special.log_ndtr(f))

    best = optimize.minimize(loss, [0.0, 0.0])
    fit = ag.fit(model, np.zeros((1, 1)), method=ag.SVI(num_particles=64))
    mean, variance = fit.latent("f", [[0.0]])
    assert mean[0] == pytest.approx(3 * best.x[0], rel=0.02)
    assert np.sqrt(variance[0]) == pytest.approx(3 * np.exp(best.x[1]), rel=0.03)
    assert fit.log_evidence == pytest.approx(-best.fun, abs=0.1)
    with pytest.warns(ag.ConvergenceWarning, match="raise num_steps"):
        ag.fit(model, np.zeros((1, 1)), method=ag.SVI(num_steps=1))


@pytest.mark.slow
def test_the_collapsed_density_is_the_models_own_with_the_residual_summed_out():
    fit = reference_fit("fitc", "gpc")
    case, u = REFERENCE["fitc"], np.linspace(-1, 1, 7)
    X, Z = np.array(case["X"]), np.array(case["f"]["inducing"])
    A = np.linalg.solve(np.linalg.cholesky(rbf(Z, Z, 4.0, 1.2)), rbf(Z, X, 4.0, 1.2)).T
    signs = 2 * np.array(case["y"]) - 1
    expected = log_ndtr(signs * (A @ u) / np.sqrt(5 - np.sum(A**2, axis=1))).sum()
    with numerics():
        found = density(fit.problem, {})({"f_weights": u})
    assert float(found) == pytest.approx(expected + stats.norm.logpdf(u).sum(), abs=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ag.MCMC("hmc"),
        lambda: ag.MCMC(guide="svi"),
        lambda: ag.EP(damping=2),
        lambda: ag.SVI(num_steps=0),
    ],
)
def test_bad_settings_are_refused(build):
    with pytest.raises(ValueError, match="must"):
        build()


@pytest.mark.slow
def test_laplace_is_not_trapped_where_a_far_mean_makes_all_positives_coin_flips():
    X, y, agreement, clean = coin_flip_data(200, seed=0)
    f = ag.GP(ag.kernels.RBF(100.0, 4.0), -8.0, 32)
    model = ag.GPCConf(f, ag.GP(ag.kernels.RBF(4.0, 0.2), -1.0))
    fit = ag.fit(model, X, y=y, confidence=agreement, method=ag.Laplace())
    assert np.mean((fit.latent("f", X).mean > 0) == clean) > 0.8

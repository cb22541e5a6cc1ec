"""The exact likelihood on chains, under each method, against importance sampling from the prior."""

import dataclasses
from itertools import product

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import logsumexp, softmax

import ambigp as ag
from ambigp.inference.approximation.matrices import Matrices
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Mixture
from ambigp.inference.posterior import Independent
from ambigp.inference.predict import sparse_features
from ambigp.inference.variational.one_gp import Diagonal
from ambigp.models.base.sparse import SparseRows

RNG = np.random.default_rng(0)
X = RNG.random((8, 3, 5)) * (RNG.random((8, 3, 5)) < [0.9, 0.4, 0.4, 0.4, 0])
Y = (X[..., 1] > X[..., 2]).astype(int)
NEW = np.array([[1, 1, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 0, 2.0]])  # the last column is unseen
PATHS = np.array(list(product(range(2), repeat=3)))
MODEL = ag.GPStruct(
    ag.GP(ag.kernels.Linear(1.5), 0.0), pairwise="table", pairwise_scale=0.5, likelihood="exact"
)
METHODS = {"default": None, "elliptical": ag.MCMC(num_samples=1000, num_chains=2, thinning=10)}


@pytest.fixture(scope="module")
def exact():
    """The evidence, the table's mean and the marginals of `NEW`, with every path enumerated."""
    rng, count = np.random.default_rng(1), 600_000
    weights, table = rng.normal(0, 1.5**0.5, (count, 5, 2)), rng.normal(0, 0.5, (count, 2, 2))

    def log_paths(x):
        scores = (x @ weights)[:, range(3), PATHS].sum(axis=2)
        scores += table[:, PATHS[:, :-1], PATHS[:, 1:]].sum(axis=2)
        return scores - logsumexp(scores, axis=1, keepdims=True)

    likelihood = sum(log_paths(x)[:, y @ [4, 2, 1]] for x, y in zip(X, Y, strict=True))
    share = softmax(likelihood)
    assert 1 / (share @ share) > 2000
    marginals = share @ np.exp(log_paths(NEW)) @ PATHS
    return logsumexp(likelihood) - np.log(count), np.tensordot(share, table, 1), marginals


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "form"),
    [("default", sparse.csr_array), ("default", np.array), ("elliptical", sparse.csr_array)],
)
def test_a_fit_matches_the_exact_posterior(exact, method, form):
    fit = ag.fit(MODEL, [*map(form, X)], y=list(Y), method=METHODS[method], progress=False)
    evidence, table, marginals = exact
    tolerance = 0.05 if method == "default" else 0.025
    found = fit.predict_proba([form(NEW)], num_draws=2000)[0]
    assert_allclose(found[:, 1], marginals, atol=tolerance)
    posterior = ag.to_arviz(fit).posterior
    assert_allclose(posterior["pairwise"].mean(["chain", "draw"]), table, atol=0.1)
    if method == "default":
        assert fit.method.name == "Variational"
        assert evidence - 2.5 < fit.log_evidence < evidence + 0.2


def with_a_wider_part(fit):
    """The fit as a mixture of itself and a copy that has nine times the kernel's variance."""
    wider = fit.result.replace(fixed={"f_variance": 9 * fit.result.fixed["f_variance"]})
    mixture = Mixture(parts=(fit.result, wider), weights=np.array([0.25, 0.75]))
    return dataclasses.replace(fit, result=fit.result.replace(posterior=mixture, fixed={}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pairwise", "mixed"), [("table", False), ("none", False), ("table", True)]
)
def test_drawing_only_the_weights_in_use_gives_what_whole_draws_do(pairwise, mixed, monkeypatch):
    model = MODEL.replace(f=ag.GP(ag.kernels.Linear(), 0.0), pairwise=pairwise)
    fit = ag.fit(model, [*map(sparse.csr_array, X)], y=list(Y), progress=False)
    fit = with_a_wider_part(fit) if mixed else fit
    new, other = sparse.csr_array(NEW), sparse.csr_array(X[0])
    (whole,) = fit.predict_proba([new], num_draws=4000)
    monkeypatch.setattr(sparse_features, "_MOST_HELD", 0)
    assert sparse_features.should_draw_by_row(fit.problem, fit.result, 2000)
    (alone,) = fit.predict_proba([new], num_draws=2000)
    assert_allclose(fit.predict_proba([other, new], num_draws=2000)[1], alone, atol=1e-6)
    assert_allclose(alone, whole, atol=0.025)


def test_a_warm_start_reaches_the_same_fit_in_fewer_rounds():
    rows, brief = [*map(sparse.csr_array, X)], ag.Variational(max_rounds=1, tol=1e-4)
    cold = ag.fit(MODEL, rows, y=list(Y))
    start = Start({}, {}, posterior=cold.result.posterior)
    warm = fit_from(start, MODEL, (rows,), {"y": list(Y)}, brief, seed=0)
    assert warm.log_evidence == pytest.approx(cold.log_evidence, abs=0.01)
    with pytest.warns(ag.ConvergenceWarning, match="had not settled"):
        ag.fit(MODEL, rows, y=list(Y), method=brief)


@pytest.mark.slow
def test_the_bound_learns_a_linear_kernels_variance():
    rng = np.random.default_rng(0)
    words, weights = rng.integers(30, size=(100, 8)), rng.normal(0, 1.5, (30, 3))
    y = np.argmax(weights[words] + rng.gumbel(size=(100, 8, 3)), axis=2)
    model = MODEL.replace(f=ag.GP(ag.kernels.Linear(), 0.0))
    fit = ag.fit(model, [sparse.csr_array(np.eye(30)[w]) for w in words], y=list(y), progress=False)
    assert_allclose(fit.hyperparameters["f_variance"], weights.var(axis=1, ddof=1).mean(), rtol=0.3)


@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["scipy", "jax"])
def test_sparse_rows_act_as_their_dense_matrix(run):
    dense, used = np.vstack([*X, NEW]), np.array([0, 2])
    weights, rows = RNG.normal(size=(5, 3)), SparseRows.of(sparse.coo_array(dense))

    def products(weights):
        inside, outside = rows.split(used)
        return rows @ weights, rows @ weights[:, 0], inside @ weights[used], outside @ weights

    whole, part = dense @ weights, dense[:, used] @ weights[used]
    expected = whole, whole[:, 0], part, whole - part
    for found, wanted in zip(run(products)(weights), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-5)
    assert_allclose(rows.to_scipy().toarray(), dense)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_diagonal_covariance_is_the_gaussian_that_it_describes(classes):
    """Its differences are those of independent weights, and its mean is the prior's."""
    feature, prior = sparse.csr_array([[1.0]]), Matrices(None, [], np.zeros(()), np.ones(()))
    form = Diagonal(prior, feature, feature, RNG.uniform(0.2, 20, (1, classes)))
    root, centring = form.weights(form.zero_mean(classes))[1], np.eye(classes) - 1 / classes
    covariance = centring * root**2 @ centring + 1 / classes
    group = Independent(np.arange(classes)[:, None], root.T, centred=True)
    identity, volume = np.eye(classes)[:, None], np.linalg.slogdet(covariance)[1] / 2
    factor = group.coloured(identity)[:, 0]
    assert_allclose(factor @ factor.T, covariance)
    assert_allclose(group.coloured(identity, transposed=True)[:, 0], factor.T)
    assert_allclose(group.whitened(factor[:, None]), identity, atol=1e-12)
    assert_allclose(group.variances()[:, 0], covariance.diagonal())
    assert_allclose(group.log_volume(), volume)
    divergence = (covariance.trace() - classes) / 2 - volume
    assert_allclose(form.divergence, divergence, atol=1e-5)


def test_what_cannot_be_fitted_is_explained():
    rows = [*map(sparse.csr_array, X)]
    with pytest.raises(ValueError, match=r"sparse features take GP\(kernels.Linear"):
        ag.fit(MODEL.replace(f=ag.GP()), rows, y=list(Y))
    with pytest.raises(ag.UnsupportedModelError, match="couples items"):
        ag.fit(MODEL, rows, y=list(Y), method=ag.EP())

import arviz as az
import jax
import numpy as np
import pytest
from grid_enumeration import Enumeration
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer import Predictive
from scipy.special import expit, log_softmax, logsumexp, softmax

import ambigp as ag
from ambigp.diagnostics import write_report
from ambigp.diagnostics.comparison import references
from ambigp.inference.predict import beliefs, structured, unaries
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.grid import GridCRF
from ambigp.models.crf.smoothing import Smoothing

KERNEL = ag.kernels.RBF(2.0, 1.5)
F = ag.GP(KERNEL, mean=0.0, inducing=np.linspace(-2, 2, 5))
POTTS = ag.GPStruct(F, pairwise_scale=1.0)
TABLE = np.array([[0.7, -0.5, 0.0], [0.4, 0.3, -0.6], [-0.3, 0.2, 0.8]])


def simulate(model, shape, pairwise, seed=0):
    X = np.random.default_rng(seed).normal(size=(*shape, 1))
    drawn = Predictive(model, {"pairwise": np.array([pairwise])})(jax.random.key(seed), X)
    return X, np.asarray(drawn["y"][0])


def traced(model, *args, **values):
    with jax.enable_x64(True):
        sites = handlers.trace(handlers.substitute(handlers.seed(model, 0), values)).get_trace(
            *args
        )
        density = sites["y"]["fn"].log_prob(sites["y"]["value"])
        return np.asarray(sites["f"]["value"]), np.asarray(density)


def crf_of(unary, table, features, contrast=False):
    crf = GridCRF.uniform(unary, table)._replace(unary=unary, table=table)
    if not contrast:
        return crf
    vertical, horizontal = Graph(features.shape[:2]).with_contrast(features).strengths
    return GridCRF(unary, table, horizontal, vertical)


KINDS = {
    "none": (0.0, np.zeros((3, 3))),
    "potts": (0.8, 0.8 * np.eye(3)),
    "contrast": (0.8, 0.8 * np.eye(3)),
    "table": (TABLE, TABLE),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_both_likelihoods_match_enumeration(kind):
    value, table = KINDS[kind]
    X = np.random.default_rng(0).normal(size=(1, 2, 3, 1))
    y = np.array([[[0, 2, 1], [1, 1, 0]]])
    model = ag.GPStruct(F, pairwise=kind)
    f, pseudo = traced(model, X, y, pairwise=value)
    truth = Enumeration(crf_of(f.reshape(2, 3, 3), table, X[0], kind == "contrast"))
    for pixel, (i, j) in enumerate(np.ndindex(2, 3)):
        others = y[0].copy()
        others[i, j] = -1
        expected = truth.probability(y[0]) / truth.probability(others)
        assert_allclose(np.exp(pseudo[pixel]), expected, rtol=1e-6)
    y[0, 1, 1] = -1
    _, exact = traced(model.replace(likelihood="exact"), X, y, pairwise=value)
    assert_allclose(np.exp(exact), truth.probability(y[0]), rtol=1e-6)


def test_padding_chains_to_one_length_changes_nothing():
    rng = np.random.default_rng(0)
    X, y = (
        [rng.normal(size=(1, n, 1)) for n in (5, 3)],
        [rng.integers(2, size=(1, n)) for n in (5, 3)],
    )
    f, found = traced(POTTS.replace(likelihood="exact"), X, y, pairwise=0.8)
    short = Enumeration(crf_of(f[None, 5:8], 0.8 * np.eye(2), None))
    assert_allclose(np.exp(found[1]), short.probability(y[1]))


def test_only_labelled_pixels_are_sampled_and_none_twice():
    X = np.arange(60.0).reshape(3, 4, 5, 1)
    y = np.where(X[..., 0] % 3 == 0, -1, X[..., 0] % 2)
    y[1] = -1
    rows = POTTS.replace(pixels=20).prepare(X, y)[1]
    chosen = rows["X"][:, 0].astype(int)
    assert len(set(chosen)) == 20
    assert_allclose(rows["y"], y.ravel()[chosen])
    assert rows["y"].min() == 0


@pytest.mark.slow
def test_predictive_draws_label_maps_from_the_joint():
    X, count = np.random.default_rng(0).normal(size=(1, 2, 2, 1)), 4000
    given = {"pairwise": np.full(count, 0.9), "f_weights": np.tile(np.eye(5, 2), (count, 1, 1))}
    drawn = Predictive(POTTS, given)(jax.random.key(0), X)
    truth = Enumeration(crf_of(drawn["f"][0].reshape(2, 2, 2), 0.9 * np.eye(2), None))
    seen = (
        np.bincount(np.asarray(drawn["y"]).reshape(count, 4) @ [8, 4, 2, 1], minlength=16) / count
    )
    assert_allclose(seen, truth.probabilities, atol=4 * np.sqrt(0.25 / count))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "shape", "strength"),
    [
        ({}, (10, 20, 25), 0.3),
        ({}, (10, 20, 25), -0.4),
        ({"pairwise": "contrast"}, (10, 20, 25), 0.9),
        ({"likelihood": "exact"}, (100, 1, 50), 1.0),
    ],
)
def test_a_simulated_strength_is_recovered(changes, shape, strength):
    model = POTTS.replace(**changes)
    X, y = simulate(model, shape, strength)
    fit = ag.fit(model, X, y=y, method=ag.Laplace())
    assert fit.result.posterior.mean["pairwise"] == pytest.approx(strength, abs=0.1)


@pytest.mark.slow
def test_a_simulated_table_is_recovered_with_its_asymmetry():
    model = ag.GPStruct(F, num_classes=3, pairwise="table", pairwise_scale=1.0, pixels=20_000)
    X, y = simulate(model, (20, 30, 30), TABLE)
    found = ag.fit(model, X, y=y).result.posterior.mean["pairwise"]

    def interaction(table):  # what is added to a row or a column trades off with the unaries
        return table - table.mean(axis=0) - table.mean(axis=1)[:, None] + table.mean()

    assert_allclose(interaction(found), interaction(TABLE), atol=0.06)


X, Y = simulate(POTTS, (8, 2, 12), 0.6, seed=1)


@pytest.fixture(scope="module")
def fits():
    methods = {
        "ep": ag.EP(),
        "laplace": ag.Laplace(),
        "svi": ag.SVI(),
        "guided": ag.MCMC(),
        "plain": ag.MCMC(guide=None, thinning=20),
        "nuts": ag.MCMC("nuts", num_chains=2),
    }
    return {name: ag.fit(POTTS, X, y=Y, method=method) for name, method in methods.items()}


def log_odds(x, neighbours, weights, strength):
    """Written without the package: [draws, pixels] from weights [draws, 5, 2]."""

    def kernel(a, b):
        return 2.0 * np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * 1.5**2))

    z = np.linspace(-2, 2, 5)
    basis = np.linalg.solve(np.linalg.cholesky(kernel(z, z)), kernel(z, x))
    return (weights[..., 1] - weights[..., 0]) @ basis + strength[:, None] * neighbours


@pytest.fixture(scope="module")
def truth(fits):
    """The evidence, the strength's moments and LOO, by importance sampling from a wide Gaussian."""
    q = fits["laplace"].result.posterior
    q = q.replace(scale=1.3 * q.scale)
    noise = q.noise(60_000, seed=0)
    weights, strength = q.colour(noise).values()
    spins = np.pad(2 * Y - 1, ((0, 0), (1, 1), (1, 1)))
    around = spins[:, :-2, 1:-1] + spins[:, 2:, 1:-1] + spins[:, 1:-1, :-2] + spins[:, 1:-1, 2:]
    each = np.log(
        expit((2 * Y.ravel() - 1) * log_odds(X.ravel(), around.ravel(), weights, strength))
    )
    prior = -((weights**2).sum(axis=(1, 2)) + strength**2 + 11 * np.log(2 * np.pi)) / 2
    ratios = each.sum(axis=1) + prior - q.log_density(noise)
    mean = np.exp(log_softmax(ratios)) @ strength

    return {
        "evidence": logsumexp(ratios) - np.log(len(ratios)),
        "mean": mean,
        "sd": np.sqrt(np.exp(log_softmax(ratios)) @ (strength - mean) ** 2),
        "loo": logsumexp(ratios) - logsumexp(ratios[:, None] - each, axis=0),
    }


@pytest.mark.slow
def test_ep_matches_importance_sampling(fits, truth):
    posterior = fits["ep"].result.posterior
    assert fits["ep"].log_evidence == pytest.approx(truth["evidence"], abs=0.03)
    assert posterior.mean["pairwise"] == pytest.approx(truth["mean"], abs=0.005)
    assert np.linalg.norm(posterior.rows("pairwise")) == pytest.approx(truth["sd"], rel=0.03)
    assert_allclose(fits["ep"].loo_log_predictive(), truth["loo"], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["laplace", "svi", "guided", "plain", "nuts"])
def test_every_method_finds_that_posterior(fits, truth, name):
    strength = ag.to_arviz(fits[name]).posterior["pairwise"]
    assert fits[name].converged
    assert strength.mean() == pytest.approx(truth["mean"], abs=0.25 * truth["sd"])
    assert strength.std() == pytest.approx(truth["sd"], rel=0.1)


@pytest.mark.slow
def test_ep_learns_hyperparameters_up_the_evidence(fits):
    model = POTTS.replace(f=F.replace(kernel=ag.kernels.RBF(ag.Learn(2.0), 1.5)))
    learned = ag.fit(model, X, y=Y, method=ag.EP())
    for factor in (0.6, 1.6):
        kernel = ag.kernels.RBF(factor * learned.hyperparameters["f_variance"], 1.5)
        other = ag.fit(POTTS.replace(f=F.replace(kernel=kernel)), X, y=Y, method=ag.EP())
        assert other.log_evidence < learned.log_evidence


@pytest.mark.slow
def test_prediction_averages_exact_marginals_over_draws_on_a_chain(fits, monkeypatch):
    new = np.random.default_rng(2).normal(size=(1, 1, 6, 1))
    draws = fits["guided"].result.posterior.thinned(8)
    odds = log_odds(new.ravel(), 0, draws["f_weights"], draws["pairwise"])
    expected = [
        Enumeration(crf_of(np.stack([0 * x, x], -1)[None], s * np.eye(2), None)).marginals
        for x, s in zip(odds, draws["pairwise"], strict=True)
    ]
    monkeypatch.setattr(structured, "_MOST_UNARIES", 36)  # three draws at a time
    found = fits["guided"].predict_proba(new, num_draws=8)
    assert_allclose(found[0], np.mean(expected, axis=0), atol=1e-5)


@pytest.mark.slow
def test_a_dense_prior_is_as_unsure_as_the_prior_far_from_the_data():
    f = ag.GP(KERNEL, mean=np.array([0.0, 2.0]), inducing=None)
    fit = ag.fit(ag.GPStruct(f, pairwise="none", pixels=30), X, y=Y)
    expected = expit(np.random.default_rng(0).normal(2, 2, 10**6)).mean()
    found = fit.predict_proba([np.full((1, 2, 1), 50.0), np.full((3, 1, 1), -50.0)], num_draws=4000)
    assert [each.shape for each in found] == [(1, 2, 2), (3, 1, 2)]
    assert_allclose(found[0][..., 1], expected, atol=0.01)


@pytest.mark.slow
def test_neighbours_share_a_dense_priors_uncertainty_only_as_far_as_they_look_alike():
    f = ag.GP(KERNEL, mean=np.array([0.0, 1.0]), inducing=None)
    rng = np.random.default_rng(0)
    runs = np.repeat(rng.integers(2, size=(4, 1, 1)), 10, axis=2)  # labels that never change
    model = ag.GPStruct(f, num_classes=2, pairwise_scale=2.0)
    fit = ag.fit(model, rng.normal(size=(4, 1, 10, 1)), y=runs, method=ag.Laplace())
    posterior = fit.result.posterior
    strengths = posterior.colour(posterior.noise(40_000, seed=1))["pairwise"]
    labellings = np.array(list(np.ndindex(2, 2, 2, 2)))
    agreements = (labellings[:, 1:] == labellings[:, :-1]).sum(axis=1)
    # So far from the data, the log odds follow their prior.
    for x in ([50.0, 60.0, 70.0, 80.0], [50.0, 50.0, 50.5, 51.0]):
        covariance = 2 * 2.0 * np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * 1.5**2))
        odds = rng.multivariate_normal(np.ones(4), covariance, len(strengths))
        joint = softmax(odds @ labellings.T + strengths[:, None] * agreements, axis=1)
        predicted = fit.predict_proba(np.reshape(x, (1, 1, 4, 1)), num_draws=2000)
        assert_allclose(predicted[0, 0, :, 1], joint.mean(axis=0) @ labellings, atol=0.02)


def test_with_smoothing_a_dense_prior_predicts_at_its_mean():
    f = ag.GP(KERNEL, mean=np.array([0.0, 2.0]), inducing=None)
    fit = ag.fit(ag.GPStruct(f, pairwise="none", pixels=30, smoothing=Smoothing()), X, y=Y)
    new = np.linspace(-50, 50, 2 * 41).reshape(1, 2, 41, 1)  # wider than a tile
    expected = softmax(fit.latent("f", new.reshape(-1, 1)).mean, axis=1)
    assert_allclose(fit.predict_proba(new).reshape(-1, 2), expected, atol=1e-6)


def test_most_neighbours_in_a_wide_image_are_drawn_in_one_block():
    block = np.argsort(unaries._tile_by_tile((100, 1500))).reshape(100, 1500) // 1024
    assert np.mean(block[1:] == block[:-1]) > 0.9
    assert np.mean(block[:, 1:] == block[:, :-1]) > 0.9


@pytest.mark.slow
def test_unconverged_belief_propagation_is_reported(fits, monkeypatch):
    monkeypatch.setattr(beliefs, "TRW_ITERATIONS", 1)
    with pytest.warns(ag.ConvergenceWarning, match="on 8 of 8 images"):
        fits["ep"].predict_proba(X, num_draws=2)


@pytest.mark.slow
def test_comparison_report_and_storage(fits, tmp_path):
    chosen = {name: fits[name] for name in ("ep", "guided")}
    table = write_report(tmp_path / "report.html", chosen, X, y=Y)
    chances = fits["ep"].predict_proba(X)
    marginal_loss = -np.log(np.take_along_axis(chances, Y[..., None], -1)).mean()
    assert table.loc["ep", "log_loss"] == pytest.approx(marginal_loss, rel=1e-5)
    assert list(table["loo_kind"]) == ["cavity, pseudo-likelihood", "PSIS, pseudo-likelihood"]
    assert table.loc["ep", "mcmc_distance"] < 0.1
    assert "pseudo-likelihood" in (tmp_path / "report.html").read_text()
    assert az.loo(ag.to_arviz(fits["guided"])).n_data_points == Y.size
    ag.save(fits["ep"], tmp_path / "fit.ambigp")
    assert_allclose(ag.load(tmp_path / "fit.ambigp").predict_proba(X), chances)


@pytest.mark.slow
def test_the_exact_likelihood_exports_whole_maps_and_is_the_reference(fits):
    exact = ag.fit(POTTS.replace(likelihood="exact"), X, y=Y, method=ag.MCMC(num_chains=2))
    tree = ag.to_arviz(exact, num_draws=10)
    assert tree.log_likelihood["y"].dims == ("chain", "draw", "image")
    assert tree.posterior_predictive["y"].shape == (2, 5, *Y.shape)
    others = {"ep": fits["ep"], "flipped": ag.fit(POTTS, X, y=1 - Y), "guided": fits["guided"]}
    assert references({**others, "exact": exact}) == dict.fromkeys(
        ["ep", "guided", "exact"], "exact"
    )


@pytest.mark.parametrize(
    ("model", "features", "labels", "message"),
    [
        (POTTS, X[..., 0], Y, r"feature maps \[images, height, width, features\]"),
        (POTTS, X * np.nan, Y, "feature map 0 must hold finite"),
        (POTTS, X, Y[:, :, 1:], r"label map 0 has shape \(2, 11\)"),
        (POTTS, X, Y[1:], "8 images but 7 label maps"),
        (POTTS, X, None, "needs the label maps"),
        (POTTS, X, 0 * Y - 1, "no pixel is labelled"),
        (POTTS, X, 0 * Y, "only one class"),
        (POTTS.replace(num_classes=2), X, 2 * Y, "2 classes, but the labels 3"),
        (POTTS.replace(likelihood="exact"), X, Y, "couples items"),
        (POTTS.replace(likelihood="exact"), np.ones((1, 20, 20, 1)), [np.eye(20)], r"2\^20 states"),
    ],
)
def test_bad_input_is_explained(model, features, labels, message):
    with pytest.raises(ValueError, match=message):
        ag.fit(model, features, y=labels, method=ag.EP())


def test_bad_settings_list_the_valid_ones():
    with pytest.raises(ValueError, match="'none', 'potts', 'contrast', 'table', not 'ising'"):
        ag.GPStruct(pairwise="ising")

"""GPOrdinal, against SciPy's quadrature, NUTS, and raters who were simulated."""

import itertools

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from scipy.integrate import quad
from scipy.stats import norm

import ambigp as ag
from ambigp.models.annotators.panels import Panels
from ambigp.models.crowd.rating_likelihood import Raters, Ratings

CUTS = np.array([-1.5, -0.2, 0.0, 1.5])
EDGES = np.array([-np.inf, *CUTS, np.inf])
SHIFT, NOISE = np.array([-0.5, 0.0, 0.5, 0.0]), np.array([0.4, 0.3, 0.4, 1.2])


def by_scipy(f, spread, raters, who, ratings, gold=-1):
    """log p(an item's ratings and gold level), straight from the definition."""

    def log_integrand(z):
        low, high = ((EDGES[k] - z - raters.shift[who]) / raters.noise[who] for k in levels)
        mass = np.where(low > 0, norm.sf(low) - norm.sf(high), norm.cdf(high) - norm.cdf(low))
        return norm.logpdf(z, f, spread) + np.log(mass + 1e-300).sum()

    levels = ratings, ratings + 1
    low, high = (-24, 24) if gold < 0 else EDGES[gold : gold + 2]
    grid = np.linspace(low, high, 201)
    values = [log_integrand(z) for z in grid]
    top, points = max(values), [grid[np.argmax(values)], *CUTS[(low < CUTS) & (high > CUTS)]]
    return top + np.log(quad(lambda z: np.exp(log_integrand(z) - top), low, high, points=points)[0])


def simulated(size, seed):
    """Features, true levels and ratings [size, 4]. Level 2 is a half point, and seldom used."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (size, 1))
    z = 1.5 * np.sin(X[:, 0]) + 0.5 * rng.normal(size=size)
    seen = z[:, None] + SHIFT + NOISE * rng.normal(size=(size, 4))
    return X, np.searchsorted(CUTS, z), np.searchsorted(CUTS, seen)


@pytest.fixture(scope="module")
def fit():
    X, _, votes = simulated(400, seed=0)
    return ag.fit(ag.GPOrdinal(ag.GP(inducing=12), levels=[1, 2, 2.5, 3, 4]), X, votes=votes)


@pytest.mark.parametrize(("scale", "tol"), [(1.0, 1e-5), (0.1, 3e-3)])
@pytest.mark.slow
def test_the_likelihood_is_scipys(scale, tol):
    """Ordinary and unanimous ratings, a far mean, no rating, gold, and a panel of 3,000."""
    raters, rng = Raters(CUTS, SHIFT * scale, NOISE * scale), np.random.default_rng(0)
    rows = [[1, 2, 3, 1], [4, 4, 4, 4], [3, 3, 3, 3], [0], [], [3, 3], [4, 4], [], [3] * 2900]
    f, gold = np.array([0, 0, 6, 3, 1, 0, 0, 2, -1.0]), np.array([-1] * 5 + [3, 3, 2, -1])
    spread = np.array([0.5, 3, 0.4, 2, 1, 1, 1, 0.5, 1])
    rows[-1] += [1] * 100 * (scale == 1)
    item = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    ratings, who = np.concatenate(rows).astype(int), rng.integers(4, size=len(item))
    panels = Panels.seating(item, who, ratings, len(rows))
    with jax.enable_x64(True):
        found = Ratings(f, spread, raters, *panels[1:], gold).log_prob(panels.votes)
    expected = [
        by_scipy(f[n], spread[n], raters, who[item == n], ratings[item == n], gold[n])
        for n in range(len(rows))
    ]
    np.testing.assert_allclose(found, expected, atol=tol, rtol=0)


def test_the_gradient_follows_a_gold_levels_cut_points():
    def log_prob(cuts):
        who, raters = np.array([[0, 3]]), Raters(cuts, SHIFT, NOISE)
        ratings = Ratings(np.ones(1), 0.7, raters, who, gold=np.array([3]))
        return ratings.log_prob(np.array([[1, 3]]))[0]

    with jax.enable_x64(True):
        at = jax.jit(jax.value_and_grad(log_prob))
        steps = [(at(CUTS + h)[0] - at(CUTS - h)[0]) / 2e-5 for h in 1e-5 * np.eye(4)]
        np.testing.assert_allclose(at(CUTS)[1], steps, atol=1e-5)


@pytest.mark.slow
def test_simulated_ratings_have_the_likelihoods_probabilities():
    pairs = np.array(list(itertools.product(range(5), repeat=2)))
    ratings = Ratings(np.array([0.3]), 0.8, Raters(CUTS, SHIFT, NOISE), np.array([[0, 3]]))
    exact = np.exp(ratings.log_prob(pairs[:, None]))[:, 0]
    draws = np.asarray(ratings.sample(jax.random.key(0), (100_000,)))[:, 0]
    assert exact.sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(np.bincount(draws @ [5, 1]) / len(draws), exact, atol=0.004)


@pytest.mark.slow
def test_numpyro_alone_simulates_it():
    model = ag.GPOrdinal(ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0), levels=[1, 2, 3])
    who = np.array([[0, 1], [1, -1], [2, 0]])
    votes = Predictive(model, num_samples=50)(jax.random.key(0), np.arange(3.0), annotators=who)
    assert set(np.unique(votes["votes"][:, who >= 0])) == {0, 1, 2}
    assert (votes["votes"][:, who < 0] == -1).all()


@pytest.mark.slow
def test_simulated_raters_and_cut_points_are_recovered(fit):
    cuts, shift, noise = fit.model.raters(fit.hyperparameters)
    unit = (cuts[-1] - cuts[0]) / (CUTS[-1] - CUTS[0])
    np.testing.assert_allclose(cuts / unit, CUTS, atol=0.12)
    np.testing.assert_allclose(shift / unit, SHIFT, atol=0.15)
    np.testing.assert_allclose(noise / unit, NOISE, rtol=0.25)
    assert fit.hyperparameters["spread"] / unit == pytest.approx(0.5, rel=0.15)


@pytest.mark.slow
def test_each_target_predicts_what_it_says(fit):
    X, truth, votes = simulated(8000, seed=1)
    counts = np.sum(votes[..., None] == np.arange(5), axis=1)
    winners = counts == counts.max(axis=1, keepdims=True)
    observed = {"clean": np.eye(5)[truth], "share": counts / 4}
    observed["label"] = winners / winners.sum(axis=1, keepdims=True)
    for target, seen in observed.items():
        found = fit.predict_proba(X, target=target)
        for half in (X[:, 0] < 0, X[:, 0] > 0):
            np.testing.assert_allclose(found[half].mean(0), seen[half].mean(0), atol=0.04)
        trained = fit.predict_proba(fit.kwargs["X"], target=target)
        np.testing.assert_allclose(fit.loo_proba(target=target), trained, atol=0.05)


@pytest.mark.slow
def test_it_saves_loads_and_exports(fit, tmp_path):
    ag.save(fit, tmp_path / "m")
    loaded, X = ag.load(tmp_path / "m"), np.array([[-1.0], [1.0]])
    assert loaded.model.levels == (1, 2, 2.5, 3, 4)
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.predict_proba(X))
    draws = loaded.predictive(X, annotators=np.array([[0, 2], [0, 2]]), num_draws=500)["votes"]
    assert (np.diff(draws.mean(axis=0)) > 0.3).all()
    assert ag.to_arviz(loaded, num_draws=4).posterior["rater_shift"].dims[2:] == ("annotator",)


@pytest.mark.slow
@pytest.mark.optimised
def test_ep_agrees_with_nuts():
    X, _, votes = simulated(8, seed=2)
    f = ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0)
    model = ag.GPOrdinal(f, levels=[0, 1, 2], spread=0.5, noise=0.6, variation=0.0)
    methods = ag.EP(), ag.MCMC("nuts", num_warmup=200, num_samples=1000, num_chains=2)
    fits = [ag.fit(model, X, votes=votes // 2, method=method) for method in methods]
    (mean, variance), exact = (each.latent("f", X) for each in fits)
    np.testing.assert_allclose(mean, exact.mean, atol=0.03)
    np.testing.assert_allclose(variance, exact.variance, rtol=0.12)
    np.testing.assert_allclose(*(each.predict_proba(X, target="share") for each in fits), atol=0.01)


@pytest.mark.slow
def test_gold_shows_that_the_whole_pool_is_generous():
    rng = np.random.default_rng(0)
    X, truth, _ = simulated(160, seed=3)
    votes = np.minimum(truth[:, None] // 2 + rng.choice(2, (160, 3), p=[0.1, 0.9]), 3)
    gold = np.where(np.arange(160) < 40, truth // 2, -1)
    model = ag.GPOrdinal(ag.GP(inducing=8), anonymous=0)
    fit = ag.fit(model, X, votes=votes, annotators=0 * votes, gold=gold)
    assert "leaning" not in fit.hyperparameters
    errors = fit.predict_proba(X, target="clean") @ np.arange(4) - truth // 2
    assert abs(errors[40:].mean()) < 0.15 < 0.8 < np.mean(votes.T - truth // 2)


@pytest.mark.slow
def test_a_weight_of_two_repeats_an_item():
    X, _, votes = simulated(8, seed=4)
    model = ag.GPOrdinal(ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0), num_classes=5)
    weight = np.array([2, 1] * 4)
    weighted = ag.fit(model, X, votes=votes, weight=weight)
    repeated = ag.fit(model, X.repeat(weight, axis=0), votes=votes.repeat(weight, axis=0))
    assert weighted.log_evidence == pytest.approx(repeated.log_evidence, abs=0.01)
    np.testing.assert_allclose(weighted.latent("f", X), repeated.latent("f", X), atol=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"levels": [1, 3, 2]}, "rising"),
        ({"levels": [1, 2], "num_classes": 3}, "2 levels"),
        ({"levels": [1, 2]}, "2 classes, but the data 3"),
        ({"num_annotators": 1}, "1 annotators, the data 2"),
        ({"noise": 0.0}, "positive"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ag.fit(ag.GPOrdinal(**settings), [[0.0], [1.0]], votes=[[0, 1], [2, 1]])

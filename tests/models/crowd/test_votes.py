import itertools

import jax
import numpy as np
import pytest
from numpyro.infer import Predictive
from scipy import stats
from scipy.special import ndtr, softmax
from support import annotated

import ambigp as ag
from ambigp.models.crowd.likelihoods import CoinFlip
from ambigp.models.crowd.vote_likelihoods import ConfusedVotes

FIXED = ag.GP(ag.kernels.RBF(2.0, 1.5), mean=0.0, inducing=12)


def counted(votes, classes):
    return np.sum(votes[..., None] == np.arange(classes), axis=1)


def test_confused_votes_sum_out_the_true_class():
    rng = np.random.default_rng(0)
    f, tables = rng.normal(size=(1, 3)), rng.dirichlet(np.ones(3), size=(4, 3))
    votes = ConfusedVotes(f, np.log(tables), np.array([[3, 1, -1]]))
    draws = np.asarray(votes.sample(jax.random.key(0), (20_000,)))[:, 0]
    for a, b in itertools.product(range(3), repeat=2):
        expected = softmax(f[0]) @ (tables[3, :, a] * tables[1, :, b])
        assert np.exp(votes.log_prob(np.array([[a, b, -1]]))[0]) == pytest.approx(expected, 1e-5)
        assert np.mean((draws == [a, b, -1]).all(axis=1)) == pytest.approx(expected, abs=0.01)


def test_the_coin_is_uniform_among_many_classes():
    f, g = np.array([[2.0, 0.0, -1.0, 0.5]]), np.array([0.3])
    found = np.exp(CoinFlip(f, g).log_prob(np.arange(4)[:, None]))[:, 0]
    np.testing.assert_allclose(found, softmax(f[0]) * ndtr(-0.3) + ndtr(0.3) / 4, rtol=1e-5)


@pytest.fixture(scope="module")
def simulated_counts():
    X = np.random.default_rng(0).normal(size=(500, 2))
    model = ag.GPVotes(FIXED, spread=0.8)
    draws = Predictive(model, num_samples=1)(jax.random.key(1), X, panel=np.tile([4, 7], 250))
    return X, np.asarray(draws["counts"][0])


@pytest.mark.slow
def test_votes_recover_their_spread_and_predict_a_panels_majority(simulated_counts):
    X, counts = simulated_counts
    assert (counts[:, 0] == counts[:, 1]).any()
    fit = ag.fit(ag.GPVotes(FIXED), X, counts=counts)
    spread = fit.hyperparameters["spread"]
    assert spread == pytest.approx(0.8, abs=0.15)

    mean, variance = fit.latent("f", X[:20])
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    share = ndtr(mean + np.sqrt(variance + spread**2) * nodes[:, None])
    of_four = stats.binom.sf(2, 4, share) + stats.binom.pmf(2, 4, share) / 2
    wins = (of_four + stats.binom.sf(3, 7, share)) / 2
    weights /= weights.sum()
    np.testing.assert_allclose(fit.predict_proba(X[:20])[:, 1], weights @ wins, atol=1e-3)
    found = fit.predict_proba(X[:20], target="share")[:, 1]
    np.testing.assert_allclose(found, weights @ share, atol=1e-6)


@pytest.mark.parametrize("classes", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_a_certain_reading_leaves_the_true_class_in_doubt(classes):
    """The features fix each item's shares here, so a vast panel's answer can be foretold."""
    X = np.linspace(-2, 2, 200)[:, None]
    shares = softmax(X * np.linspace(-1, 1, classes), axis=1)
    counts = np.random.default_rng(0).multinomial(30, shares)
    fit = ag.fit(ag.GPVotes(ag.GP(inducing=6), spread=0.01), X, counts=counts)
    reading, share, clean = (
        fit.predict_proba([[-1.0], [1.0]], target=target)
        for target in ("reading", "share", "clean")
    )
    np.testing.assert_allclose(reading, np.eye(classes)[[0, -1]], atol=1e-3)
    np.testing.assert_allclose(share, shares[[50, 149]], atol=0.04)
    np.testing.assert_allclose(clean, 0.8 * reading + 0.2 * share, atol=3e-3)


@pytest.mark.optimised
@pytest.mark.slow
def test_votes_under_ep_agree_with_mcmc(simulated_counts):
    X, counts = (part[:60] for part in simulated_counts)
    model = ag.GPVotes(FIXED, spread=0.8)
    ep = ag.fit(model, X, counts=counts)
    exact = ag.fit(model, X, counts=counts, method=ag.MCMC(num_warmup=100))
    np.testing.assert_allclose(ep.predict_proba(X), exact.predict_proba(X), atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_annotators_skill_is_recovered_and_a_newcomer_stays_near_the_pool(classes):
    accuracies = np.array([0.95, 0.9, 0.8, 0.55, 0.0])
    X, truth, votes = annotated(400, classes, accuracies, seed=0)
    votes[3:, 4] = -1
    fit = ag.fit(ag.GPAnnotators(ag.GP(inducing=12)), X, votes=votes)
    tables = np.exp(fit.model.log_confusion(fit.hyperparameters))
    found = np.einsum("akk->a", tables) / classes
    np.testing.assert_allclose(found[:4], accuracies[:4], atol=0.06)
    assert 0.2 < found[4] < accuracies[:4].mean() - 0.05
    assert np.mean(fit.predict_proba(X).argmax(axis=1) == truth) > 0.72


@pytest.mark.slow
def test_annotators_run_under_mcmc_and_svi():
    X, _, votes = annotated(60, 2, np.array([0.9, 0.85, 0.8]), seed=1)
    model = ag.GPAnnotators(FIXED)
    method = ag.MCMC("nuts", num_warmup=300, num_samples=500, num_chains=2)
    exact, ep = ag.fit(model, X, votes=votes, method=method), ag.fit(model, X, votes=votes)
    np.testing.assert_allclose(exact.predict_proba(X), ep.predict_proba(X), atol=0.05)
    svi = ag.fit(model, X, votes=votes, method=ag.SVI())
    np.testing.assert_allclose(exact.predict_proba(X), svi.predict_proba(X), atol=0.05)


@pytest.mark.slow
def test_annotators_simulate_votes_through_their_confusion():
    model = ag.GPAnnotators(ag.GP(ag.kernels.RBF(1e-6, 1.0), 8.0, 4))  # every item is of class 1
    X, who = np.linspace(0, 1, 4000)[:, None], np.tile([0, 1], (4000, 1))
    draw = Predictive(model, num_samples=1)(jax.random.key(0), X, annotators=who)
    np.testing.assert_allclose(draw["votes"][0].mean(0), draw["confusion"][0, :, 1, 1], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("model", [ag.GPCConf, ag.GPCPlus, ag.GPVotes])
def test_many_classes_are_learned(model):
    X, truth, votes = annotated(600, 3, np.full(5, 0.75), seed=2)
    counts = counted(votes[:200], 3)
    data = {"y": counts.argmax(axis=1), "confidence": counts.max(axis=1) / 5}
    fit = ag.fit(model(FIXED), X[:200], **({"counts": counts} if model is ag.GPVotes else data))
    chances = fit.predict_proba(X[200:])
    assert fit.method.name == "Variational"
    assert np.mean(chances.argmax(axis=1) == truth[200:]) > 0.72
    assert -np.log(chances[np.arange(400), counted(votes[200:], 3).argmax(axis=1)]).mean() < 0.8

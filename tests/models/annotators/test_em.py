"""EM, against the NumPyro model that it solves, and against NUTS."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import initialize_model, unconstrain_fn
from small_crowds import FORMS, crowd_in_form, simulated_ballots

import ambigp as ag
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.estimators.annotators.reliability import Reliability
from ambigp.models.annotators.em import expectation
from ambigp.models.annotators.em.expectation import EStep
from ambigp.models.annotators.em.link import link_draws
from ambigp.models.annotators.em.solver import find_mode
from ambigp.models.annotators.truth import LinkPrior


@pytest.mark.slow
@pytest.mark.parametrize("form", [FORMS[0], FORMS[-1]])
@jax.enable_x64(True)
def test_em_climbs_numpyros_density_to_its_mode(form):
    model, ballots = crowd_in_form(form)
    data, steps = ballots.arguments(), EStep(model, ballots)
    early, last = find_mode(steps, 0, 1), find_mode(steps, 1e-12, 3000)
    potential = initialize_model(jax.random.key(0), model, model_kwargs=data).potential_fn
    at = [unconstrain_fn(model, (), data, mode.sites) for mode in (early, last)]
    (before, _), (after, gradient) = map(jax.jit(jax.value_and_grad(potential)), at)
    assert last.log_posterior - early.log_posterior == pytest.approx(float(before - after))
    assert max(np.abs(slope).max() for slope in gradient.values()) < 1e-3


@pytest.mark.parametrize("form", FORMS)
def test_no_round_lowers_the_posterior(form):
    model, ballots = crowd_in_form(form)
    steps = EStep(model, ballots)
    heights = [find_mode(steps, 0, rounds).log_posterior for rounds in (1, 2, 4, 8)]
    assert np.all(np.diff(heights) > 0)


def test_blocks_of_items_change_nothing(monkeypatch):
    model, ballots = crowd_in_form("everything")
    whole = CrowdPosterior.fitted(model, ballots).truth(ballots).probabilities
    monkeypatch.setattr(expectation, "_BLOCK_CELLS", 100)
    in_blocks = CrowdPosterior.fitted(model, ballots).truth(ballots).probabilities
    np.testing.assert_allclose(in_blocks, whole, atol=1e-9)


def test_the_links_draws_match_importance_sampling_from_its_prior():
    rng = np.random.default_rng(0)
    main, shares = rng.dirichlet([0.3, 0.3], (2, 12))
    gold, prior = rng.integers(2, size=12), LinkPrior(np.ones(2), np.array([1, 3]), np.ones((2, 2)))
    drawn = link_draws(main, shares, gold, np.ones(12), prior, 4000, rng)
    is_open, rate = rng.random((100_000, 1, 1)), rng.beta(1, 3, (100_000, 1, 1))
    table = (1 - rate) * np.eye(2) + rate * rng.dirichlet([1, 1], (100_000, 2))
    weights = (((1 - is_open) * main + is_open * shares) @ table)[:, range(12), gold].prod(axis=1)
    for draws, prior_draws in ((drawn.open_share, is_open), (drawn.slip_rate, rate)):
        expected = np.average(prior_draws.ravel(), weights=weights)
        assert draws.mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
@pytest.mark.optimised
def test_em_agrees_with_nuts():
    ballots, truth = simulated_ballots(150, 3, [0.9, 0.85, 0.7, 0.6, 0.35], seed=0)
    ballots = ballots._replace(gold=np.where(np.arange(150) < 30, truth, -1))
    nuts = ag.MCMC("nuts", num_warmup=300, num_samples=500, num_chains=2)
    quick, exact = (
        CrowdPosterior.fitted(ag.Annotators(), ballots, method).truth(ballots)
        for method in (None, nuts)
    )
    difference = np.abs(quick.probabilities - exact.probabilities).max(axis=1)
    assert difference.mean() < 0.02
    assert difference.max() < 0.1
    tables = [Reliability.of(ballots, truth, 5) for truth in (quick, exact)]
    np.testing.assert_allclose(tables[0].accuracy, tables[1].accuracy, atol=0.04)
    np.testing.assert_allclose(tables[0].class_shares, tables[1].class_shares, atol=0.03)


@pytest.mark.slow
def test_em_is_a_method_like_any_other(tmp_path):
    model, ballots = crowd_in_form("gold")
    fit = ag.fit(ag.Annotators(), **ballots.arguments(), method=ag.EM())
    ag.save(fit, tmp_path / "fit")
    loaded = ag.load(tmp_path / "fit")
    assert loaded.hyperparameters["skill"].argmin() == 3
    truth = ag.to_arviz(loaded).posterior["truth"].mean(("chain", "draw")).to_numpy()
    expected = CrowdPosterior.fitted(model, ballots).truth(ballots)._replace(gold=None)
    np.testing.assert_allclose(truth, expected.probabilities, atol=1e-6)
    with pytest.raises(ag.UnsupportedModelError, match="only the model Annotators"):
        ag.fit(ag.GPC(), [[0.0], [1.0]], y=[0, 1], method=ag.EM())

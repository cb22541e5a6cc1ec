"""Leaving out a group at a time, against the closed form and against refits without the group."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from linear_gaussian import OLD, Program
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from support import annotated

import ambigp as ag

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(8), [2, 3, 3, 4, 5, 5, 6, 8])
X = RNG.normal(size=len(GROUP))
Y = 0.7 * X + RNG.normal(0, 1.0, 8)[GROUP] + 0.4 * RNG.normal(size=len(GROUP))


def given_the_rest(covariance, surprise, inside):
    """The log density of each Gaussian observation `inside` a group, given all those outside."""
    cross = covariance[np.ix_(inside, ~inside)]
    gain = np.linalg.solve(covariance[np.ix_(~inside, ~inside)], cross.T).T
    variance = np.diag(covariance)[inside] - np.sum(gain * cross, axis=1)
    return stats.norm.logpdf(surprise[inside], gain @ surprise[~inside], np.sqrt(variance))


def left_out(fit, groups):
    return ag.diagnostics.loo(fit, leave_out=groups).elpd_i


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "method"),
    [
        (2, ag.EP()),
        (3, ag.Laplace()),
        *(pytest.param(seed, ag.EP(), marks=pytest.mark.slow) for seed in (0, 1, 4, 5)),
    ],
    ids=repr,
)
def test_random_linear_gaussian_programs_give_the_closed_form(seed, method):
    program, groups = Program(seed), np.random.default_rng(seed).integers(5, size=OLD)
    scores, seen = left_out(program.fit(method), groups), groups[program.seen]
    expected = [
        given_the_rest(program.covariance, program.surprise, seen == group).sum()
        for group in scores["group"].to_numpy()
    ]
    assert_allclose(scores, expected, atol=1e-4)
    assert scores.refits == (0 if method.name == "EP" else 5)


def hierarchy(likelihood, sd=1.0):
    def model(x, group, y=None):
        slope = numpyro.sample("slope", dist.Normal())
        scale = numpyro.sample("sd", sd) if isinstance(sd, dist.Distribution) else sd
        effect = numpyro.sample("effect", dist.Normal(0.0, scale).expand([group.max() + 1]))
        numpyro.sample("y", likelihood(slope * x + effect[group]), obs=y)

    return model


def normal(mean):
    return dist.Normal(mean, 0.4)


def covariance(sd, group=GROUP, x=X):
    return np.outer(x, x) + sd**2 * (group[:, None] == group) + 0.16 * np.eye(len(x))


def test_eliminated_effects_may_cross_the_groups_or_nest_in_them():
    rng, member = np.random.default_rng(1), np.arange(390) % 130
    x, y = rng.normal(size=(2, 390))
    fit = ag.fit(hierarchy(normal), x, member, y=y)
    assert fit.result.posterior.groups
    for groups in (member, member // 10, rng.integers(3, size=390)):
        scores, joint = left_out(fit, groups), covariance(1.0, member, x)
        some = scores["group"].to_numpy()[:4]
        expected = [given_the_rest(joint, y, groups == group).sum() for group in some]
        assert_allclose(scores[:4], expected, rtol=1e-5)


@pytest.mark.slow
def test_integrated_hyperparameters_forget_the_group_too():
    prior, sds = dist.LogNormal(0.0, 0.5), np.geomspace(0.1, 10, 120)
    fit = ag.fit(hierarchy(normal, prior), X, GROUP, y=Y, method=ag.EP(hyperparameters="integrate"))
    expected = []
    for inside in np.arange(8)[:, None] == GROUP:
        rest = np.ix_(~inside, ~inside)
        evidence = [
            stats.multivariate_normal.logpdf(Y[~inside], cov=covariance(s)[rest]) for s in sds
        ]
        weights = stats.norm.logpdf(np.log(sds), 0, 0.5) + evidence
        by_sd = [given_the_rest(covariance(sd), Y, inside) for sd in sds]
        expected.append(logsumexp(by_sd + (weights - logsumexp(weights))[:, None], axis=0).sum())
    assert_allclose(left_out(fit, GROUP), expected, atol=0.03)


@pytest.mark.slow
def test_eps_sites_agree_with_refits_for_binary_labels():
    model, y = hierarchy(lambda logits: dist.Bernoulli(logits=logits)), (Y > 0).astype(int)
    expected = []
    for inside in np.array([[1], [2]]) == GROUP:  # of one size, so compiled once
        rest = ag.fit(model, X[~inside], GROUP[~inside], y=y[~inside])
        expected.append(rest.log_predictive(X[inside], GROUP[inside], y=y[inside]).sum())
    scores = left_out(ag.fit(model, X, GROUP, y=y), GROUP)
    assert scores.refits == 0
    assert_allclose(scores[1:3], expected, atol=0.02)


@pytest.mark.slow
def test_many_classes_are_refitted():
    features, y, _ = annotated(30, 3, [1.0], seed=0)
    model, groups = ag.GPC(ag.GP(ag.kernels.RBF(2.0, 1.0), 0.0, features[:6])), np.arange(30) % 2
    expected = []
    for inside in (groups == 0, groups == 1):
        rest = ag.fit(model, features[~inside], y=y[~inside])
        expected.append(rest.log_predictive(features[inside], y=y[inside]).sum())
    assert_allclose(left_out(ag.fit(model, features, y=y), groups), expected, atol=0.15)


@pytest.mark.slow
def test_a_sampler_is_run_without_each_group():
    halves, fit = GROUP // 4, ag.fit(hierarchy(normal), X, GROUP, y=Y, method=ag.MCMC())
    expected = [given_the_rest(covariance(1.0), Y, halves == half).sum() for half in (0, 1)]
    assert_allclose(left_out(fit, halves), expected, rtol=0.03)


@pytest.mark.slow
def test_compare_prefers_another_model_by_group_than_by_item():
    """A GP on a group-level covariate memorises each group, which does not help with a new one."""
    level = np.random.default_rng(2).normal(0, 0.02, 8)[GROUP]

    def regression(kernel, noise):
        def model(x, y=None):
            numpyro.sample("y", dist.Normal(ag.GP(kernel, 0.0).prior("f", x), noise), obs=y)

        return ag.fit(model, level, y=Y - 0.7 * X)

    fits = {
        "memorising": regression(ag.kernels.RBF(1.0, 0.01), 0.4),
        "pooled": regression(ag.kernels.RBF(0.01, 10.0), 1.0),
    }
    names = pd.Series(GROUP).map("clinic {}".format)
    by_item, by_group = (ag.compare(fits, rank_by="loo", leave_out=g) for g in (None, names))
    assert (by_item.index[0], by_group.index[0]) == ("memorising", "pooled")
    shortfall = left_out(fits["memorising"], names) - left_out(fits["pooled"], names)
    row = by_group.loc["memorising"]
    assert row["loo_difference"] == pytest.approx(float(shortfall.sum()))
    assert row["loo_difference_se"] == pytest.approx(np.sqrt(8) * float(shortfall.std()))
    assert row["loo_kind"] == "8 groups, 0 refitted"
    assert "8 groups" in str(ag.diagnostics.loo(fits["pooled"], names))


@pytest.mark.slow
def test_groups_of_one_are_loo_and_rows_of_repeats_may_be_groups():
    def model(y):
        effect = numpyro.sample("effect", dist.Normal().expand([6, 1]))
        numpyro.sample("y", dist.Normal(effect, 0.4), obs=y)

    y = Y.reshape(6, 6)
    fit = ag.fit(model, y)
    assert_allclose(left_out(fit, np.arange(36)), fit.loo_log_predictive(), atol=1e-6)
    expected = stats.norm.logpdf(y, 0, np.hypot(1, 0.4)).sum(axis=1)
    assert_allclose(left_out(fit, list("abcdef")), expected, atol=1e-5)
    for groups, message in [
        (np.arange(5), "each of the 36 training items"),
        (np.zeros(36), "at least two groups"),
        ([None, *"abcde"], "no group for 6"),
    ]:
        with pytest.raises(ValueError, match=message):
            ag.compare({"fit": fit}, leave_out=groups)

"""A group index of -1 is refused, and the uses of -1 that name no group are not."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from support import annotated

import ambigp as ag

GROUP = np.array([0, 1, 2, 1, 0, 2, 2, 1])
GAPPED = pd.Categorical([*"abcb", None, *"ccb"]).codes
Y = np.random.default_rng(0).normal(size=8)
REFUSAL = "index into 'u' holds a negative number.*pandas"


def reading(read, mask=lambda group: True):
    def model(group, y=None):
        u = numpyro.sample("u", dist.Normal().expand([3]))
        numpyro.sample("y", dist.Normal(read(u, group), 0.5).mask(mask(group)), obs=y)

    return model


READS = {
    "plain": lambda u, group: u[group],
    "take": jnp.take,
    "after a step": lambda u, group: jnp.exp(u)[jnp.asarray(group)],
    "with a column": lambda u, group: jnp.stack([u, 2 * u], axis=1)[group, -1],
}


@pytest.mark.parametrize("name", READS)
def test_an_unseen_level_is_refused_in_fitting(name):
    with pytest.raises(ValueError, match=REFUSAL):
        ag.fit(reading(READS[name]), GAPPED, y=Y)


def test_an_unseen_level_is_refused_in_predicting():
    fit = ag.fit(reading(READS["plain"]), GROUP, y=Y)
    for group in (GAPPED, np.array([-1]), np.array([-1, 0, 1])):
        with pytest.raises(ValueError, match=REFUSAL):
            fit.predictive(group)
        with pytest.raises(ValueError, match=REFUSAL):
            fit.log_predictive(group, y=Y[: len(group)])


def test_a_level_that_is_coded_inside_the_model_is_refused_too():
    fit = ag.fit(
        reading(lambda u, names: u[pd.Index([*"abc"]).get_indexer(names)]), [*"abcbaccb"], y=Y
    )
    with pytest.raises(ValueError, match=REFUSAL):
        fit.predictive(["a", "z"])


PADDED = np.eye(4, 3)[GAPPED]  # the row of -1 reads nothing
LEGITIMATE = {
    "the last element": (lambda u, g: u[-1] + 0 * g, np.eye(3)[[2] * 8]),
    "both ends": (lambda u, g: u[np.array([0, -1])].sum() + 0 * g, np.tile([1, 0, 1], (8, 1))),
    "a circular lag": (lambda u, g: u[np.arange(3) - 1][GROUP], np.eye(3)[GROUP - 1]),
    "where": (lambda u, g: jnp.where(g < 0, 0.0, u[g]), PADDED),
    "times zero": (lambda u, g: u[g] * (g >= 0), PADDED),
    "an appended zero": (lambda u, g: jnp.append(u, 0.0)[g], PADDED),
    "modulo": (lambda u, g: u[g % 3], np.eye(3)[GAPPED]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEGITIMATE)
def test_other_uses_of_minus_one_give_the_closed_form(name):
    read, design = LEGITIMATE[name]
    fit = ag.fit(reading(read), GAPPED, y=Y)
    expected = stats.multivariate_normal.logpdf(Y, cov=design @ design.T + 0.25 * np.eye(8))
    assert fit.log_evidence == pytest.approx(expected, abs=1e-5)
    assert fit.predictive(GAPPED, num_draws=2)["y"].shape == (2, 8)


def test_masked_rows_may_hold_minus_one():
    fit = ag.fit(reading(READS["plain"], mask=lambda group: group >= 0), GAPPED, y=Y)
    kept = ag.fit(reading(READS["plain"]), GAPPED[GAPPED >= 0], y=Y[GAPPED >= 0])
    assert fit.log_evidence == pytest.approx(kept.log_evidence, abs=1e-6)


@pytest.mark.slow
def test_a_built_in_models_padding_passes_inside_a_plain_function():
    X, _, votes = annotated(20, 2, [0.9, 0.8, 0.7], seed=0)
    votes[::3, 0] = -1
    annotators = np.where(votes < 0, -1, np.arange(3))
    model = ag.GPAnnotators(ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0, 4))
    wrapped = ag.fit(lambda *data: model(*data), X, votes, annotators)
    built_in = ag.fit(model, X, votes, annotators)
    np.testing.assert_allclose(wrapped.latent("f", X), built_in.latent("f", X), atol=0.02)

"""A model that takes statistics of its batch is refused on new data; one with lags is not."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ambigp as ag

RNG = np.random.default_rng(0)
X = RNG.normal(5, 2, 30)
Y = X + 0.3 * RNG.normal(size=30)
NEW = np.array([9.0, 12.0, 10.5, 11.0])
REFUSAL = "changes with the other items in the call.*outside the model"


def regression(prepare):
    def model(x, y=None):
        slope = numpyro.sample("slope", dist.Normal(0.0, 5.0))
        numpyro.sample(
            "y", dist.Normal(numpyro.deterministic("mean", slope * prepare(x)), 1), obs=y
        )

    return model


STATISTICS = {
    "standardised": lambda x: (x - x.mean()) / x.std(),
    "less the least": lambda x: x - x.min(),
    "over the largest": lambda x: x / x.max(),
    "ranked": lambda x: np.argsort(np.argsort(x)) / 10,
    "spread over 0 to 1": lambda x: np.linspace(0, 1, len(x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_of_the_batch_are_refused_on_other_data(name):
    fit = ag.fit(regression(STATISTICS[name]), X, y=Y)
    assert fit.predictive(X, num_draws=2)["y"].shape == (2, 30)
    with pytest.raises(ValueError, match=REFUSAL):
        fit.predictive(NEW)
    with pytest.raises(ValueError, match=REFUSAL):
        fit.log_predictive(x=NEW, y=NEW)


@pytest.mark.parametrize(
    "prepare",
    [lambda x: (x - X.mean()) / X.std(), np.cumsum, lambda x: np.r_[0, x[:-1]]],
    ids=["the training data's statistics", "a running sum", "a lag"],
)
def test_what_reads_no_later_row_passes(prepare):
    draws = ag.fit(regression(prepare), X, y=Y).predictive(NEW, num_draws=3)
    assert_allclose(draws["mean"], np.outer(draws["slope"], prepare(NEW)))


def test_a_longer_series_has_the_same_first_time():
    time = np.arange(2000.0, 2035.0)
    fit = ag.fit(regression(lambda t: t - t.min()), time[:30], y=Y)
    assert fit.predictive(time, num_draws=2)["y"].shape == (2, 35)
    with pytest.raises(ValueError, match=REFUSAL):
        fit.predictive(time[30:])


def test_a_gps_inputs_one_item_and_a_table_are_covered():
    def model(table, size, y=None):
        x = table["x"]
        f = ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0).prior("f", x - x.mean())
        with numpyro.plate("item", size):
            numpyro.sample("y", dist.Bernoulli(logits=f), obs=y)

    fit = ag.fit(model, {"x": pd.Series(X)}, 30, y=Y > 5)
    for new in (NEW, NEW[:1]):
        with pytest.raises(ValueError, match=REFUSAL):
            fit.predict_proba({"x": new}, len(new))


@pytest.mark.slow
def test_standardised_observations_and_renumbered_groups_are_covered():
    def model(group, y=None):
        u = numpyro.sample("u", dist.Normal().expand([3]))
        codes = np.unique(group, return_inverse=True)[1]
        numpyro.sample("y", dist.Normal(u[codes], 1.0), obs=None if y is None else y - y.mean())

    group = np.arange(30) % 3
    fit = ag.fit(model, group, y=Y)
    with pytest.raises(ValueError, match=REFUSAL):
        fit.predictive(np.array([1, 2]))
    with pytest.raises(ValueError, match=REFUSAL):
        fit.log_predictive(group[:4], y=NEW)

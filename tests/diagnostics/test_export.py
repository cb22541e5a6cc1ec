import arviz as az
import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from scipy.special import log_ndtr
from support import annotated, coin_flip_data, reference_case, reference_fit, well_determined_fit

import ambigp as ag

pytestmark = pytest.mark.slow

matplotlib.use("agg")


@pytest.mark.parametrize("method", ["ep", "laplace", "svi", "nuts", "guided"])
def test_every_method_opens_in_arviz(method, tmp_path):
    fit = reference_fit("tiny", "gpc-conf", method)
    tree = ag.to_arviz(fit, coords={"item": list("abcdefgh")})
    groups = {"posterior", "log_likelihood", "posterior_predictive", "observed_data"}
    assert set(tree.children) == groups | ({"sample_stats"} if fit.log_evidence is None else set())
    f = tree.posterior["f"]
    assert f.dims == tree.log_likelihood["y"].dims == ("chain", "draw", "item")
    assert tree.observed_data["y"].sel(item="b") == 1
    mean, variance = fit.latent("f", fit.kwargs["X"])
    np.testing.assert_allclose(
        az.summary(tree, var_names=["f"])["mean"].astype(float), mean, atol=0.12
    )
    np.testing.assert_allclose(f.var(["chain", "draw"]), variance, rtol=0.12)
    tree.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as again:
        xr.testing.assert_equal(again, tree)


def test_arviz_compares_and_plots():
    ep, nuts = (well_determined_fit(method) for method in ("ep", "nuts"))
    trees = {"ep": ag.to_arviz(ep), "nuts": ag.to_arviz(nuts)}
    cavities = ag.diagnostics.loo(ep)
    assert az.loo(trees["nuts"]).elpd == pytest.approx(cavities.elpd, abs=0.3)
    assert set(az.compare(trees).index) == {"ep", "nuts"}
    assert len(az.compare({"ep": cavities, "nuts": az.loo(trees["nuts"], pointwise=True)})) == 2
    for name, tree in trees.items():
        for plot in (az.plot_trace, az.plot_rank) if name == "nuts" else (az.plot_trace,):
            assert plot(tree, var_names=["f"], coords={"item": [0, 1]}).viz["figure"].item().axes
        assert az.plot_ppc_pava(tree).viz["figure"].item().axes
    matplotlib.pyplot.close("all")


def test_log_likelihood_belongs_to_the_same_draws():
    tree = ag.to_arviz(reference_fit("tiny", "gpc"))
    signs = 2 * reference_case("tiny", "gpc")[2]["y"] - 1
    np.testing.assert_allclose(
        tree.log_likelihood["y"], log_ndtr(signs * tree.posterior["f"]), 1e-6
    )


def test_a_users_plates_and_sites_are_named():
    def model(X, y=None):
        f = ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0, 4).prior("f", X)
        noise = numpyro.sample("noise", dist.LogNormal())
        with numpyro.plate("item", len(X)):
            numpyro.deterministic("twice", 2 * f)
            numpyro.sample("y", dist.Normal(f, noise), obs=y)

    X = np.linspace(0, 5, 20)
    tree = ag.to_arviz(ag.fit(model, X, y=np.sin(X) + np.cos(40 * X)), num_draws=50)
    assert tree.posterior["twice"].dims == ("chain", "draw", "item")
    assert (tree.posterior["noise"] > 0).all()
    np.testing.assert_allclose(tree.posterior["twice"], 2 * tree.posterior["f"])


def test_an_estimator_brings_its_labels():
    X, _, votes = annotated(50, 3, [0.9, 0.8], seed=0)
    labels = np.array(["ant", "bee", "cat"])[votes]
    classifier = ag.CrowdClassifier("annotators", inducing=8).fit(X, labels)
    tree = ag.to_arviz(classifier, num_draws=20)
    assert tree.posterior["f"].dims == ("chain", "draw", "item", "class")
    assert tree.posterior["confusion"].sel({"class": "bee", "answer": "bee"}).mean() > 0.6


def test_ten_thousand_items_stay_small():
    X, y, _, _ = coin_flip_data(10_000, seed=0)
    tree = ag.to_arviz(ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(1.0, 1.0), 0.0, 16)), X, y=y))
    assert tree.posterior["f"].shape == (1, 1000, 10_000)
    assert tree.nbytes < 300e6


DAYS = pd.date_range("2020-01-01", periods=8)


@pytest.mark.parametrize(
    ("index", "last", "method"),
    [
        (pd.MultiIndex.from_product([["a", "b"], range(4)]), "b, 3", "ep"),
        (pd.Index([*range(7), "h"]), "h", "ep"),
        (pd.Index(range(10, 18)), 17, "svi"),
        (DAYS, DAYS[-1], "ep"),
        (DAYS.tz_localize("UTC"), "2020-01-08 00:00:00+00:00", "ep"),
    ],
)
def test_any_ids_reach_netcdf_and_loo(index, last, method, tmp_path):
    X = pd.DataFrame({"x": np.arange(8.0)}, index)
    votes = ag.Votes.from_counts([[1, 1]] + [[2, 0]] * 3 + [[0, 2]] * 4, index)
    with pytest.warns(UserWarning, match="tied"):
        classifier = ag.CrowdClassifier("gpc", method=method, random_state=0).fit(X, votes)
    ag.to_arviz(classifier, num_draws=4).to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as again:
        stored = again.posterior["item"].to_index()
    assert (len(stored), stored[-1]) == (7, last)
    found = ag.diagnostics.loo(classifier)
    assert list(found.elpd_i["item"].to_index()) == list(stored)
    if method == "ep":
        assert found.pareto_k is None
        assert "cavities" in str(found)
        assert "good" not in str(found)
    assert list(found.elpd_i["item"].to_index()) == list(stored)

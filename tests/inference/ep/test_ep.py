import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import ndtr
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from support import REFERENCE, coin_flip_data, reference_case, reference_fit

import ambigp as ag
from ambigp.inference.ep.fixed_point import iterate
from ambigp.inference.ep.solver import SiteState
from ambigp.inference.ep.sweep import Sweep, flat_sites
from ambigp.inference.runtime import blocks
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.tracing import trace_model


@pytest.mark.parametrize("model", ["gpc", "gpc-conf", "gpc-plus"])
@pytest.mark.parametrize("problem", ["tiny", "dense", "fitc"])
@pytest.mark.optimised
def test_matches_the_reference(problem, model):
    fit, case = reference_fit(problem, model), REFERENCE[problem]
    expected = case["ep"][model]
    assert fit.converged
    assert fit.log_evidence == pytest.approx(expected["log_evidence"], abs=1e-4)
    for name, inputs in (("f", case["X"]), ("g", case["confidence"]))[: 1 + (model != "gpc")]:
        mean, variance = fit.latent(name, inputs)
        np.testing.assert_allclose(mean, expected[f"{name}_mean"], atol=1e-4)
        np.testing.assert_allclose(variance, expected[f"{name}_variance"], atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "evidence", "tolerance"),
    [(ag.kernels.RBF(4.0, 6.0), -72.482414, 1e-4), (ag.kernels.RBF(), -56.913, 0.01)],
)
@pytest.mark.optimised
def test_matches_gpy_on_breast_cancer(kernel, evidence, tolerance):
    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    fit = ag.fit(ag.GPC(ag.GP(kernel, mean=0.0, inducing=None)), X, y=y)
    assert fit.log_evidence == pytest.approx(evidence, abs=tolerance)


def test_predictions_mix_in_the_chance_of_a_coin_flip():
    fit, case = reference_fit("fitc", "gpc-conf"), REFERENCE["fitc"]
    known = {key: np.array(value) for key, value in case["ep"]["gpc-conf"].items()}
    flip = ndtr(known["g_mean"] / np.sqrt(1 + known["g_variance"])).mean()
    clean = ndtr(known["f_mean"] / np.sqrt(1 + known["f_variance"]))
    found = fit.predict_proba(case["X"])[:, 1]
    np.testing.assert_allclose(found, (1 - flip) * clean + flip / 2, atol=1e-5)
    np.testing.assert_allclose(fit.predict_proba(case["X"], target="clean")[:, 1], clean, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ag.GPCConf, ag.GPCPlus])
def test_evidence_gradient_matches_finite_differences(kind):
    _, X, data = reference_case("fitc", "gpc")
    inducing = ag.Learn(np.array(REFERENCE["fitc"]["f"]["inducing"]))
    model, data = kind(ag.GP(inducing=inducing)).prepare(X, **data)
    assert_gradient_is_right(model, data, {"f_inducing", "g_mean", "f_lengthscale", "g_variance"})


@pytest.mark.slow
def test_evidence_gradient_with_groups_and_two_predictors_that_share_latents():
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(40, 1)), rng.integers(130, size=40)

    def model(y):
        f = ag.GP(inducing=5).prior("f", X)
        a = numpyro.sample(
            "a", dist.Normal(0, numpyro.sample("sd", dist.HalfNormal())).expand([130])
        )
        numpyro.sample("y", dist.Normal(f + a[group], jnp.exp(0.1 * f)), obs=y)

    assert_gradient_is_right(model, {"y": rng.normal(size=40)}, {"sd", "f_lengthscale", "f_mean"})


@numerics()
def assert_gradient_is_right(model, data, names):
    problem = trace_model(Call(model, (), data, {}))
    solver, free = ag.EP(tol=1e-11)._solver(problem, 1.0), problem.hyperparameter_start
    state = SiteState(flat_sites(problem), warm=False)
    state = state._replace(sites=solver.sites(free, state, solver.tol))
    gradient = solver.evaluate(free, state).gradient

    def objective(free):
        return solver.result(free, state).log_evidence + float(problem.log_search_prior(free))

    assert names <= set(gradient)
    for name, value in free.items():
        step = 1e-5 * np.random.default_rng(0).normal(size=value.shape)
        up, down = (objective(free | {name: np.asarray(value + s)}) for s in (step, -step))
        expected = pytest.approx((up - down) / 2, rel=1e-4, abs=1e-11)
        assert np.vdot(gradient[name], step) == expected, name


def test_optimised_inducing_inputs_raise_the_evidence():
    _, X, data = reference_case("fitc", "gpc")
    start = np.array(REFERENCE["fitc"]["f"]["inducing"])
    fit = ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(4.0, 1.2), 0.0, ag.Learn(start))), X, **data)
    assert fit.log_evidence > REFERENCE["fitc"]["ep"]["gpc"]["log_evidence"] + 1


def test_a_prior_puts_a_hyperparameter_at_its_posterior_mode():
    _, X, data = reference_case("dense", "gpc")

    def fit(lengthscale):
        model = ag.GPC(ag.GP(ag.kernels.RBF(4.0, lengthscale), 0.0))
        return ag.fit(model, X, method=ag.EP(hyperparameters="mode"), **data)

    def objective(lengthscale):
        return fit(np.array(lengthscale)).log_evidence + stats.gamma.logpdf(lengthscale, 8, 0, 0.25)

    found = fit(dist.Gamma(8.0, 4.0))
    mode = float(found.hyperparameters["f_lengthscale"])
    assert objective(mode) > max(objective(0.95 * mode), objective(1.05 * mode))
    assert found.log_evidence == pytest.approx(fit(np.array(mode)).log_evidence, abs=1e-5)


@pytest.mark.slow
def test_cavity_loo_agrees_with_refitting():
    fit = reference_fit("fitc", "gpc-conf")
    model, X, data = reference_case("fitc", "gpc-conf")
    model = model.replace(g=model.g.replace(inducing="auto"))
    refitted, from_features = [], []
    for item in range(len(X)):
        rest = np.arange(len(X)) != item
        without = ag.fit(model, X[rest], **{key: value[rest] for key, value in data.items()})
        own = {key: value[~rest] for key, value in data.items()}
        refitted.append(without.log_predictive(X[~rest], **own)[0])
        from_features.append(without.predict_proba(X[~rest])[0])
    np.testing.assert_allclose(fit.loo_log_predictive(), refitted, atol=0.06)
    np.testing.assert_allclose(fit.loo_proba(), from_features, atol=0.03)


@pytest.mark.slow
def test_gpc_conf_learns_that_low_agreement_is_a_coin_flip():
    X, y, agreement, clean = coin_flip_data(2400, seed=0)
    train, test = slice(400), slice(400, None)
    data = {"y": y[train], "confidence": agreement[train]}
    plain, conf = (ag.fit(m(ag.GP(inducing=12)), X[train], **data) for m in (ag.GPC, ag.GPCConf))
    mean, variance = conf.latent("g", [0.6, 1.0])
    low, high = ndtr(mean / np.sqrt(1 + variance))
    assert low > 0.8
    assert high < 0.1
    for target, labels in (("label", y), ("clean", clean)):
        losses = [
            log_loss(labels[test], f.predict_proba(X[test], target=target)) for f in (plain, conf)
        ]
        assert losses[1] < losses[0] - 0.005


def test_confidence_may_have_several_columns():
    X, y, agreement, _ = coin_flip_data(400, seed=1)
    side = np.column_stack([np.random.default_rng(0).integers(2, size=400), agreement == 1])
    fit = ag.fit(ag.GPCConf(ag.GP(inducing=12)), X, y=y, confidence=side)
    mean, _ = fit.latent("g", [[0, 0], [1, 0], [0, 1], [1, 1]])
    assert mean[:2].min() > 0 > mean[2:].max()


def test_negative_site_precisions_are_kept():
    """A site of negative precision makes the posterior wider than that item's cavity."""
    fit = reference_fit("dense", "gpc-conf")
    _, variance = fit.latent("f", REFERENCE["dense"]["X"])
    assert (variance > fit.result.cavities["f"].variance + 1e-3).any()


def test_an_unconverged_run_says_so():
    model, X, data = reference_case("fitc", "gpc-conf")
    with pytest.warns(ag.ConvergenceWarning, match="after 2 sweeps"):
        fit = ag.fit(model, X, method=ag.EP(max_sweeps=2), **data)
    assert not fit.converged


def test_the_iteration_gets_past_a_fixed_point_that_has_only_just_vanished():
    def sweep(x):
        step = (1e-3 + (x - 1) ** 2) * (3 - x) / (4 + 4 * x**2)
        return Sweep({}, step, step, x.sum())

    with numerics():
        for start in np.linspace(0, 0.5, 40):  # the path is chaotic, so one start proves little
            found = iterate(sweep, np.full(1, start), 0.9, 1e-8, 5000)
            assert float(found.sites[0]) == pytest.approx(3)


def test_blocks_of_rows_change_nothing():
    X, y, _, _ = coin_flip_data(2 * blocks.BLOCK + 512, seed=0)
    gp = ag.GP(ag.kernels.RBF(2.0, 1.0), 0.0, X[:8])
    fit = ag.fit(ag.GPC(gp), X, y=y)
    backwards = ag.fit(ag.GPC(gp), X[::-1], y=y[::-1])
    assert backwards.log_evidence == pytest.approx(fit.log_evidence, abs=1e-6)


def test_labels_may_be_signs_and_precision_is_not_left_changed():
    model, X, data = reference_case("tiny", "gpc")
    fit = ag.fit(model, X, y=2 * data["y"] - 1)
    assert fit.log_evidence == pytest.approx(reference_fit("tiny", "gpc").log_evidence)
    assert fit.predict_proba(X).dtype == np.float64
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones(8)}, "only one class"),
        ({"y": [0, 1, 1]}, "X has 8, y has 3"),
        ({"y": np.linspace(0, 1, 8)}, "whole numbers"),
        ({"confidence": None}, "needs the argument confidence"),
        ({"confidence": np.full(8, np.nan)}, "confidence has NaN"),
        ({"X": np.full((8, 2), np.inf)}, "X has NaN or infinite"),
    ],
)
def test_bad_data_are_named(change, message):
    model, X, data = reference_case("tiny", "gpc-conf")
    with pytest.raises(ValueError, match=message):
        ag.fit(model, **({"X": X} | data | change))

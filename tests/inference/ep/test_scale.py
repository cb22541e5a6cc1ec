"""Sharding, subsets and the reuse of compiled code."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from support import coin_flip_data

import ambigp as ag
from ambigp.inference.placing import trace_for_method
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace import tracing
from ambigp.inference.trace.call import Call

SCRIPT = """
import json, jax
import ambigp as ag
from support import coin_flip_data
assert jax.device_count() == 2
X, y, c, _ = coin_flip_data(301, seed=0)
fit = ag.fit(ag.GPCConf(ag.GP(inducing=8)), X, y=y, confidence=c, method=ag.EP(shard=True))
print(json.dumps([fit.log_evidence, *fit.predict_proba(X[:5])[:, 1]]))
"""


@pytest.mark.slow
def test_two_devices_give_the_result_of_one():
    X, y, c, _ = coin_flip_data(301, seed=0)
    fit = ag.fit(ag.GPCConf(ag.GP(inducing=8)), X, y=y, confidence=c)
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, timeout=300)
    expected = [fit.log_evidence, *fit.predict_proba(X[:5])[:, 1]]
    np.testing.assert_allclose(json.loads(output), expected, atol=1e-6)


@pytest.mark.slow
def test_a_pilot_on_some_rows_leads_to_the_same_hyperparameters(monkeypatch):
    X, _, _, y = coin_flip_data(3000, seed=0)
    model = ag.GPC(ag.GP(inducing=16))
    direct = ag.fit(model, X, y=y)
    monkeypatch.setattr(tracing, "PILOT_ITEMS", 256)
    staged = ag.fit(model, X, y=y)
    assert staged.problem.pilot.problem.items == 256
    assert staged.log_evidence == pytest.approx(direct.log_evidence, abs=1e-3 * len(X))


def test_after_a_pilot_the_first_sweep_is_already_near_the_posterior(monkeypatch):
    X, _, _, y = coin_flip_data(3000, seed=0)
    model = ag.GPC(ag.GP(ag.kernels.RBF(9.0, 1.5), 0.0, 16))
    mean = ag.fit(model, X, y=y).latent("f", X).mean
    monkeypatch.setattr(tracing, "PILOT_ITEMS", 256)
    with pytest.warns(ag.ConvergenceWarning):
        early = ag.fit(model, X, y=y, method=ag.EP(max_sweeps=1))
    assert np.corrcoef(early.latent("f", X).mean, mean)[0, 1] > 0.9


def test_a_sparse_prior_fits_where_no_square_array_would():
    X, y, _, _ = coin_flip_data(200_000, seed=0)  # one array of N × N would take 300 GiB
    assert ag.fit(ag.GPC(ag.GP(ag.kernels.RBF(2.0, 1.0), 0.0, X[:4])), X, y=y).converged


@pytest.mark.slow
def test_folds_and_refits_share_compiled_code():
    X, y, c, _ = coin_flip_data(203, seed=0)
    compilations = []

    def listen(event, *_, fun_name="", **__):
        """A NumPyro plate numbers its items with a one-line program of its own."""
        compilations[-1] += event.endswith("backend_compile_duration") and "iota" not in fun_name

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for train, test in KFold(5).split(X):
            compilations.append(0)
            ag.CrowdClassifier("gpc-conf").fit(X[train], y[train], c[train]).predict_proba(X[test])
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations[0] > 0
    assert compilations[1:] == [0, 0, 0, 0]


def test_a_dense_prior_on_many_items_is_refused_at_once():
    X, y, _, _ = coin_flip_data(200_000, seed=0)
    with pytest.raises(MemoryError, match=r"dense prior on 200,000 items.*inducing=\d+"):
        ag.fit(ag.GPC(ag.GP(inducing=None)), X, y=y)
    with pytest.raises(MemoryError, match="150,000 inducing inputs"):
        ag.fit(ag.GPC(ag.GP(inducing=150_000)), X, y=y)
    with pytest.raises(MemoryError, match="dense prior on 200,000 items"):
        ag.CrowdClassifier(inducing=None).fit(X, y, confidence=X[:, 0])


@pytest.mark.slow
def test_on_many_items_automatic_inducing_inputs_move_and_predict_better(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 12))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X)) > 0
    monkeypatch.setattr(tracing, "PILOT_ITEMS", 2000)
    auto, centres = (ag.fit(ag.GPC(ag.GP(inducing=k)), X[:6000], y=y[:6000]) for k in ("auto", 128))
    moved, fixed = (log_loss(y[6000:], fit.predict_proba(X[6000:])) for fit in (auto, centres))
    assert moved < fixed - 0.02
    assert auto.result.fixed.keys() == centres.result.fixed.keys()


def test_an_automatic_prior_stays_exact_only_where_that_is_quick():
    X, y, _, _ = coin_flip_data(600, seed=0)

    def exact(method):
        with numerics():
            model, data = ag.GPC().prepare(X, y=y)
            return trace_for_method(Call(model, (), data, {}), method, {}).placements["f"].exact

    assert exact(None)
    assert not exact(ag.Laplace())
    assert not exact(ag.EP(shard=True))

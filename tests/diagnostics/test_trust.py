import numpy as np
import pytest
from support import reference_case, well_determined_fit

import ambigp as ag
from ambigp.diagnostics.trust import pareto_k


@pytest.mark.parametrize("k", [0.3, 0.8])
def test_pareto_k_recovers_a_known_tail(k):
    log_ratios = -k * np.log(np.random.default_rng(0).random(200_000))
    assert pareto_k(log_ratios) == pytest.approx(k, abs=0.1)


@pytest.mark.parametrize("method", ["ep", "nuts"])
def test_a_good_fit_is_trusted(method):
    verdict = ag.diagnose(well_determined_fit(method))
    assert verdict.trusted
    assert str(verdict).startswith("This fit can be trusted")


def test_laplace_on_separable_classes_is_flagged():
    """With a large variance the posterior is a cut-off prior, far from its mode's Gaussian."""
    X = np.linspace(-2, 2, 30)
    model = ag.GPC(ag.GP(ag.kernels.RBF(1e4, 0.5), 0.0, None))
    fit = ag.fit(model, X, y=X > 0, method=ag.Laplace())
    verdict = ag.diagnose(fit)
    assert fit.converged
    assert not verdict.trusted
    assert verdict.statistics["pareto_k"] > 0.7


def test_chains_that_have_not_mixed_are_flagged():
    model, X, data = reference_case("dense", "gpc")
    with pytest.warns(ag.ConvergenceWarning):
        fit = ag.fit(model, X, method=ag.MCMC(guide=None, num_warmup=0, num_samples=30), **data)
    verdict = ag.diagnose(fit)
    assert not verdict.trusted
    assert "chains disagree" in str(verdict)

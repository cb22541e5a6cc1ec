"""A changed model of the user's is refused at loading, and no change of ambigp's sets that off."""

from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import DATA
from toy_images import blobs

import ambigp as ag
from ambigp.inference.trace import starts
from ambigp.models.gp.prior import Prior

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(24, 2)) * [1e4, 1], np.arange(24) % 4
Y = RNG.normal(size=24)


def model(X, group, y=None, *, change=None):
    kernel = ag.kernels.Matern52 if change == "kernel" else ag.kernels.RBF
    gp = ag.GP(kernel(1.0, 1e4), mean=float(change == "mean"), inducing=6)
    f = gp.prior("f", X * [1, -1] if change == "input" else X)
    effect = numpyro.sample("effect", dist.Normal(0, 1.1 if change == "prior" else 1).expand([4]))
    f += effect[group[::-1] if change == "index" else group] * (2 if change == "factor" else 1)
    if change == "latent":
        f += numpyro.sample("offset", dist.Normal())
    if change == "parameter":
        f += numpyro.param("offset", 0.0)
    if change == "outputs":
        numpyro.deterministic("twice", 2 * f)
        numpyro.sample("unobserved", dist.Normal(f))
    with numpyro.handlers.scale(scale=2.0 if change == "weight" else 1.0):
        numpyro.sample("y", dist.Normal(f, 0.51 if change == "noise" else 0.5), obs=y)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "fit.ambigp"
    ag.save(ag.fit(model, X, GROUP, y=Y), path)
    return path


@pytest.mark.parametrize(
    ("change", "subject"),
    [
        ("kernel", "the kernel of 'f'"),
        ("mean", "the mean of 'f'"),
        ("input", "the input of 'f'"),
        ("prior", "the density of 'effect'"),
        ("parameter", "the parameter 'offset'"),
        *(
            (each, "the density of 'y'")
            for each in ("index", "factor", "latent", "weight", "noise")
        ),
    ],
)
def test_a_changed_density_is_an_error_that_names_the_change(saved, change, subject):
    with pytest.raises(ValueError, match=f"another model: {subject} has changed"):
        ag.load(saved, model=partial(model, change=change))


def test_further_outputs_leave_the_density_as_it_was(saved):
    assert ag.load(saved, model=partial(model, change="outputs")).converged


def test_the_check_uses_no_factorisation_start_placement_or_tracer(saved, monkeypatch):
    def fail(*_, **__):
        raise AssertionError

    monkeypatch.setattr(Prior, "cholesky", fail)
    monkeypatch.setattr(starts, "starting_value", fail)
    monkeypatch.setattr("ambigp.models.gp.prior.place", fail)
    monkeypatch.setattr(ag.Fit, "problem", property(fail))
    assert ag.load(saved, model=model).converged


def cauchy(power):
    class Cauchy(ag.kernels.Stationary):
        def correlation(self, r2):
            return (1 + r2) ** -power

    return Cauchy


@pytest.mark.slow
def test_a_changed_kernel_in_a_segmenter_is_an_error(tmp_path):
    settings = {"features": "given", "edges": False, "num_learners": 1, "inducing": 8}
    segmenter = ag.Segmenter(kernel=cauchy(1)(4.0, 1.0), random_state=0, **settings)
    ag.save(segmenter.fit(*blobs(2, (12, 12))), tmp_path / "m")
    assert ag.load(tmp_path / "m", kernels=[cauchy(1)]).converged_
    with pytest.raises(ValueError, match="the kernel of 'f' has changed"):
        ag.load(tmp_path / "m", kernels=[cauchy(2)])


@pytest.mark.parametrize("is_alone", [False, True])
def test_a_changed_kernel_in_a_built_in_model_is_an_error(tmp_path, is_alone):
    private = ag.save(ag.fit(ag.GPC(ag.GP(cauchy(1)(2.0), 0.0)), X, y=Y > 0), tmp_path / "m")
    if is_alone:
        private.unlink()
    assert ag.load(tmp_path / "m", kernels=[cauchy(1)]).converged
    with pytest.raises(ValueError, match="the kernel of 'f' has changed"):
        ag.load(tmp_path / "m", kernels=[cauchy(2)])


@pytest.mark.parametrize(("kernel", "slope"), [(ag.kernels.RBF(), 1), (ag.kernels.Matern52(), 2)])
def test_a_file_of_format_1_refuses_a_changed_model_too(kernel, slope):
    def changed(X, y=None):
        f = ag.GP(kernel, inducing=4).prior("f", X)
        numpyro.sample("y", dist.Bernoulli(logits=slope * f), obs=y)

    with pytest.raises(ValueError, match="another model: its density has changed"):
        ag.load(DATA / "format-1" / "own-model.ambigp", model=changed)

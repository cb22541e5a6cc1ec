"""Models that go beyond one GP and one observation for each item: right, or refused."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from scipy import optimize, stats
from support import rbf

import ambigp as ag
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.tracing import trace_model

RNG = np.random.default_rng(0)
N = 24
X = np.sort(RNG.uniform(-3, 3, (N, 1)), axis=0)
Y = np.sin(X[:, 0]) + 0.3 * RNG.normal(size=N)
LABELS = (Y > 0).astype(int)
NEW = np.linspace(-4, 4, 5)[:, None]
GP = ag.GP(ag.kernels.RBF(1.5, 1.2), 0.0, None)
K = rbf(X, X, 1.5, 1.2)
BOTH = pytest.mark.parametrize("method", [ag.EP(), ag.Laplace()], ids=repr)


def regression(noise, rest=0.0, y=Y, rows=slice(None)):
    """The evidence, and the moments of f at NEW, if y - f has the covariance `rest` too."""
    covariance = (K + rest + np.eye(N) * np.square(noise))[rows][:, rows]
    cross = rbf(NEW, X, 1.5, 1.2)[:, rows]
    gain = np.linalg.solve(covariance, cross.T).T
    evidence = stats.multivariate_normal.logpdf(y[rows], cov=covariance)
    return evidence, [gain @ y[rows], 1.5 - np.sum(gain * cross, axis=1)]


def assert_matches(fit, expected):
    assert fit.log_evidence == pytest.approx(expected[0], abs=1e-4)
    assert_allclose(fit.latent("f", NEW), expected[1], atol=1e-4)


@pytest.mark.slow
def test_two_gps_that_add_up_share_their_posterior():
    def model(X, y=None):
        g = ag.GP(ag.kernels.RBF(0.5, 3.0), 0.0).prior("g", X)
        numpyro.sample("y", dist.Normal(GP.prior("f", X) + g, 0.2), obs=y)

    fit = ag.fit(model, X, y=Y)
    assert fit.method.name == "EP"
    assert_matches(fit, regression(0.2, rbf(X, X, 0.5, 3.0)))
    assert ag.diagnose(fit, num_draws=200).trusted


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("inducing", [None, X[::3]], ids=["dense", "sparse"])
def test_a_latent_copy_of_f_that_is_observed_through_noise(method, inducing, monkeypatch):
    monkeypatch.setattr("ambigp.inference.trace.layout.FEWEST_GROUPED", N)
    other = Y + 0.2 * np.cos(7 * X[:, 0])

    def model(X, y=None, w=None):
        f = GP.replace(inducing=inducing).prior("f", X)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)
        numpyro.sample("w", dist.Normal(numpyro.sample("z", dist.Normal(f, 0.35)), 0.1), obs=w)

    def direct(X, y, w):
        f = GP.replace(inducing=inducing).prior("f", X)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)
        numpyro.sample("w", dist.Normal(f, np.hypot(0.35, 0.1)), obs=w)

    fit, plain = (ag.fit(each, X, y=Y, w=other, method=method) for each in (model, direct))
    assert fit.result.posterior.groups
    assert_matches(fit, (plain.log_evidence, plain.latent("f", NEW)))
    assert_allclose(fit.loo_log_predictive(), plain.loo_log_predictive(), atol=1e-4)
    again = (each.log_predictive(X + 0.1, y=Y, w=other) for each in (fit, plain))
    assert_allclose(*again, atol=1e-4)  # as many items as before, and yet z is theirs
    if inducing is None:
        variance = 1 / (0.3**-2 + 1 / (0.35**2 + 0.1**2))
        pooled = variance * (Y / 0.3**2 + other / (0.35**2 + 0.1**2))
        assert_allclose(fit.latent("f", NEW), regression(variance**0.5, y=pooled)[1], atol=1e-4)


SEEN = np.arange(N) % 4 > 0


def with_gaps(X, y=None, seen=None):
    f = GP.prior("f", X)
    with numpyro.plate("item", len(X)):
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y, obs_mask=seen)


@pytest.mark.slow
@BOTH
def test_obs_mask_leaves_the_gaps_out_and_imputes_them(method):
    fit = ag.fit(with_gaps, X, y=np.where(SEEN, Y, np.nan), seen=SEEN, method=method)
    assert_matches(fit, regression(0.3, rows=SEEN))
    tree, (mean, variance) = ag.to_arviz(fit), fit.latent("f", X[~SEEN])
    imputed = tree.posterior["y"].to_numpy()[0][:, ~SEEN]
    assert_allclose(imputed.mean(axis=0), mean, atol=0.04)
    assert_allclose(imputed.var(axis=0), variance + 0.09, rtol=0.12)
    cavities = ag.diagnostics.loo(fit)
    assert cavities.n_data_points == az.loo(tree, reff=1.0).n_data_points == SEEN.sum()
    assert az.loo(tree, reff=1.0).elpd == pytest.approx(cavities.elpd, abs=0.6)
    mean, variance = fit.latent("f", NEW)
    expected = stats.norm.logpdf(0.0, mean, np.sqrt(variance + 0.09))
    assert_allclose(fit.log_predictive(NEW, y=np.zeros(5)), expected, atol=1e-4)


def test_a_threshold_that_probes_would_miss_couples_the_items():
    def signal(f):
        return f + jnp.maximum(jnp.concatenate([jnp.zeros(1), f[:-1]]) - 18, 0)

    def model(X, y=None):
        numpyro.sample("y", dist.Normal(signal(GP.replace(mean=22.0).prior("f", X)), 0.3), obs=y)

    linear = np.eye(N) + np.eye(N, k=-1)  # f stays above the threshold
    centre = np.asarray(signal(np.full(N, 22.0)))
    with pytest.raises(ag.UnsupportedModelError, match="'y' couples items"):
        ag.fit(model, X, y=centre + Y, method=ag.EP())
    fit = ag.fit(model, X, y=centre + Y)
    covariance = linear @ K @ linear.T + 0.09 * np.eye(N)
    assert fit.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(Y, cov=covariance), 1e-5
    )
    with pytest.raises(ag.UnsupportedModelError, match="no cavities, since"):
        fit.loo_log_predictive()


@pytest.mark.slow
@pytest.mark.parametrize(
    "matrix",
    [np.eye(N) - 1 / N, np.tril(np.ones((N, N))) / 4, np.eye(N) + 0.5 * np.roll(np.eye(N), 1, 0)],
    ids=["centred", "cumulative", "lagged"],
)
def test_ep_follows_any_linear_map_of_f(matrix, request):
    operations = {
        "centred": lambda f: f - f.mean(),
        "cumulative": lambda f: jnp.cumsum(f) / 4,
        "lagged": lambda f: f.at[jnp.arange(N)].add(0.5 * jnp.roll(f, 1)),
    }

    def model(X, y=None):
        signal = operations[request.node.callspec.id](GP.prior("f", X))
        numpyro.sample("y", dist.Normal(signal, 0.3), obs=y)

    expected = stats.multivariate_normal.logpdf(Y, cov=matrix @ K @ matrix.T + 0.09 * np.eye(N))
    assert ag.fit(model, X, y=Y, method=ag.EP()).log_evidence == pytest.approx(expected, abs=1e-4)


WIDE = np.column_stack([X, RNG.normal(size=N)])


def projected(inducing):
    def model(X, y=None):
        w = numpyro.param("w", np.array([0.1, 0.5]))
        f = GP.replace(inducing=inducing).prior("f", X @ w)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    return model


@pytest.mark.slow
def test_inducing_inputs_move_with_learned_inputs():
    fit, dense = (ag.fit(projected(each), WIDE, y=Y) for each in ("auto", None))
    inputs = (WIDE @ fit.hyperparameters["w"])[:, None]
    covariance = rbf(inputs, inputs, 1.5, 1.2) + 0.09 * np.eye(N)
    assert fit.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(Y, cov=covariance), 1e-5
    )
    assert fit.log_evidence == pytest.approx(dense.log_evidence, abs=1e-4)
    assert_allclose(*(f.log_predictive(WIDE[:5] + 0.2, y=Y[:5]) for f in (fit, dense)), atol=1e-3)
    few = ag.fit(projected(8), WIDE, y=Y)
    assert "8 inducing inputs" in repr(few)
    assert few.log_evidence == pytest.approx(dense.log_evidence, abs=0.1)


def test_a_given_start_is_kept_when_the_inducing_inputs_move():
    call = Call(projected(8), (WIDE,), {"y": Y}, {})
    with numerics():
        problem = trace_model(call, start={"w": np.array([2.0, -1.0])})
    placement = problem.placements["f"]
    assert_allclose(problem.start["w"], [2.0, -1.0])
    assert_allclose(placement.points[:, 0], WIDE[placement.rows] @ [2.0, -1.0])


@pytest.mark.slow
def test_a_gp_of_a_gp_has_the_density_of_the_dense_prior():
    def deep(inducing):
        def model(X, y=None):
            warped = X[:, 0] + ag.GP(ag.kernels.RBF(0.1, 2.0), 0.0, 4).prior("warp", X)
            f = GP.replace(inducing=inducing).prior("f", warped)
            numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

        method = ag.MCMC("nuts", num_warmup=0, num_samples=4, num_chains=1)
        with pytest.warns(ag.ConvergenceWarning):
            return ag.fit(model, X[::3], y=Y[::3], method=method).result.posterior.values

    automatic, dense = deep("auto"), deep(None)
    assert_allclose(automatic["f_weights"], dense["f_weights"], atol=1e-6)


def weighted(likelihood, gp):
    def model(X, y=None, weights=1.0):
        f = gp.prior("f", X)
        with handlers.scale(scale=weights):
            numpyro.sample("y", likelihood(f), obs=y)

    return model


@pytest.mark.slow
@BOTH
def test_a_weight_of_three_is_three_copies_of_each_row(method):
    model = weighted(lambda f: dist.Bernoulli(logits=f), GP.replace(inducing=X[::5]))
    fit = ag.fit(model, X, y=LABELS, weights=3.0, method=method)
    copies = ag.fit(model, np.tile(X, (3, 1)), y=np.tile(LABELS, 3), method=method)
    assert_matches(fit, (copies.log_evidence, copies.latent("f", NEW)))
    assert_allclose(fit.predict_proba(NEW, weights=3.0), copies.predict_proba(NEW), atol=1e-5)
    assert_allclose(fit.loo_log_predictive(), copies.loo_log_predictive()[:N], atol=1e-5)


def test_any_weights_on_gaussian_noise_divide_its_variance():
    weights = np.linspace(0.1, 2.5, N)
    fit = ag.fit(weighted(lambda f: dist.Normal(f, 0.3), GP), X, y=Y, weights=weights)
    assert_allclose(fit.latent("f", NEW), regression(0.3 / np.sqrt(weights))[1], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        dist.HalfCauchy(1.0),
        dist.ImproperUniform(dist.constraints.positive, (), ()),
        dist.InverseGamma(1.0, 1.0),
        dist.TransformedDistribution(dist.Normal(), dist.transforms.SoftplusTransform()),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_priors_with_no_mean_give_the_mode(prior):
    def model(X, y=None):
        noise = ag.hyperparameter("noise", prior, positive=True)
        numpyro.sample("y", dist.Normal(GP.prior("f", X), noise), obs=y)

    best = optimize.minimize_scalar(
        lambda s: -regression(s)[0] - float(prior.log_prob(s)), bounds=(0.05, 2)
    )
    fit = ag.fit(model, X, y=Y, method=ag.EP(hyperparameters="mode"))
    assert fit.hyperparameters["noise"] == pytest.approx(best.x, rel=5e-3)


def test_a_gaussian_site_that_the_likelihood_is_not_linear_in_is_a_hyperparameter():
    def model(X, y=None):
        log_noise = numpyro.sample("log_noise", dist.Normal(-1.0, 1.0))
        numpyro.sample("y", dist.Normal(GP.prior("f", X), jnp.exp(log_noise)), obs=y)

    best = optimize.minimize_scalar(lambda s: (s + 1) ** 2 / 2 - regression(np.exp(s))[0])
    fit = ag.fit(model, X, y=Y, method=ag.EP(hyperparameters="mode"))
    assert fit.hyperparameters["log_noise"] == pytest.approx(best.x, abs=5e-3)


@pytest.mark.slow
def test_a_scope_and_a_dict_of_parameters(tmp_path):
    def inner(X, y=None):
        own = numpyro.param("own", {"log_noise": 0.0, "shift": {"by": np.zeros(1)}})
        mean = GP.prior("f", X) + own["shift"]["by"]
        with numpyro.plate("item", len(X)):
            numpyro.sample("y", dist.Normal(mean, jnp.exp(own["log_noise"])), obs=y)

    fit = ag.fit(handlers.scope(inner, "a"), X, y=Y + 2)
    best = optimize.minimize(lambda p: -regression(np.exp(p[0]), y=Y + 2 - p[1])[0], [0.0, 0.0])
    own = fit.hyperparameters["a/own"]
    assert_allclose([own["log_noise"], *own["shift"]["by"]], best.x, atol=0.02)
    tree = ag.to_arviz(fit, num_draws=10, predictions=fit.predictive(NEW, num_draws=10))
    assert tree.posterior["a.f"].shape == (1, 10, N)
    assert tree.predictions["a.y"].shape == (1, 10, 5)
    tree.to_netcdf(tmp_path / "fit.nc")


@pytest.mark.slow
def test_a_gpstruct_in_a_plain_function_fits_as_it_does_itself():
    maps = RNG.normal(size=(2, 4, 5, 1))
    labels = (maps[..., 0] + RNG.normal(size=(2, 4, 5)) > 0).astype(int)
    built = ag.GPStruct(GP.replace(inducing=X[::6]), pairwise_scale=1.0)
    own = ag.fit(lambda X, y: built(X, y), maps, labels, method=ag.EP())
    assert own.log_evidence == pytest.approx(ag.fit(built, maps, y=labels).log_evidence, abs=1e-6)


INDEX = np.arange(N) % 6


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (lambda f: dist.Normal(f, 0.3), Y[:, None], r"shape \[24, 1\].*\[24, 24\]"),
        (lambda f: dist.Normal(f[:, None], 0.3), Y, r"shape \[24\].*\[24, 24\]"),
        (lambda f: dist.Normal(f, -0.3), Y, "Normal whose scale"),
        (lambda f: dist.Normal(f, -0.3).to_event(), Y, "Normal whose scale"),
        (lambda f: dist.Normal(f + np.where(SEEN, 0, np.nan), 0.3), Y, "Normal whose loc is NaN"),
        (lambda f: dist.Bernoulli(logits=f).mask(SEEN), 2 * LABELS - 1, "cannot produce"),
        (lambda f: dist.Normal(f[np.arange(N) + 1], 0.3), Y, "indexes past the end.*'f'"),
    ],
)
def test_mistakes_are_named(likelihood, y, message):
    def model(X, y):
        with numpyro.validation_enabled(False):
            numpyro.sample("y", likelihood(GP.prior("f", X)), obs=y)

    with pytest.raises(ValueError, match=message):
        ag.fit(model, X, y)


def test_a_nonlinear_step_before_an_index_is_refused_with_the_remedy():
    def model(X, y=None):
        numpyro.sample("y", dist.Poisson(jnp.exp(GP.prior("f", X))[INDEX]), obs=y)

    with pytest.raises(ag.UnsupportedModelError, match=r"exp\(f\[index\]\)"):
        ag.fit(model, X[:6], y=LABELS, method=ag.EP())


def test_a_second_fit_to_other_data_of_the_same_shape_compiles_nothing():
    def model(X, y=None):
        f = ag.GP(mean=float(np.mean(y))).prior("f", X)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    compiled = []

    def listen(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    ag.fit(model, X, y=Y)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        again, twice = ag.fit(model, 2 * X, y=Y + 1), sum(compiled)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert twice == 0
    variance, lengthscale = (again.hyperparameters[f"f_{k}"] for k in ("variance", "lengthscale"))
    covariance = rbf(2 * X, 2 * X, variance, lengthscale) + 0.09 * np.eye(N)
    expected = stats.multivariate_normal.logpdf(Y - Y.mean(), cov=covariance)
    assert again.log_evidence == pytest.approx(expected, abs=1e-4)


COUNTS, POSITIVE = np.arange(N) % 4, np.exp(Y)
CUTS = np.array([-1.0, 0.0, 1.0])
LIKELIHOODS = {
    "probit": (lambda f: dist.Bernoulli(jax.scipy.special.ndtr(f)), LABELS),
    "censored": (lambda f: dist.RightCensoredDistribution(dist.Normal(f, 1.0), SEEN), Y),
    "truncated": (lambda f: dist.TruncatedNormal(f, 1.0, low=-5.0), Y),
    "ordinal": (lambda f: dist.OrderedLogistic(f, CUTS), COUNTS),
    "binomial": (lambda f: dist.Binomial(4, logits=f), COUNTS),
    "beta-binomial": (lambda f: dist.BetaBinomial(jnp.exp(f), 2.0, 4), COUNTS),
    "zero-inflated": (lambda f: dist.ZeroInflatedPoisson(0.2, jnp.exp(f)), COUNTS),
    "gamma": (lambda f: dist.Gamma(2.0, jax.nn.softplus(f)), POSITIVE),
    "weibull": (lambda f: dist.Weibull(jnp.exp(f), 1.5), POSITIVE),
    "log-normal": (lambda f: dist.LogNormal(f, 0.5), POSITIVE),
    "von Mises": (lambda f: dist.VonMises(f, 2.0), Y),
    "mixture": (
        lambda f: dist.MixtureGeneral(
            dist.Categorical(np.array([0.9, 0.1])), [dist.Normal(f, 0.3), dist.Normal(0.0, 3.0)]
        ),
        Y,
    ),
    "pairs": (lambda f: dist.MultivariateNormal(f[:, None], np.eye(2) + 0.5), np.c_[Y, Y]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_numpyros_distributions_are_proved_to_read_one_predictor(name):
    likelihood, y = LIKELIHOODS[name]

    def model():
        numpyro.sample("y", likelihood(GP.prior("f", X)), obs=y)

    with numerics():
        problem = trace_model(Call(model, (), {}, {}))
    assert problem.obstacle is None
    assert (problem.items, problem.structure.whole.width) == (N, 1)


def test_an_operation_that_cannot_be_followed_is_named():
    def model(X, y):
        smoothed = jax.lax.scan(lambda a, b: (a / 2 + b,) * 2, 0.0, GP.prior("f", X))[1]
        numpyro.sample("y", dist.Normal(smoothed, 0.3), obs=y)

    with pytest.raises(ag.UnsupportedModelError, match="operation 'scan'"):
        ag.fit(model, X, Y, method=ag.EP())


@pytest.mark.slow
def test_a_soft_constraint_shapes_the_fit_but_is_no_item():
    def model(X, y=None):
        f = GP.prior("f", X)
        numpyro.factor("centred", -(f.sum() ** 2) / 2)
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    fit, gain = ag.fit(model, X, y=Y), K.sum(axis=1)
    constrained = K - np.outer(gain, gain) / (1 + K.sum())
    precision = np.linalg.inv(constrained + 0.09 * np.eye(N))
    scale = np.diag(precision) ** -0.5
    expected = stats.norm.logpdf(precision @ Y * scale**2, 0, scale)
    assert_allclose(fit.loo_log_predictive(), expected, atol=1e-4)
    assert fit.log_predictive(NEW, y=np.zeros(5)).shape == (5,)


def test_a_random_walk_in_numpyros_scan_takes_the_general_route():
    def step(level, _):
        return (numpyro.sample("z", dist.Normal(level, 0.4)),) * 2

    def model(y):
        numpyro.sample("y", dist.Normal(scan(step, 0.0, None, length=N)[1], 0.3), obs=y)

    covariance = 0.16 * np.minimum.outer(*[np.arange(1, N + 1)] * 2) + 0.09 * np.eye(N)
    expected = stats.multivariate_normal.logpdf(Y, cov=covariance)
    assert ag.fit(model, Y).log_evidence == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "fixed_nodes"), [(2.0, True), (0.05, False)])
def test_fixed_nodes_are_kept_only_where_they_are_right(scale, fixed_nodes, monkeypatch):
    def model(X, y=None):
        numpyro.sample("y", dist.Logistic(GP.prior("f", X), np.array(scale)), obs=y)

    adaptive = ag.fit(model, X, y=Y)
    monkeypatch.setattr("ambigp.inference.ep.method._FEWEST_HERMITE_ITEMS", N)
    fit = ag.fit(model, X, y=Y)
    assert ("hermite" in fit.result.stats) == fixed_nodes
    assert_matches(fit, (adaptive.log_evidence, adaptive.latent("f", NEW)))

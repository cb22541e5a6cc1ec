"""Well-known Bayesian models, written as a NumPyro user would write them, with their data.

The first nine read `<folder>/posteriors/<name>.json`. Those are from posteriordb (Magnusson et al.,
github.com/stan-dev/posteriordb), but for the lip cancer counts of Clayton and Kaldor (1987). Their
indices count from 1. The data of the other models are simulated here.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import expit as logistic
from numpy.typing import NDArray
from numpyro import deterministic, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints
from scipy.special import expit

from ambigp.arrays import Floats
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF

type ModelArguments = dict[str, Any]
type Ints = NDArray[np.integer]


class ReferenceModel(NamedTuple):
    """A model, its keyword arguments, and what is known of its posterior.

    Attributes:
        model: A NumPyro model.
        data: The model's arguments, by name.
        sites: The sites to compare.
        published: The mean, sd, q05 and q95 of each element, by names such as "theta[1]", which
            count from 1; or None if there is no published reference.
    """

    model: Callable[..., None]
    data: ModelArguments
    sites: tuple[str, ...]
    published: dict[str, dict[str, float]] | None = None


def eight_schools(sigma: Floats, y: Floats) -> None:
    """Coaching effects in eight schools, with a non-centred hierarchical prior.

    `y` [8] are the estimated effects, and `sigma` [8] their standard errors.
    """
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with plate("school", len(sigma)):
        theta = deterministic("theta", mu + tau * sample("z", dist.Normal()))
        sample("y", dist.Normal(theta, sigma), obs=y)


def gp_poisson(x: Floats, k: Ints) -> None:
    """Counts `k` [N] whose log rate is a GP over `x` [N], with priors on its kernel."""
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    f = GP(RBF(alpha**2, rho), mean=0.0).prior("f", x)
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def kidiq(X: Floats, y: Floats) -> None:
    """Linear regression with an interaction, under a flat prior."""
    beta = sample("beta", dist.ImproperUniform(constraints.real, (), X.shape[1:]))
    sample("y", dist.Normal(X @ beta, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def garch(first_sd: float, y: Floats) -> None:
    """GARCH(1, 1) for a series `y`, under flat priors on its stationary region.

    The first variance is `first_sd`², and the next is alpha0 + alpha1 (y - mu)² + beta1 · variance.
    """
    mu = sample("mu", dist.ImproperUniform(constraints.real, (), ()))
    alpha0 = sample("alpha0", dist.ImproperUniform(constraints.positive, (), ()))
    alpha1 = sample("alpha1", dist.Uniform(0, 1))
    beta1 = sample("beta1", dist.ImproperUniform(constraints.interval(0, 1 - alpha1), (), ()))

    def step(variance: Array, observed: Array | Floats) -> tuple[Array, Array]:
        return alpha0 + alpha1 * (observed - mu) ** 2 + beta1 * variance, variance

    _, variances = lax.scan(step, jnp.asarray(first_sd**2, float), y)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def seeds(X: Floats, trials: Ints, n: Ints) -> None:
    """Germination of `n` out of `trials` seeds on 21 plates, each with an effect of its own."""
    alpha = sample("alpha", dist.Normal(0, 1000).expand(X.shape[1:]).to_event())
    sd = deterministic("sd", sample("tau", dist.Gamma(0.001, 0.001)) ** -0.5)
    with plate("plate", len(X)):
        b = deterministic("b", sd * sample("z", dist.Normal()))
        sample("n", dist.Binomial(trials, logits=X @ alpha + b), obs=n)


def glmm_poisson(powers: Floats, counts: Ints) -> None:
    """A cubic trend in yearly `counts` [N], with an effect for each year and uniform priors.

    `powers` [N, 3] are the year, its square and its cube.
    """
    alpha = sample("alpha", dist.Uniform(-20, 20))
    beta = sample("beta", dist.Uniform(-10, 10).expand([3]).to_event())
    sigma = sample("sigma", dist.Uniform(0, 5))
    with plate("year", len(powers)):
        eps = deterministic("eps", sigma * sample("z", dist.Normal()))
        sample("counts", dist.Poisson(jnp.exp(alpha + powers @ beta + eps)), obs=counts)


def radon(county: Ints, floor: Floats, y: Floats) -> None:
    """Log radon `y` in homes, with an intercept and a slope on `floor` for each `county`."""
    mu_a, mu_b = (sample(name, dist.Normal(0, 10)) for name in ("mu_a", "mu_b"))
    s_a, s_b, s = (sample(name, dist.HalfNormal(1)) for name in ("s_a", "s_b", "s"))
    with plate("county", county.max() + 1):
        a = deterministic("a", mu_a + s_a * sample("z_a", dist.Normal()))
        b = deterministic("b", mu_b + s_b * sample("z_b", dist.Normal()))
    sample("y", dist.Normal(a[county] + b[county] * floor, s), obs=y)


def irt_2pl(y: Ints) -> None:
    """The two-parameter logistic model of answers y [questions, persons]."""
    s_theta, s_a, s_b = (sample(name, dist.HalfCauchy(2)) for name in ("s_theta", "s_a", "s_b"))
    mu_b = sample("mu_b", dist.Normal(0, 5))
    with plate("person", y.shape[1]):
        theta = sample("theta", dist.Normal(0, s_theta))
    with plate("question", y.shape[0]):
        a, b = sample("a", dist.LogNormal(0, s_a)), sample("b", dist.Normal(mu_b, s_b))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def scotland(X: Floats, expected: Floats, neighbours: Floats, y: Ints) -> None:
    """Lip cancer in 56 districts, with a conditional autoregression over their neighbours.

    Args:
        X: [56, 2] a column of ones, and a standardised covariate.
        expected: [56] each district's expected number of cases.
        neighbours: [56, 56], 1 where two districts are adjacent, and otherwise 0.
        y: [56] each district's observed number of cases.
    """
    beta = sample("beta", dist.Normal().expand([2]).to_event())
    precision = sample("precision", dist.Gamma(2, 2))
    correlation = sample("correlation", dist.Uniform(0, 1))
    phi = sample("phi", dist.CAR(0.0, correlation, precision, neighbours))
    sample("y", dist.Poisson(expected * jnp.exp(X @ beta + phi)), obs=y)


def robust_coefficients(X: Floats, group: Ints, y: Floats) -> None:
    """Linear regression with Student-t priors on its coefficients, beside a group effect."""
    b = sample("b", dist.StudentT(3.0, 0.0, 2.5).expand(X.shape[1:]).to_event())
    sd, noise = (sample(name, dist.HalfNormal(1.0)) for name in ("sd", "noise"))
    with plate("groups", group.max() + 1):
        u = deterministic("u", sd * sample("z", dist.Normal()))
    sample("y", dist.Normal(X @ b + u[group], noise), obs=y)


def robust_groups(group: Ints, y: Floats) -> None:
    """Non-centred Student-t group effects."""
    sd, noise = (sample(name, dist.HalfNormal(1.0)) for name in ("sd", "noise"))
    with plate("groups", group.max() + 1):
        u = deterministic("u", sd * sample("z", dist.StudentT(4.0)))
    sample("y", dist.Normal(u[group], noise), obs=y)


def local_level(y: Floats) -> None:
    """A random walk that is seen through noise."""
    step, noise = (sample(name, dist.HalfNormal(1.0)) for name in ("step", "noise"))
    level = sample("level", dist.GaussianRandomWalk(step, len(y)))
    sample("y", dist.Normal(level, noise), obs=y)


def cloglog(x: Floats, days: Floats, y: Ints) -> None:
    """Whether an event came within so many `days`, at a hazard that is log-linear in `x`."""
    intercept, slope = sample("intercept", dist.Normal(0, 10)), sample("slope", dist.Normal())
    hazard = jnp.exp(intercept + slope * x + jnp.log(days))
    sample("y", dist.Bernoulli(1 - jnp.exp(-hazard)), obs=y)


def zero_inflated(X: Floats, y: Ints) -> None:
    """Poisson regression with extra zeros, whose chance has a regression of its own."""
    prior = dist.Normal().expand(X.shape[1:]).to_event()
    gate, rate = logistic(X @ sample("b_gate", prior)), jnp.exp(X @ sample("b_rate", prior))
    with plate("item", len(X)):
        sample("y", dist.ZeroInflatedPoisson(gate, rate), obs=y)


def autoregression(y: Array) -> None:
    """An AR(2) series, observed inside NumPyro's `scan`."""
    first, second, shift = (sample(name, dist.Normal()) for name in ("first", "second", "shift"))
    noise = sample("noise", dist.HalfNormal(1.0))

    def step(last_two: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        last, before = last_two
        return (sample("y", dist.Normal(shift + first * last + second * before, noise)), last), None

    with numpyro.handlers.condition(data={"y": y[2:]}):
        scan(step, (y[1], y[0]), None, length=len(y) - 2)


PUBLISHED = (
    *("eight_schools", "gp_poisson", "kidiq", "garch", "seeds", "glmm_poisson", "radon"),
    *("irt_2pl", "scotland"),
)
SIMULATED = (
    *("robust_coefficients", "robust_groups", "local_level", "cloglog", "zero_inflated"),
    "autoregression",
)


def published(name: str, folder: Path) -> ReferenceModel:
    """One of the `PUBLISHED` cases, from `folder`/posteriors."""
    content = json.loads((folder / "posteriors" / f"{name}.json").read_text("utf-8"))
    raw = {key: np.asarray(value) for key, value in content["data"].items()}
    model, data, sites = _arranged(name, raw)
    return ReferenceModel(model, data, tuple(sites.split()), content.get("reference"))


def _arranged(name: str, raw: ModelArguments) -> tuple[Callable[..., None], ModelArguments, str]:
    """A published case's model, its arguments from the file's arrays, and the sites to compare."""
    match name:
        case "eight_schools":
            return eight_schools, {"sigma": raw["sigma"], "y": raw["y"]}, "mu tau theta"
        case "gp_poisson":
            return gp_poisson, {"x": raw["x"].astype(float), "k": raw["k"]}, "rho alpha f"
        case "kidiq":
            X = _with_interaction(raw["mom_hs"], raw["mom_iq"])
            return kidiq, {"X": X, "y": raw["kid_score"]}, "beta sigma"
        case "garch":
            data = {"first_sd": float(raw["sigma1"]), "y": raw["y"]}
            return garch, data, "mu alpha0 alpha1 beta1"
        case "seeds":
            X = _with_interaction(raw["x1"], raw["x2"])
            return seeds, {"X": X, "trials": raw["N"], "n": raw["n"]}, "alpha sd b"
        case "glmm_poisson":
            data = {"powers": raw["year"][:, None] ** np.arange(1, 4), "counts": raw["C"]}
            return glmm_poisson, data, "alpha beta sigma eps"
        case "radon":
            data = {"county": raw["county_idx"] - 1, "floor": raw["floor_measure"]}
            return radon, data | {"y": raw["log_radon"]}, "mu_a mu_b s_a s_b s a b"
        case "irt_2pl":
            return irt_2pl, {"y": raw["y"]}, "s_theta s_a s_b mu_b theta a b"
        case "scotland":
            size, x = len(raw["y"]), raw["x"]
            neighbours = np.zeros((size, size))
            neighbours[np.repeat(np.arange(size), raw["num"]), raw["adj"] - 1] = 1
            X = np.column_stack([np.ones(size), (x - x.mean()) / x.std()])
            data = {"X": X, "expected": raw["E"], "neighbours": neighbours, "y": raw["y"]}
            return scotland, data, "beta precision correlation phi"
    raise ValueError(f"there is no published case {name!r}")


def _with_interaction(first: Floats, second: Floats) -> Floats:
    """The design matrix [N, 4] of an intercept, two covariates [N], and their product."""
    return np.column_stack([np.ones(len(first)), first, second, first * second])


def simulated(name: str, groups: int = 16) -> ReferenceModel:
    """One of the `SIMULATED` cases. `groups` is the number of groups, where a model has any."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(groups), 6)
    match name:
        case "robust_coefficients":
            X = np.column_stack([np.ones(len(group)), rng.normal(size=(len(group), 2))])
            y = rng.normal(X @ [1.0, -2.0, 0.3] + rng.normal(0, 0.7, groups)[group], 0.5)
            data = {"X": X, "group": group, "y": y}
            return ReferenceModel(robust_coefficients, data, ("b", "sd", "noise", "u"))
        case "robust_groups":
            y = rng.normal(0.3 * rng.standard_t(4, groups)[group], 0.3)
            return ReferenceModel(robust_groups, {"group": group, "y": y}, ("sd", "noise", "u"))
        case "local_level":
            y = rng.normal(np.cumsum(rng.normal(0, 0.5, 80)), 0.7)
            return ReferenceModel(local_level, {"y": y}, ("step", "noise", "level"))
        case "cloglog":
            x, days = rng.normal(size=300), rng.uniform(60, 400, 300)
            y = rng.exponential(np.exp(8 - 0.5 * x)) < days
            return ReferenceModel(
                cloglog, {"x": x, "days": days, "y": y.astype(int)}, ("intercept", "slope")
            )
        case "zero_inflated":
            X = np.column_stack([np.ones(915), rng.integers(2, size=915), rng.poisson(1, 915)])
            X = np.column_stack([X, rng.gamma(1.0, 9.0, 915).round()])
            y = rng.poisson(np.exp(X @ [0.6, -0.2, -0.15, 0.02]))
            y *= rng.random(915) > expit(X @ [-0.5, 0.1, 0.2, -0.13])
            return ReferenceModel(zero_inflated, {"X": X, "y": y}, ("b_gate", "b_rate"))
        case "autoregression":
            y = jnp.asarray(rng.normal(np.sin(np.arange(142.0)), 0.1), jnp.float32)
            return ReferenceModel(autoregression, {"y": y}, ("first", "second", "shift", "noise"))
    raise ValueError(f"there is no simulated case {name!r}")

"""The part `groups` of `speed`: a binary GP model with fixed effects and many group effects.

    logit p(y = 1) = f(x) + covariates · β + effect[group],    effect ~ N(0, sd²)

f has an RBF kernel and a grid of inducing inputs. Its variance, its lengthscale and sd have priors.

The contenders are `approximation` (ambigp), `gpboost` and `nuts`. Each returns its times, and for
each site an array [2, ...] of the posterior mean and sd, with NaN for an sd that it does not give.
The site "f" is the function at a grid of probes. `errors` compares those arrays with NUTS's.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.scipy.linalg import cho_solve
from numpy.typing import NDArray
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy.special import expit

import ambigp as ag
from ambigp.arrays import Floats
from ambigp.experiments.benchmarks.measurements import timed
from ambigp.experiments.isolation import Measurement
from ambigp.experiments.runs import Outcome, Row
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.summary import estimates

type GroupedData = dict[str, NDArray[Any]]
type GroupNumbers = NDArray[np.int64]

_NEIGHBOURS = 10  # in GPBoost's Vecchia approximation
_ROWS_IN_A_GROUP = 20
_COEFFICIENTS = np.array([-0.3, 0.8, -0.5, 0.2])  # the first is the intercept
_PRIORS = {
    "f_variance": dist.LogNormal(0.0, 1.0),
    "f_lengthscale": dist.LogNormal(-1.2, 0.5),
    "sd": dist.HalfNormal(1.0),
}


def _grid(side: int, margin: float) -> Floats:
    """A square grid [side², 2] in the unit square, `margin` away from its edges."""
    ticks = np.linspace(margin, 1 - margin, side)
    return np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)


_INDUCING, _PROBES = _grid(6, 0.0), _grid(10, 0.05)


def simulate(groups: int, seed: int) -> GroupedData:
    """The data of `model`, by name, with `_ROWS_IN_A_GROUP` rows in each of the `groups`.

    f has variance 1 and lengthscale 0.25, by random Fourier features. The effects' sd is 0.7.
    """
    rng, num_rows = np.random.default_rng(seed), groups * _ROWS_IN_A_GROUP
    frequencies, phases = rng.normal(size=(200, 2)) / 0.25, rng.uniform(0, 2 * np.pi, 200)
    X, group = rng.random((num_rows, 2)), rng.permutation(num_rows) % groups
    f = sum(np.cos(X @ w + phase) for w, phase in zip(frequencies, phases, strict=True)) / 10
    covariates = np.column_stack(
        [np.ones(num_rows), rng.normal(size=(num_rows, len(_COEFFICIENTS) - 1))]
    )
    logits = f + covariates @ _COEFFICIENTS + rng.normal(0, 0.7, groups)[group]
    y = (rng.random(num_rows) < expit(logits)).astype(int)
    return {"X": X, "covariates": covariates, "group": group, "y": y}


def model(
    X: Floats, covariates: Floats, group: GroupNumbers, y: GroupNumbers | None = None
) -> None:
    """The model as a user of ambigp writes it.

    With `outputs`, f is of low rank: it has no residual, which would slow NUTS.

    Args:
        X: [N, 2] the inputs of f, in the unit square.
        covariates: [N, P] the fixed effects' design, whose first column is ones.
        group: [N] each row's group, counted from 0.
        y: [N] labels of 0 and 1.
    """
    kernel = ag.kernels.RBF(_PRIORS["f_variance"], _PRIORS["f_lengthscale"])
    _observe(ag.GP(kernel, 0.0, _INDUCING).prior("f", X, outputs=1)[:, 0], covariates, group, y)


def centred(
    X: Floats, covariates: Floats, group: GroupNumbers, y: GroupNumbers | None = None
) -> None:
    """`model` in the form that suits NUTS.

    It samples u, the values of f at the inducing inputs Z, which the data pin down. Then
    f(X) = k(X, Z) k(Z, Z)⁻¹ u.

    Args:
        X, covariates, group, y: As for `model`.
    """
    variance, lengthscale = (numpyro.sample(k, _PRIORS[k]) for k in ("f_variance", "f_lengthscale"))
    root = _cholesky(lengthscale)
    u = numpyro.sample("u", dist.MultivariateNormal(scale_tril=jnp.sqrt(variance) * root))
    _observe(_correlation(X, lengthscale) @ cho_solve((root, True), u), covariates, group, y)


def _correlation(X: Floats, lengthscale: Array) -> Array:
    """The RBF kernel [N, M] of variance 1, between `X` [N, 2] and the inducing inputs."""
    return jnp.exp(np.sum((X[:, None] - _INDUCING) ** 2, axis=2) * (-0.5 / lengthscale**2))


def _cholesky(lengthscale: Array) -> Array:
    """The lower Cholesky factor [M, M] of the inducing inputs' correlation."""
    jitter = 1e-8 * np.eye(len(_INDUCING))
    root: Array = jnp.linalg.cholesky(_correlation(_INDUCING, lengthscale) + jitter)
    return root


def _observe(f: Array, covariates: Floats, group: GroupNumbers, y: GroupNumbers | None) -> None:
    """What `model` and `centred` share: the fixed and group effects, and the labels given `f`."""
    beta = numpyro.sample("beta", dist.Normal().expand([covariates.shape[1]]).to_event())
    sd = numpyro.sample("sd", _PRIORS["sd"])
    with numpyro.plate("group", int(group.max()) + 1):
        effect = numpyro.sample("effect", dist.Normal(0.0, sd))
    with numpyro.plate("row", len(group)):
        numpyro.sample("y", dist.Bernoulli(logits=f + covariates @ beta + effect[group]), obs=y)


@numerics()
def nuts(groups: int, draws: int, seed: int) -> Outcome:
    """One chain of NumPyro's NUTS, with a dense mass matrix over all but the group effects."""
    start = {"f_variance": 1.0, "f_lengthscale": 0.3, "sd": 1.0, "u": np.zeros(len(_INDUCING))}
    kernel = NUTS(
        partial(centred, **simulate(groups, seed)),
        dense_mass=[("u", "beta", *_PRIORS)],
        max_tree_depth=(6, 10),
        init_strategy=init_to_value(values=start),
    )
    mcmc = MCMC(kernel, num_warmup=min(draws, 400), num_samples=draws, progress_bar=False)

    def sample() -> dict[str, Any]:
        mcmc.run(jax.random.key(seed))
        return dict(jax.device_get(mcmc.get_samples()))  # waits for the chain to end

    samples, row = timed(sample)

    def at_probes(u: Array, lengthscale: Array) -> Array:
        return _correlation(_PROBES, lengthscale) @ cho_solve((_cholesky(lengthscale), True), u)

    samples["f"] = np.asarray(jax.vmap(at_probes)(samples.pop("u"), samples["f_lengthscale"]))
    row["ess"] = min(np.abs(effective_sample_size(x[None])).min() for x in samples.values())
    row["divergences"] = int(mcmc.get_extra_fields()["diverging"].sum())
    return Outcome(
        [row], {site: np.array([x.mean(axis=0), x.std(axis=0)]) for site, x in samples.items()}
    )


def approximation(groups: int, method: ag.EP | ag.Laplace, seed: int) -> Outcome:
    """One fit of `model` by ambigp's `method`, to so many simulated `groups`."""
    data = simulate(groups, seed)
    fit, row = timed(partial(ag.fit, model, *data.values(), method=method, progress=False))
    row["converged"] = fit.converged
    with numerics():
        by_site = estimates(fit.problem, fit.result, ["beta", "effect", *_PRIORS])
    mean, variance = np.squeeze(fit.latent("f", _PROBES))
    moments = {
        site: np.array([estimate, np.nan * estimate if sd is None else sd])
        for site, (estimate, sd) in by_site.items()
    }
    return Outcome([row], moments | {"f": np.array([mean, np.sqrt(variance)])})


def gpboost(groups: int, neighbours: int, seed: int) -> Outcome:
    """GPBoost's Laplace method, at the maximum likelihood of coefficients and hyperparameters.

    GPBoost cannot combine inducing inputs with group effects, so f has Vecchia's approximation,
    with so many `neighbours`.
    """
    from gpboost import GPModel

    data = simulate(groups, seed)

    def fit() -> Any:
        fitted = GPModel(
            likelihood="bernoulli_logit",
            group_data=data["group"],
            gp_coords=data["X"],
            cov_function="gaussian",
            gp_approx="vecchia",
            num_neighbors=neighbours,
            matrix_inversion_method="cholesky",  # its iterative default was over ten times slower
            num_parallel_threads=1,
        )
        fitted.fit(data["y"], data["covariates"])
        return fitted

    fitted, row = timed(fit)
    group_variance, variance, reach = np.ravel(fitted.get_cov_pars())
    effects = np.asarray(fitted.predict_training_data_random_effects())[:, 0]
    _, first_row_of_group = np.unique(data["group"], return_index=True)
    means = {
        "f": fitted.predict(
            gp_coords_pred=_PROBES,
            group_data_pred=np.full(len(_PROBES), groups),  # a new group, whose effect has mean 0
            X_pred=np.zeros((len(_PROBES), len(_COEFFICIENTS))),
            predict_response=False,
        )["mu"],
        "beta": np.ravel(fitted.get_coef()),
        "effect": effects[first_row_of_group],
        "f_variance": variance,
        "f_lengthscale": reach / np.sqrt(2),  # its kernel is exp(-(distance / reach)²)
        "sd": np.sqrt(group_variance),
    }
    return Outcome(
        [row], {site: np.array([mean, np.full_like(mean, np.nan)]) for site, mean in means.items()}
    )


def cases(groups: int, draws: int, seed: int) -> Iterator[Measurement]:
    """Every contender on so many `groups`, and then ambigp's on ten times the groups and rows."""
    methods: dict[str, ag.EP | ag.Laplace] = {
        "EP, integrated": ag.EP(hyperparameters="integrate"),
        "Laplace, integrated": ag.Laplace(hyperparameters="integrate"),
        "EP at the mode": ag.EP(hyperparameters="mode"),
    }
    for size in (groups, 10 * groups):
        work = f"{size:,} groups"
        for name, method in methods.items():
            yield work, name, approximation, (size, method, seed)
        if size == groups:
            yield work, "GPBoost", gpboost, (size, _NEIGHBOURS, seed)
            yield work, "NUTS", nuts, (size, draws, seed)


def errors(arrays: list[tuple[Row, GroupedData]]) -> pd.DataFrame:
    """For each contender and site, how far the posterior is from NUTS's on the same data.

    The distances are between the means, in NUTS's sd: their root mean square and their largest over
    the site's elements. The ratios are the least and the greatest of the sd to NUTS's.

    Args:
        arrays: Each run's labels, and each site's mean and sd, stacked.
    """
    nuts_labels, nuts_moments = next(pair for pair in arrays if pair[0]["contender"] == "NUTS")
    rows = []
    for labels, moments in arrays:
        if labels["work"] != nuts_labels["work"] or labels == nuts_labels:
            continue
        for site, (mean, sd) in nuts_moments.items():
            distance, ratio = np.abs(moments[site][0] - mean) / sd, moments[site][1] / sd
            row = {"rms_distance": np.sqrt(np.mean(distance**2)), "max_distance": distance.max()}
            row |= {"min_sd_ratio": ratio.min(), "max_sd_ratio": ratio.max()}
            rows.append({"contender": labels["contender"], "site": site} | row)
    return pd.DataFrame(rows).set_index(["contender", "site"])

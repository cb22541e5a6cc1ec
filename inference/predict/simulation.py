"""Joint draws of everything in a fitted model, on new data.

Given a draw of its weights u, a GP at new inputs is mean + A u plus a residual with the covariance
K - A Aᵀ. The model is run on those values. Its other latents keep the posterior's draws, or are
extended or drawn afresh, as `units` has decided.
"""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import NDArray

from ambigp.inference.predict.components import fitted_replay, in_chunks, independent_draws, joined
from ambigp.inference.predict.extension import extended
from ambigp.inference.predict.new_data import FittedModel, NewData
from ambigp.inference.predict.units import Units
from ambigp.inference.runtime.compilation import PyTree
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Execution, Message, bare, is_observed, unmasked
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import JITTER, Prior, WeightPrior

MOST_JOINT = 5000
"""Beyond so many new inputs, a sparse GP's residuals are independent, as they are in training."""
_MOST_VALUES = 20_000_000  # of one array, in the draws that are made together


class GPOnNewInputs:
    """A fitted GP at new inputs, as an affine function of its weights and of standard noise.

    Args:
        name: The GP's name.
        prior: Its prior on the training data, at a draw of the hyperparameters.
        X: The new inputs [N, D].
        units: Which of them were fitted, and whether only marginals are wanted.

    Attributes:
        A, variance: The basis [N, M] at the new inputs, and the variance [N] that it leaves out.
        root: The `residual_root`, or None if no residual is drawn here.
        fitted_rows: [N], the training input whose inferred residual each new input takes, or -1.
            None if the fit's residuals do not carry over.
    """

    def __init__(self, name: str, prior: Prior, X: Array, units: Units) -> None:
        self.name, self.prior, self.fitted_rows = name, prior, units.residual_rows.get(name)
        self.A, self.variance = prior.basis(X, prior.whitening())
        self.root = None
        if name not in units.unmoved and not isinstance(prior, WeightPrior):
            self.root = residual_root(
                prior, X, self.A, self.variance, joint=name not in units.apart
            )

    def at(self, sites: Values, noise: Array) -> Array:
        """The values [N] or [N, K], given a draw of the posterior and `noise` of that shape."""
        f: Array = self.prior.mean + self.A @ sites[f"{self.name}_weights"]
        residual: Array | float = 0.0
        if self.root is not None:
            residual = self.root @ noise if self.root.ndim == 2 else (self.root * noise.T).T
        if self.fitted_rows is not None:
            inferred = jnp.asarray(sites[f"{self.name}_residual"])[self.fitted_rows]
            residual = jnp.where(self.fitted_rows < 0, residual, jnp.sqrt(self.variance) * inferred)
        return jnp.add(f, residual)


def residual_root(
    prior: Prior, X: Array, A: Array, variance: Array, *, joint: bool
) -> Array | None:
    """A root of the covariance K - A Aᵀ of a GP's residual at new inputs.

    Args:
        prior, X: The GP's prior, and the new inputs [N, D].
        A, variance: The basis [N, M] at those, and the residual's variances [N].
        joint: Whether the covariance between inputs is wanted. See also `MOST_JOINT`.

    Returns:
        [N, N]; or standard deviations [N], if the residuals are taken as independent; or None for a
        sparse vector-valued GP, which has no residual.
    """
    if prior.outputs is not None and not prior.exact:
        return None
    if not joint or (len(X) > MOST_JOINT and not prior.exact):
        return jnp.sqrt(variance)
    require_memory(
        40.0 * len(X) ** 2, f"joint draws at {len(X):,} inputs", "predict fewer at a time"
    )
    covariance = prior.kernel(X, X) - A @ A.T
    if prior.relative_jitter < JITTER:  # the noise is so small that a jitter here would show
        variances, directions = jnp.linalg.eigh(covariance)
        return jnp.asarray(directions * jnp.sqrt(jnp.maximum(variances, 0.0)))
    root: Array = jnp.linalg.cholesky(
        covariance + jnp.diag(JITTER * prior.kernel.diagonal(X) + 1e-30)
    )
    return root


def run_at_draw(
    problem: Problem, new: NewData, values: Values, key: Array, *, observe: bool
) -> Execution:
    """Run a fitted model on new data, at one draw of the posterior.

    Args:
        problem, new: The model on its training data, and on the new data.
        values: The draw, with the hyperparameters that are fixed.
        key: For the GPs' residuals, and for the rows and sites that the posterior lacks.
        observe: Whether the observations stay as they were passed. If not, they are simulated.
    """
    replay, carried = fitted_replay(problem, values), new.units.kept(values)

    def gp_values(name: str, new_prior: Prior) -> Array:
        prior, gp_key = replay.prior(name), jax.random.fold_in(key, zlib.crc32(name.encode()))
        gp = GPOnNewInputs(name, prior, new_prior.inputs, new.units)
        f = gp.at(values, jax.random.normal(gp_key, new_prior.shape))
        return f + prior.residual(gp_key, new_prior.inputs) if isinstance(prior, WeightPrior) else f

    def site_value(site: Message) -> AnyArray | None:
        name = site["name"]
        if is_observed(site):
            return None if observe or name in new.continued else simulated(site, _site_key(site))
        if name not in new.units.resized:
            return carried.get(name)
        sample_shape = site["kwargs"]["sample_shape"]
        if carried[name].ndim > len(sample_shape + site["fn"].shape()):
            return carried[name]  # inside NumPyro's `scan`, which draws the steps beyond these
        return extended(site["fn"], site["fn"].sample(_site_key(site), sample_shape), carried[name])

    return new.call.run(site_value, gp_values, key)


def _site_key(site: Message) -> Array:
    """A key for a site whose value is supplied. Inside a `scan`, each step has its own."""
    supplied = site["kwargs"]["rng_key"]
    key: Array = numpyro.prng_key() if supplied is None else supplied
    return key


def simulated(site: Message, key: Array) -> Array:
    """A new value for an observed site, with as many replicates. A `factor` is left as it is."""
    distribution, shape = unmasked(site["fn"])[0], np.shape(site["value"])
    if isinstance(distribution, dist.Unit):
        return jnp.asarray(site["value"])
    batch = np.broadcast_shapes(site["fn"].shape(), shape)
    value: Array = distribution.expand(batch[: len(batch) - distribution.event_dim]).sample(key)
    return value


def chunk_size(trained: FittedModel, new: NewData) -> int:
    """How many draws to make together, so that no array holds far more than `_MOST_VALUES`.

    If the kernel varies between draws, each draw has its own matrices.
    """
    problem, sizes = trained.problem, [1]
    for name, site in new.example.sites.items():
        if site["type"] == "sample":
            drawn = name in new.units.fresh or name in new.units.resized
            event = np.prod(bare(site["fn"]).event_shape, dtype=int) if drawn else 1
            sizes.append(np.size(site["value"]) * int(event))
    kernel_varies = not problem.fixes_priors(trained.result.parts[0][1].fixed)
    for name, prior in new.example.priors.items():
        rows, inducing = len(prior.inputs), problem.gps[name].weights[0]
        width = max(min(rows, MOST_JOINT), inducing) if kernel_varies else 2
        sizes.append(max(int(np.prod(prior.shape)), inducing) * width)
    return int(np.clip(_MOST_VALUES // max(sizes), 1, 250))


def predictive(
    trained: FittedModel, new: NewData, count: int, seed: int
) -> dict[str, NDArray[Any]]:
    """Joint draws of a fitted model on new data.

    Args:
        trained, new: The fitted model, and the new data.
        count, seed: The number of draws, and their seed.

    Returns:
        [count, ...] for each GP and each sample or deterministic site, except for empty ones and
        for the hyperparameters that simply keep their posterior.
    """
    problem, units = trained.problem, new.units
    left_out = {*problem.roles.hyperparameters} - {*units.fresh, *units.resized}

    def at_draw(_: None, values: Values, key: Array) -> PyTree:
        run = run_at_draw(problem, new, values, key, observe=False)
        return {
            name: jnp.asarray(site["value"])
            for name, site in run.sites.items()
            if site["type"] in ("sample", "deterministic")
            and name not in left_out
            and jnp.size(site["value"])
        }

    groups = independent_draws(problem, trained.result, count, seed)
    chunks = in_chunks(at_draw, groups, chunk=chunk_size(trained, new), seed=seed)
    by_site: dict[str, NDArray[Any]] = joined(chunks, groups)
    return by_site

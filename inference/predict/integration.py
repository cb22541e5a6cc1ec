"""New items' predictive density, by integrating over the Gaussian that their predictors follow.

Each predictor is affine in independent standard normals: the posterior's, those of the GPs'
residuals, and those of sites for new items or groups. Its variance is the sum of its squared
responses to them.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp

from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.predict.components import (
    Components,
    components,
    fitted_replay,
)
from ambigp.inference.predict.simulation import (
    Novelty,
    residual_root,
)
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import Linearised, in_every_group
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.models.gp.prior import Moments

_DRAWS = 1024


def integrated_log_predictive(
    trained: Problem, result: Result, new: Problem, changes: Novelty
) -> NDArray[np.float64]:
    """log p(each item of `new` | training data), as [N]."""
    parts = []
    for weight, part in result.parts:
        if isinstance(part.posterior, Gaussian) and not _one_group_each(trained, new):
            part = part.replace(posterior=part.posterior.dense())
        mixture = components(trained, part, _DRAWS)
        directions = mixture.gaussian.directions() if mixture.gaussian else {}
        found = _log_predictive(trained, new, changes, mixture._replace(gaussian=None), directions)
        parts.append(math.log(weight) + np.asarray(found))
    return np.asarray(logsumexp(parts, axis=0))


def is_integrable(new: Problem, result: Result) -> bool:
    """Whether each new item has a few predictors that are Gaussian in each component."""
    if new.structure is None or new.obstacle is not None:
        return False
    posterior = result.parts[0][1].posterior
    if isinstance(posterior, Gaussian) and not posterior.mean.keys().isdisjoint(new.roles.sampled):
        return False
    weights = (f"{name}_weights" for name in new.gps)
    if isinstance(posterior, Gaussian) and any(posterior.by_column(k) is not None for k in weights):
        return False
    return len(new.structure.numerical(new.structure.blocks)) <= MOST_QUADRATURE


def _one_group_each(trained: Problem, new: Problem) -> bool:
    """Whether each new item reads one at most of the groups that were eliminated in fitting."""
    assert trained.structure is not None
    assert new.structure is not None
    in_order = np.arange(new.factors.size)
    for block in (*trained.structure.blocks, trained.structure.whole):
        if any(source.latent not in new.structure.rows for source in block.grouped):
            return False
        own = (new.structure.rows[source.latent] for source in block.grouped)
        rows = [in_order if each is None else np.asarray(each) for each in own]
        if any(np.any((each >= 0) & (each != np.max(rows, axis=0))) for each in rows):
            return False
    return True


@jit
def _log_predictive(
    trained: Problem, new: Problem, changes: Novelty, mixture: Components, directions: Values
) -> Array:
    def one(values: Values, _: Array) -> Array:
        beliefs = _predictors(trained, new, changes, values, directions)
        return log_expected_likelihood(new, changes.kept(values), beliefs, weighted=False)

    total: Array = jax.nn.logsumexp(mixture.map(one), axis=0)
    return total - math.log(mixture.size)


def _predictors(
    trained: Problem, new: Problem, changes: Novelty, values: Values, directions: Values
) -> dict[str, Moments]:
    """Each block's moments, for a component with the mean `values` and a root `directions`."""
    structure, replay, at_new = new.structure, fitted_replay(trained, values), new.replay(values)
    assert structure is not None
    steps: list[tuple[Values, Values]] = []  # directions [C, ...] of values, and of sites' noise
    priors, bases = {name: replay.prior(name) for name in new.gps.keys() - changes.unmoved}, {}
    for name, prior in sorted(priors.items()):
        X = at_new.prior(name).inputs
        bases[name], variance = prior.basis(X, prior.whitening())
        apart = name in changes.apart
        root = residual_root(prior, X, bases[name], variance, joint=not apart)
        if root is not None:
            units = _units(new.gps[name].values, all_rows_at_once=apart)
            subscripts = "mn,cn...->cm..." if root.ndim == 2 else "n,cn...->cn..."
            steps.append(({name: jnp.einsum(subscripts, root, units)}, {}))
    unseen = (k for k in new.roles.gaussian if k in changes.fresh + changes.resized)
    white = {name: jnp.zeros(new.program.sites[name].shape) for name in unseen}
    for name, zero in white.items():
        steps.append(({}, {name: _units(zero.shape, all_rows_at_once=name in structure.rows)}))

    def on_new_data(sites: Values) -> dict[str, Array]:
        """The GPs and the latent sites, which are affine in the posterior's sites."""
        found = {k: priors[k].mean + A @ sites[f"{k}_weights"] for k, A in bases.items()}
        moved = fitted_replay(trained, {**values, **sites})
        found |= {name: moved.value(name) for name in changes.unmoved}
        return found | changes.kept({name: sites[name] for name in new.roles.gaussian})

    latents = {k: values[k] for k in (*trained.gp_sites, *trained.roles.gaussian) if k in values}
    centre, response = jax.linearize(on_new_data, latents)
    if directions:
        steps.append((jax.vmap(response, -1)({name: directions[name] for name in latents}), {}))
    beliefs = {}
    for block in structure.blocks:
        line = Linearised(new, block, changes.kept(values) | centre, white)
        responses = (jax.vmap(line.response)(*step) for step in steps)
        variances = [jnp.einsum("cnd,cne->nde", each, each) for each in responses]
        beliefs[block.name] = Moments(line.offset, sum(variances) if variances else None)
    return beliefs


def _units(shape: tuple[int, ...], *, all_rows_at_once: bool) -> Array:
    """Unit directions [C, *shape]. Where no item reads two rows, one can move every row."""
    if all_rows_at_once:
        return in_every_group(shape)
    return jnp.eye(math.prod(shape)).reshape(-1, *shape)

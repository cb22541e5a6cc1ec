"""New items' predictive density, by integrating over the Gaussian that their predictors follow.

Each predictor is affine in independent standard normals: the posterior's, those of the GPs'
residuals, and those of sites for new items or groups. Its variance is the sum of its squared
responses to them. `trace/likelihood.py` then averages the likelihood over that Gaussian, so none of
this noise has to be drawn.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from ambigp.arrays import Floats
from ambigp.inference.method import Result
from ambigp.inference.posterior import Gaussian
from ambigp.inference.predict.components import Components, components, fitted_replay
from ambigp.inference.predict.extension import extended
from ambigp.inference.predict.simulation import GPOnNewInputs
from ambigp.inference.predict.units import Units
from ambigp.inference.runtime.compilation import jit
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.design import in_every_group, predictors
from ambigp.inference.trace.likelihood import log_expected_likelihood
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import Replay
from ambigp.inference.trace.structure import MOST_QUADRATURE
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.prior import Moments

_DRAWS = 1024


def integrated_log_predictive(
    trained: Problem, result: Result, new: Problem, units: Units
) -> Floats:
    """log p(each new item | training data), as [N], where `is_integrable`.

    Args:
        trained, result: The fitted model and its posterior.
        new: The model on the new data.
        units: How the posterior carries over to them.
    """
    parts = []
    for weight, part in result.parts:
        if isinstance(part.posterior, Gaussian) and not _one_group_each(trained, new):
            part = part.replace(posterior=part.posterior.dense())
        mixture = components(trained, part, _DRAWS)
        directions = mixture.gaussian.directions() if mixture.gaussian else {}
        by_item = _log_predictive(trained, new, units, mixture._replace(gaussian=None), directions)
        parts.append(math.log(weight) + np.asarray(by_item))
    return np.asarray(logsumexp(parts, axis=0))


def is_integrable(new: Problem, result: Result, units: Units) -> bool:
    """Whether each new item has a few predictors that are Gaussian in each component.

    Args:
        new: The model on the new data.
        result: The fitted posterior.
        units: How it carries over to those data.
    """
    if new.structure is None or new.obstacle is not None:
        return False
    drawn = {*units.fresh, *units.resized} & new.start.keys() & new.program.sites.keys()
    if any(
        name not in new.roles.gaussian or not new.program.sites[name].gaussian for name in drawn
    ):
        return False
    posterior = result.parts[0][1].posterior
    if isinstance(posterior, Gaussian) and not posterior.mean.keys().isdisjoint(new.roles.sampled):
        return False
    weights = (f"{name}_weights" for name in new.gps)
    if isinstance(posterior, Gaussian) and any(
        posterior.by_column(name) is not None for name in weights
    ):
        return False
    return len(new.structure.numerical(new.structure.blocks)) <= MOST_QUADRATURE


def _one_group_each(trained: Problem, new: Problem) -> bool:
    """Whether each new item reads at most one of the groups that were eliminated in fitting.

    Only then does `Gaussian.directions` give the right variances.
    """
    assert trained.structure is not None
    assert new.structure is not None
    in_order = np.arange(new.factors.size)
    for block in (*trained.structure.blocks, trained.structure.whole):
        if any(source.latent not in new.structure.rows for source in block.grouped):
            return False
        by_source = (new.structure.rows[source.latent] for source in block.grouped)
        rows = np.array([in_order if read is None else read for read in by_source])
        if np.any((rows >= 0) & (rows != rows.max(axis=0, initial=-1))):  # -1 reads no row
            return False
    return True


@jit
def _log_predictive(
    trained: Problem, new: Problem, units: Units, mixture: Components, directions: Values
) -> Array:
    """The log of each new item's likelihood [N], averaged over the components of one part."""

    def of_component(values: Values, _: Array) -> Array:
        beliefs = _predictors(trained, new, units, values, directions)
        return log_expected_likelihood(new, units.kept(values), beliefs, weighted=False)

    total: Array = jax.nn.logsumexp(mixture.map(of_component), axis=0)
    return total - math.log(mixture.size)


def _predictors(
    trained: Problem, new: Problem, units: Units, values: Values, directions: Values
) -> dict[str, Moments]:
    """The moments of each block's predictors on the new data, under one component.

    Args:
        trained, new, units: As for `integrated_log_predictive`.
        values: The component's mean, or its draw, with the fixed hyperparameters.
        directions: A root of its covariance, from `Gaussian.directions`; empty for a draw.
    """
    structure, sites = new.structure, new.program.sites
    assert structure is not None
    replay, new_replay = fitted_replay(trained, values), new.replay(units.kept(values))
    gps = {
        name: GPOnNewInputs(name, replay.prior(name), new_replay.prior(name).inputs, units)
        for name in new.gps
    }
    drawn = [name for name in new.roles.gaussian if name in units.fresh or name in units.resized]

    def on_new_data(latents: Values, noise: Values) -> dict[str, Array]:
        """Each block's predictors, from the posterior's latents and from standard noise."""
        posterior = {**values, **latents}
        carried = units.kept(posterior)

        def supply(name: str, replay: Replay) -> AnyArray:
            if name in gps:
                return gps[name].at(posterior, noise[name])
            if name not in drawn:
                return carried.get(name, jnp.zeros(sites[name].shape))
            fresh = replay.coloured(name, noise[name])
            return (
                extended(replay.gaussian(name), fresh, carried[name]) if name in carried else fresh
            )

        new_run = Replay(new.program, supply)
        known = carried | {name: new_run.value(name) for name in (*gps, *drawn)}
        return {block.name: predictors(new, block, known) for block in structure.blocks}

    latent_names = (name for name in (*trained.gp_sites, *trained.roles.gaussian) if name in values)
    latents = {name: jnp.asarray(values[name], float) for name in latent_names}
    no_noise = {name: jnp.zeros(sites[name].shape) for name in (*gps, *drawn)}
    centre, response = jax.linearize(on_new_data, latents, no_noise)
    unmoved = jax.tree.map(jnp.zeros_like, latents)

    def response_to_noise(name: str) -> dict[str, Array]:
        """Each block's responses [C, N, D] to the noise of one GP's residual, or of one site."""
        one_row_each = name in (units.apart if name in gps else structure.rows)
        steps = _unit_steps(sites[name].shape, all_rows_at_once=one_row_each)

        def response_to(step: Array) -> dict[str, Array]:
            by_block: dict[str, Array] = response(unmoved, no_noise | {name: step})
            return by_block

        return jax.vmap(response_to)(steps)

    noisy = [*(name for name, gp in gps.items() if gp.root is not None), *drawn]
    responses = [response_to_noise(name) for name in noisy]
    if directions and latents:
        steps = {name: directions[name] for name in latents}
        responses.append(jax.vmap(lambda step: response(step, no_noise), -1)(steps))
    beliefs = {}
    for name, mean in centre.items():
        variances = [
            jnp.einsum("cnd,cne->nde", by_block[name], by_block[name]) for by_block in responses
        ]
        beliefs[name] = Moments(mean, sum(variances) if variances else None)
    return beliefs


def _unit_steps(shape: tuple[int, ...], *, all_rows_at_once: bool) -> Array:
    """Unit directions [C, *shape]. Where no item reads two rows, one can move every row."""
    if all_rows_at_once:
        return in_every_group(shape)
    return jnp.eye(math.prod(shape)).reshape(-1, *shape)

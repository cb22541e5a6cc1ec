"""EP's sites for priors that are not Gaussian; see `approximation/factored.py`.

The prior p(w) of such a weight is approximated by a site exp(ν w - π w² / 2) / √2π, which starts as
the standard normal density. Its cavity is what the likelihood alone says of w, and that may be
nothing at all. A cavity's variance is therefore limited to a large multiple of the marginal's.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ambigp.inference.algebra.basis import Root
from ambigp.inference.approximation.factored import (
    factored_places,
    factored_sites,
    log_prior_factors,
)
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.structure import Block
from ambigp.models.gp.prior import Moments
from ambigp.models.numerics.quadrature import log_expectation

_WIDEST_CAVITY = 1e3  # the most that a cavity's variance may be, as a multiple of the marginal's


class PriorSites(NamedTuple):
    """The sites that stand in for the priors of a block's J weights that are not Gaussian.

    Attributes:
        problem, block: The model, and the block that the weights belong to.
        precision: π, [J].
        shift: ν, [J].
    """

    problem: Problem
    block: Block
    precision: Array
    shift: Array

    def on_all_weights(self, size: int) -> tuple[Array, Array]:
        """The prior precision and shift [size] of all the block's weights; 1 and 0 for others."""
        places = factored_places(self.problem, self.block)
        precision = jnp.ones(size).at[places].set(self.precision)
        return precision, jnp.zeros(size).at[places].set(self.shift)

    def marginal(self, mean: Array, root: Root) -> Moments:
        """The moments [J] of these weights, from the posterior of all the block's."""
        places = factored_places(self.problem, self.block)
        return Moments(mean[places], root.variances()[places])

    def cavity(self, marginal: Moments) -> Moments:
        """The moments [J] that remain when these sites are divided out of the `marginal`."""
        mean, variance = marginal
        cavity_variance = variance / jnp.maximum(1 - variance * self.precision, 1 / _WIDEST_CAVITY)
        return Moments(
            mean - cavity_variance * (self.shift - self.precision * mean), cavity_variance
        )

    def log_masses(self, values: Values, cavity: Moments) -> Array:
        """log E p(w) [J] under the cavity, for the true priors p at hyperparameters `values`."""

        def log_prior(weights: Array) -> Array:
            return log_prior_factors(self.problem, self.block, values, weights)

        sites = self.problem.program.sites
        if all(sites[name].flat for name in factored_sites(self.problem, self.block)):
            return log_prior(cavity.mean)
        return log_expectation(log_prior, *cavity)

    def log_site_masses(self, cavity: Moments) -> Array:
        """The log of each site's own mean [J] under the cavity."""
        mean, variance = cavity
        gradient = self.shift - self.precision * mean  # of the log site, at the cavity's mean
        narrowing = 1 + variance * self.precision
        exponent = (self.shift + gradient) * mean + gradient**2 * variance / narrowing
        return jnp.asarray(exponent - jnp.log(narrowing) - math.log(2 * math.pi)) / 2

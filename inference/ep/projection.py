"""EP for a two-class `GPStruct`, whose factors each see one projection of all latent sites.

A pixel's log-odds are affine in the GP's values at that pixel and in the Gaussian pairwise site.
Differentiating the traced model gives the slopes, and with them one design whose weights are the
GP's weights followed by the standardised pairwise site.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime.blocks import Rows, split
from ambigp.inference.runtime.compilation import jit, to_numpy
from ambigp.inference.runtime.vectors import Values, unravel
from ambigp.inference.trace.design import Design
from ambigp.inference.trace.problem import Problem
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.gp.prior import Moments
from ambigp.models.numerics.quadrature import log_expectation

_CONTRAST = np.array([-1.0, 1.0])  # from the two classes' logits to the log-odds


def is_projected(problem: Problem) -> bool:
    """Whether `Projection` can present this problem."""
    model = problem.call.model
    return isinstance(model, GPStruct) and model.num_classes == 2 and model.likelihood == "pseudo"


class Projection(NamedTuple):
    """A problem as `Factors` with a single design, that of the log-odds."""

    problem: Problem

    @property
    def real(self) -> Any:
        return self.problem.real

    def hyperparameters(self, free: Values) -> dict[str, Array]:
        return self.problem.hyperparameters(free)

    def log_constant(self, values: Values) -> tuple[Array, Array]:
        return self.problem.log_constant(values)

    def designs(self, values: Values) -> dict[str, Design]:
        gp = self.problem.designs(values)["f"]
        zero = jnp.zeros(sum(np.size(self.problem.start[name]) for name in self.problem.others))
        pairwise = jax.jacfwd(lambda white: self._log_odds(values, white, gp.mean))(zero)
        unary = jnp.kron(gp.basis.blocks, _CONTRAST)
        basis = Rows(jnp.concatenate([unary, split(pairwise)], axis=-1))
        return {"f": Design(basis, self._log_odds(values, zero, gp.mean), None)}

    def log_likelihood(self, values: Values, means: Values, variances: Values) -> Array:
        sign = 2.0 * self.problem.call.kwargs["y"] - 1
        each = log_expectation(lambda x: jax.nn.log_sigmoid(sign * x), means["f"], variances["f"])
        return jnp.where(self.real, each, 0.0)

    def posterior(
        self, values: Values, weights: Gaussian, cavity: Moments
    ) -> tuple[Gaussian, dict[str, Moments]]:
        """The design's weights and cavities, in terms of the model's own sites.

        The GP's cavities carry all the uncertainty of the log-odds, given that the pairwise site
        is at its posterior mean.
        """
        shape = self.problem.gps["f"].weights
        count = shape[0] * shape[1]
        (centre,) = weights.mean.values()
        units = np.where(np.arange(len(centre)) < count, 1.0, self._scale)
        like = {"f_weights": np.zeros(shape), **self._others}
        gaussian = Gaussian(unravel(units * centre, like), units[:, None] * weights.scale)
        edges = to_numpy(_edge_terms(self, values, centre[count:]))
        direction = _CONTRAST / 2
        mean = np.multiply.outer(cavity.mean - edges, direction)
        variance = np.multiply.outer(cavity.variance, np.outer(direction, direction))
        return gaussian, {"f": Moments(mean, variance)}

    @property
    def _others(self) -> dict[str, Any]:
        return {name: self.problem.start[name] for name in self.problem.others}

    @property
    def _scale(self) -> float:
        assert isinstance(self.problem.call.model, GPStruct)
        return self.problem.call.model.pairwise_scale

    def _log_odds(self, values: Values, white: Array, unary: Array) -> Array:
        """[N], given the standardised pairwise site, flattened, and the GP's values [N, 2]."""
        sites = {**values, **unravel(self._scale * white, self._others)}
        logits: Array = self.problem.call.run(sites, {"f": unary}).sites["y"]["fn"].logits
        return logits @ _CONTRAST


@jit
def _edge_terms(projection: Projection, values: Values, white: Any) -> Array:
    return projection._log_odds(values, white, jnp.zeros(projection.problem.gps["f"].values))

"""The grid CRF as a NumPyro distribution over whole label maps."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from ambigp.models.base.checks import AnyArray
from ambigp.models.crf import exact
from ambigp.models.crf.grid import GridCRF, gibbs_sample


class LabelMaps(Distribution):
    """Label maps [H, W], in which a pixel labelled -1 is summed out.

    The density is exact, and so needs a narrow grid. Draws are exact on narrow grids, and come
    from Gibbs sampling on others.

    Args:
        unary: [..., H, W, K].
        table: [K, K].
        strengths: [..., H, W, 2], of each pixel's edges to the right and downwards.
    """

    arg_constraints: ClassVar = {
        "unary": constraints.independent(constraints.real, 3),
        "table": constraints.real_matrix,
        "strengths": constraints.independent(constraints.nonnegative, 3),
    }

    def __init__(self, unary: Array, table: Array, strengths: AnyArray) -> None:
        self.unary, self.table, self.strengths = unary, table, strengths
        super().__init__(unary.shape[:-3], unary.shape[-3:-1], validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=2)  # type: ignore[untyped-decorator]
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(-1, len(self.table) - 1), 2)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        draw = exact.sample if exact.is_narrow(*self.unary.shape[-3:]) else gibbs_sample
        keys = jax.random.split(key, sample_shape + self.batch_shape)

        def one(key: Array, unary: Array, strengths: Array) -> Array:
            return jnp.asarray(draw(key, self._crf(unary, strengths)))

        key_axes = "()" if jnp.issubdtype(keys.dtype, jax.dtypes.prng_key) else "(r)"
        each = jnp.vectorize(one, signature=f"{key_axes},(h,w,k),(h,w,e)->(h,w)")
        labels: Array = each(keys, self.unary, self.strengths)
        return labels

    def log_prob(self, value: Array) -> Array:
        def one(labels: Array, unary: Array, strengths: Array) -> Array:
            return jnp.asarray(exact.log_likelihood(self._crf(unary, strengths), labels))

        each = jnp.vectorize(one, signature="(h,w),(h,w,k),(h,w,e)->()")
        density: Array = each(value, self.unary, self.strengths)
        return density

    def _crf(self, unary: Array, strengths: Array) -> GridCRF:
        return GridCRF(unary, self.table, strengths[:, :-1, 0], strengths[:-1, :, 1])

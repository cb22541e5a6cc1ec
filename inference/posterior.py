"""The two plain forms that a posterior takes: a `Gaussian`, or `Draws`.

A Gaussian over P elements is held as a root of its covariance: a linear map from standard normal
noise to offsets from the mean. Applying it is called colouring, and undoing it whitening. A dense
root has P² entries, so elements that are independent given the others are set apart in
`NoisyGroups` or `Independent`, whose roots are block diagonal.
"""

import math
from types import ModuleType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from ambigp.arrays import Floats, Indices
from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import unravel
from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import Immutable


class NoisyGroups(NamedTuple):
    """G sets of Q elements of a Gaussian, where each set has noise of its own.

    Attributes:
        members: [G, Q], the elements' places in the Gaussian.
        scale: [G, Q, Q], a root of each group's covariance, given all elements outside the groups;
            or [1, Q, Q], if all groups have the same.
        centred: Whether `scale` applies only to the groups' differences from their mean, while that
            mean keeps the distribution that it has in the noise. It suits the classes of a softmax,
            since the likelihood cannot see their mean.
    """

    members: Indices
    scale: AnyArray
    centred: bool = False

    def coloured(self, noise: AnyArray, *, transposed: bool = False) -> AnyArray:
        """The groups' offsets for `noise` [G, Q, draws]; or the root's transpose times it."""
        common = noise.mean(axis=0) if self.centred else 0.0
        return (self.scale.mT if transposed else self.scale) @ (noise - common) + common

    def whitened(self, offsets: AnyArray) -> AnyArray:
        """The noise [G, Q, draws] that `coloured` turns into these `offsets`."""
        common = offsets.mean(axis=0) if self.centred else 0.0
        noise: jax.Array = jnp.linalg.solve(self.scale, offsets - common)
        return noise + common

    def variances(self, A: AnyArray | None = None) -> AnyArray:
        """The variances [G, Q] of the elements, or [G, rows] of their combinations `A` [rows, Q].

        The first axis has length 1 if all groups have the same `scale`.
        """
        root = self.scale if A is None else A @ self.scale
        uncentred = (root**2).sum(axis=2)
        if not self.centred:
            return uncentred
        of_noise = 1.0 if A is None else (A**2).sum(axis=1)
        return uncentred + (of_noise - uncentred) / len(self.members)

    def log_volume(self) -> float:
        """The log determinant of the root."""
        scaled_groups = len(self.members) - 1 if self.centred else len(self.members)
        return float(scaled_groups * np.linalg.slogdet(self.scale)[1].mean())


class Independent(NamedTuple):
    """`NoisyGroups` whose roots are diagonal. Its methods mean what those of `NoisyGroups` do.

    Attributes:
        members: [G, Q], the elements' places in the Gaussian.
        scale: [G, Q], their standard deviations.
        centred: As for `NoisyGroups`. The groups' mean then takes its noise from the one direction,
            1 / `scale`, that moves all groups alike and so changes no difference.
    """

    members: Indices
    scale: AnyArray
    centred: bool = False

    def coloured(self, noise: AnyArray, *, transposed: bool = False) -> AnyArray:
        scale = self.scale[..., None]
        if not self.centred:
            return scale * noise
        if transposed:
            return scale * (noise - noise.mean(axis=0)) + self._mean_weights() * noise.sum(axis=0)
        scaled = scale * noise
        return scaled - scaled.mean(axis=0) + (self._mean_weights() * noise).sum(axis=0)

    def whitened(self, offsets: AnyArray) -> AnyArray:
        noise = offsets / self.scale[..., None]
        if not self.centred:
            return noise
        missing = offsets.mean(axis=0) - (self._mean_weights() * noise).sum(axis=0)
        return noise + len(self.members) * self._mean_weights() * missing

    def variances(self, A: AnyArray | None = None) -> AnyArray:
        variance = self.scale**2
        if self.centred:
            variance = variance + (1 + variance.mean(axis=0) - 2 * variance) / len(self.members)
        return variance if A is None else (A**2 @ variance.T).T

    def log_volume(self) -> float:
        common = np.log(np.mean(self.scale**-2.0, axis=0)).sum() / 2 if self.centred else 0.0
        return float(np.log(self.scale).sum() + common)

    def _mean_weights(self) -> AnyArray:
        """The weights [G, Q, 1] of the noise in the groups' mean, whose variance is 1 / G."""
        inverse = 1 / self.scale[..., None]
        return inverse / (len(self.members) * (inverse**2).sum(axis=0)) ** 0.5


class Gaussian(Immutable):
    """A joint Gaussian over sites, on their unconstrained scales.

    Attributes:
        mean: Each site's mean.
        scale: S [P, P], where the covariance is S Sᵀ. Its rows follow the sites in sorted
            order, each flattened, as `jax.flatten_util.ravel_pytree` lays them out.
        groups: Block-diagonal terms that the covariance has besides. `scale` then has no columns
            for their elements, so that thousands of group effects take little room.

    Example:
        >>> import numpy as np
        >>> from ambigp.inference import Gaussian
        >>> guide = Gaussian({"a": np.zeros(2), "b": np.ones(())}, scale=2 * np.eye(3))
        >>> guide.variance("a")
        array([4., 4.])
    """

    mean: dict[str, Floats]
    scale: Any
    groups: tuple[NoisyGroups | Independent, ...] = ()

    @property
    def size(self) -> int:
        """P, the number of elements."""
        return len(self.scale)

    def rows(self, site: str) -> Any:
        """The rows of `scale` that belong to a site, as [*the site's shape, columns]."""
        return self._by_site(self.scale)[site]

    def variance(self, site: str) -> Floats:
        """The variance of each of a site's elements."""
        total = np.sum(np.square(self.scale), axis=1)
        for group in self.groups:
            total[group.members] += group.variances()
        return np.asarray(self._by_site(total)[site])

    def noise(self, count: int, seed: int | list[int] | np.random.Generator) -> Floats:
        """Standard normal noise [count, P] for `colour`."""
        return np.random.default_rng(seed).normal(size=(count, self.size))

    def offsets(self, noise: AnyArray) -> Any:
        """The flat distances [..., P] from the mean, for standard normal `noise` [..., P]."""
        first = self.scale.shape[1]  # the noise has the columns of `scale` first, then each group's
        total = noise[..., :first] @ self.scale.T
        xp = jnp if isinstance(total, jax.Array) else np
        for group in self.groups:
            members = group.members
            group_noise = noise[..., first : first + members.size].reshape(-1, *members.shape)
            first += members.size
            coloured = xp.moveaxis(group.coloured(xp.moveaxis(group_noise, 0, -1)), -1, 0)
            coloured = coloured.reshape(*noise.shape[:-1], *members.shape)
            if isinstance(total, jax.Array):
                total = total.at[..., members].add(coloured)
            else:
                total[..., members] += coloured
        return total

    def colour(self, noise: AnyArray) -> dict[str, Any]:
        """The sites' values [..., *each site's shape], for standard normal `noise` [..., P]."""
        batch = noise.shape[:-1]
        moved = self._by_site(self.offsets(noise).reshape(-1, self.size).T)
        return {
            site: mean + moved[site].reshape(mean.size, -1).T.reshape(batch + mean.shape)
            for site, mean in self.mean.items()
        }

    def standardised(self, offsets: AnyArray) -> jax.Array:
        """The standard normal noise [P] that gives these `offsets` [P] from the mean."""
        ungrouped = self._ungrouped(jnp)
        noise = jnp.linalg.solve(jnp.asarray(self.scale)[ungrouped], offsets[ungrouped])
        unexplained = offsets - self.scale @ noise
        group_noise = (group.whitened(unexplained[group.members, None]) for group in self.groups)
        return jnp.concatenate([noise, *map(jnp.ravel, group_noise)])

    def covariance_times(self, vector: Floats) -> Floats:
        """The covariance times a vector [P]."""
        by_group = (g.coloured(vector[g.members, None], transposed=True) for g in self.groups)
        transposed_product = np.concatenate([vector @ self.scale, *map(np.ravel, by_group)])
        return np.asarray(self.offsets(transposed_product))

    def log_density(self, noise: Floats) -> Floats:
        """The log density [...] at `colour(noise)`."""
        log_volume = np.linalg.slogdet(self.scale[self._ungrouped(np)])[1]
        log_volume += sum(group.log_volume() for group in self.groups)
        return np.asarray(
            -(np.sum(noise**2, axis=-1) + self.size * math.log(2 * math.pi)) / 2 - log_volume
        )

    def directions(self) -> dict[str, Floats]:
        """Each site's rows of `scale`, with Q more columns for each entry of `groups`.

        All the G groups of an entry share those columns, and so the result is no root of the
        covariance. It still gives the right variance for any linear function that reads at most one
        group of each.
        """
        columns = [np.zeros((self.size, members.shape[1])) for members, *_ in self.groups]
        for group_columns, (members, scale, _) in zip(columns, self.groups, strict=True):
            group_columns[members] = scale
        return self._by_site(np.concatenate([self.scale, *columns], axis=1))

    def by_column(self, site: str) -> NoisyGroups | Independent | None:
        """The entry of `groups` whose groups are the K columns of a site [M, K], if any is."""
        columns = self._by_site(np.arange(self.size))[site].T
        matching = (group for group in self.groups if np.array_equal(group.members, columns))
        return next(matching, None)

    def dense(self) -> Self:
        """The same Gaussian with a full `scale` and no groups; `MemoryError` if it is too large."""
        if not self.groups:
            return self
        job = f"a full covariance of {self.size:,} values"
        require_memory(32.0 * self.size**2, job, "use EP, Laplace or the guided ellipse")
        return self.replace(scale=self.offsets(np.eye(self.size)).T, groups=())

    def marginal(self, sites: list[str]) -> Self:
        """The Gaussian over some of the sites."""
        if set(sites) == set(self.mean):
            return self
        rows_by_site = self._by_site(self.dense().scale)
        rows = np.concatenate([rows_by_site[site].reshape(-1, self.size) for site in sorted(sites)])
        mean = {site: self.mean[site] for site in sites}
        # With rowsᵀ = Q R, the square matrix Rᵀ is a root of the same covariance as `rows`.
        square_scale = np.linalg.qr(rows.T, mode="r").T
        return self.replace(mean=mean, scale=square_scale, groups=())

    def compact_marginal(self, sites: list[str]) -> Self:
        """Like `marginal`, but with no dense covariance if the `sites` are independent of the rest.

        In that case their rows of the covariance's square root are a square root already, with its
        `groups` intact.
        """
        if set(sites) == set(self.mean):
            return self
        sizes = [self.mean[name].size for name in sorted(self.mean)]
        is_wanted = np.repeat([name in sites for name in sorted(self.mean)], sizes)
        groups = [group for group in self.groups if is_wanted[group.members].any()]
        scale = self.scale[is_wanted]
        scale = scale[:, scale.any(axis=0)]
        is_square = scale.shape[1] + sum(group.members.size for group in groups) == len(scale)
        if not (is_square and all(is_wanted[group.members].all() for group in groups)):
            return self.marginal(sites)
        place = np.cumsum(is_wanted) - 1
        renumbered = tuple(group._replace(members=place[group.members]) for group in groups)
        mean = {name: self.mean[name] for name in sites}
        return self.replace(mean=mean, scale=scale, groups=renumbered)

    def beside(self, other: "Gaussian") -> Self:
        """The joint Gaussian with other sites, which are independent of these."""
        row_sites = [np.full(q.mean[k].size, k) for q in (self, other) for k in sorted(q.mean)]
        order = np.argsort(np.concatenate(row_sites), kind="stable")
        scale = block_diag(self.dense().scale, other.dense().scale)[order]
        return self.replace(mean=self.mean | other.mean, scale=scale, groups=())

    def _by_site(self, rows: AnyArray) -> dict[str, Any]:
        """Cut an array [P, ...] into [*each site's shape, ...]."""
        return unravel(rows, self.mean)

    def _ungrouped(self, xp: ModuleType) -> Indices:
        """The places of the elements that are in no group, computed by `numpy` or `jax.numpy`."""
        grouped = xp.concatenate([xp.zeros(0, int), *(g.members.ravel() for g in self.groups)])
        if xp is jnp:
            counts = xp.bincount(grouped, length=self.size)
        else:
            counts = xp.bincount(grouped, minlength=self.size)
        # Sorting, unlike selecting by a mask, gives a shape that is known while JAX traces.
        places: Indices = xp.argsort(counts, stable=True)[: self.scale.shape[1]]
        return places


class Draws(Immutable):
    """MCMC draws.

    Attributes:
        values: Each sampled site's values [chain, draw, ...], on its own scale.
        stats: The sampler's statistics [chain, draw], under ArviZ's names.
    """

    values: dict[str, Floats]
    stats: dict[str, NDArray[Any]]

    def thinned(self, most: int) -> dict[str, Floats]:
        """At most `most` evenly spaced draws [draw, ...] of each site, from all chains."""
        flat = {site: x.reshape(-1, *x.shape[2:]) for site, x in self.values.items()}
        total = len(next(iter(flat.values())))
        keep = np.linspace(0, total - 1, min(most, total)).round().astype(int)
        return {site: x[keep] for site, x in flat.items()}

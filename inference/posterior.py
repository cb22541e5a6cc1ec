"""The two plain forms that a posterior takes: a Gaussian, or draws."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from ambigp.inference.runtime.memory import require_memory
from ambigp.inference.runtime.vectors import unravel
from ambigp.models.base.immutable import Immutable


class Groups(NamedTuple):
    """Small sets of a Gaussian's elements, each of which has noise of its own.

    Attributes:
        members: [G, Q], the elements' places in the Gaussian.
        scale: [G, Q, Q], a root of each group's covariance, given all elements outside the groups;
            or [1, Q, Q], if all groups have the same.
        centred: Whether `scale` applies only to the groups' differences from their mean, while
            that mean is standard normal. It suits the classes of a softmax, which cannot see it.
    """

    members: Any
    scale: Any
    centred: bool = False

    def coloured(self, noise: Any, *, transposed: bool = False) -> Any:
        """The root, or its transpose, times `noise` [G, Q, draws]."""
        common = noise.mean(axis=0) if self.centred else 0.0
        return (self.scale.mT if transposed else self.scale) @ (noise - common) + common

    def whitened(self, offsets: Any) -> Any:
        """The inverse of `coloured`."""
        common = offsets.mean(axis=0) if self.centred else 0.0
        return jnp.linalg.solve(self.scale, offsets - common) + common

    def variances(self, A: Any = None) -> Any:
        """[G or 1, rows]: those of each group's elements, or of their combinations A [rows, Q]."""
        own = ((self.scale if A is None else A @ self.scale) ** 2).sum(axis=2)
        common = 1.0 if A is None else (A**2).sum(axis=1)
        return own + (common - own) / len(self.members) if self.centred else own

    def log_volume(self) -> float:
        """The log determinant of the root."""
        return float((len(self.members) - self.centred) * np.linalg.slogdet(self.scale)[1].mean())


class Independent(NamedTuple):
    """`Groups` whose roots are diagonal, with the standard deviations `scale` [G, Q].

    If they are `centred`, their standard normal mean takes the one direction of the noise, 1 /
    `scale`, that moves all groups alike.
    """

    members: Any
    scale: Any
    centred: bool = False

    def coloured(self, noise: Any, *, transposed: bool = False) -> Any:
        scale = self.scale[..., None]
        if not self.centred:
            return scale * noise
        if transposed:
            return scale * (noise - noise.mean(axis=0)) + self._common() * noise.sum(axis=0)
        own = scale * noise
        return own - own.mean(axis=0) + (self._common() * noise).sum(axis=0)

    def whitened(self, offsets: Any) -> Any:
        noise = offsets / self.scale[..., None]
        if not self.centred:
            return noise
        missing = offsets.mean(axis=0) - (self._common() * noise).sum(axis=0)
        return noise + len(self.members) * self._common() * missing

    def variances(self, A: Any = None) -> Any:
        own, count = self.scale**2, len(self.members)
        own = own + (1 + own.mean(axis=0) - 2 * own) / count if self.centred else own
        return own if A is None else (A**2 @ own.T).T

    def log_volume(self) -> float:
        common = np.log(np.mean(self.scale**-2.0, axis=0)).sum() / 2 if self.centred else 0.0
        return float(np.log(self.scale).sum() + common)

    def _common(self) -> Any:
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

    mean: dict[str, Any]
    scale: Any
    groups: tuple[Groups | Independent, ...] = ()

    @property
    def size(self) -> int:
        """P, the number of elements."""
        return len(self.scale)

    def rows(self, site: str) -> Any:
        """The rows of `scale` that belong to a site, as [*the site's shape, columns]."""
        return self._by_site(self.scale)[site]

    def variance(self, site: str) -> NDArray[np.float64]:
        """The variance of each of a site's elements."""
        total = np.sum(np.square(self.scale), axis=1)
        for group in self.groups:
            total[group.members] += group.variances()
        return np.asarray(self._by_site(total)[site])

    def noise(self, count: int, seed: Any) -> NDArray[np.float64]:
        """Standard normal noise [count, P], for `colour`."""
        return np.random.default_rng(seed).normal(size=(count, self.size))

    def offsets(self, noise: Any) -> Any:
        """The flat distances [..., P] from the mean, for standard normal `noise` [..., P]."""
        first = self.scale.shape[1]
        total = noise[..., :first] @ self.scale.T
        for group in self.groups:
            members, xp = group.members, jnp if isinstance(total, jax.Array) else np
            own = noise[..., first : (first := first + members.size)].reshape(-1, *members.shape)
            own = xp.moveaxis(group.coloured(xp.moveaxis(own, 0, -1)), -1, 0)
            own = own.reshape(*noise.shape[:-1], *members.shape)
            if isinstance(total, jax.Array):
                total = total.at[..., members].add(own)
            else:
                total[..., members] += own
        return total

    def colour(self, noise: Any) -> dict[str, Any]:
        """The sites' values for standard normal `noise` [..., P]."""
        moved, batch = self._by_site(self.offsets(noise).reshape(-1, self.size).T), noise.shape[:-1]
        return {
            site: mean + moved[site].reshape(mean.size, -1).T.reshape(batch + mean.shape)
            for site, mean in self.mean.items()
        }

    def standardised(self, offsets: Any) -> jax.Array:
        """The inverse of `offsets`, for one vector [P]."""
        outside = self._ungrouped(jnp)
        noise = jnp.linalg.solve(jnp.asarray(self.scale)[outside], offsets[outside])
        left = offsets - self.scale @ noise
        own = (group.whitened(left[group.members, None]) for group in self.groups)
        return jnp.concatenate([noise, *map(jnp.ravel, own)])

    def covariance_times(self, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        """The covariance times a vector [P]."""
        own = (each.coloured(vector[each.members, None], transposed=True) for each in self.groups)
        return np.asarray(self.offsets(np.concatenate([vector @ self.scale, *map(np.ravel, own)])))

    def log_density(self, noise: NDArray[np.float64]) -> NDArray[np.float64]:
        """The log density [...] at `colour(noise)`."""
        volume = np.linalg.slogdet(self.scale[self._ungrouped(np)])[1]
        volume += sum(group.log_volume() for group in self.groups)
        return np.asarray(
            -(np.sum(noise**2, axis=-1) + self.size * math.log(2 * math.pi)) / 2 - volume
        )

    def directions(self) -> dict[str, NDArray[np.float64]]:
        """Each site's rows of `scale`, with a column for each element of a group, in all at once.

        They give the variance of any linear function that reads one group at most.
        """
        columns = [np.zeros((self.size, members.shape[1])) for members, *_ in self.groups]
        for own, (members, scale, _) in zip(columns, self.groups, strict=True):
            own[members] = scale
        return self._by_site(np.concatenate([self.scale, *columns], axis=1))

    def by_column(self, site: str) -> Groups | Independent | None:
        """The groups that are the columns of a site [M, K], if there are such."""
        columns = self._by_site(np.arange(self.size))[site].T
        return next((each for each in self.groups if np.array_equal(each.members, columns)), None)

    def dense(self) -> Self:
        """The same Gaussian with no groups."""
        if not self.groups:
            return self
        job = f"a full covariance of {self.size:,} values"
        require_memory(32.0 * self.size**2, job, "use EP, Laplace or the guided ellipse")
        return self.replace(scale=self.offsets(np.eye(self.size)).T, groups=())

    def marginal(self, sites: list[str]) -> Self:
        """The Gaussian over some of the sites."""
        if set(sites) == set(self.mean):
            return self
        each = self._by_site(self.dense().scale)
        rows = np.concatenate([each[site].reshape(-1, self.size) for site in sorted(sites)])
        mean = {site: self.mean[site] for site in sites}
        return self.replace(mean=mean, scale=np.linalg.qr(rows.T, mode="r").T, groups=())

    def beside(self, other: "Gaussian") -> Self:
        """The joint Gaussian with other sites, which are independent of these."""
        names = [np.full(q.mean[k].size, k) for q in (self, other) for k in sorted(q.mean)]
        order = np.argsort(np.concatenate(names), kind="stable")
        scale = block_diag(self.dense().scale, other.dense().scale)[order]
        return self.replace(mean=self.mean | other.mean, scale=scale, groups=())

    def _by_site(self, rows: Any) -> dict[str, Any]:
        return unravel(rows, self.mean)

    def _ungrouped(self, xp: Any) -> Any:
        """The places of the elements that are in no group."""
        grouped = xp.concatenate(
            [xp.zeros(0, int), *(each.members.ravel() for each in self.groups)]
        )
        counts = xp.bincount(grouped, **{"length" if xp is jnp else "minlength": self.size})
        return xp.argsort(counts, stable=True)[: self.scale.shape[1]]


class Draws(Immutable):
    """MCMC draws.

    Attributes:
        values: Each sampled site's values [chain, draw, ...], on its own scale.
        stats: The sampler's statistics [chain, draw], under ArviZ's names.
    """

    values: dict[str, Any]
    stats: dict[str, Any]

    def thinned(self, most: int) -> dict[str, Any]:
        """At most `most` evenly spaced draws [draw, ...] of each site, from all chains."""
        flat = {site: x.reshape(-1, *x.shape[2:]) for site, x in self.values.items()}
        total = len(next(iter(flat.values())))
        keep = np.linspace(0, total - 1, min(most, total)).round().astype(int)
        return {site: x[keep] for site, x in flat.items()}

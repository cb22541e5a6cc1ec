"""The two forms that a posterior takes: a Gaussian, or draws."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.models.base.immutable import Immutable


class Gaussian(Immutable):
    """A joint Gaussian over sites, on their unconstrained scales.

    Attributes:
        mean: Each site's mean.
        scale: S [P, P], where the covariance is S Sᵀ. Its rows follow the sites in sorted
            order, each flattened, as `jax.flatten_util.ravel_pytree` lays them out.
    """

    mean: dict[str, Any]
    scale: Any

    def rows(self, site: str) -> Any:
        """The rows of `scale` that belong to a site, as [*the site's shape, P]."""
        first = sum(self.mean[name].size for name in self.mean if name < site)
        shape = self.mean[site].shape
        return self.scale[first : first + math.prod(shape)].reshape(*shape, -1)

    def colour(self, noise: Any) -> dict[str, Any]:
        """The sites' values for standard normal `noise` [..., P]."""
        return {
            site: mean
            + (noise @ self.rows(site).reshape(mean.size, -1).T).reshape(
                noise.shape[:-1] + mean.shape
            )
            for site, mean in self.mean.items()
        }

    def noise(self, count: int, seed: int) -> NDArray[np.float64]:
        """Standard normal noise [count, P], for `colour`."""
        return np.random.default_rng(seed).normal(size=(count, self.scale.shape[1]))

    def log_density(self, noise: NDArray[np.float64]) -> NDArray[np.float64]:
        """The log density [...] at `colour(noise)`."""
        constant = np.linalg.slogdet(self.scale)[1] + len(self.scale) * math.log(2 * math.pi) / 2
        return np.asarray(-0.5 * np.sum(noise**2, axis=-1) - constant)

    def marginal(self, sites: list[str]) -> Self:
        """The Gaussian over some of the sites."""
        if set(sites) == set(self.mean):
            return self
        rows = np.concatenate([self.rows(s).reshape(-1, len(self.scale)) for s in sorted(sites)])
        mean = {site: self.mean[site] for site in sites}
        return self.replace(mean=mean, scale=np.linalg.qr(rows.T, mode="r").T)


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

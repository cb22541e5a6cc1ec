"""The part of `speed` on small fits, which are mostly compilation."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import NDArray

import ambigp as ag
from ambigp.experiments.baselines import peers
from ambigp.experiments.benchmarks.measurements import timed
from ambigp.experiments.data.crowds import CrowdSet
from ambigp.experiments.isolation import Measurement
from ambigp.experiments.runs import Row

_ITEMS = 300


def cases(crowd: CrowdSet, seed: int) -> Iterator[Measurement]:
    """The automatic choice on some of a two-class crowd, and a user's model fitted twice."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(crowd.labels >= 0))[:_ITEMS]
    work = f"{len(rows)} items × {crowd.X.shape[1]} features"
    yield work, "logistic", logistic, (crowd.take(rows),)
    yield work, "ambigp, auto", automatic_choice, (crowd.take(rows),)
    yield "a user's model", "ambigp", fitting_again, (seed,)


def logistic(crowd: CrowdSet) -> list[Row]:
    """Time cross-validated logistic regression on the majority labels."""
    return [timed(partial(peers.logistic().fit, crowd.X, crowd.labels))[1]]


def automatic_choice(crowd: CrowdSet) -> list[Row]:
    """Time the default `CrowdClassifier`, which chooses its model."""
    return [timed(partial(ag.CrowdClassifier().fit, crowd.X, crowd.votes))[1]]


def fitting_again(seed: int) -> list[Row]:
    """Time a user's Poisson regression on two data sets of one shape.

    The second fit can reuse what the first compiled.
    """

    def poisson_regression(X: NDArray[np.float64], y: NDArray[np.int64]) -> None:
        numpyro.sample("y", dist.Poisson(jnp.exp(ag.GP().prior("f", X))), obs=y)

    rng, rows = np.random.default_rng(seed), []
    for contender in ("first fit", "second fit"):
        X = rng.normal(size=(_ITEMS, 3))
        y = rng.poisson(np.exp(1 + np.sin(2 * X[:, 0])))
        rows.append({"contender": contender, **timed(partial(ag.fit, poisson_regression, X, y))[1]})
    return rows

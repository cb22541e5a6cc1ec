"""Random linear-Gaussian NumPyro programs, each with its closed form written in NumPy.

A part adds a term to the mean of y. It gives the joint prior of its own values and of that term, on
the training items followed by the new ones, as loadings on independent standard normals.
"""

from typing import NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from support import rbf

import ambigp as ag

OLD, NEW, NOISE = 30, 5, 0.4


class Part(NamedTuple):
    name: str
    declare: object  # (rows of the items) -> the term, inside a NumPyro model
    term: tuple  # its mean [OLD + NEW] and its loadings [OLD + NEW, own normals]
    values: tuple  # likewise for the site, or for the GP at its new inputs
    inputs: object = None  # the GP's new inputs


def root(covariance):
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))


def gp(name, rng):
    """Read row by row, through an index, or as a difference; exact or FITC."""
    reading, sparse = rng.choice(["rows", "index", "difference"]), rng.random() < 0.5
    old, new = (OLD, NEW) if reading == "rows" else (9, 4)
    X, mean, factor = rng.normal(size=(old + new, 2)), rng.normal(), rng.uniform(0.5, 2, OLD + NEW)
    K, Z = rbf(X, X, 1.3, 1.1), rng.normal(size=(4, 2))
    if sparse:  # training items have independent residuals, and new ones the GP's own
        low_rank = rbf(X, Z, 1.3, 1.1) @ np.linalg.solve(rbf(Z, Z, 1.3, 1.1), rbf(Z, X, 1.3, 1.1))
        kept = np.eye(len(X), dtype=bool)
        kept[old:, old:] = True
        K = np.where(kept, K, low_rank)
    first, second = (np.r_[rng.integers(old, size=OLD), rng.integers(new, size=NEW)] for _ in "ab")
    if reading == "rows":
        first = np.r_[:OLD, :NEW]
    prior = ag.GP(ag.kernels.RBF(1.3, 1.1), mean, Z if sparse else None)

    def declare(rows):
        f = prior.prior(name, X[:old] if rows.start == 0 else X[old:])
        if reading == "rows":
            return factor[rows] * f
        return factor[rows] * (f[first[rows]] - (f[second[rows]] if reading == "difference" else 0))

    units = np.eye(len(X))[np.repeat([0, old], [OLD, NEW]) + np.array([first, second])]
    reads = factor[:, None] * (units[0] - (units[1] if reading == "difference" else 0))
    term = mean * reads.sum(axis=1), reads @ root(K)
    return Part(name, declare, term, (np.full(new, mean), root(K)[old:]), X[old:])


def coefficients(name, rng):
    X, mean = rng.normal(size=(OLD + NEW, 3)), rng.normal(size=3)
    scale = np.tril(rng.uniform(0.2, 1, (3, 3))) * (np.eye(3) if rng.random() < 0.5 else 1)
    prior = dist.MultivariateNormal(mean, scale_tril=scale)
    prior = prior if scale[1, 0] else dist.Normal(mean, np.diag(scale)).to_event(1)
    return Part(
        name,
        lambda rows: X[rows] @ numpyro.sample(name, prior),
        (X @ mean, X @ scale),
        (mean, scale),
    )


def groups(name, rng):
    """Effects around a common Gaussian mean, centred or not, with or without random slopes."""
    count, centred, width = rng.choice([4, 150]), rng.random() < 0.5, rng.choice([1, 2])
    group = rng.choice(rng.choice(count, 12), OLD + NEW)
    slopes = np.column_stack([np.ones(OLD + NEW), rng.normal(size=OLD + NEW)])[:, :width]

    def declare(rows):
        centre = numpyro.sample(f"{name}_centre", dist.Normal(0.3, 0.5))
        prior = dist.Normal(centre, 0.7) if centred else dist.Normal()
        effects = numpyro.sample(name, prior.expand([count, width]).to_event())
        effects = effects if centred else centre + 0.7 * effects
        return (effects[group[rows]] * slopes[rows]).sum(axis=1)

    size = count * width
    loadings = np.column_stack([np.full(size, 0.5), 0.7 * np.eye(size)])
    reads = (np.eye(count)[group][:, :, None] * slopes[:, None]).reshape(-1, size)
    own = (np.full(size, 0.3), loadings) if centred else (np.zeros(size), np.eye(size, size + 1, 1))
    return Part(name, declare, (0.3 * reads.sum(axis=1), reads @ loadings), own)


class Program:
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        kinds = [gp] * rng.integers(1, 4) + [coefficients] * rng.integers(2)
        self.parts = [
            kind(f"p{i}", rng) for i, kind in enumerate(kinds + [groups] * rng.integers(3))
        ]
        self.seen = rng.random(OLD) < rng.choice([0.7, 2.0])
        self.mean = sum(part.term[0] for part in self.parts)
        self.loadings = np.hstack([part.term[1] for part in self.parts])
        self.y = self.mean + self.loadings @ rng.normal(size=self.loadings.shape[1])
        self.y += NOISE * rng.normal(size=OLD + NEW)
        self.old = self.loadings[:OLD][self.seen]
        self.covariance = self.old @ self.old.T + NOISE**2 * np.eye(len(self.old))
        self.surprise = (self.y - self.mean)[:OLD][self.seen]

    def model(self, new, y=None):
        rows = slice(OLD, OLD + NEW) if new else slice(0, OLD)
        signal = numpyro.deterministic("signal", sum(part.declare(rows) for part in self.parts))
        with numpyro.handlers.mask(mask=True if new else self.seen):
            numpyro.sample("y", dist.Normal(signal, NOISE), obs=y)

    def log_evidence(self):
        return stats.multivariate_normal.logpdf(self.surprise, cov=self.covariance)

    def loo(self):
        precision = np.linalg.inv(self.covariance)
        scale = np.diag(precision) ** -0.5
        return stats.norm.logpdf(precision @ self.surprise * scale**2, 0, scale)

    def posterior(self, mean, loadings):
        """The mean and the covariance of anything with that prior, given the observations."""
        gain = np.linalg.solve(self.covariance, self.old @ loadings.T).T
        return mean + gain @ self.surprise, (loadings - gain @ self.old) @ loadings.T

    def values(self, part):
        """A part's values, with loadings on all the normals."""
        blocks = [
            part.values[1]
            if other is part
            else np.zeros((len(part.values[0]), other.term[1].shape[1]))
            for other in self.parts
        ]
        return part.values[0], np.hstack(blocks)

"""What an inference method is, and what it returns."""

from abc import ABC, abstractmethod

import numpy as np

from ambigp.arrays import Floats
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.prior import Moments

MOST_JOINT_WEIGHTS = 1280
"""The `Method.most_weights` of the methods that hold one covariance over all of a GP's outputs."""


class Mixture(Immutable):
    """A posterior over hyperparameters too: a Gaussian result at each of J sets of their values.

    Attributes:
        weights: The posterior probabilities [J] of those sets, which sum to 1.
        parts: The J results, each with its own values in `fixed`.
    """

    weights: Floats
    parts: tuple["Result", ...]


class Result(Immutable):
    """The outcome of inference.

    Attributes:
        posterior: The posterior of every latent site that is not in `fixed`.
        fixed: The hyperparameters that were set to one value.
        log_evidence: log p(observations | fixed), if the method estimates it.
        cavities: For each block of predictors, their moments at each training item, given all
            other items: [N] for one predictor, else [N, D] with variances [N, D] or [N, D, D].
        failures: In plain words, each way in which the method did not converge.
        stats: The method's counts and measures of convergence, by name.
        spread: Laplace's approximation to the marginal posterior of those sites in `fixed` that
            the model samples itself. The posterior of the rest takes no account of it.
        notes: In plain words, why the default did not stay with a quicker method.
    """

    posterior: Gaussian | Draws | Mixture
    fixed: dict[str, Floats]
    log_evidence: float | None
    cavities: dict[str, Moments]
    failures: tuple[str, ...]
    stats: dict[str, float]
    spread: Gaussian | None = None
    notes: tuple[str, ...] = ()

    @property
    def parts(self) -> list[tuple[float, "Result"]]:
        """A mixture's results with their weights; otherwise this one, with a weight of 1."""
        if isinstance(self.posterior, Mixture):
            return list(zip(self.posterior.weights, self.posterior.parts, strict=True))
        return [(1.0, self)]

    @property
    def central_part(self) -> "Result":
        """The part of a mixture that has the weighted median evidence; otherwise this result."""
        by_evidence = sorted(self.parts, key=lambda pair: pair[1].log_evidence or 0)
        weights, parts = zip(*by_evidence, strict=True)
        central: Result = parts[int(np.searchsorted(np.cumsum(weights), 0.5))]
        return central

    @property
    def sites(self) -> set[str]:
        """The names of all the sites that were inferred."""
        part = self.parts[0][1]
        assert not isinstance(part.posterior, Mixture)
        if isinstance(part.posterior, Draws):
            return {*part.fixed, *part.posterior.values}
        return {*part.fixed, *part.posterior.mean}


class Method(Immutable, ABC):
    """An inference method with its settings. A subclass has them as fields, and defines `run`."""

    @property
    def name(self) -> str:
        """A short name, for tables."""
        return type(self).__name__

    @property
    def most_weights(self) -> int | None:
        """The most weights that `inducing="auto"` may give a GP over all its outputs, or None."""
        return None

    @property
    def takes_any_prior(self) -> bool:
        """Whether a site that is used linearly may be a latent although it is not Gaussian."""
        return True

    def run_untraced(self, call: Call, seed: int) -> Result | None:
        """The result, if the method reads the model's data directly and needs no trace."""
        return None

    @abstractmethod
    def run(self, problem: Problem, seed: int) -> Result:
        """Infer the posterior. Called in double precision."""

    def _require_at_least(self, **lowest: float) -> None:
        """Raise `ValueError` if any of the named settings is below its bound, or is NaN."""
        for name, bound in lowest.items():
            if not (value := getattr(self, name)) >= bound:
                raise ValueError(f"{name} must be at least {bound}, not {value}")

    def _require_one_of(self, **allowed: tuple[object, ...]) -> None:
        """Raise `ValueError` if any of the named settings is not among its choices."""
        for name, choices in allowed.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")

"""What an inference method is, and what it returns."""

from abc import ABC, abstractmethod
from typing import Any

from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.immutable import Immutable
from ambigp.models.gp.prior import Moments


class Result(Immutable):
    """The outcome of inference.

    Attributes:
        posterior: Over every latent site that is not in `fixed`.
        fixed: The hyperparameters that were set to one value.
        log_evidence: log p(observations | fixed), if the method estimates it.
        cavities: For each GP, its values at each training item given all other items.
        failures: In plain words, each way in which the method did not converge.
        stats: Counts and convergence measures.
    """

    posterior: Gaussian | Draws
    fixed: dict[str, Any]
    log_evidence: float | None
    cavities: dict[str, Moments]
    failures: tuple[str, ...]
    stats: dict[str, float]


class Method(Immutable, ABC):
    """An inference method's settings."""

    @property
    def name(self) -> str:
        """A short name, for tables."""
        return type(self).__name__

    @abstractmethod
    def run(self, problem: Problem, seed: int) -> Result:
        """Infer the posterior. Called in double precision."""

    def _require_at_least(self, **lowest: float) -> None:
        for name, bound in lowest.items():
            if not (value := getattr(self, name)) >= bound:
                raise ValueError(f"{name} must be at least {bound}, not {value}")

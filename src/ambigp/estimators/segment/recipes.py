"""The settings behind `Segmenter`'s recipes."""

from typing import Literal, NamedTuple

import numpy as np

from ambigp.inference.laplace.method import Laplace
from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.models.crf.gpstruct import GPStruct, Pairwise
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel

_MOST_WEIGHTS = 2048  # of all classes together, since Laplace's method factorises their Hessian


class Recipe(NamedTuple):
    """How a bag is trained.

    Attributes:
        variance: With `rate`, the kernel variance · exp(-rate · |x - x'|² / D) on D features.
        inducing: For each learner, unless there are many classes, or few.
        fewest_weights: Of all classes together. Few classes leave time for more inducing inputs.
        pairwise: What the learners get from the pseudo-likelihood.
        num_draws: Kept from each learner's posterior.
        calibrated: Whether the rate, the edges and a temperature are chosen on held-out pixels.
    """

    num_learners: int
    pixels: int
    variance: float
    rate: float
    inducing: int
    fewest_weights: int
    pairwise: Pairwise
    method: Method
    num_draws: int
    calibrated: bool

    def model(
        self, features: int, classes: int, kernel: Kernel | None, inducing: int | Literal["auto"]
    ) -> GPStruct:
        """One learner's model; a `kernel` of None is the recipe's own."""
        # A NumPy number is traced, so all rates share compiled code.
        kernel = kernel or RBF(self.variance, np.sqrt(features / (2 * self.rate)))
        weights = min(max(self.inducing * classes, self.fewest_weights), _MOST_WEIGHTS)
        f = GP(kernel, mean=0.0, inducing=weights // classes if inducing == "auto" else inducing)
        return GPStruct(f, num_classes=classes, pairwise=self.pairwise, pixels=self.pixels)


RECIPES = {
    "default": Recipe(
        num_learners=16,
        pixels=16_000,
        variance=5.0,
        rate=0.35,
        inducing=160,
        fewest_weights=800,
        pairwise="none",
        method=Laplace(tol=1e-2),
        num_draws=8,
        calibrated=True,
    ),
    "paper": Recipe(
        num_learners=50,
        pixels=5000,
        variance=1.0,
        rate=1.0,
        inducing=128,
        fewest_weights=0,
        pairwise="table",
        method=MCMC(guide="laplace", num_warmup=50, num_samples=500, num_chains=2, thinning=2),
        num_draws=2,
        calibrated=False,
    ),
}

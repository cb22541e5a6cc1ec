"""The settings behind `Segmenter`'s recipes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.inference.variational.method import Variational
from ambigp.models.crf.annotators import GPStructAnnotators
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crf.maps import FeatureMap
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.gp.inducing import place
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel

_MOST_WEIGHTS = 2048  # of all classes together, for the methods that factorise their Hessian
_ROWS_PER_INPUT = 20  # that k-means places the inducing inputs from
_USES = 2  # of a labelled pixel, in the whole bag


class Recipe(NamedTuple):
    """How a bag is trained.

    Attributes:
        variance: With `rate`, the kernel variance · exp(-rate · |x - x'|² / D) on D features.
        inducing: For each learner, unless there are too many classes for the method.
        num_draws: Kept from each learner's posterior, where its mean will not do.
        calibrated: Whether the rate, the edges and a temperature are chosen on held-out pixels.
            Otherwise each learner gets a table from the pseudo-likelihood.
        fewest_pixels: If given, a learner's `pixels` fall as far as this where few are labelled.
        kernel, own_inducing: The user's, in place of the recipe's.
    """

    num_learners: int
    pixels: int
    variance: float
    rate: float
    inducing: int
    method: Method
    num_draws: int
    calibrated: bool
    fewest_pixels: int | None = None
    edges: bool = True
    kernel: Kernel | None = None
    own_inducing: int | None = None

    def share(self, labelled: int) -> int:
        """The most pixels of one learner, when so many are `labelled`."""
        enough = max(_USES * labelled // self.num_learners, self.fewest_pixels or self.pixels)
        return min(enough, self.pixels)

    def placed(self, rows: Sequence[FeatureMap], classes: int) -> int | FeatureMap:
        """The learners' inducing inputs, given each one's `rows` [n, D]; or how many each places.

        A calibrated bag averages f, so with shared inputs it predicts at the cost of one learner.
        """
        room = self.inducing if isinstance(self.method, Variational) else _MOST_WEIGHTS // classes
        count = self.own_inducing or min(self.inducing, room)
        if not self.calibrated or len(rows[0]) <= count:
            return count
        step = max(len(rows) * len(rows[0]) // (_ROWS_PER_INPUT * count), 1)
        return np.asarray(place(np.concatenate(rows)[::step], count).points)

    def model(
        self, features: int, classes: int, annotators: int, inducing: int | FeatureMap
    ) -> GPStruct:
        """One learner's model, for so many features, classes and annotators."""
        # A NumPy number is traced, so all rates share compiled code.
        kernel = self.kernel or RBF(self.variance, np.sqrt(features / (2 * self.rate)))
        f = GP(kernel, mean=0.0, inducing=inducing)
        settings: dict[str, Any] = {"num_classes": classes, "pixels": self.pixels}
        settings["pairwise"] = "table" if self.edges and not self.calibrated else "none"
        settings["smoothing"] = Smoothing() if self.calibrated else None
        if annotators:
            return GPStructAnnotators(f, num_annotators=annotators, **settings)
        return GPStruct(f, **settings)


RECIPES = {
    "default": Recipe(
        num_learners=9,
        pixels=12_000,
        variance=5.0,
        rate=0.35,
        inducing=256,
        method=Variational(tol=1e-3),
        num_draws=8,
        calibrated=True,
        fewest_pixels=3000,
    ),
    "paper": Recipe(
        num_learners=50,
        pixels=5000,
        variance=1.0,
        rate=1.0,
        inducing=128,
        method=MCMC(guide="laplace", num_warmup=50, num_samples=500, num_chains=2, thinning=2),
        num_draws=2,
        calibrated=False,
    ),
}

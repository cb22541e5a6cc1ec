"""`Segmenter`'s two recipes: the sizes of a bag, its learners' model, and how they are fitted."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ambigp.arrays import Floats, Indices
from ambigp.estimators.methods import as_method
from ambigp.estimators.segment.bagging.ensemble import Job
from ambigp.estimators.segment.featuriser import PixelFeatureMap
from ambigp.estimators.segment.inputs import TrainingData
from ambigp.estimators.segment.kernel import KernelShape
from ambigp.estimators.segment.pool import PixelPool
from ambigp.inference.mcmc.method import MCMC
from ambigp.inference.method import Method
from ambigp.inference.variational.method import Variational
from ambigp.models.crf.annotators import GPStructAnnotators
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.gp.inducing import place
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel

_MOST_WEIGHTS = 2048  # of all classes together, for the methods that factorise their Hessian
_ROWS_PER_INPUT = 20  # that k-means places the inducing inputs from


class Recipe(NamedTuple):
    """How a bag is trained.

    Attributes:
        num_learners: The size of the bag. Few labels get a smaller one, unless it has `fixed_size`.
        pixels: The most training pixels of one learner.
        shape: The shape of the kernel, or where the search for it starts.
        inducing: The number of a learner's inducing inputs, unless there are too many classes.
        method: Fits a learner's posterior.
        num_draws: How many are kept from each learner's posterior, where its mean will not do.
        calibrated: Whether the kernel, the edges and a temperature are chosen on held-out pixels.
            Otherwise each learner gets a pairwise table from the pseudo-likelihood.
        at_mode: Whether a learner's mode may stand for the posterior that `method` would give.
        fixed_size: Whether the user chose `num_learners`.
        edges: Whether neighbouring pixels are joined.
        kernel: The user's kernel, in place of `shape`.
        fixed_inducing: The user's number of inducing inputs, in place of `inducing`.
    """

    num_learners: int
    pixels: int
    shape: KernelShape
    inducing: int
    method: Method
    num_draws: int
    calibrated: bool
    at_mode: bool = False
    fixed_size: bool = False
    edges: bool = True
    kernel: Kernel | None = None
    fixed_inducing: int | None = None

    @classmethod
    def named(
        cls,
        name: str,
        *,
        num_learners: int | None,
        pixels: int | None,
        inducing: int | Literal["auto"],
        kernel: Kernel | None,
        method: str | Method,
        edges: bool,
    ) -> "Recipe":
        """One of `RECIPES`, with the user's settings checked and put in place of its own.

        Args:
            name: "default" or "paper".
            num_learners, pixels, inducing, kernel, method, edges: As for `Segmenter`.
        """
        if name not in list(RECIPES):
            raise ValueError(f"recipe must be one of {', '.join(RECIPES)}, not {name!r}")
        recipe = RECIPES[name]._replace(edges=edges, kernel=kernel)
        if num_learners is not None:
            num_learners = _whole_number("num_learners", num_learners, minimum=1)
            recipe = recipe._replace(num_learners=num_learners, fixed_size=True)
        if pixels is not None:
            recipe = recipe._replace(pixels=_whole_number("pixels", pixels, minimum=2))
        if inducing != "auto":
            recipe = recipe._replace(fixed_inducing=_whole_number("inducing", inducing, minimum=1))
        if (chosen_method := as_method(method)) is not None:
            recipe = recipe._replace(method=chosen_method, at_mode=False)
        return recipe

    def needs_only_modes(self, data: TrainingData) -> bool:
        """Whether the learners are of the kind whose `LearnerMode` can be found directly."""
        return self.at_mode and self.kernel is None and not data.annotators

    def num_inducing(self, data: TrainingData) -> int:
        """How many inducing inputs a learner has, if it has so many distinct pixels."""
        if self.fixed_inducing is not None:
            return self.fixed_inducing
        if isinstance(self.method, Variational):  # whose classes share one covariance
            return self.inducing
        return min(self.inducing, _MOST_WEIGHTS // len(data.classes))

    def place_inducing(
        self, data: TrainingData, X: PixelFeatureMap, kernel: Kernel
    ) -> tuple[Floats, Floats]:
        """Place inducing inputs [M, D] by k-means among the shuffled features `X` [N, D].

        A calibrated bag averages f, so with shared inputs it predicts at the cost of one learner.

        Returns:
            The inputs, and the units [D] in which k-means measured distances: the kernel's
            lengthscales, or ones if the kernel is the user's.
        """
        count, units = self.num_inducing(data), np.ones(X.shape[1])
        if self.kernel is None and isinstance(kernel, RBF):
            units = np.asarray(kernel.lengthscale)
        return units * np.asarray(place(X[: _ROWS_PER_INPUT * count] / units, count).points), units

    def jobs(
        self,
        data: TrainingData,
        pool: PixelPool,
        rows: Sequence[Indices],
        kernel: Kernel,
        inducing: int | Floats,
        seed: int,
    ) -> list[Job]:
        """A job for each learner.

        Args:
            data: Gives the numbers of classes and of annotators.
            pool: The training pixels.
            rows: For each learner, its rows of the `pool`.
            kernel: The kernel of every learner's GP.
            inducing: Inducing inputs [M, D] for all to share, or how many each is to place.
            seed: Each learner's own seed is derived from it.
        """
        f = GP(kernel, mean=0.0, inducing=inducing)
        model_type: Callable[..., GPStruct] = GPStruct
        if data.annotators:
            model_type = partial(GPStructAnnotators, num_annotators=len(data.annotators))
        model = model_type(
            f,
            num_classes=len(data.classes),
            pixels=self.pixels,
            pairwise="table" if self.edges and not self.calibrated else "none",
            smoothing=Smoothing() if self.calibrated else None,
        )
        method = None if self.needs_only_modes(data) else self.method
        seeds = np.random.SeedSequence(seed).generate_state(len(rows)).tolist()
        return [
            Job(model, pool.learner_data(chosen), method, self.num_draws, learner_seed)
            for chosen, learner_seed in zip(rows, seeds, strict=True)
        ]


def _whole_number(name: str, value: object, minimum: int) -> int:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be a whole number from {minimum}, not {value!r}")
    return int(value)


RECIPES = {
    "default": Recipe(
        num_learners=9,
        pixels=12_000,
        shape=KernelShape(variance=5.0, rate=0.35),
        inducing=256,
        method=Variational(tol=1e-3),
        num_draws=8,
        calibrated=True,
        at_mode=True,
    ),
    "paper": Recipe(
        num_learners=50,
        pixels=5000,
        shape=KernelShape(variance=1.0, rate=1.0),
        inducing=128,
        method=MCMC(guide="laplace", num_warmup=50, num_samples=500, num_chains=2, thinning=2),
        num_draws=2,
        calibrated=False,
    ),
}

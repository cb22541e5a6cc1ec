"""A scikit-learn style estimator that gives each pixel calibrated class probabilities."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ambigp.estimators.methods import as_method, as_seed
from ambigp.estimators.segment import inputs, training
from ambigp.estimators.segment.featuriser import Featuriser, Image
from ambigp.estimators.segment.kernel import PILOTS, choose_rate
from ambigp.estimators.segment.recipes import RECIPES, Recipe
from ambigp.estimators.segment.smoothing import Smoothing
from ambigp.inference.bagging import ensemble
from ambigp.inference.bagging.bootstrap import Bootstrap
from ambigp.inference.method import Method
from ambigp.inference.predict.beliefs import warn_unless_converged
from ambigp.inference.predict.grids import Prediction, stacked
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs, require_client
from ambigp.models.crf.maps import as_label_maps
from ambigp.models.kernels import Kernel
from ambigp.storage.checkpoints import Checkpoints

if TYPE_CHECKING:
    from distributed import Client

_MOST_COLOUR_CHANNELS = 4


class Segmenter(BaseEstimator):
    """Per-pixel class probabilities from a bag of `GPStruct` learners.

    Args:
        recipe: "default" sets the kernel, the edges and the temperature on training images that a
            learner did not see. "paper" samples a pairwise table from the pseudo-likelihood.
        features: "built-in" for colour, texture and position at several scales; "given" if the
            channels are your own features; "auto" for the former up to four channels.
        edges: Whether neighbouring pixels are joined.
        num_learners: The size of the bag. Here and below, None or "auto" leaves it to the recipe.
        pixels: The most training pixels of one learner.
        kernel: Over the standardised features. Each learner learns any parameter left out.
        inducing: The number of inducing inputs of one learner.
        method: "laplace", "ep" (two classes), "svi", "nuts", "elliptical", or a method object.
        random_state: Fixes the bootstrap and the samplers.
        progress: Whether to show progress on standard error.

    Attributes:
        classes_: The labels that occurred, in order. From files they are the masks' values, a
            colour being 0xRRGGBB.
        converged_: Whether every learner converged.
        smoothing_: The edges and the temperature that were chosen.
        coding_: How the mask files coded their classes; None after a fit to arrays.

    Example:
        >>> import numpy as np
        >>> import ambigp as ag
        >>> labels = np.zeros((3, 8, 8), int)
        >>> labels[:, 2:6, 2:6] = 1  # a bright square in each of three noisy images
        >>> images = labels + np.random.default_rng(0).normal(0, 0.1, labels.shape)
        >>> segmenter = ag.Segmenter(num_learners=2, inducing=8, random_state=0, progress=False)
        >>> segmenter = segmenter.fit(images[:2], labels[:2])
        >>> segmenter.predict_proba(images[2:]).shape
        (1, 8, 8, 2)
        >>> segmenter.predict(images[2:])[0, 4].tolist()  # one row of the new image
        [0, 0, 1, 1, 1, 1, 0, 0]
        >>> [probabilities.shape for probabilities in segmenter.iter_proba(images[1:])]
        [(8, 8, 2), (8, 8, 2)]
        >>> segmenter.score(images[2:], labels[2:]) > 0.9
        True
    """

    def __init__(
        self,
        recipe: str = "default",
        *,
        features: str = "auto",
        edges: bool = True,
        num_learners: int | None = None,
        pixels: int | None = None,
        kernel: Kernel | None = None,
        inducing: int | Literal["auto"] = "auto",
        method: str | Method = "auto",
        random_state: int | np.random.RandomState | None = None,
        progress: bool = True,
    ) -> None:
        self.recipe = recipe
        self.features = features
        self.edges = edges
        self.num_learners = num_learners
        self.pixels = pixels
        self.kernel = kernel
        self.inducing = inducing
        self.method = method
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        images: inputs.Images,
        labels: inputs.Images,
        *,
        unlabelled: int | str | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Learn from labelled images.

        Args:
            images: [N, H, W], [N, H, W, C], a list of images of any sizes, or a folder.
            labels: A map [H, W] of whole numbers for each, with -1 for unknown; or a folder.
            unlabelled: A label, or in mask files a value or a colour, that also means unknown.
            checkpoints: A folder that keeps finished learners. A run with the same data, settings
                and `random_state` resumes from them.
            client: A `distributed.Client`, whose workers then train the learners.

        Returns:
            The segmenter itself. The class's example shows this method and the others.
        """
        recipe, seed = self._recipe(), as_seed(self.random_state)
        require_client(client)
        data = inputs.training_data(images, labels, unlabelled)
        store: ensemble.Store = {} if checkpoints is None else Checkpoints(checkpoints, self.kernel)
        channels = data.images[0].shape[-1]
        are_features = data.are_feature_maps or channels > _MOST_COLOUR_CHANNELS
        built_in = not are_features if self.features == "auto" else self.features == "built-in"

        with progress.showing(self.progress):
            features = Featuriser.fitted(data.images, built_in)
            bootstrap = Bootstrap.draw(data.labels, recipe.num_learners, recipe.pixels, seed)
            bag = data.images, data.labels, bootstrap, features
            rows = training.learner_rows(*bag)
            size = rows[0]["X"].shape[1], len(data.classes)
            seeds = np.random.SeedSequence(seed).generate_state(len(rows)).tolist()

            def train(count: int, rate: float) -> list[ensemble.Learner]:
                model = recipe._replace(rate=rate).model(*size, self.kernel, self.inducing)
                jobs = [
                    ensemble.Job(model, rows[i], recipe.method, recipe.num_draws, seeds[i])
                    for i in range(count)
                ]
                return ensemble.train(jobs, store, client)

            rate = recipe.rate
            if recipe.calibrated and self.kernel is None:
                rate = choose_rate(rate, partial(train, PILOTS), rows, data.labels, bootstrap)
            learners, smoothing = train(len(rows), rate), None
            if recipe.calibrated:
                held_out = training.out_of_bag(*bag, learners, client)
                smoothing = Smoothing.fitted(held_out, edges=self.edges)
        self.classes_, self.coding_, self.n_channels_ = data.classes, data.coding, channels
        self.features_, self.learners_, self.smoothing_ = features, learners, smoothing
        self.unlabelled_ = data.unlabelled
        self.converged_ = not any(learner.failures for learner in learners)
        return self

    def predict_proba(self, images: inputs.Images, *, client: "Client | None" = None) -> Any:
        """Each pixel's probability of each of `classes_`.

        Args:
            images: [N, H, W], [N, H, W, C], a list of images or of files, or a folder.
            client: A `distributed.Client`, whose workers then take an image each.

        Returns:
            [N, H, W, classes], or a list of [H, W, classes] if the sizes differ.
        """
        return stacked(list(self.iter_proba(images, client=client)))

    def predict(self, images: inputs.Images, *, client: "Client | None" = None) -> Any:
        """The most probable of `classes_` for each pixel.

        Args:
            images, client: As for `predict_proba`.

        Returns:
            [N, H, W], or a list of [H, W] if the sizes differ.
        """
        each = self.iter_proba(images, client=client)
        return stacked([self.classes_[probabilities.argmax(axis=-1)] for probabilities in each])

    def iter_proba(
        self, images: inputs.Images, *, client: "Client | None" = None
    ) -> Iterator[NDArray[np.float32]]:
        """`predict_proba` for one image at a time, so that many files need little memory.

        Args:
            images, client: As for `predict_proba`.

        Yields:
            [H, W, classes] for each image, in order.
        """
        check_is_fitted(self, "learners_")
        require_client(client)
        count, stream = inputs.new_images(images, self.n_channels_)
        predict = partial(_predict, self.features_, self.learners_, self.smoothing_)
        converged = []
        with ExitStack() as stack:
            with progress.showing(self.progress):  # which must not outlast a yield
                advance = stack.enter_context(progress.task("Predicting", count))
            for prediction in map_jobs(predict, map(self.features_.checked, stream), client):
                converged.append(prediction.converged)
                advance(1, "")
                yield prediction.probabilities
        warn_unless_converged(converged)

    def score(self, images: inputs.Images, labels: ArrayLike) -> float:
        """The share of labelled pixels that are predicted correctly.

        Args:
            images: As for `predict_proba`.
            labels: A map [H, W] for each, with -1 for unknown. It takes arrays, not files.
        """
        predicted = list(self.predict(images))
        pairs = list(zip(predicted, as_label_maps(labels, predicted), strict=True))
        right = [(a == b)[(b >= 0) & (b != self.unlabelled_)] for a, b in pairs]
        return float(sum(each.sum() for each in right) / sum(map(len, right)))

    def _recipe(self) -> Recipe:
        """The named recipe, with the user's settings checked and put in place of its own."""
        for name, valid in (("recipe", [*RECIPES]), ("features", ["auto", "built-in", "given"])):
            if (value := getattr(self, name)) not in valid:
                raise ValueError(f"{name} must be one of {', '.join(valid)}, not {value!r}")
        for name, least, unset in (
            ("num_learners", 1, None),
            ("pixels", 2, None),
            ("inducing", 1, "auto"),
        ):
            value = getattr(self, name)
            if value != unset and not (isinstance(value, int | np.integer) and value >= least):
                raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")
        recipe = RECIPES[self.recipe]
        return recipe._replace(
            num_learners=int(self.num_learners or recipe.num_learners),
            pixels=int(self.pixels or recipe.pixels),
            pairwise=recipe.pairwise if self.edges else "none",
            method=as_method(self.method) or recipe.method,
        )


def _predict(
    features: Featuriser,
    learners: Sequence[ensemble.Learner],
    smoothing: Smoothing | None,
    image: Image,
) -> Prediction:
    bagged = ensemble.bagged_marginals(learners, features(image))
    return (
        bagged if smoothing is None else smoothing(bagged.probabilities, features.contrast(image))
    )

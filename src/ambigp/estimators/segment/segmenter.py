"""A scikit-learn style estimator that gives each pixel calibrated class probabilities."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from ambigp.encoders.image import ImageEncoder
from ambigp.estimators.methods import as_method, as_seed
from ambigp.estimators.segment import inputs, overlap, training
from ambigp.estimators.segment.annotators import Panel
from ambigp.estimators.segment.bagging import ensemble
from ambigp.estimators.segment.bagging.potentials import Prediction, stacked
from ambigp.estimators.segment.featuriser import Featuriser, Image, Source
from ambigp.estimators.segment.prediction import Predictor
from ambigp.estimators.segment.recipes import RECIPES, Recipe
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method
from ambigp.inference.predict.beliefs import warn_unless_converged
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs, require_client
from ambigp.io.images.masks import MaskCoding
from ambigp.models.kernels import Kernel
from ambigp.storage.checkpoints import Checkpoints

if TYPE_CHECKING:
    from distributed import Client

_MOST_COLOUR_CHANNELS = 4

type Target = Literal["clean", "share"] | None


class Segmenter(BaseEstimator):
    """Per-pixel class probabilities from a bag of `GPStruct` learners.

    Args:
        recipe: "default" sets the kernel, the edges and the temperature on training images that a
            learner did not see. "paper" samples a pairwise table from the pseudo-likelihood.
        features: "built-in" for colour, texture and position at several scales; "given" if the
            channels are your own features; "auto" for the former up to four channels. An
            `ImageEncoder` adds a pretrained model's features to the built-in ones.
        edges: Whether neighbouring pixels are joined.
        num_learners: The size of the bag. Here and below, None or "auto" leaves it to the recipe.
        pixels: The most training pixels of one learner.
        kernel: Over the standardised features. Each learner learns any parameter left out.
        inducing: The number of inducing inputs of one learner.
        method: "variational", "laplace", "ep" (two classes), "svi", "nuts", "elliptical", or a
            method object. With a sampler, NUTS fits the model of annotators too.
        random_state: Fixes the bootstrap and the samplers.
        progress: Whether to show progress on standard error.

    Attributes:
        classes_: The labels that occurred, in order. From files they are the masks' values, a
            colour being 0xRRGGBB.
        converged_: Whether every learner converged, and the model of any annotators.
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
        features: str | ImageEncoder = "auto",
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
        labels: inputs.Labels,
        *,
        unlabelled: int | str | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        client: "Client | None" = None,
    ) -> Self:
        """Learn from labelled images.

        Args:
            images: [N, H, W], [N, H, W, C], a list of images of any sizes, or a folder. Volumes
                are [Z, H, W] or [Z, H, W, C] each.
            labels: A map [H, W] or [Z, H, W] of whole numbers for each, with -1 for unknown; or a
                folder. For several annotators, a dict from name to map for each image, or a folder
                with a folder for each annotator. Anonymous masks are a stack under one name, and
                a plain map among the dicts is trusted.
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
        if data.annotators and not recipe.calibrated:
            raise ValueError("several annotators' masks need the default recipe")
        store: ensemble.Store = {} if checkpoints is None else Checkpoints(checkpoints, self.kernel)
        channels, encoder = data.images[0].shape[-1], None
        are_features = data.are_feature_maps or channels > _MOST_COLOUR_CHANNELS
        built_in = not are_features if self.features == "auto" else self.features != "given"
        if isinstance(self.features, ImageEncoder):
            planes = [plane for image in data.images for plane in Source(image).planes]
            encoder = clone(self.features).set_params(progress=False).fit(planes)

        with progress.showing(self.progress):
            sources = _encoded(data.images, encoder)
            features = Featuriser.fitted(sources, built_in)
            bag = training.train(recipe, data, sources, features, seed, store, client)
        self.classes_, self.coding_, self.n_channels_ = data.classes, data.coding, channels
        self.features_, self.encoder_, self.unlabelled_ = features, encoder, data.unlabelled
        self.learners_, self._fits, self.smoothing_, self.panel_, self.vote_share_ = bag
        failures = [learner.failures for learner in bag.learners]
        self.converged_ = not any(failures) and not (bag.panel and bag.panel.crowd.failures)
        return self

    @property
    def fits_(self) -> list[Fit]:
        """Each learner as a `GPStruct` fit, edges included, which predicts from `feature_maps`."""
        check_is_fitted(self, "learners_")
        if (fits := vars(self).get("_fits")) is None:
            raise AttributeError(
                "only the default recipe keeps fits_, and a saved segmenter leaves them out, since "
                "they hold training pixels; save one by itself: save(segmenter.fits_[0], path)"
            )
        return list(fits)

    @property
    def annotators_(self) -> pd.DataFrame:
        """A row for each annotator, who is compared with the consensus of the training images.

        The columns are the number of `masks`; `accuracy`, the share of pixels that they label
        rightly, with its 90% interval from `lower` to `upper`; `recall_...`, the share of a true
        class's pixels that they give that class; `mean_recall`, its mean over the classes; and
        `contested_accuracy`, the same mean over the pixels on which people disagree.
        """
        return self._panel(AttributeError).reliability(self.mask_coding.names)

    @property
    def confusion_(self) -> NDArray[np.float64]:
        """p(answer | annotator, true class) as [annotators, classes, classes]."""
        return self._panel(AttributeError).confusion

    def predict_proba(
        self, images: inputs.Images, *, target: Target = None, client: "Client | None" = None
    ) -> Any:
        """Each pixel's probability of each of `classes_`.

        Args:
            images: [N, H, W], [N, H, W, C], a list of images or of files, or a folder.
            target: "clean", the default, is the true class. "share" is the chance that one
                annotator gives each class; it is the same unless several annotators were fitted.
            client: A `distributed.Client`, whose workers then take an image each.

        Returns:
            [N, H, W, classes], or a list of [H, W, classes] if the sizes differ. Volumes have
            [Z, H, W] in place of [H, W].
        """
        return stacked(list(self.iter_proba(images, target=target, client=client)))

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
        self, images: inputs.Images, *, target: Target = None, client: "Client | None" = None
    ) -> Iterator[NDArray[np.float32]]:
        """`predict_proba` for one image at a time, so that many files need little memory.

        Args:
            images, target, client: As for `predict_proba`.

        Yields:
            [H, W, classes] for each image, in order.
        """
        check_is_fitted(self, "learners_")
        if target not in (None, "clean", "share"):
            raise ValueError(f"target must be 'clean' or 'share', not {target!r}")
        count, stream = inputs.new_images(images, self.n_channels_, volumes=self.features_.volumes)
        share = self.vote_share_ if target == "share" else None
        for found in self._solved(self._predictor.alone, map(self._source, stream), count, client):
            yield found if share is None else share(found)

    def consensus(
        self,
        images: inputs.Images,
        labels: inputs.Labels,
        *,
        unlabelled: int | str | None = None,
        client: "Client | None" = None,
    ) -> list[NDArray[np.float32]]:
        """Each pixel's probability of each true class, given the image and annotators' masks.

        Args:
            images, labels: As for `fit`; they need not be the training set. An annotator who was
                not in it is taken to be typical.
            unlabelled, client: As for `fit`.

        Returns:
            [H, W, classes] for each image.
        """
        panel = self._panel(ValueError)
        arrays, drawn = self._labelled(images, labels, unlabelled)
        if any(mask.max() == len(self.classes_) for own in drawn for _, mask in own):
            raise ValueError(f"a mask has a class that is not among {self.classes_.tolist()}")
        jobs = (
            (self._source(image), inputs.as_annotations(own, image, panel.names))
            for image, own in zip(arrays, drawn, strict=True)
        )
        given = partial(self._predictor.given, panel.crowd, self.edges)
        return list(self._solved(given, jobs, len(arrays), client))

    def score(self, images: inputs.Images, labels: inputs.Labels) -> float:
        """The share of labelled pixels that are predicted correctly.

        Args:
            images, labels: As for `fit`. Each annotator's mask counts.
        """
        counts = self._counts(images, labels, None)
        return float(np.trace(counts) / counts.sum())

    def class_scores(
        self, images: inputs.Images, labels: inputs.Labels, *, unlabelled: int | str | None = None
    ) -> pd.DataFrame:
        """How each class's predicted pixels overlap with its labelled ones, over all the images.

        Args:
            images, labels, unlabelled: As for `fit`. Each annotator's mask counts.

        Returns:
            A row for each class, with `iou`, `dice`, `precision`, `recall` and its labelled
            `pixels`. A class that is neither labelled nor predicted has NaN.
        """
        return overlap.class_table(self._counts(images, labels, unlabelled), self.classes_.tolist())

    def feature_maps(self, images: inputs.Images) -> list[NDArray[np.float32]]:
        """The features [H, W, D] of each image, as `fits_` take them."""
        check_is_fitted(self, "learners_")
        _, stream = inputs.new_images(images, self.n_channels_, volumes=self.features_.volumes)
        return [self.features_(self._source(image)) for image in stream]

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self.features_, self.learners_, self.smoothing_)

    @property
    def mask_coding(self) -> MaskCoding:
        """`coding_`, or after a fit to arrays, grey levels that are the classes."""
        return self.coding_ or MaskCoding("grey", self.classes_.tolist())

    def _panel(self, error: type[Exception]) -> Panel:
        check_is_fitted(self, "learners_")
        if self.panel_ is None:
            raise error(
                "this segmenter was not fitted to several annotators; give fit a dict of masks "
                "for each image, or a folder of masks for each annotator"
            )
        return self.panel_

    def _source(self, image: Image) -> Source:
        return Source.of(self.features_.checked(image), self.encoder_)

    def _labelled(
        self, images: inputs.Images, labels: inputs.Labels, unlabelled: int | str | None
    ) -> tuple[list[Image], list[inputs.Drawn]]:
        check_is_fitted(self, "learners_")
        unknown = [each for each in (self.unlabelled_, unlabelled) if each is not None]
        volumes = self.features_.volumes
        return inputs.labelled_like(
            images, labels, self.mask_coding, unknown, self.n_channels_, volumes=volumes
        )

    def _counts(
        self, images: inputs.Images, labels: inputs.Labels, unlabelled: int | str | None
    ) -> NDArray[np.int64]:
        arrays, drawn = self._labelled(images, labels, unlabelled)
        each = self._solved(self._predictor.alone, map(self._source, arrays), len(arrays), None)
        return overlap.confusion_counts(
            (p.argmax(axis=-1) for p in each), drawn, len(self.classes_)
        )

    def _solved[T](
        self, solve: Callable[[T], Prediction], jobs: Iterable[T], count: int, client: Any
    ) -> Iterator[NDArray[np.float32]]:
        """The probabilities of `count` jobs, one at a time, with progress."""
        require_client(client)
        converged = []
        with ExitStack() as stack:
            with progress.showing(self.progress):  # which must not outlast a yield
                advance = stack.enter_context(progress.task("Predicting", count))
            for prediction in map_jobs(solve, jobs, client):
                converged.append(prediction.converged)
                advance(1, "")
                yield prediction.probabilities
        warn_unless_converged(converged)

    def _recipe(self) -> Recipe:
        """The named recipe, with the user's settings checked and put in place of its own."""
        for name, valid in (("recipe", [*RECIPES]), ("features", ["auto", "built-in", "given"])):
            value = getattr(self, name)
            if value not in valid and not (name == "features" and isinstance(value, ImageEncoder)):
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
            fewest_pixels=None if self.pixels else recipe.fewest_pixels,
            edges=self.edges,
            kernel=self.kernel,
            own_inducing=None if self.inducing == "auto" else int(self.inducing),
            method=as_method(self.method) or recipe.method,
        )


def _encoded(images: list[Image], encoder: ImageEncoder | None) -> list[Source]:
    if encoder is None:
        return list(map(Source, images))
    sources = []
    with progress.task("Encoding images", len(images)) as advance:
        for image in images:
            sources.append(Source.of(image, encoder))
            advance(1, "")
    return sources

"""A scikit-learn style estimator that gives each pixel calibrated class probabilities."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ambigp.arrays import Floats
from ambigp.encoders.image import ImageEncoder
from ambigp.estimators.methods import as_seed
from ambigp.estimators.segment import inputs, training
from ambigp.estimators.segment.annotators import Panel
from ambigp.estimators.segment.bagging import ensemble
from ambigp.estimators.segment.featuriser import ImageSource
from ambigp.estimators.segment.prediction import ImagePrediction, ImagePredictor, predict_each
from ambigp.estimators.segment.prepared import PreparedImages
from ambigp.estimators.segment.recipes import Recipe
from ambigp.estimators.segment.scores import Scores
from ambigp.inference.fitted import Fit
from ambigp.inference.method import Method
from ambigp.inference.predict.smoothed import floored_log
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import require_client
from ambigp.io.images.masks import MaskCoding
from ambigp.models.crf.maps import UNKNOWN
from ambigp.models.kernels import Kernel
from ambigp.storage.checkpoints import Checkpoints

if TYPE_CHECKING:
    from distributed import Client

_FEATURES = "auto", "built-in", "given"

type PixelTarget = Literal["clean", "share"] | None


class Segmenter(BaseEstimator):
    """Per-pixel class probabilities from a bag of `GPStruct` learners.

    It learns from full masks, from scribbles, or from several people's masks of each image. Each
    learner is a GP from a pixel's features to its class, fitted to its own sample of the pixels.

    Args:
        recipe: "default" sets the kernel, the edges and the temperature on training images that a
            learner did not see. "paper" samples a pairwise table from the pseudo-likelihood.
        features: "built-in" for colour, texture and position at several scales; "given" if the
            channels are your own features; "auto" for the former up to four channels. An
            `ImageEncoder` adds a pretrained model's features to the built-in ones.
        edges: Whether neighbouring pixels are joined, so that they tend to share a class.
        num_learners: The size of the bag. Here and below, None or "auto" leaves it to the recipe.
        pixels: The most training pixels of one learner.
        kernel: Over the standardised features. Each learner learns any parameter left out.
        inducing: The number of inducing inputs of one learner.
        method: "variational", "laplace", "ep" (two classes), "svi", "nuts", "elliptical", or a
            method object. With a sampler, NUTS fits the model of annotators too.
        spacing: The distance between a volume's slices, in widths of a pixel. By default it is
            read from each file's header, and is otherwise that of the training volumes, or 1.
        warm_start: Whether to keep the training images' features, the kernel and the edges, so that
            fitting the same images again, with more strokes, is quick.
        random_state: Fixes the choice of pixels and the samplers.
        progress: Whether to show progress on standard error.

    Attributes:
        classes_: The labels that occurred, in order. From files they are the masks' values, a
            colour being 0xRRGGBB.
        converged_: Whether every learner converged, and the model of any annotators.
        smoothing_: The edges and the temperature that were chosen.
        held_out_: The `Scores` of training pixels, as predicted without their labels; None under
            the paper's recipe, or if too little is labelled.
        held_out_images_: Whether whole images were held out for that, and not tiles of them.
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
        spacing: float | None = None,
        warm_start: bool = False,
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
        self.spacing = spacing
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        images: inputs.Images,
        labels: inputs.MasksLike,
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
            unlabelled: A label, or in mask files a value or a colour, that also means unknown. For
                mask files, "none" says that 255 is a class.
            checkpoints: A folder that keeps finished learners. A run with the same data, settings
                and `random_state` resumes from them.
            client: A `distributed.Client`, whose workers then train the learners.

        Returns:
            The segmenter itself. The class's example shows this method and the others.
        """
        recipe = Recipe.named(
            self.recipe,
            num_learners=self.num_learners,
            pixels=self.pixels,
            inducing=self.inducing,
            kernel=self.kernel,
            method=self.method,
            edges=self.edges,
        )
        if self.features not in _FEATURES and not isinstance(self.features, ImageEncoder):
            raise ValueError(
                f"features must be one of {', '.join(_FEATURES)}, not {self.features!r}"
            )
        seed = as_seed(self.random_state)
        require_client(client)
        data = inputs.training_data(images, labels, unlabelled)
        if data.annotators and not recipe.calibrated:
            raise ValueError("several annotators' masks need the default recipe")
        store: ensemble.Store = {} if checkpoints is None else Checkpoints(checkpoints, self.kernel)
        train = partial(ensemble.train, store=store, client=client)
        settings = repr(self.get_params() | {"progress": None, "maps": data.are_feature_maps})
        with progress.showing(self.progress):
            prepared, earlier = self._starting_point(data, settings)
            if recipe.calibrated:
                bag = training.train_calibrated(
                    recipe, data, prepared, earlier, seed, train, client
                )
            else:
                bag = training.train_as_in_paper(recipe, data, prepared, seed, train)
        if unlabelled is None and bag.scores is not None:
            inputs.note_blank_canvas(data, bag.scores)

        self.classes_, self.coding_, self.unlabelled_ = data.classes, data.coding, data.unlabelled
        self.n_channels_ = data.sources[0].image.shape[-1]
        self.features_, self.encoder_ = prepared.features, prepared.encoder
        self.learners_, self.smoothing_, self._fits = bag.learners, bag.smoothing, bag.fits
        self.held_out_, self.held_out_images_ = bag.scores, bag.whole_images
        self.familiarity_, self.polarity_ = bag.familiarity, prepared.polarity
        self.panel_, self.vote_share_ = bag.panel, bag.vote_share
        self.converged_ = bag.converged
        self._warm_start = None
        if self.warm_start:
            self._warm_start = training.WarmStart(
                settings, prepared, bag.choices, data.classes, data.labels
            )
        return self

    @property
    def fits_(self) -> list[Fit]:
        """Each learner as a `GPStruct` fit, edges included, which predicts from `feature_maps`.

        Where the segmenter needed only the modes of their posteriors, they are fitted on first use.
        """
        check_is_fitted(self, "learners_")
        if (fits := vars(self).get("_fits")) is None or self.smoothing_ is None:
            raise AttributeError(
                "only the default recipe keeps fits_, and a saved segmenter leaves them out, since "
                "they hold training pixels; save one by itself: save(segmenter.fits_[0], path)"
            )
        fits[:] = [training.full_fit(learner, self.progress) for learner in fits]
        return [training.with_edges(learner, self.smoothing_) for learner in fits]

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
    def confusion_(self) -> Floats:
        """p(answer | annotator, true class) as [annotators, classes, classes]."""
        return self._panel(AttributeError).confusion

    def predict_proba(
        self, images: inputs.Images, *, target: PixelTarget = None, client: "Client | None" = None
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
        return _stacked_if_alike(list(self.iter_proba(images, target=target, client=client)))

    def predict(self, images: inputs.Images, *, client: "Client | None" = None) -> Any:
        """The most probable of `classes_` for each pixel.

        Args:
            images, client: As for `predict_proba`.

        Returns:
            [N, H, W], or a list of [H, W] if the sizes differ; -1 where an image holds no data.
        """
        maps = []
        for prediction in self._predict_images(images, client):
            maps.append(self.classes_[prediction.probabilities.argmax(axis=-1)])
            if prediction.missing is not None:
                maps[-1][prediction.missing] = UNKNOWN
        return _stacked_if_alike(maps)

    def iter_proba(
        self, images: inputs.Images, *, target: PixelTarget = None, client: "Client | None" = None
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
        share = self.vote_share_ if target == "share" else None
        for prediction in self._predict_images(images, client):
            clean = prediction.probabilities
            yield clean if share is None else share([floored_log(clean)]).astype(np.float32)

    def consensus(
        self,
        images: inputs.Images,
        labels: inputs.MasksLike,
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
            [H, W, classes] for each image. They are equal where an image holds no data.
        """
        panel = self._panel(ValueError)
        names, sources, masks_by_image = self._labelled(images, labels, unlabelled)
        if any(mask.max() == len(self.classes_) for masks in masks_by_image for _, mask in masks):
            raise ValueError(f"a mask has a class that is not among {self.classes_.tolist()}")
        jobs = (
            (self._encoded(source), inputs.as_annotations(masks, source.image, panel.names))
            for source, masks in zip(sources, masks_by_image, strict=True)
        )
        merge = partial(self._predictor.consensus, panel.crowd, self.edges)
        merged = predict_each(merge, jobs, names, client, show_progress=self.progress)
        return [prediction.probabilities for prediction in merged]

    def score(self, images: inputs.Images, labels: inputs.MasksLike) -> float:
        """The share of labelled pixels that are predicted correctly.

        Args:
            images, labels: As for `fit`. Each annotator's mask counts.
        """
        return self.evaluate(images, labels).accuracy

    def evaluate(
        self,
        images: inputs.Images,
        labels: inputs.MasksLike,
        *,
        unlabelled: int | str | None = None,
    ) -> Scores:
        """Score the probabilities against masks, over all the images.

        Args:
            images, labels, unlabelled: As for `fit`. Each annotator's mask counts.

        Returns:
            An object with the `accuracy`, the `log_loss`, the mean `confidence` in the predicted
            class and the `calibration_error`, whose `by_class()` gives the table of `class_scores`.
        """
        names, sources, masks_by_image = self._labelled(images, labels, unlabelled)
        predictions = self._predict_sources(names, sources, None)
        pairs = (
            (prediction.probabilities, mask)
            for prediction, masks in zip(predictions, masks_by_image, strict=True)
            for _, mask in masks
        )
        return Scores.of(pairs, self.classes_)

    def class_scores(
        self,
        images: inputs.Images,
        labels: inputs.MasksLike,
        *,
        unlabelled: int | str | None = None,
    ) -> pd.DataFrame:
        """How each class's predicted pixels overlap with its labelled ones, over all the images.

        Args:
            images, labels, unlabelled: As for `fit`. Each annotator's mask counts.

        Returns:
            A row for each class, with `iou`, `dice`, `precision`, `recall`, its labelled
            `pixels`, their mean `log_loss`, and the mean `confidence` where it is predicted, which
            should equal its precision. A class that is neither labelled nor predicted has NaN.
        """
        return self.evaluate(images, labels, unlabelled=unlabelled).by_class()

    def feature_maps(self, images: inputs.Images) -> list[NDArray[np.float32]]:
        """The features [H, W, D] of each image, as `fits_` take them."""
        check_is_fitted(self, "learners_")
        _, sources = inputs.new_images(images, self.n_channels_, volumes=self.features_.volumes)
        return [self.features_(self._encoded(source)) for source in sources]

    @property
    def mask_coding(self) -> MaskCoding:
        """`coding_`, or after a fit to arrays, grey levels that are the classes."""
        return self.coding_ or MaskCoding("grey", self.classes_.tolist())

    @property
    def _predictor(self) -> ImagePredictor:
        return ImagePredictor(
            self.features_, self.learners_, self.smoothing_, self.familiarity_, self.polarity_
        )

    def _panel(self, error: type[Exception]) -> Panel:
        """What is known of the annotators; an `error` if there were none."""
        check_is_fitted(self, "learners_")
        if self.panel_ is None:
            raise error(
                "this segmenter was not fitted to several annotators; give fit a dict of masks "
                "for each image, or a folder of masks for each annotator"
            )
        return self.panel_

    def _starting_point(
        self, data: inputs.TrainingData, settings: str
    ) -> tuple[PreparedImages, training.Choices | None]:
        """The prepared images, and any earlier choices: the last fit's, where they still hold."""
        sources = [self._with_spacing(source) for source in data.sources]
        last: training.WarmStart | None = vars(self).get("_warm_start")
        if self.warm_start and last and last.settings == settings and last.prepared.are(sources):
            return last.prepared, last.choices_for(data) if self.kernel is None else None
        features = "given" if self.features == "auto" and data.are_feature_maps else self.features
        return PreparedImages.of(sources, features, keep=self.warm_start), None

    def _with_spacing(self, source: ImageSource) -> ImageSource:
        """The image with the user's `spacing`, if any, in place of its file's."""
        if self.spacing is None:
            return source
        if not 0 < self.spacing < np.inf:
            raise ValueError(f"spacing must be a positive number, not {self.spacing!r}")
        return source._replace(spacing=float(self.spacing))

    def _encoded(self, source: ImageSource) -> ImageSource:
        """An image that is to be predicted, checked and with its encoder's patches."""
        source = self._with_spacing(source)
        self.features_.warn_if_off_scale(source.image)
        last: training.WarmStart | None = vars(self).get("_warm_start")
        known = last.prepared.find(source) if last else None
        return known or source.encoded(self.encoder_)

    def _labelled(
        self, images: inputs.Images, labels: inputs.MasksLike, unlabelled: int | str | None
    ) -> tuple[list[str], list[ImageSource], list[inputs.NamedMasks]]:
        """The names, the images and the masks, which must be coded as in training."""
        check_is_fitted(self, "learners_")
        unknown = [value for value in (self.unlabelled_, unlabelled) if value is not None]
        volumes = self.features_.volumes
        return inputs.labelled_like(
            images, labels, self.mask_coding, unknown, self.n_channels_, volumes=volumes
        )

    def _predict_images(
        self, images: inputs.Images, client: "Client | None"
    ) -> Iterator[ImagePrediction]:
        check_is_fitted(self, "learners_")
        names, sources = inputs.new_images(images, self.n_channels_, volumes=self.features_.volumes)
        return self._predict_sources(names, sources, client)

    def _predict_sources(
        self, names: list[str], sources: Iterable[ImageSource], client: "Client | None"
    ) -> Iterator[ImagePrediction]:
        jobs = map(self._encoded, sources)
        return predict_each(
            self._predictor.predict, jobs, names, client, show_progress=self.progress
        )


def _stacked_if_alike[T: np.generic](maps: list[NDArray[T]]) -> NDArray[T] | list[NDArray[T]]:
    """One array if the maps have one shape, and otherwise the list."""
    return np.stack(maps) if len({image_map.shape for image_map in maps}) == 1 else maps

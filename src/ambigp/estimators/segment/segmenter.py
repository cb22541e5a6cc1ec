"""A scikit-learn style estimator that gives each pixel calibrated class probabilities."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from ambigp.encoders.image import ImageEncoder
from ambigp.estimators.methods import as_method, as_seed
from ambigp.estimators.segment import inputs, training
from ambigp.estimators.segment.annotators import Panel
from ambigp.estimators.segment.bagging import ensemble
from ambigp.estimators.segment.bagging.potentials import PixelProbabilities, stacked
from ambigp.estimators.segment.familiarity import UNLIKE
from ambigp.estimators.segment.featuriser import ImageSource
from ambigp.estimators.segment.material import Material
from ambigp.estimators.segment.prediction import ImagePredictor
from ambigp.estimators.segment.recipes import RECIPES, Recipe
from ambigp.estimators.segment.scores import Scores
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import fit
from ambigp.inference.method import Method
from ambigp.inference.predict.beliefs import warn_unless_converged
from ambigp.inference.predict.smoothed import floored_log
from ambigp.inference.runtime import progress
from ambigp.inference.runtime.workers import map_jobs, require_client
from ambigp.io.images.masks import MaskCoding
from ambigp.io.messages import listing
from ambigp.models.crf.maps import UNKNOWN
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.kernels import Kernel
from ambigp.storage.checkpoints import Checkpoints

if TYPE_CHECKING:
    from distributed import Client

_MOST_COLOUR_CHANNELS = 4
_LEAST_UNCHANGED = 0.9  # of a fit's labels, for its kernel and edges to serve the next

type PixelTarget = Literal["clean", "share"] | None


class _WarmStart(NamedTuple):
    """What a `warm_start` keeps of a fit, with the `settings` and `labels` that gave it."""

    settings: dict[str, Any]
    material: Material
    choices: training.Choices | None = None
    labels: Sequence[NDArray[np.int32]] = ()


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
        recipe, seed = self._recipe(), as_seed(self.random_state)
        require_client(client)
        data = inputs.training_data(images, labels, unlabelled)
        if data.annotators and not recipe.calibrated:
            raise ValueError("several annotators' masks need the default recipe")
        store: ensemble.Store = {} if checkpoints is None else Checkpoints(checkpoints, self.kernel)
        train = partial(ensemble.train, store=store, client=client)
        with progress.showing(self.progress):
            start, encoder = self._prepared(data)
            if recipe.calibrated:
                arguments = recipe, data, start.material, start.choices, seed, train, client
                bag = training.train_calibrated(*arguments)
            else:
                bag = training.train_as_in_paper(recipe, data, start.material, seed, train)
        if unlabelled is None and bag.scores is not None:
            inputs.note_blank_canvas(data, bag.scores)

        self.classes_, self.coding_, self.unlabelled_ = data.classes, data.coding, data.unlabelled
        self.n_channels_ = data.sources[0].image.shape[-1]
        self.features_, self.encoder_ = start.material.features, encoder
        self.learners_, self.smoothing_, self._fits = bag.learners, bag.smoothing, bag.fits
        self.held_out_, self.held_out_images_ = bag.scores, bag.whole_images
        self.familiarity_ = bag.familiarity
        self.panel_, self.vote_share_ = bag.panel, bag.vote_share
        failures = [learner.failures for learner in bag.learners]
        self.converged_ = not any(failures) and not (bag.panel and bag.panel.crowd.failures)
        start = start._replace(choices=bag.choices, labels=data.labels)
        self._warm_start = start if self.warm_start else None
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
        for i, job in enumerate(fits):
            if isinstance(job, ensemble.Job):
                method = RECIPES["default"].method
                fits[i] = fit(
                    job.model, **job.rows, method=method, seed=job.seed, progress=self.progress
                )
        return [_with_edges(learner, self.smoothing_) for learner in fits]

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
        return stacked(list(self.iter_proba(images, target=target, client=client)))

    def predict(self, images: inputs.Images, *, client: "Client | None" = None) -> Any:
        """The most probable of `classes_` for each pixel.

        Args:
            images, client: As for `predict_proba`.

        Returns:
            [N, H, W], or a list of [H, W] if the sizes differ; -1 where an image holds no data.
        """
        maps = []
        for prediction in self._predictions(images, client):
            maps.append(self.classes_[prediction.probabilities.argmax(axis=-1)])
            if prediction.missing is not None:
                maps[-1][prediction.missing] = UNKNOWN
        return stacked(maps)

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
        for clean, *_ in self._predictions(images, client):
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
            [H, W, classes] for each image.
        """
        panel = self._panel(ValueError)
        names, sources, drawn = self._labelled(images, labels, unlabelled)
        if any(mask.max() == len(self.classes_) for masks in drawn for _, mask in masks):
            raise ValueError(f"a mask has a class that is not among {self.classes_.tolist()}")
        jobs = (
            (self._source(source), inputs.as_annotations(masks, source.image, panel.names))
            for source, masks in zip(sources, drawn, strict=True)
        )
        merge = partial(self._predictor.given, panel.crowd, self.edges)
        return [merged.probabilities for merged in self._solved(merge, jobs, names, client)]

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
        names, sources, drawn = self._labelled(images, labels, unlabelled)
        jobs = map(self._source, sources)
        predictions = self._solved(self._predictor.alone, jobs, names, None)
        pairs = (
            (prediction.probabilities, mask)
            for prediction, masks in zip(predictions, drawn, strict=True)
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
        return [self.features_(self._source(source)) for source in sources]

    @property
    def _predictor(self) -> ImagePredictor:
        return ImagePredictor(self.features_, self.learners_, self.smoothing_, self.familiarity_)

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

    def _prepared(self, data: inputs.TrainingData) -> tuple[_WarmStart, ImageEncoder | None]:
        """The training images' features and their encoder; the last fit's, if they still hold."""
        sources = list(map(self._spaced, data.sources))
        settings = self.get_params() | {"progress": None, "maps": data.are_feature_maps}
        start: _WarmStart | None = vars(self).get("_warm_start") if self.warm_start else None
        if start and repr(start.settings) == repr(settings) and start.material.is_of(sources):
            same_task = np.array_equal(self.classes_, data.classes) and self.kernel is None
            same_task &= _share_unchanged(start.labels, data.labels) >= _LEAST_UNCHANGED
            return start if same_task else start._replace(choices=None), self.encoder_

        encoder, channels = None, sources[0].image.shape[-1]
        are_features = data.are_feature_maps or channels > _MOST_COLOUR_CHANNELS
        built_in = not are_features if self.features == "auto" else self.features != "given"
        if isinstance(self.features, ImageEncoder):
            planes = [plane for source in sources for plane in source.planes]
            encoder = clone(self.features).set_params(progress=False).fit(planes)
        if self.warm_start:  # the user may go on to change the arrays
            sources = [source._replace(image=source.image.copy()) for source in sources]
        material = Material.of(sources, encoder, built_in=built_in, keep=self.warm_start)
        return _WarmStart(settings, material), encoder

    def _spaced(self, source: ImageSource) -> ImageSource:
        if self.spacing is not None and not 0 < self.spacing < np.inf:
            raise ValueError(f"spacing must be a positive number, not {self.spacing!r}")
        return source if self.spacing is None else source._replace(spacing=float(self.spacing))

    def _source(self, source: ImageSource) -> ImageSource:
        """A new image, checked and encoded."""
        source, start = self._spaced(source), vars(self).get("_warm_start")
        self.features_.checked(source.image)
        return (start and start.material.recalled(source)) or source.encoded(self.encoder_)

    def _labelled(
        self, images: inputs.Images, labels: inputs.MasksLike, unlabelled: int | str | None
    ) -> tuple[list[str], list[ImageSource], list[inputs.Drawn]]:
        check_is_fitted(self, "learners_")
        unknown = [value for value in (self.unlabelled_, unlabelled) if value is not None]
        volumes = self.features_.volumes
        return inputs.labelled_like(
            images, labels, self.mask_coding, unknown, self.n_channels_, volumes=volumes
        )

    def _predictions(
        self, images: inputs.Images, client: "Client | None"
    ) -> Iterator[PixelProbabilities]:
        check_is_fitted(self, "learners_")
        names, sources = inputs.new_images(images, self.n_channels_, volumes=self.features_.volumes)
        return self._solved(self._predictor.alone, map(self._source, sources), names, client)

    def _solved[T](
        self,
        solve: Callable[[T], PixelProbabilities],
        jobs: Iterable[T],
        names: list[str],
        client: Any,
    ) -> Iterator[PixelProbabilities]:
        """The predictions for the images of these `names`, one at a time, with progress."""
        require_client(client)
        converged, strange = [], []
        with ExitStack() as stack:
            with progress.showing(self.progress):  # which must not outlast a yield
                advance = stack.enter_context(progress.task("Predicting", len(names)))
            for prediction in map_jobs(solve, jobs, client):
                converged.append(prediction.converged)
                strange.append(prediction.strange)
                advance(1, "")
                if len(strange) == len(names):  # since a caller may ask for no more than the last
                    warn_unless_converged(converged)
                    _warn_of_unlike(names, strange)
                yield prediction

    def _recipe(self) -> Recipe:
        """The named recipe, with the user's settings checked and put in place of its own."""
        for name, valid in (("recipe", [*RECIPES]), ("features", ["auto", "built-in", "given"])):
            value = getattr(self, name)
            if value not in valid and not (name == "features" and isinstance(value, ImageEncoder)):
                raise ValueError(f"{name} must be one of {', '.join(valid)}, not {value!r}")
        for name, minimum, unset in (
            ("num_learners", 1, None),
            ("pixels", 2, None),
            ("inducing", 1, "auto"),
        ):
            value = getattr(self, name)
            if value != unset and not (isinstance(value, int | np.integer) and value >= minimum):
                raise ValueError(f"{name} must be a whole number from {minimum}, not {value!r}")
        recipe, method = RECIPES[self.recipe], as_method(self.method)
        return recipe._replace(
            num_learners=int(self.num_learners or recipe.num_learners),
            pixels=int(self.pixels or recipe.pixels),
            fixed_size=self.num_learners is not None,
            edges=self.edges,
            kernel=self.kernel,
            own_inducing=None if self.inducing == "auto" else int(self.inducing),
            method=method or recipe.method,
            at_mode=recipe.at_mode and method is None,
        )


def _share_unchanged(
    before: Sequence[NDArray[np.int32]], after: Sequence[NDArray[np.int32]]
) -> float:
    """The share of the labels in the masks `before` that the masks `after` still have."""
    pairs = zip(before, after, strict=True)
    return float(np.concatenate([(old == new)[old >= 0] for old, new in pairs]).mean())


def _warn_of_unlike(names: Sequence[str], strange: Sequence[float]) -> None:
    """Name the images in which the share of `strange` pixels is large."""
    if unlike := [name for name, share in zip(names, strange, strict=True) if share > UNLIKE]:
        warnings.warn(
            f"unlike the training images, so the probabilities may be wrong: {listing(unlike)} "
            f"({len(unlike)} of {len(names)}); label part of such an image and fit again",
            stacklevel=4,
        )


def _with_edges(learner: Fit, smoothing: Smoothing) -> Fit:
    """The piecewise likelihood does not depend on the edges, so the posterior stays as it is."""
    pairwise = "contrast" if smoothing.smoothed_weight else "none"
    model = learner.model.replace(pairwise=pairwise, smoothing=smoothing)  # type: ignore[attr-defined]
    return dataclasses.replace(learner, model=model)

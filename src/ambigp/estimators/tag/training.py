"""Fitting the tagger's CRF to one list of tags for each sequence. Start at `trained`."""

import hashlib
import math
import warnings
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from ambigp.arrays import Floats
from ambigp.estimators.tag import tuning
from ambigp.estimators.tag.features import FeatureMatrix
from ambigp.estimators.tag.prediction import ChainPotentials, marginals
from ambigp.estimators.tag.tags import CodedTags, TagCoding
from ambigp.inference.errors import ConvergenceWarning
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Method
from ambigp.inference.posterior import Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.variational.method import Variational
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel, Linear

_VARIANCES = 1.0, 4.0, 16.0, 64.0, 256.0  # of f at a token, under the prior
_FIRST_VARIANCE = 4.0  # of the search, since a narrow prior is the quickest to fit afresh
_TRANSITION_SCALE = 2.0  # the prior's sd of each score in the table of neighbouring tags
_LONGEST_PIECE = 128  # tokens
# What is left to gain at that tolerance hardly moves the predictions. Held-out fits are many, so a
# kernel with a prior stays at its mode.
_FAST = Variational(tol=1e-3, hyperparameters="mode")


class TaggedSequences(NamedTuple):
    """The data of a CRF.

    Attributes:
        X: Each sequence's features.
        y: Each sequence's tags: trusted ones, or the consensus of its annotators.
        coding: The names of the tags, and of any annotators.
    """

    X: list[FeatureMatrix]
    y: list[CodedTags]
    coding: TagCoding

    def in_pieces(self) -> Self:
        """The data with each long sequence cut into even pieces, less the pieces with no known tag.

        The likelihood takes a step for each token of the longest sequence, and pads all the labels
        to that length. A cut drops one transition from it, and leaves every token its features.
        If there are fewer sequences than folds, they are cut shorter, so that some can be held out.
        """
        longest = _LONGEST_PIECE
        if len(self.y) < tuning.FOLDS:
            num_tokens = max(sum(map(len, self.y)), tuning.FEWEST_TOKENS)
            longest = min(longest, num_tokens // tuning.FOLDS)
        X, y = [], []
        for features, tags in zip(self.X, self.y, strict=True):
            num_pieces = math.ceil(len(tags) / longest)
            for start, end in pairwise(np.arange(num_pieces + 1) * len(tags) // num_pieces):
                if tags[start:end].max() >= 0:
                    X.append(features if num_pieces == 1 else features[start:end])
                    y.append(tags[start:end])
        return self._replace(X=X, y=y)


class HeldOutTokens(NamedTuple):
    """Some sequences' `labels` [T], and their `probabilities` [T, K] from fits without them."""

    labels: list[CodedTags]
    probabilities: list[Floats]


class TrainedChain(NamedTuple):
    """What training gives.

    Attributes:
        fit: The CRF, fitted to all the data.
        temperature: What its mean potentials are divided by; None if predictions are to average
            over the posterior.
        held_out: Predictions to score the tagger by; None if there were too few tags to hold out.
    """

    fit: Fit
    temperature: float | None
    held_out: HeldOutTokens | None


def narrow_fit(data: TaggedSequences, kernel: Kernel | None, seed: int) -> Fit:
    """A variational fit under the narrowest prior, which is too narrow to learn a rare word."""
    return _fit(data.in_pieces(), _kernels(data, kernel)[0], _FAST, seed)


def trained(
    data: TaggedSequences, kernel: Kernel | None, method: Method | None, seed: int
) -> TrainedChain:
    """Choose the CRF's kernel and temperature on held-out sequences, and then fit all the data.

    1. Each candidate kernel is fitted without the first fold, and the best at predicting it wins.
    2. That kernel is fitted without each further fold.
    3. All those held-out predictions choose the temperature, and are kept to be scored.
    4. The kernel is fitted to everything.

    A consensus of annotators chooses neither kernel nor temperature, since a tagger that was tuned
    to it would be as sure of its mistakes. Nor does a fit by another method than `Variational` get
    a temperature, since the folds' fits are variational.

    Args:
        data: The sequences, each with one list of tags.
        kernel: The user's, or None for the default.
        method: The method of the last fit, or None for a quick variational one.
        seed: Fixes the folds and the samplers.
    """
    data, kernels = data.in_pieces(), _kernels(data, kernel)
    untuned = kernels[len(kernels) // 2]
    folds = tuning.held_out_folds(data.y, [_digest(x) for x in data.X], seed)
    if not folds:
        return TrainedChain(_fit(data, untuned, method or _FAST, seed), None, None)

    has_true_tags = not data.coding.annotators
    candidates = kernels if has_true_tags else [untuned]
    most_fits = len(candidates) + len(folds) - 1
    with progress.task("Testing on held-out sequences", most_fits, at_most=True) as advance:

        def fit_without(fold: list[int], kernel: Kernel, start: Fit | None) -> Fit:
            # Held-out sequences stay, with unknown labels, so that all fits share compiled code.
            hidden = set(fold)
            y = [np.full_like(tags, -1) if i in hidden else tags for i, tags in enumerate(data.y)]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # it would just score badly
                fit = _fit(data._replace(y=y), kernel, _FAST, seed, start)
            advance(1, "")
            return fit

        chosen, first_fit = _best_fit(data, folds[0], candidates, fit_without)
        # These start afresh, since `first_fit` has seen their labels.
        fits = [first_fit, *(fit_without(fold, chosen, None) for fold in folds[1:])]

    features = [[data.X[i] for i in fold] for fold in folds]
    labels = [data.y[i] for fold in folds for i in fold]
    temperature = None
    if has_true_tags and (method is None or isinstance(method, Variational)):
        potentials = list(map(ChainPotentials.of, fits, features))
        temperature = tuning.tempering(potentials, np.concatenate(labels)).temperature
        by_fold = [chains.marginals(temperature) for chains in potentials]
    else:
        by_fold = list(map(marginals, fits, features))
    held_out = HeldOutTokens(labels, list(chain.from_iterable(by_fold)))
    final_fit = _fit(data, chosen, method or _FAST, seed, start=first_fit)
    return TrainedChain(final_fit, temperature, held_out)


def _digest(features: FeatureMatrix) -> bytes:
    """A digest of one sequence's features, which copies of that sequence share."""
    if isinstance(features, np.ndarray):
        arrays = [features]
    else:
        arrays = [features.indptr, features.indices, features.data]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _best_fit(
    data: TaggedSequences,
    fold: list[int],
    kernels: Sequence[Kernel],
    fit_without: Callable[[list[int], Kernel, Fit | None], Fit],
) -> tuple[Kernel, Fit]:
    """The kernel that best predicts a held-out fold, and its fit to the other sequences.

    Args:
        data, fold: The sequences, and the positions of those to hold out.
        kernels: One kernel, or one for each of `_VARIANCES`.
        fit_without: Fits a kernel without a fold, starting from another fit if it is given one.
    """
    if len(kernels) == 1:
        return kernels[0], fit_without(fold, kernels[0], None)
    X, labels = [data.X[i] for i in fold], np.concatenate([data.y[i] for i in fold])
    fits: dict[int, Fit] = {}

    def loss(place: int) -> float:
        neighbour = fits.get(place - 1, fits.get(place + 1))
        fits[place] = fit_without(fold, kernels[place], neighbour)
        return tuning.tempering([ChainPotentials.of(fits[place], X)], labels).loss

    best = tuning.downhill(loss, _VARIANCES.index(_FIRST_VARIANCE), len(kernels))
    return kernels[best], fits[best]


def _kernels(data: TaggedSequences, kernel: Kernel | None) -> list[Kernel]:
    """The kernels to choose among, narrowest first.

    That is the user's `kernel` alone, or else `RBF` for dense features. Sparse ones get a linear
    kernel for each of `_VARIANCES`, scaled so that f has that variance at an average token.
    """
    if kernel is not None or not sparse.issparse(data.X[0]):
        return [kernel or RBF()]
    mean_square = sum(sparse.csr_array(x).power(2).sum() for x in data.X) / sum(
        x.shape[0] for x in data.X
    )
    return [Linear(np.array(variance / (mean_square or 1.0))) for variance in _VARIANCES]


def _fit(
    data: TaggedSequences, kernel: Kernel, method: Method, seed: int, start: Fit | None = None
) -> Fit:
    """Fit the CRF with this `kernel`. A `start` is a variational fit to the same features."""
    model = GPStruct(
        GP(kernel, mean=0.0),  # the transitions say how common each tag is
        num_classes=len(data.coding.classes),
        pairwise="table",
        pairwise_scale=_TRANSITION_SCALE,
        likelihood="exact",
    )
    hyperparameters = start.result.fixed if start else {}
    posterior = _rescaled(start, kernel) if start and sparse.issparse(data.X[0]) else None
    return fit_from(
        Start(hyperparameters, {}, posterior), model, (data.X,), {"y": data.y}, method, seed
    )


def _rescaled(fit: Fit, kernel: Kernel) -> Gaussian:
    """A fit's posterior, with whitened weights that give the same f under another linear `kernel`.

    As f = sqrt(variance) · X · weights, they are multiplied by sqrt(old variance / new variance).
    """
    posterior = fit.result.parts[0][1].posterior
    assert isinstance(posterior, Gaussian)
    assert isinstance(fit.model, GPStruct)
    if (old_kernel := fit.model.f.kernel) is kernel:
        return posterior
    assert isinstance(old_kernel, Linear)
    assert isinstance(kernel, Linear)
    ratio = np.asarray(old_kernel.variance) / np.asarray(kernel.variance)
    weights = posterior.mean["f_weights"] * np.sqrt(ratio)
    return posterior.replace(mean=posterior.mean | {"f_weights": weights})

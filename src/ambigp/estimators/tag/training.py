"""The CRFs behind a tagger, and their fits to one list of tags for each sequence."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ambigp.estimators.tag import tuning
from ambigp.estimators.tag.potentials import ChainPotentials
from ambigp.estimators.tag.tags import TagCoding
from ambigp.inference.errors import ConvergenceWarning
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Method
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.runtime import progress
from ambigp.inference.variational.method import Variational
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel, Linear

_VARIANCES = 1.0, 4.0, 16.0, 64.0, 256.0  # of f at a token, under the prior
_FIRST_VARIANCE = 4.0  # of the search, since a narrow prior is the quickest to fit afresh
_TRANSITION_SCALE = 2.0
_LONGEST_PIECE = 128  # tokens
# What is left to gain at that tolerance hardly moves the predictions. Held-out fits are many, so a
# kernel with a prior stays at its mode.
_FAST = Variational(tol=1e-3, hyperparameters="mode")
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_WEIGHTS = 32, 256, 2**24


class TaggedSequences(NamedTuple):
    """Sequences of which something is known.

    Attributes:
        X: Each sequence's features, [T, D].
        y: Each sequence's tags, as `TagCoding.coded` gives them.
        coding: The names of the tags and of the annotators.
    """

    X: list[Any]
    y: list[Any]
    coding: TagCoding

    @classmethod
    def known(cls, X: Sequence[Any], y: Sequence[Any], coding: TagCoding) -> Self:
        """The sequences in which at least one token has a tag."""
        tagged = [i for i, item in enumerate(y) if any(tags.max() >= 0 for tags in _lists(item))]
        return cls([X[i] for i in tagged], [y[i] for i in tagged], coding)

    def examples(self) -> Iterator[NDArray[np.integer]]:
        """Every list of tags [T]."""
        return (tags for item in self.y for tags in _lists(item))

    def tagged_tokens(self) -> Iterator[NDArray[np.bool_]]:
        """For each sequence, whether anybody tagged each token [T]."""
        return (np.max([*_lists(item)], axis=0) >= 0 for item in self.y)

    def in_pieces(self) -> Self:
        """The data with each long sequence cut into even pieces. Each must have one list of tags.

        The likelihood takes a step for each token of the longest sequence, and pads all the labels
        to that length. A cut drops one transition from it, and leaves every token its features.
        A very few sequences are cut shorter still, so that some pieces can be held out.
        """
        longest = _LONGEST_PIECE
        if len(self.y) < tuning.FOLDS:
            num_tokens = max(sum(map(len, self.y)), tuning.FEWEST_TOKENS)
            longest = min(longest, num_tokens // tuning.FOLDS)
        X, y = [], []
        for features, tags in zip(self.X, self.y, strict=True):
            count = math.ceil(len(tags) / longest)
            for start, end in pairwise(np.arange(count + 1) * len(tags) // count):
                X.append(features if count == 1 else features[start:end])
                y.append(tags[start:end])
        return self.known(X, y, self.coding)


class HeldOutTokens(NamedTuple):
    """Some sequences' `labels` [T], and their `probabilities` [T, K] from fits without them."""

    labels: list[NDArray[np.integer]]
    probabilities: list[NDArray[np.float64]]


class TrainedChain(NamedTuple):
    """A fit to all the data, a temperature for its `ChainPotentials`, and a test of the two.

    Attributes:
        temperature: None if predictions are to average over the posterior.
        held_out: None if there were too few tags to hold some out.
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
    """Fit one list of tags for each sequence.

    One fold chooses among the kernels, by fits that each start from the last. Any further folds
    are fitted with that kernel alone, for the temperature and the test. A consensus of annotators
    chooses neither, since a tagger that was tuned to it would be as sure of its mistakes.

    Args:
        data: The sequences, each with one list of tags.
        kernel: The user's, or None for the default.
        method: The method of the last fit, or None for a quick variational one.
        seed: Fixes the folds and the samplers.
    """
    data, kernels = data.in_pieces(), _kernels(data, kernel)
    middle = kernels[len(kernels) // 2]
    if not (folds := tuning.held_out_folds(data.y, [*map(_content, data.X)], seed)):
        return TrainedChain(_fit(data, middle, method or _FAST, seed), None, None)

    has_true_tags = not data.coding.annotators
    candidates = kernels if has_true_tags else [middle]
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

        chosen, first = _best_fit(data, folds[0], candidates, fit_without)
        # These start afresh, since `first` has seen their labels.
        fits = [first, *(fit_without(fold, chosen, None) for fold in folds[1:])]

    features = [[data.X[i] for i in fold] for fold in folds]
    labels, temperature = [data.y[i] for fold in folds for i in fold], None
    if has_true_tags and (method is None or isinstance(method, Variational)):
        potentials = list(map(ChainPotentials.of, fits, features))
        temperature = tuning.tempering(potentials, np.concatenate(labels)).temperature
        by_fold = [chains.marginals(temperature) for chains in potentials]
    else:
        by_fold = list(map(marginals, fits, features))
    held_out = HeldOutTokens(labels, list(chain.from_iterable(by_fold)))
    return TrainedChain(_fit(data, chosen, method or _FAST, seed, first), temperature, held_out)


def _content(features: Any) -> bytes:
    """A digest of one sequence's features [T, D], which copies of it share."""
    is_sparse = sparse.issparse(features)
    arrays = (features.indptr, features.indices, features.data) if is_sparse else (features,)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _best_fit(
    data: TaggedSequences,
    fold: list[int],
    kernels: Sequence[Kernel],
    fit_without: Callable[[list[int], Kernel, Fit | None], Fit],
) -> tuple[Kernel, Fit]:
    """The kernel, among some in order of variance, that best predicts a `fold`; and its fit."""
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


def marginals(
    fit: Fit, X: list[Any], known_tags: Any = None, temperature: float | None = None
) -> list[Any]:
    """Each sequence's probabilities of its tags, [T, K].

    Args:
        fit: A fit of the CRF.
        X: Each sequence's features, [T, D].
        known_tags: For each sequence, classes [T] to condition on, with -1 where unknown.
        temperature: What the posterior mean potentials are divided by. If None, the probabilities
            are averaged over as many draws from the posterior as the model's size affords.
    """
    if temperature is not None:
        return ChainPotentials.of(fit, X).marginals(temperature, known_tags)
    weights = _num_weights(fit)
    draws = int(np.clip(_MOST_WEIGHTS // weights // 32 * 32, _FEWEST_DRAWS, _MOST_DRAWS))
    return list(fit.predict_proba(X, given=known_tags, num_draws=draws))


def _num_weights(fit: Fit) -> int:
    """The number of the GP's weights, over all tags."""
    posterior = fit.result.parts[0][1].posterior
    if isinstance(posterior, Gaussian):
        return int(posterior.mean["f_weights"].size)
    assert isinstance(posterior, Draws)
    return int(posterior.values["f_weights"][0, 0].size)


def _kernels(data: TaggedSequences, kernel: Kernel | None) -> list[Kernel]:
    """The kernels to choose among: for sparse features, a linear one for each of `_VARIANCES`."""
    if kernel is not None or not sparse.issparse(data.X[0]):
        return [kernel or RBF()]
    mean_square = sum(x.power(2).sum() for x in data.X) / sum(x.shape[0] for x in data.X)
    return [Linear(np.array(variance / (mean_square or 1.0))) for variance in _VARIANCES]


def _fit(
    data: TaggedSequences, kernel: Kernel, method: Method, seed: int, start: Fit | None = None
) -> Fit:
    """The CRF with that kernel. A `start` is a variational fit to the same features."""
    model = GPStruct(
        GP(kernel, mean=0.0),  # the transitions say how common each tag is
        num_classes=len(data.coding.classes),
        pairwise="table",
        pairwise_scale=_TRANSITION_SCALE,
        likelihood="exact",
    )
    guess = _rescaled(start, kernel) if start and sparse.issparse(data.X[0]) else None
    known = Start(start.result.fixed if start else {}, {}, posterior=guess)
    return fit_from(known, model, (data.X,), {"y": data.y}, method, seed)


def _rescaled(fit: Fit, kernel: Any) -> Gaussian:
    """A fit's posterior, with whitened weights that give the same f under another `Linear`."""
    model: Any = fit.model
    posterior = fit.result.parts[0][1].posterior
    assert isinstance(posterior, Gaussian)
    if kernel is model.f.kernel:
        return posterior
    weights = posterior.mean["f_weights"] * np.sqrt(model.f.kernel.variance / kernel.variance)
    return posterior.replace(mean=posterior.mean | {"f_weights": weights})


def _lists(item: Any) -> Iterator[NDArray[np.integer]]:
    """Every list of coded tags [T] that one sequence has."""
    if isinstance(item, dict):
        return (tags for stack in item.values() for tags in stack)
    return iter([item])

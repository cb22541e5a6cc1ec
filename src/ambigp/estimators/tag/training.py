"""The model behind a tagger, and its fit."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ambigp.estimators.tag import tuning
from ambigp.estimators.tag.tags import TagCoding
from ambigp.inference.errors import ConvergenceWarning
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Method
from ambigp.inference.variational.method import Variational
from ambigp.models.crf.annotators import GPStructAnnotators
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel, Linear

_VARIANCES = 1.0, 4.0, 16.0, 64.0, 256.0  # of f at a token, under the prior
_TRANSITION_SCALE = 2.0
_FAST = Variational(tol=1e-3)  # what is left to gain then hardly moves the predictions
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_WEIGHTS = 32, 256, 2**24


class Data(NamedTuple):
    """Sequences of which something is known: their features, and their coded tags."""

    X: list[Any]
    y: list[Any]
    coding: TagCoding

    @classmethod
    def known(cls, X: Sequence[Any], y: Sequence[Any], coding: TagCoding) -> Self:
        kept = [i for i, item in enumerate(y) if any(own.max() >= 0 for own in _lists(item))]
        return cls([X[i] for i in kept], [y[i] for i in kept], coding)

    def examples(self) -> Iterator[NDArray[np.integer]]:
        """Every list of tags [T]."""
        return (own for item in self.y for own in _lists(item))


def trained(
    data: Data, kernel: Kernel | None, method: Method | None, seed: int
) -> tuple[Fit, float]:
    """The fit, and the power for its probabilities.

    Held-out sequences choose where there are enough true tags. A sampler's power is always 1.
    """
    candidates, choice = [_model(data, each) for each in _kernels(data, kernel)], None
    is_fast = method is None or isinstance(method, Variational)

    def predict(model: GPStruct, y: list[Any], wanted: NDArray[np.intp]) -> list[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # it would just score badly
            fit = _fit(model, data.X, y, _FAST, seed)
        return marginals(fit, [data.X[i] for i in wanted], most_draws=64)

    if not data.coding.annotators and (is_fast or candidates[1:]) and tuning.can_hold_out(data.y):
        choice = tuning.choose(candidates, predict, data.y, seed)
    model = candidates[choice.best if choice else len(candidates) // 2]
    fit = _fit(model, data.X, data.y, method or _FAST, seed)
    return fit, choice.power if choice and is_fast else 1.0


def marginals(
    fit: Fit, X: list[Any], given: Any = None, most_draws: int = _MOST_DRAWS
) -> list[Any]:
    """Probabilities [T, K] for each sequence, from as many draws as the model's size affords."""
    weights = int(np.prod(fit.problem.gps["f"].weights))
    draws = int(np.clip(_MOST_WEIGHTS // weights // 32 * 32, _FEWEST_DRAWS, most_draws))
    return list(fit.predict_proba(X, given=given, num_draws=draws))


def _kernels(data: Data, kernel: Kernel | None) -> list[Kernel]:
    if kernel is not None or not sparse.issparse(data.X[0]):
        return [kernel or RBF()]
    size = sum(x.power(2).sum() for x in data.X) / sum(x.shape[0] for x in data.X)
    return [Linear(np.array(variance / (size or 1.0))) for variance in _VARIANCES]


def _model(data: Data, kernel: Kernel) -> GPStruct:
    classes, annotators = len(data.coding.classes), len(data.coding.annotators)
    settings: dict[str, Any] = {
        "f": GP(kernel, mean=0.0),  # the transitions say how common each tag is
        "num_classes": classes,
        "pairwise": "table",
        "pairwise_scale": _TRANSITION_SCALE,
        "likelihood": "exact",
    }
    if annotators:
        return GPStructAnnotators(**settings, num_annotators=annotators, runs=True)
    return GPStruct(**settings)


def _fit(model: GPStruct, X: list[Any], y: list[Any], method: Method | None, seed: int) -> Fit:
    return fit_from(Start({}, {}), model, (X,), {"y": y}, method, seed)


def _lists(item: Any) -> Iterator[NDArray[np.integer]]:
    if isinstance(item, dict):
        return (own for stack in item.values() for own in stack)
    return iter([item])

"""Knowing a user's own model or kernel again, by the numbers that it computes.

A posterior is wrong for any model but the one that was fitted. So saving runs the user's code once,
and keeps both the values that went in and the numbers that came out. Loading runs it on the same
values. No inference, starting value, inducing input or factorisation has a part in those numbers,
so only a change to the user's code can change them.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypedDict, TypeGuard

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray
from numpyro.distributions import biject_to

from ambigp.arrays import Floats
from ambigp.inference.fitted import Fit
from ambigp.inference.posterior import Draws, Gaussian
from ambigp.inference.runtime.compilation import numerics
from ambigp.inference.trace.call import Execution, Message
from ambigp.models.gp.prior import Prior, WeightPrior
from ambigp.models.kernels import Kernel
from ambigp.storage import kinds
from ambigp.storage.own_code import MismatchError
from ambigp.storage.predictors import Predictor

if TYPE_CHECKING:  # loading a fit imports no estimator
    from ambigp.estimators.segment.bagging.potentials import Potentials

_KERNEL_POINTS = 8
_TOLERANCE = 1e-5  # relative; a model may compute in single precision, on another machine

type HasPosterior = Fit | Predictor | Potentials
type Numbers = dict[str, Floats]


class Fingerprint(TypedDict):
    """One run of the user's code.

    Attributes:
        whole_model: Whether the model is the user's, and not only a kernel in it.
        values: What each parameter and latent site was given.
        points: By GP, the inputs at which its kernel was evaluated.
        numbers: What came out, under the words by which a message names it.
    """

    whole_model: bool
    values: dict[str, NDArray[np.generic]]
    points: dict[str, Floats]
    numbers: Numbers


def has_posterior(value: object) -> TypeGuard[HasPosterior]:
    """Whether `value` holds a posterior, whose model or kernel may be the user's own."""
    return isinstance(value, Fit | Predictor) or kinds.name_of(type(value)) == "Potentials"


@numerics()
def take(fitted: HasPosterior, *, whole_model: bool) -> Fingerprint:
    """Run the user's code at values that are typical of the posterior."""
    if not isinstance(fitted, Fit | Predictor):
        points = {"f": _spread_points(fitted.inducing)}
        numbers = _kernel_numbers("f", fitted.kernel, points["f"])
        return Fingerprint(whole_model=False, values={}, points=points, numbers=numbers)
    fit = fitted.stand_in if isinstance(fitted, Predictor) else fitted
    run = _run(fit, lambda site: _typical_value(fit, site))
    points = {name: _kernel_points(prior) for name, prior in run.priors.items()}
    values = {name: np.asarray(site["value"]) for name, site in run.unknown.items()}
    if not whole_model:
        values = {name: value for name, value in values.items() if name.startswith(tuple(points))}
    numbers = _numbers(fit, run, points, whole_model=whole_model)
    return Fingerprint(whole_model=whole_model, values=values, points=points, numbers=numbers)


@numerics()
def require_match(fitted: HasPosterior, saved: Fingerprint) -> None:
    """Refuse a loaded posterior whose model does not compute what it did when it was saved."""
    if not isinstance(fitted, Fit | Predictor):
        numbers = _kernel_numbers("f", fitted.kernel, saved["points"]["f"])
    else:
        numbers = _run_again(fitted.stand_in if isinstance(fitted, Predictor) else fitted, saved)
    for subject in saved["numbers"] | numbers:
        if not _agree(saved["numbers"].get(subject), numbers.get(subject)):
            raise MismatchError(
                f"was fitted with another model: {subject} has changed. Pass the code that it "
                "was fitted with, or fit again"
            )


def _run_again(fit: Fit, saved: Fingerprint) -> Numbers:
    """What a fit's model computes today from the values in its fingerprint."""

    def saved_value(site: Message) -> Array | None:
        value = saved["values"].get(site["name"])
        return None if value is None else jnp.asarray(value)

    try:
        run = _run(fit, saved_value)
        if run.priors.keys() != saved["points"].keys():
            raise MismatchError(
                f"was fitted with another model: its GPs are {sorted(saved['points'])}, "
                f"not {sorted(run.priors)}"
            )
        return _numbers(fit, run, saved["points"], whole_model=saved["whole_model"])
    except (TypeError, ValueError, LookupError) as error:
        raise MismatchError(f"holds data that this model cannot take: {error}") from error


def _run(fit: Fit, values: Callable[[Message], Array | None]) -> Execution:
    """The model on its training data. Sites that `values` leaves are drawn from their priors."""
    return fit.call.run(values, lambda _, prior: jnp.asarray(_wave(prior.shape) / 2))


def _typical_value(fit: Fit, site: Message) -> Array | None:
    """A value of a `site` that is typical of the posterior; None if it was not inferred."""
    name, result = site["name"], fit.result.parts[0][1]
    if name in result.fixed:
        return jnp.asarray(result.fixed[name])
    if isinstance(result.posterior, Draws) and name in result.posterior.values:
        return jnp.asarray(result.posterior.values[name][0, 0])
    if isinstance(result.posterior, Gaussian) and name in result.posterior.mean:
        mean = result.posterior.mean[name]  # which may be zero, and then hides a changed factor
        offset = np.sqrt(result.posterior.variance(name)) * _wave(np.shape(mean))
        return jnp.asarray(biject_to(site["fn"].support)(jnp.asarray(mean + offset)))
    return None


def _kernel_points(prior: Prior) -> Floats:
    return np.ones((1, 1)) if isinstance(prior, WeightPrior) else _spread_points(prior.inducing)


def _spread_points(inducing: ArrayLike) -> Floats:
    """A few inputs [P, D], of which some are close together and some far apart."""
    inducing = np.asarray(inducing, float)
    rows = np.linspace(0, len(inducing) - 1, _KERNEL_POINTS).astype(int)
    shrinkage = 2.0 ** -np.arange(_KERNEL_POINTS)[::-1, None]
    return np.concatenate(
        [inducing[rows], inducing[0] + shrinkage * (inducing[rows] - inducing[0])]
    )


def _numbers(fit: Fit, run: Execution, points: dict[str, Floats], *, whole_model: bool) -> Numbers:
    """What the user's code computed in a run."""
    numbers: dict[str, ArrayLike] = {}
    for name, prior in run.priors.items():
        numbers |= _kernel_numbers(name, prior.kernel, points[name])
        if whole_model:
            numbers[f"the mean of {name!r}"] = prior.mean
        if whole_model and not isinstance(prior, WeightPrior):
            numbers[f"the input of {name!r}"] = _summary(prior.inputs)
            if name not in run.placements:
                numbers[f"the inducing input of {name!r}"] = _summary(prior.inducing)
    if whole_model:
        for name, site in run.sites.items():
            if site["type"] == "param":
                numbers[f"the parameter {name!r}"] = np.shape(site["value"])
            elif name in run.observed or (site["type"] == "sample" and name in fit.result.sites):
                numbers[f"the density of {name!r}"] = _summary(_log_density(site).reshape(-1, 1))
    return {subject: np.asarray(value, float) for subject, value in numbers.items()}


def _kernel_numbers(name: str, kernel: Kernel, points: Floats) -> Numbers:
    X = jnp.asarray(points)
    return {f"the kernel of {name!r}": np.vstack([kernel(X, X), kernel.diagonal(X)], dtype=float)}


def _log_density(site: Message) -> Floats:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return np.asarray(scale * site["fn"].log_prob(site["value"]), float)


def _summary(rows: ArrayLike) -> Floats:
    """Three numbers [3, D] for each column of `rows` [N, D].

    They are its mean magnitude, its mean, and a weighted mean that changes if rows are reordered.
    """
    rows = np.nan_to_num(np.asarray(rows, float), posinf=0.0, neginf=0.0)
    weights = np.stack([np.ones(len(rows)), _wave((len(rows),))])
    totals = np.vstack([np.abs(rows).sum(axis=0), weights @ rows])
    return np.asarray(totals / max(len(rows), 1), np.float64)


def _wave(shape: tuple[int, ...]) -> Floats:
    """Fixed numbers between -1 and 1 that do not repeat."""
    wave: Floats = np.cos(1.0 + np.arange(math.prod(shape))).reshape(shape)
    return wave


def _agree(saved: Floats | None, now: Floats | None) -> bool:
    """Whether two arrays are equal, but for rounding errors relative to each column's largest."""
    if saved is None or now is None or saved.shape != now.shape:
        return False
    size = np.abs(np.atleast_1d(saved)).max(axis=0, initial=0.0)
    return bool(np.isclose(now, saved, rtol=0, atol=_TOLERANCE * size, equal_nan=True).all())

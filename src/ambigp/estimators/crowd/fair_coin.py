"""Choosing between GPC^conf with a GP for g, and with a constant g.

In GPC^conf a label is a coin flip with the chance Φ(g), where g is a function of the confidence.
Where one class is the contested one, the confidence gives the label away. The evidence then gains
by calling that whole class coin flips, and f learns nothing of it. The gain grows with the number
of items, so no weak prior stops it. It can be seen, though: a fair coin gives each class equally
many flips.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, xlogy

from ambigp.arrays import Floats
from ambigp.inference.fitted import Fit
from ambigp.models.crowd.gpc import GPCConf
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import Constant

_UNFAIR = 1.25  # a class's flips, over the mean of all classes'
_NOTICEABLE = 0.1  # a class's flips, over its labels
_CONSTANT = GP(Constant(1e-4), inducing=1)  # g is then its learned mean


def with_fair_coin(model: GPCConf, fit_model: Callable[[GPCConf], Fit]) -> Fit:
    """Fit `model`; if its coin is unfair, also with a constant g, and keep the better predictor.

    The fits are judged by leave-one-out log-loss from the features alone. That needs cavities, so
    a fit by MCMC or SVI is returned as it is.
    """
    fit = fit_model(model)
    if not (fit.has_cavities and _coin_is_unfair(model, fit)):
        return fit
    constant = fit_model(model.replace(g=_CONSTANT))
    return min(fit, constant, key=lambda candidate: _left_out_loss(model, candidate))


def flip_chances(fit: Fit) -> Floats:
    """The chance [N] that each training label of GPC^conf is a coin flip, before it is seen."""
    _, likeliest = max(fit.result.parts, key=lambda part: part[0])
    g = likeliest.cavities["g"]
    return np.asarray(ndtr(g.mean / np.sqrt(1 + g.variance)))[: len(fit.kwargs["y"])]


def _coin_is_unfair(model: GPCConf, fit: Fit) -> bool:
    """Whether the labels that were taken for coin flips are unduly of one class."""
    labels, counts = fit.kwargs["y"], model.counts(fit.kwargs)
    flip = flip_chances(fit)
    follows_f = (1 - flip) * fit.loo_proba(target="clean")[np.arange(len(labels)), labels]
    was_flipped = flip / np.maximum(flip + counts.shape[1] * follows_f, 1e-300)
    flips = was_flipped @ counts
    unfair = (flips > _UNFAIR * flips.mean()) & (flips > _NOTICEABLE * counts.sum(axis=0))
    return bool(unfair.any())


def _left_out_loss(model: GPCConf, fit: Fit) -> float:
    """The mean leave-one-out log-loss of the labels; infinite for a fit that failed."""
    if not (fit.converged and fit.has_cavities):
        return np.inf
    log_likelihood = xlogy(model.counts(fit.kwargs), fit.loo_proba(target="label")).sum(axis=1)
    return -float(np.average(log_likelihood, weights=fit.kwargs.get("weight")))

"""Mistakes in a model that NumPyro would let pass, and that would end in a wrong fit."""

from collections.abc import Callable, Iterator

import numpy as np
import numpyro.distributions as dist
from jax.typing import ArrayLike

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.trace.call import Execution, Message, is_observed, unmasked, unwrapped


def check_sites(run: Execution, elsewhere: Callable[[], Execution]) -> None:
    """Raise an error if a model's sites show one of these mistakes.

    They are: no observations; a subsampled plate; observations that broadcast by accident, or that
    their distribution cannot produce; a discrete latent site; weights that are not finite; and a
    distribution's parameter outside its range.

    Args:
        run: A run of the model at its starting values.
        elsewhere: Runs it at other values of the latents.
    """
    if not run.observed:
        raise ValueError("the model observes nothing; pass the observations, as in y=y")
    for name, site in run.sites.items():
        if site["type"] == "plate":
            size, subsample_size = site["args"][:2]
            if subsample_size not in (None, size):
                raise UnsupportedModelError(
                    f"the plate {name!r} is subsampled; fit() uses all rows"
                )
        if site["type"] != "sample":
            continue
        if is_observed(site):
            _check_shape(name, site)
            _check_values(name, site)
        elif site["fn"].support.is_discrete and not name.endswith("_unobserved"):
            raise discrete_error(name)
        if site["scale"] is not None and not np.all(np.asarray(site["scale"]) < np.inf):
            raise ValueError(f"the weights of site {name!r} must be finite")
        # A scale such as g² is zero at the start, so a fault must also show at other values.
        for fault in _invalid_parameters(site):
            if fault in _invalid_parameters(elsewhere().sites[name]):
                raise ValueError(f"site {name!r} has {fault}")


def discrete_error(name: str) -> UnsupportedModelError:
    """The error for a discrete latent site, which no method here can infer."""
    return UnsupportedModelError(
        f"site {name!r} is discrete and not observed; pass its data, sum it out of the "
        "model, or run NumPyro's MCMC on the model with a DiscreteHMCGibbs kernel"
    )


def _check_shape(name: str, site: Message) -> None:
    """Refuse observations that broadcasting repeats by accident, as [N, 1] against [N] does."""
    batch, shape = site["fn"].batch_shape, np.shape(site["value"])
    value_batch = shape[: max(len(shape) - site["fn"].event_dim, 0)]
    broadcast = np.broadcast_shapes(batch, value_batch)
    values_repeat = 1 < np.prod(value_batch) < np.prod(broadcast)
    distribution_repeats = np.prod(batch) < np.prod(broadcast)
    has_equal_axes = len(set(broadcast)) < len(broadcast)
    if values_repeat and (distribution_repeats or has_equal_axes):
        times = np.prod(broadcast) // np.prod(value_batch)
        raise ValueError(
            f"site {name!r} observes values of shape {list(value_batch)} under a distribution of "
            f"shape {list(batch)}, so each would count {times} times, as "
            f"{list(broadcast)}; give both the same shape, as with y.ravel()"
        )


def _check_values(name: str, site: Message) -> None:
    """Refuse unmasked observations that are not finite, or are outside the support."""
    base, mask = unmasked(site["fn"])
    if hasattr(base, "smoothable") or isinstance(base, dist.Unit):  # a `factor` has no values
        return
    value = np.asarray(site["value"])
    event_axes = tuple(range(-min(base.event_dim, value.ndim), 0))
    finite = np.isfinite(value).all(axis=event_axes)
    if not _holds(finite & np.asarray(base.support(value)), mask):
        raise ValueError(
            f"site {name!r} observes values that are NaN, or that "
            f"{type(unwrapped(base)).__name__} cannot produce"
        )


def _invalid_parameters(site: Message) -> Iterator[str]:
    """Describe each parameter of a site's distribution that is outside its range."""
    base, mask = unmasked(site["fn"])
    while isinstance(base, dist.Distribution) and not hasattr(base, "smoothable"):
        for parameter, constraint in base.arg_constraints.items():
            value = vars(base).get(parameter)
            checkable = value is not None and not dist.constraints.is_dependent(constraint)
            if checkable and not _holds(constraint(np.asarray(value)), mask):
                yield f"a {type(base).__name__} whose {parameter} is NaN, or is not {constraint}"
        base = getattr(base, "base_dist", None)


def _holds(condition: ArrayLike, mask: ArrayLike | None) -> bool:
    """Whether a condition holds wherever a mask leaves an element."""
    condition = np.asarray(condition)
    if mask is None or condition.all():
        return bool(condition.all())
    try:
        return bool(np.all(condition | ~np.asarray(mask)))
    except ValueError:  # the parameter has axes of its own, so the mask says nothing of it
        return True

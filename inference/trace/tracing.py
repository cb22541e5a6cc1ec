"""Reading a NumPyro model: its GPs, its hyperparameters and its other sites."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_median

from ambigp.inference.errors import UnsupportedModelError
from ambigp.inference.runtime.compilation import is_array, to_numpy
from ambigp.inference.trace.call import Call, Run, Site, support
from ambigp.inference.trace.problem import Problem, Shape
from ambigp.inference.trace.structure import dependencies, itemwise_terms
from ambigp.memory import require_memory_for_prior
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.hyperparameters import MARK
from ambigp.models.gp.inducing import Inducing, padded_size

_MOST_PADDED = 50_000  # beyond this, extra rows cost more than compiling does


def trace_model(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    placements: dict[str, Inducing] | None = None,
    *,
    pad: bool = True,
) -> Problem:
    """Trace `model(*args, **kwargs)`, placing inducing inputs unless `placements` has them.

    With `pad`, a built-in model's data get extra, masked rows, so that compiled code is reused.
    """
    call = Call(model, args, kwargs, placements or {})
    with handlers.seed(rng_seed=np.zeros(2, np.uint32)):
        run = call.run(_starting_value)
    _check_sites(run)
    for prior in run.priors.values():
        require_memory_for_prior(len(prior.inputs), len(prior.inducing))

    latent = {
        name: site
        for name, site in run.sites.items()
        if site["type"] == "param" or (site["type"] == "sample" and not site["is_observed"])
    }
    values = {name: site["value"] for name, site in latent.items()}
    start = {name: _unconstrained(site) for name, site in latent.items()}
    call, real = _reusable(call.replace(placements=run.placements), run, pad)
    gps = {
        name: Shape(
            (len(prior.inputs) + np.sum(~real).item(), *prior.shape[1:]),
            prior.weights_shape,
            prior.has_residual,
        )
        for name, prior in run.priors.items()
    }
    found = dependencies(call, values, gps)
    learned = tuple(name for name, site in latent.items() if site["type"] == "param")
    sampled = tuple(
        name
        for name, site in latent.items()
        if name not in learned
        and (site["infer"].get(MARK) or name in found.of_priors - found.of_observations)
    )
    others = tuple(name for name in latent if name not in learned + sampled)
    terms, coupling = itemwise_terms(call, start, gps, found)
    prior_sites = tuple(sorted(found.of_priors))
    constrained = tuple(name for name in latent if not np.array_equal(start[name], values[name]))
    return Problem(
        call, real, gps, learned, sampled, others, start, constrained, terms, coupling, prior_sites
    )


def as_arrays(argument: Any) -> Any:
    """A data argument with tables, and lists of numbers, turned into NumPy arrays."""
    if isinstance(argument, list) and all(
        np.ndim(row) == 0 or type(row) is list for row in argument
    ):
        array = np.asarray(argument)
        return array if is_array(array) else argument
    return jax.tree.map(lambda x: np.array(x) if np.ndim(x) > 0 else x, argument)


def opaque(call: Call) -> Call:
    """Close a user's model over its data, as NumPyro's MCMC does, so that it may use NumPy.

    The closure equals only itself. Compiled code is therefore never shared between fits, and a
    model that reads a variable from outside sees its present value each time.
    """
    if isinstance(call.model, BuiltInModel):
        return call
    return Call(lambda: call.model(*call.args, **call.kwargs), (), {}, call.placements)


def _reusable(call: Call, run: Run, pad: bool) -> tuple[Call, Any]:
    """The call in a form fit for compiling, and which of its rows are real."""
    size = max((len(prior.inputs) for prior in run.priors.values()), default=0)
    model = call.model
    dense = any(prior.inducing is prior.inputs for prior in run.priors.values())
    if dense or not (pad and isinstance(model, BuiltInModel) and model.item_arguments):
        return opaque(call), np.ones(size, bool)
    if size > _MOST_PADDED:
        return call, np.ones(size, bool)
    rows = np.arange(padded_size(size))
    padded = jax.tree.map(lambda array: array[rows % size], call.kwargs)
    return call.replace(kwargs=padded), rows < size


def _starting_value(site: Site) -> Any:
    if site["type"] != "sample" or site["is_observed"] or site["fn"].support.is_discrete:
        return None
    try:
        mean = site["fn"].mean
    except NotImplementedError:
        mean = np.nan
    usable = np.isfinite(mean).all() and np.shape(mean) == site["fn"].shape()
    return jnp.asarray(mean, float) if usable else init_to_median(site)


def _unconstrained(site: Site) -> Any:
    value, constraint = np.asarray(site["value"], float), support(site)
    if constraint is constraints.real:
        return value
    with np.errstate(all="ignore"):
        positive = constraint is constraints.positive
        free = np.asarray(np.log(value) if positive else to_numpy(biject_to(constraint).inv(value)))
    if not np.isfinite(free).all():
        raise ValueError(f"the starting value of {site['name']!r} is outside its range")
    return free


def _check_sites(run: Run) -> None:
    if not run.observed:
        raise ValueError("the model observes nothing; pass the observations, as in y=y")
    for name, site in run.sites.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise UnsupportedModelError(f"the plate {name!r} is subsampled; fit() uses all rows")
        if site["type"] != "sample":
            continue
        allowed = site["fn"].support
        if not site["is_observed"] and allowed.is_discrete:
            raise UnsupportedModelError(
                f"site {name!r} is discrete and not observed; pass its data, sum it out of the "
                "model, or run NumPyro's MCMC on the model with a DiscreteHMCGibbs kernel"
            )
        masked = hasattr(site["fn"], "_mask")
        if site["is_observed"] and not masked and not hasattr(site["fn"], "smoothable"):
            value = np.asarray(site["value"])
            if not (np.isfinite(value).all() and np.all(allowed(value))):
                raise ValueError(
                    f"site {name!r} observes values that are NaN, or that "
                    f"{type(site['fn']).__name__} cannot produce"
                )

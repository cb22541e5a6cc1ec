"""Whether the rows of each latent site, on new data, are the units that were fitted.

A *unit* is what a row stands for: a school, a patient, a day. If it was fitted, its posterior
applies. If it is new, it must be drawn from the prior. The model does not say which, so these rules
decide:

1. A site that is reached through an index keeps its posterior, whatever the index's values.
2. Rows that extend a site are drawn given its fitted rows, if those keep their prior.
3. Independent rows that line up with the items belong to new items, and are drawn afresh.
4. Anything else is an error, which `units=` settles.

A site whose rows are not units at all, such as a vector of coefficients, keeps its posterior.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from ambigp.arrays import Indices
from ambigp.inference.predict.extension import Shape, leading, log_marginal
from ambigp.inference.predict.probes import share_changed
from ambigp.inference.predict.rows import SiteRows
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Execution, Message, bare, observed_name
from ambigp.inference.trace.problem import Problem
from ambigp.models.base.checks import AnyArray

type Stated = Mapping[str, Literal["same", "new"]]
"""What the user says of some sites: whether their rows are those that were fitted."""


class Units(NamedTuple):
    """How the posterior carries over to new data.

    Attributes:
        fresh: The sites that are drawn from their prior, as their rows are new units.
        resized: The new shapes of the sites that keep their posterior, with more or fewer rows.
        residual_rows: For a sparse GP whose residuals were inferred, the training input [N] that
            each new input is, or -1.
        unmoved: The GPs in `residual_rows` whose new inputs are all training inputs.
        apart: The GPs of which no item reads two rows, if only each item's own density is wanted.
            Their residuals need no covariance between inputs.
    """

    fresh: tuple[str, ...]
    resized: dict[str, Shape]
    residual_rows: dict[str, Indices]
    unmoved: tuple[str, ...] = ()
    apart: tuple[str, ...] = ()

    def kept(self, values: Values) -> dict[str, AnyArray]:
        """What carries over from a draw: no `fresh` site, and no rows beyond a site's new shape."""
        return {
            name: leading(value, self.resized[name]) if name in self.resized else value
            for name, value in values.items()
            if name not in self.fresh
        }


def fixed_units(problem: Problem, new: Execution, stated: Stated) -> Units:
    """The units of a built-in model, in which no site belongs to an item or changes its size."""
    for name in sorted(problem.start.keys() & new.unknown.keys()):
        _require_same_shape(name, problem.program.sites[name].shape, _shape(new.sites[name]))
    return Units(
        (*problem.roles.predictive, *(name for name in stated if stated[name] == "new")), {}, {}
    )


def decide_units(
    problem: Problem, rows: SiteRows, training: Execution, new: Execution, stated: Stated
) -> Units:
    """Apply the rules at the top of this file to every latent site.

    Args:
        problem, rows: The fitted model, and what its sites' rows stand for.
        training, new: Probes of the model on the two sets of data, at the same values.
        stated: The user's `units`, which overrule the rules. A site that depends on one stated to
            be "new" is new too, unless it is stated to be the "same".
    """
    declared_new = {name for name, answer in stated.items() if answer == "new"}
    fresh, resized = set(problem.roles.predictive), {}
    for name in new.unknown:
        if name not in problem.start:
            continue
        fitted_shape, new_shape = _shape(training.sites[name]), _shape(new.sites[name])
        if new.sites[name]["type"] == "param":
            _require_same_shape(name, fitted_shape, new_shape)
            continue
        if stated.get(name) != "same":
            below_new_units = not problem.program.lineage(name).isdisjoint(declared_new)
            if below_new_units or (fitted_shape and rows.is_per_item(name)):
                fresh.add(name)
                continue
        if len(fitted_shape) != len(new_shape):
            _require_same_shape(name, fitted_shape, new_shape)
        needs_proof = bool(new_shape) and name not in stated
        if needs_proof and (doubt := _doubt(problem, rows, training, new, name)):
            raise ValueError(
                f"site {name!r} {doubt}, so it is not known whether its rows are those that were "
                f"fitted. Pass units={{{name!r}: 'same'}} if its first rows are, in the same "
                f"order, or units={{{name!r}: 'new'}} to draw them all from the prior"
            )
        if fitted_shape != new_shape:
            _require_extensible(name, new.sites[name], fitted_shape)
            resized[name] = new_shape
    inferred = [name for name in new.priors if f"{name}_residual" in problem.gp_sites]
    residual_rows = {
        name: _equal_training_rows(training.priors[name].inputs, new.priors[name].inputs)
        for name in inferred
        if not rows.is_per_item(name)
    }
    unmoved = tuple(name for name, matches in residual_rows.items() if matches.min() >= 0)
    return Units(tuple(sorted(fresh)), resized, residual_rows, unmoved)


def check_stated(problem: Problem, stated: Stated) -> None:
    """Refuse `units` that name anything but latent sites, or say anything but "same" or "new"."""
    sites = sorted(name for name in problem.start if problem.program.sites[name].kind == "latent")
    if not isinstance(stated, Mapping):
        raise TypeError(f"units must be a dict such as {{'level': 'same'}}, not {stated!r}")
    for name, answer in stated.items():
        if name not in sites:
            raise ValueError(f"units names {name!r}, but the model's latent sites are {sites}")
        if answer not in ("same", "new"):
            raise ValueError(f"units[{name!r}] must be 'same' or 'new', not {answer!r}")
        if answer == "new" and name in problem.prior_sites & {*problem.roles.hyperparameters}:
            raise ValueError(f"{name!r} sets the prior of a fitted GP, so it cannot be new")


def _doubt(
    problem: Problem, rows: SiteRows, training: Execution, new: Execution, name: str
) -> str | None:
    """Why a site's first rows might not be the fitted ones; None if the rules say that they are.

    The reason is a phrase that follows the site's name in the error.
    """
    fitted, site = training.sites[name], new.sites[name]
    fitted_shape, new_shape = _shape(fitted), _shape(site)
    grew = any(np.greater(new_shape, fitted_shape))
    if grew and (factor := _shaping_factor(problem, rows, training, name)):
        return f"has more rows than in fitting, and the factor {factor!r} is part of its prior"
    if (axis := rows.indexed_axis(name)) is not None:
        if not grew and _is_exchangeable(fitted, axis):
            return None
        independent = not bare(site["fn"]).event_dim
        if _keeps_prior(fitted, site) or (independent and _is_exchangeable(fitted, axis)):
            return None
        return "has another prior on the new data than in fitting"
    if any(np.less(new_shape, fitted_shape)):
        return (
            f"has no index, and has shape {list(new_shape)} where it was fitted with "
            f"{list(fitted_shape)}"
        )
    lines_up = rows.lines_up(name)
    if not (grew or lines_up or _is_as_long_as_the_data(problem, training, new, fitted_shape)):
        return None
    if not _keeps_prior(fitted, site):
        return "has another prior on the new data than in fitting"
    if lines_up:
        return None
    readers = [term.site for term in problem.factors.terms]
    readers = [reader for reader in readers if name in problem.program.lineage(reader)]
    if any(share_changed(training, new, readers).values()):
        return "has no index, and the new data do not begin with the training items"
    return None


def _keeps_prior(fitted: Message, site: Message) -> bool:
    """Whether the rows that a site has in both probes have the same prior density in both."""
    common = tuple(map(min, _shape(fitted), _shape(site)))
    fitted_density, new_density = (
        log_marginal(probed["fn"], jnp.asarray(probed["value"]), common)
        for probed in (fitted, site)
    )
    return (
        fitted_density is not None
        and new_density is not None
        and np.allclose(fitted_density, new_density, rtol=1e-5, atol=1e-4)
    )


def _is_exchangeable(site: Message, axis: int) -> bool:
    """Whether a site's prior treats its rows alike, judged by rolling them one place on `axis`."""
    prior, value = bare(site["fn"]), np.asarray(site["value"])
    density, rolled = (prior.log_prob(x).sum() for x in (value, np.roll(value, 1, axis)))
    return bool(np.isclose(density, rolled, rtol=1e-10))


def _is_as_long_as_the_data(
    problem: Problem, training: Execution, new: Execution, shape: Shape
) -> bool:
    """Whether a site has as many rows as there are items, both in fitting and in the new data."""
    observed = {
        observed_name(name): site for name, site in new.sites.items() if site["type"] == "sample"
    }
    for term in problem.factors.terms:
        fitted, site = training.sites[term.site], observed.get(observed_name(term.site))
        num_items = term.last - term.first
        if num_items <= 1:  # a series observed as one event
            num_items = np.size(fitted["value"])
        if (
            site is not None
            and _shape(site) == _shape(fitted)
            and num_items > 1
            and num_items in shape
        ):
            return True
    return False


def _shaping_factor(problem: Problem, rows: SiteRows, training: Execution, name: str) -> str | None:
    """An observed site that acts as part of a site's prior, which rows drawn later would ignore.

    That is a scalar `numpyro.factor` that reads the site. If the site has other observations too,
    it is also a factor with several terms, or an observation of zeros, that ties its rows together.
    The result is None if there is no such site.
    """
    readers = [reader for reader in training.observed if name in problem.program.parents(reader)]
    for reader in readers:
        value = training.sites[reader]["value"]  # a factor's is empty
        holds_no_data = len(readers) > 1 and not np.any(value)
        if np.shape(value) == (0,) or (holds_no_data and rows.are_joined_by(name, reader)):
            return reader
    return None


def _require_extensible(name: str, site: Message, fitted_shape: Shape) -> None:
    """Refuse a site that has changed size, if its new rows cannot be drawn given the fitted."""
    common = tuple(map(min, fitted_shape, _shape(site)))
    if log_marginal(site["fn"], jnp.asarray(site["value"]), common) is None:
        raise ValueError(
            f"site {name!r} has shape {list(_shape(site))} on the new data, but was fitted with "
            f"{list(fitted_shape)}. Its rows are neither independent nor jointly Gaussian, so more "
            f"cannot be drawn given the fitted ones; fit it with all its rows, or pass "
            f"units={{{name!r}: 'new'}}"
        )


def _require_same_shape(name: str, fitted_shape: Shape, new_shape: Shape) -> None:
    if fitted_shape != new_shape:
        raise ValueError(
            f"site {name!r} has shape {list(new_shape)} on the new data, but was fitted with "
            f"{list(fitted_shape)}; give the model the same sizes as in fitting"
        )


def _equal_training_rows(training: AnyArray, new: AnyArray) -> Indices:
    """For each new input [N, D], the training input that equals it, or -1.

    Among equal training inputs, the one in the same place is preferred.
    """
    _, first_with_code, codes = np.unique(
        np.concatenate([training, new]), axis=0, return_index=True, return_inverse=True
    )
    fitted_codes, new_codes = np.split(codes.ravel(), [len(training)])
    matches = np.where(first_with_code[new_codes] < len(training), first_with_code[new_codes], -1)
    common = min(len(training), len(new))
    in_place = np.flatnonzero(fitted_codes[:common] == new_codes[:common])
    matches[in_place] = in_place
    return matches


def _shape(site: Message) -> Shape:
    return np.shape(site["value"])

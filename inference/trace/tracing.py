"""From a NumPyro model and its data to a `Problem`.

1. Run the model once, to place inducing inputs, find starting values and check for mistakes.
2. Trace it into a `Program`.
3. Give each site its role, number the items, prove the predictors, and lay them out.

The roles decide what has to be proved linear, and a failed proof suggests other roles. So step 3 is
tried several times, in `_interpret`.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import numpy as np

from ambigp.arrays import Indices
from ambigp.inference.runtime.memory import require_memory_for_prior
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call, Execution, Message, observed_name
from ambigp.inference.trace.checks import check_sites, discrete_error
from ambigp.inference.trace.factors import Factors, find_factors, row_axes
from ambigp.inference.trace.families import is_bounded
from ambigp.inference.trace.flow import Flow
from ambigp.inference.trace.indices import require_known_groups
from ambigp.inference.trace.layout import lay_out
from ambigp.inference.trace.predictors import Obstacle, Proof, prove
from ambigp.inference.trace.problem import Pilot, Problem
from ambigp.inference.trace.program import Program, trace_program
from ambigp.inference.trace.roles import FEW, SiteRoles, assign_roles, factorable
from ambigp.inference.trace.starts import starting_from, starting_value, unconstrained
from ambigp.inference.trace.structure import MOST_QUADRATURE, GPShape, LatentStructure
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.inducing import among_inputs, padded_size
from ambigp.models.gp.prior import WeightPrior

PILOT_ITEMS = 16_384
"""The rows of a `Pilot`. A problem gets one if it has at least three times as many."""
_MOST_PADDED = 50_000  # beyond this, extra rows cost more than compiling does


def trace_model(
    call: Call, *, start: Values | None = None, pilot: bool = True, pad: bool = True
) -> Problem:
    """Trace a call, and place inducing inputs for the GPs that it has none for.

    Args:
        call: The model and its data.
        start: Starting values of some sites, in place of the model's own.
        pilot: Give a large problem a `Pilot`, which only fitting uses.
        pad: Give a built-in model's data extra rows that count for nothing, so that data of
            similar sizes share compiled code.
    """
    run = call.run(starting_from(start or {}))
    check_sites(run, lambda: _run_elsewhere(call._replace(placements=run.placements)))
    for prior in run.priors.values():
        if not isinstance(prior, WeightPrior):
            require_memory_for_prior(len(prior.inputs), len(prior.inducing))
    newly_placed = run.placements.keys() - call.placements
    call = call._replace(placements=run.placements)

    num_rows = max((len(prior.inputs) for prior in run.priors.values()), default=0)
    can_take_rows = _can_take_rows(call, run)
    if can_take_rows and pad and num_rows <= _MOST_PADDED:
        padded_rows = np.arange(padded_size(num_rows)) % num_rows
        problem = _analyse(call, run, padded_rows, unpadded=num_rows)
    else:
        problem = _analyse(call, run, rows=None, unpadded=None)
    if moving := {name for name in newly_placed if _inputs_move(problem.program, name)}:
        # Inducing inputs that were placed among the starting values would be left behind.
        placements = {
            name: among_inputs(*run.sites[f"{name}:placement"]["args"]) for name in moving
        }
        call = call._replace(placements=call.placements | placements)
        return trace_model(call, start=start, pilot=pilot, pad=pad)
    if can_take_rows and num_rows >= 3 * PILOT_ITEMS and pilot:
        rows = np.sort(np.random.default_rng(0).choice(num_rows, PILOT_ITEMS, replace=False))
        return problem.replace(pilot=Pilot(rows, _analyse(call, run, rows, unpadded=None)))
    return problem


def trace_new_data(call: Call, run: Execution, trained: Problem) -> Problem:
    """Trace a fitted model on new data. Its sites keep their roles, and its items their axes.

    Args:
        call: The model on the new data, with their observations.
        run: A run of that call at the starting values.
        trained: The problem that was fitted.
    """
    axes: dict[str, int | None] = {}
    for term in trained.factors.terms:
        name = observed_name(term.site)  # `obs_mask` may be left out, or be new
        if run.observed.keys().isdisjoint([name, f"{name}_observed"]):
            raise ValueError(f"the new items' observations of {name!r} are missing")
        axes |= dict.fromkeys([name, f"{name}_observed"], term.axis)
    check_sites(run, lambda: _run_elsewhere(call))
    program, gps = trace_program(call, run), _shapes(run, None)
    flow = Flow(program.graph, program.constants)
    factors, proof = _prove(program, flow, trained.roles, axes, None, coupled=trained.coupled)
    structure, obstacle = _lay_out(program, flow, factors, proof, gps, trained.roles)
    return trained.replace(
        program=program,
        gps=gps,
        factors=factors,
        structure=structure,
        obstacle=obstacle,
        pilot=None,
    )


def _analyse(call: Call, run: Execution, rows: Indices | None, unpadded: int | None) -> Problem:
    """Trace a call and interpret it, which are steps 2 and 3.

    Args:
        call, run: The model on all its data, and a run of it at the starting values.
        rows: The rows of a built-in model's data to use, or None for all the data of any model.
        unpadded: How many of the `rows` are not padding, if some are.
    """
    if rows is not None:
        assert isinstance(call.model, BuiltInModel)
        call = call._replace(kwargs=call.model.take(call.kwargs, rows))
    gps = _shapes(run, None if rows is None else len(rows))
    program = trace_program(call, run, {name: gp.values for name, gp in gps.items()})
    if not call.is_built_in:
        require_known_groups(program, call, program.named("observed"))
    flow = Flow(program.graph, program.constants)
    coupled = _is_coupled(call)
    axes = {} if coupled else row_axes(program, flow, gps)

    roles, factors, structure, obstacle = _interpret(call, program, flow, gps, axes, unpadded)

    unknown = {name: run.unknown[name] for name in roles.hyperparameters + roles.latent}
    for name, site in unknown.items():
        if site["type"] == "sample" and site["fn"].support.is_discrete:
            raise discrete_error(name)
    start = {
        name: np.asarray(site["value"], float) if name in roles.factored else unconstrained(site)
        for name, site in unknown.items()
    }
    return Problem(
        program=program,
        placements=call.placements,
        gps=gps,
        roles=roles,
        start=start,
        constrained=tuple(
            name for name, site in unknown.items() if not np.array_equal(start[name], site["value"])
        ),
        factors=factors,
        structure=structure,
        obstacle=obstacle,
        own_scale=tuple(name for name in roles.sampled if program.sites[name].marked),
        held={},
        pilot=None,
        ceilings=run.ceilings,
        coupled=coupled,
    )


class _Attempt(NamedTuple):
    """Some roles, the items that they give, and the proof of their predictors."""

    roles: SiteRoles
    factors: Factors
    proof: Proof | Obstacle


class _Interpretation(NamedTuple):
    """An attempt once it is laid out, as the fields of `Problem` that have these names."""

    roles: SiteRoles
    factors: Factors
    structure: LatentStructure | None
    obstacle: str | None


def _interpret(
    call: Call,
    program: Program,
    flow: Flow,
    gps: dict[str, GPShape],
    axes: Mapping[str, int],
    unpadded: int | None,
) -> _Interpretation:
    """Find the roles with the most latents that can be proved linear, and lay those out.

    `axes` and `unpadded` are as for `find_factors`.
    """
    sites, coupled = program.sites, _is_coupled(call)
    demoted = [name for name in call.demoted if name in sites and sites[name].gaussian]

    def attempt(factored: Collection[str]) -> _Attempt:
        roles = assign_roles(program, demoted, factored)
        return _Attempt(roles, *_prove(program, flow, roles, axes, unpadded, coupled=coupled))

    def laid_out(attempt: _Attempt) -> _Interpretation:
        roles, factors, proof = attempt
        gps_are_scalar = not any(gp.values[1:] for gp in gps.values())
        if axes and gps_are_scalar and _width(proof) > MOST_QUADRATURE:
            # Replicates may have predictors of their own, so try each observation as an item.
            finer_factors, finer_proof = _prove(program, flow, roles, {}, unpadded, coupled=coupled)
            if _width(finer_proof, shared_columns=True) <= MOST_QUADRATURE:
                factors, proof = finer_factors, finer_proof
        return _Interpretation(roles, factors, *_lay_out(program, flow, factors, proof, gps, roles))

    # 1. Take every Gaussian site as a latent. While the proof fails on a small one that the
    # likelihood is not linear in, such as a log sd, demote the smallest to a hyperparameter.
    while True:
        gaussian_only = attempt(())
        roles, _, proof = gaussian_only
        culprits = proof.shared.intersection(roles.gaussian) if isinstance(proof, Obstacle) else ()
        small = [
            name for name in sorted(culprits) if sites[name].size <= FEW and name not in demoted
        ]
        if not small:
            break
        demoted.append(min(small, key=lambda name: sites[name].size))

    # 2. Try the sites with other priors as latents too, one by one: the unbounded before the
    # bounded, and the large before the small. Many classes are left to `Variational`, which takes
    # Gaussian priors only.
    best = gaussian_only
    has_many_classes = any(gp.values[1:] > (MOST_QUADRATURE,) for gp in gps.values())
    if not (coupled or has_many_classes):
        allowed = sites if call.factored is None else call.factored
        candidates = sorted(
            factorable(program).intersection(allowed),
            key=lambda name: (_is_bounded(program, name), -sites[name].size, name),
        )
        for name in candidates:
            with_it = attempt([*best.roles.factored, name])
            if _is_worth_factoring(program, name, with_it, best):
                best = with_it

    # 3. Keep those further latents only if the result is a latent Gaussian model.
    if best is not gaussian_only:
        interpretation = laid_out(best)
        if interpretation.obstacle is None:
            return interpretation
    return laid_out(gaussian_only)


def _is_worth_factoring(program: Program, name: str, with_it: _Attempt, without: _Attempt) -> bool:
    """Whether a site that is not Gaussian is better as a latent, judged by two attempts.

    It is, if the items then have one predictor, or no more than without it. If it adds a predictor,
    as a dispersion would, it must have no bounds. It must also leave few enough predictors for
    quadrature, unless it is too large to be a hyperparameter.
    """
    if name not in with_it.roles.factored or isinstance(with_it.proof, Obstacle):
        return False
    width = _width(with_it.proof)
    if width == 1 or (isinstance(without.proof, Proof) and width <= _width(without.proof)):
        return True
    is_large = program.sites[name].size > FEW
    return not _is_bounded(program, name) and (is_large or width <= MOST_QUADRATURE)


def _is_bounded(program: Program, name: str) -> bool:
    """Whether a site's elements have a lower or an upper bound."""
    support = program.sites[name].support
    return support is not None and is_bounded(support.with_variables())


def _can_take_rows(call: Call, run: Execution) -> bool:
    """Whether items can be dropped from a call's data, or repeated, with its GPs left as they are.

    A dense prior's inducing inputs are its very inputs, and so would change with them.
    """
    has_rows = isinstance(call.model, BuiltInModel) and call.model.item_arguments
    has_dense_prior = any(prior.inducing is prior.inputs for prior in run.priors.values())
    return has_rows and not (_is_coupled(call) or has_dense_prior)


def _is_coupled(call: Call) -> bool:
    """Whether a built-in model asks that no predictors be sought on these data."""
    return isinstance(call.model, BuiltInModel) and call.model.is_coupled(call.kwargs)


def _prove(
    program: Program,
    flow: Flow,
    roles: SiteRoles,
    axes: Mapping[str, int | None],
    unpadded: int | None,
    *,
    coupled: bool,
) -> tuple[Factors, Proof | Obstacle]:
    """Number the items under some roles, and try to prove their predictors."""
    gps = program.named("gp")
    factors = find_factors(program, flow, [*gps, *roles.latent], axes, unpadded)
    if coupled:
        return factors, Obstacle("its likelihood couples items, or its features are sparse")
    for name in gps:
        if latent_inputs := sorted(program.parents(name).difference(roles.hyperparameters)):
            return factors, Obstacle(f"the GP {name!r} takes {latent_inputs[0]!r} as an input")
    return factors, prove(program, flow, factors, [*gps, *roles.gaussian])


def _lay_out(
    program: Program,
    flow: Flow,
    factors: Factors,
    proof: Proof | Obstacle,
    gps: dict[str, GPShape],
    roles: SiteRoles,
) -> tuple[LatentStructure | None, str | None]:
    """The structure if there is one, and why the model is not latent Gaussian if it is not.

    A model has both if its predictors were proved, but some other latent site is not Gaussian.
    """
    layout: LatentStructure | Obstacle
    if isinstance(proof, Proof):
        layout = lay_out(program, flow, factors, proof, gps, roles.gaussian)
    else:
        layout = proof
    reason = layout.reason if isinstance(layout, Obstacle) else None
    if roles.non_gaussian and not (gps or roles.gaussian):
        reason = f"it has no GP, and site {roles.non_gaussian[0]!r} is not a linear term"
    elif roles.non_gaussian:
        reason = (
            f"site {roles.non_gaussian[0]!r} is not Gaussian given the hyperparameters, and "
            "cannot be one of them"
        )
    return layout if isinstance(layout, LatentStructure) else None, reason


def _width(proof: Proof | Obstacle, *, shared_columns: bool = False) -> float:
    """The number of predictors of an item; infinite without a proof.

    With `shared_columns`, it is the number if all the cuts can take the same columns.
    """
    if isinstance(proof, Obstacle):
        return np.inf
    widths = [cut.width for cut in proof.cuts]
    return max(widths) if shared_columns else sum(widths)


def _shapes(run: Execution, rows: int | None) -> dict[str, GPShape]:
    """The shapes of each GP in a run, with so many `rows` in place of its own if that is given."""
    return {
        name: GPShape((rows or gp.shape[0], *gp.shape[1:]), gp.weights_shape, gp.has_residual)
        for name, gp in run.priors.items()
    }


def _inputs_move(program: Program, name: str) -> bool:
    """Whether a GP's inputs depend on any site."""
    inputs = program.prior(name).with_variables().inputs
    return isinstance(inputs, int) and bool(program.sources(inputs))  # sparse ones are data


def _run_elsewhere(call: Call) -> Execution:
    """Run the model with its GPs, and its sites that have no lower bound, moved off the start."""
    rng = np.random.default_rng(0)

    def value(site: Message) -> jax.Array | None:
        start = starting_value(site)
        if start is None or not np.all(site["fn"].support(start - 1e9)):  # it has a lower bound
            return start
        return start + rng.uniform(0.1, 0.5, start.shape)

    return call.run(value, lambda _, prior: jax.numpy.asarray(rng.uniform(0.1, 0.5, prior.shape)))

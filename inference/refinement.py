"""Fitting, and fitting again while the result shows that the model's finite form was too coarse.

Three things are guessed before a fit, and can be checked only after it:

- that a bounded site's posterior lies far inside its bounds, so that it can be a Gaussian latent;
- that the inducing inputs which `"auto"` placed are enough;
- that the jitter is small beside the noise.
"""

from typing import NamedTuple

import numpy as np

from ambigp.inference.approximation.factored import bounded_sites, reaching_their_bounds
from ambigp.inference.default import default_method
from ambigp.inference.errors import NumericalError
from ambigp.inference.method import Method, Result
from ambigp.inference.resolution import MOST_LEFT_OUT, Coarseness, coarseness
from ambigp.inference.runtime.vectors import Values
from ambigp.inference.trace.call import Call
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.starts import starting_from
from ambigp.inference.trace.tracing import trace_model
from ambigp.models.base.checks import AnyArray
from ambigp.models.gp.inducing import Inducing, more_inducing
from ambigp.models.gp.prior import JITTER

_MOST_JITTER = 1e-4  # the largest jitter that is harmless, as a share of the noise's variance


class Trial(NamedTuple):
    """A method's result, with what it is a result of.

    Attributes:
        call, problem: The model with its data, and its trace, as they were finally refined.
        method, result: The method that ran, and what it gave.
        shortfalls: In plain words, failures of the problem itself, which no other method would
            mend.
    """

    call: Call
    problem: Problem
    method: Method
    result: Result
    shortfalls: tuple[str, ...] = ()


def run_and_refine(
    call: Call, problem: Problem, method: Method | None, start: Values, seed: int
) -> Trial:
    """Run a method, and run it again for as long as the result calls for a finer problem.

    Args:
        call, problem: The model with its data, and its trace.
        method: The method, or None for `default_method`.
        start: Starting values, for any later trace.
        seed: For the method.
    """
    trial = _within_bounds(call, problem, method, start, seed)
    shares = coarseness(trial.problem, trial.result)
    while placements := _more_inducing(trial.call, shares, start):
        call = trial.call._replace(placements=trial.call.placements | placements)
        trial = _within_bounds(call, retrace(call, problem, start), method, start, seed)
        shares = coarseness(trial.problem, trial.result)
    if trial.call.jitter == JITTER and any(s.jitter > _MOST_JITTER for s in shares.values()):
        trial = _with_less_jitter(trial, start, seed)
    shortfalls = tuple(
        f"the inducing inputs of {name!r} leave out {shares[name].left_out:.2g} times the noise's "
        "variance, and more would be slow; choose their number with inducing="
        for name in _too_sparse(trial.call, shares, start)
    )
    return trial._replace(shortfalls=shortfalls)


def retrace(call: Call, earlier: Problem, start: Values) -> Problem:
    """Trace a changed call, keeping the `restarts` and the `guess` of the `earlier` problem."""
    return trace_model(call, start=start).replace(restarts=earlier.restarts, guess=earlier.guess)


def _within_bounds(
    call: Call, problem: Problem, method: Method | None, start: Values, seed: int
) -> Trial:
    """Run a method, with bounded sites as Gaussian latents only if they stay inside their bounds.

    A site that reaches its bounds is taken out of `factored`, and the model is traced and fitted
    again. If the fit fails, all the bounded sites are taken out.
    """
    while True:
        call = call._replace(placements=problem.placements, factored=problem.roles.factored)
        chosen = method or default_method(problem)
        doubtful = bounded_sites(problem)
        try:
            result = chosen.run(problem, seed)
        except NumericalError:
            if not doubtful:
                raise
        else:
            if not result.failures:
                doubtful = reaching_their_bounds(problem, result)
            if not doubtful:
                return Trial(call, problem, chosen, result)
        call = call._replace(factored=tuple(k for k in problem.roles.factored if k not in doubtful))
        problem = retrace(call, problem, start)


def _too_sparse(
    call: Call, shares: dict[str, Coarseness], start: Values
) -> dict[str, tuple[AnyArray, int]]:
    """The inputs and the number of outputs of each "auto" GP that leaves out too much variance."""
    names = [name for name, share in shares.items() if share.left_out > MOST_LEFT_OUT]
    sites = call.run(starting_from(start)).sites if names else {}
    too_sparse = {}
    for name in names:
        if request := sites.get(f"{name}:placement"):
            X, count, outputs = request["args"]
            if count is None:  # as for `inducing="auto"`
                too_sparse[name] = X, outputs
    return too_sparse


def _more_inducing(call: Call, shares: dict[str, Coarseness], start: Values) -> dict[str, Inducing]:
    """New placements for the GPs that need more inducing inputs, and can afford them."""
    placements = {}
    for name, (X, outputs) in _too_sparse(call, shares, start).items():
        factor = 2 if shares[name].left_out < 4 * MOST_LEFT_OUT else 4
        if (more := more_inducing(call.placements[name], X, outputs, factor)) is not None:
            placements[name] = more
    return placements


def _with_less_jitter(trial: Trial, start: Values, seed: int) -> Trial:
    """The trial fitted again with a smaller jitter; or as it is, if no smaller one works.

    The first try is at the size of the rounding error, which grows with the matrices. The second is
    at the geometric mean of that and the usual jitter.
    """
    size = max(gp.weights[0] for gp in trial.problem.gps.values())
    least = 2 * size * float(np.finfo(float).eps)
    for jitter in (least, float(np.sqrt(least * JITTER))):
        call = trial.call._replace(jitter=jitter)
        problem = retrace(call, trial.problem, start)
        try:
            result = trial.method.run(problem, seed)
        except NumericalError:
            continue
        if not result.failures:
            return Trial(call, problem, trial.method, result)
    return trial

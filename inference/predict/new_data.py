"""A fitted model's call on new data, checked, with what the posterior says of its sites.

A user's model is arbitrary code, so what it does with new data is found by running it. `new_data`
refuses GPs that do not match the fitted ones, indices that name no group, sites whose rows cannot
be identified, and predictions that depend on the rest of the batch.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpyro import handlers

from ambigp.inference.method import Result
from ambigp.inference.predict.batches import require_same_in_any_batch
from ambigp.inference.predict.components import independent_draws
from ambigp.inference.predict.probes import probe
from ambigp.inference.predict.rows import SiteRows
from ambigp.inference.predict.units import Stated, Units, check_stated, decide_units, fixed_units
from ambigp.inference.trace.call import Call, Execution, Message, observed_name
from ambigp.inference.trace.flow import Flow, LabelRanges
from ambigp.inference.trace.indices import require_known_groups
from ambigp.inference.trace.predictors import require_in_range
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.program import trace_program
from ambigp.inference.trace.starts import starting_value


class FittedModel(NamedTuple):
    """A fitted model.

    Attributes:
        problem, result: The traced model and its posterior.
        call, run: The model on its training data, and a run of that call.
    """

    problem: Problem
    result: Result
    call: Call
    run: Execution


class NewData(NamedTuple):
    """A fitted model on new data.

    Attributes:
        call, example: The model on those data, and a run of it at its starting values.
        units: How the posterior carries over.
        continued: The sites that are observed only up to some step of a `scan`. Their later steps
            are a forecast, so their observations must stay as they are.
    """

    call: Call
    example: Execution
    units: Units
    continued: tuple[str, ...] = ()


def new_data(trained: FittedModel, call: Call, stated: Stated) -> NewData:
    """Check a fitted model's `call` on new data, given what the user has `stated` of its units."""
    problem = trained.problem
    check_stated(problem, stated)
    example = call.run(starting_value)
    _require_same_gps(trained.run, example)
    if call.is_built_in:
        return NewData(call, example, fixed_units(problem, example, stated))
    (draw,) = independent_draws(problem, trained.result, 1, seed=0)
    values = {**draw.fixed, **{name: draws[0] for name, draws in draw.varying.items()}}
    training_probe = probe(trained.call, values)
    # Where one observed site reads another, both probes must have the same observations.
    observations = {
        observed_name(name): site["value"] for name, site in training_probe.observed.items()
    }
    new_probe = probe(call, values | observations)
    _require_indices_in_range(problem, call, example, observations.keys())
    units = decide_units(
        problem, SiteRows(problem, trained.call, training_probe), training_probe, new_probe, stated
    )
    item_sites = {*training_probe.observed, *units.fresh} - {*problem.roles.predictive, *stated}
    require_same_in_any_batch(trained.call, call, (training_probe, new_probe), values, item_sites)
    return NewData(_unweighted(call), example, units, _continued(example, new_probe))


def _continued(*runs: Execution) -> tuple[str, ...]:
    """The observed sites whose first row is the same in two runs, but not all their rows.

    The runs are at different values of the latents. So the rows that stay are data, and the rows
    that change were not observed.
    """
    names = []
    for name in runs[0].observed:
        first, second = (np.atleast_1d(run.sites[name]["value"]) for run in runs)
        begin_alike = np.array_equal(first[:1], second[:1], equal_nan=True)
        if begin_alike and not np.array_equal(first, second, equal_nan=True):
            names.append(name)
    return tuple(names)


def _unweighted(call: Call) -> Call:
    """The call without its observations' weights, which belong to fitting alone."""

    def drop_weight(site: Message) -> None:
        if site["type"] == "sample":
            site["scale"] = None

    return call._replace(model=handlers.substitute(call.model, substitute_fn=drop_weight))


def _require_same_gps(training: Execution, new: Execution) -> None:
    """Refuse a GP that was not fitted, or that has other numbers of features or outputs."""
    for name, prior in new.priors.items():
        if name not in training.priors:
            raise ValueError(f"the model declares the GP {name!r} on the new data alone")
        features, expected = prior.inputs.shape[1], training.priors[name].inputs.shape[1]
        if features != expected:
            raise ValueError(f"X has {features} features, but {name} has {expected}")
        outputs, fitted = (gp.outputs or 1 for gp in (prior, training.priors[name]))
        if outputs != fitted:
            raise ValueError(
                f"the GP {name!r} was fitted with {fitted} outputs, but has {outputs} on the new "
                "data; give the model its number of classes, so that it need not count the labels"
            )


def _require_indices_in_range(
    fitted: Problem, call: Call, example: Execution, observed: Collection[str]
) -> None:
    """Refuse a group index that is negative or past the end, as JAX would read another group."""
    program = trace_program(call, example)
    flow, shapes = Flow(program.graph, program.constants), program.graph.shapes
    parts = (variable for site in program.sites.values() for variable in site.parts)
    all_read = {variable: LabelRanges.of(np.zeros(shapes[variable])) for variable in parts}
    require_in_range(program, flow, flow.backward(all_read, program.graph.inputs))
    sites = [name for name in program.sites if observed_name(name) in observed]
    require_known_groups(program, call, sites, fitted.program)

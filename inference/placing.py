"""Choosing inducing inputs to suit the method, where a GP has `inducing="auto"`.

Most methods get the centres of k-means clusters. EP departs from those in two cases:

- A scalar GP on up to a few thousand items stays exact, since `ep/scalar.py` can work on its N × N
  covariance directly.
- On very many items there is room for few inducing inputs, so a short search on a subset of the
  items moves them to where they raise the evidence most.
"""

from collections.abc import Collection

import numpy as np
import numpyro
from numpyro.primitives import Messenger

from ambigp.inference.default import default_method
from ambigp.inference.ep import scalar
from ambigp.inference.ep.method import EP
from ambigp.inference.method import Method
from ambigp.inference.optimise.evidence import MANY_HYPERPARAMETERS
from ambigp.inference.runtime.vectors import Values, ravel
from ambigp.inference.trace.call import Call, Message, Model
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.tracing import trace_model
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.inducing import large_exact

_STEPS = 25  # of that search; most of the gain comes early, and more would overfit the subset


def trace_for_method(call: Call, method: Method | None, start: Values) -> Problem:
    """Trace a call, with the inducing inputs that suit the method.

    Args:
        call: The model with its data.
        method: The method that will run, or None for the default.
        start: Starting values for the model's sites.
    """
    for_ep = method is None or (isinstance(method, EP) and not method.shard)
    problem = trace_model(call._replace(stay_exact=for_ep), start=start)
    if for_ep and any(map(large_exact, problem.placements.values())):
        # A large exact prior was only a trial. It stays if EP's scalar engine is to fit it.
        few_hyperparameters = len(ravel(problem.hyperparameter_start)) < MANY_HYPERPARAMETERS
        if not (few_hyperparameters and scalar.suits(problem) and _by_ep(problem, method)):
            problem = trace_model(call, start=start)
    if problem.pilot is None or not _by_ep(problem, method):
        return problem
    # Sparse inducing inputs may be moved, unless the caller gave them or the model learns them.
    movable = [
        name
        for name, placement in problem.placements.items()
        if not (placement.exact or name in call.placements or f"{name}_inducing" in problem.start)
    ]
    call = call._replace(placements=problem.placements)
    return _with_moved_inputs(call, problem, movable, start) or problem


def _by_ep(problem: Problem, method: Method | None) -> bool:
    """Whether the method is EP; for None, whether the problem's default is."""
    return isinstance(method or default_method(problem), EP)


def _with_moved_inputs(
    call: Call, problem: Problem, names: Collection[str], start: Values
) -> Problem | None:
    """The problem once the inducing inputs of the GPs `names` are optimised; None if none can be.

    The new trace also starts its hyperparameters at the values that the search found.
    """
    assert problem.pilot is not None
    assert isinstance(call.model, BuiltInModel)
    # These are not the pilot's rows, which would flatter the inputs that were fitted to them.
    rows = np.random.default_rng(1).choice(problem.items, len(problem.pilot.rows), replace=False)
    subset = call.model.take(call.kwargs, np.sort(rows))
    model = _LearnInducing(call.model, names)
    on_subset = trace_model(call._replace(model=model, kwargs=subset), start=start)
    if not model.learned or not _by_ep(on_subset, None):
        return None
    learned = EP(max_steps=_STEPS).rough_hyperparameters(on_subset)
    moved = {k: call.placements[k]._replace(points=learned[f"{k}_inducing"]) for k in model.learned}
    return trace_model(call._replace(placements=call.placements | moved), start=learned)


class _LearnInducing(Messenger):
    """A model in which the named GPs' inducing inputs are parameters, if they were `"auto"`.

    It intercepts the "placement" messages that `GP.prior` sends. `learned` collects the names of
    the GPs that it has changed.
    """

    def __init__(self, model: Model, names: Collection[str]) -> None:
        super().__init__(model)
        self.names, self.learned = names, set[str]()

    def postprocess_message(self, msg: Message) -> None:
        name = str(msg.get("name")).removesuffix(":placement")
        # A placement's second argument is the count of inducing inputs, which is None for "auto".
        if msg["type"] == "placement" and name in self.names and msg["args"][1] is None:
            self.learned.add(name)
            points = numpyro.param(f"{name}_inducing", msg["value"].points)
            msg["value"] = msg["value"]._replace(points=points)

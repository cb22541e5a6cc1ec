"""What EP makes of `inducing="auto"`, beyond the k-means centres that suit every method.

A scalar GP on up to a few thousand items stays exact, since EP has its N × N form. On very many
items there is room for few inducing inputs, so a short search on a subset moves them to where they
raise the evidence most.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import numpyro
from numpyro.primitives import Messenger

from ambigp.inference.default import default_method
from ambigp.inference.ep import scalar
from ambigp.inference.ep.method import EP
from ambigp.inference.method import Method
from ambigp.inference.optimise.evidence import MANY_HYPERPARAMETERS
from ambigp.inference.runtime.vectors import Values, ravel
from ambigp.inference.trace.call import Call, Message
from ambigp.inference.trace.problem import Problem
from ambigp.inference.trace.tracing import trace_model
from ambigp.models.base.model import BuiltInModel
from ambigp.models.gp.inducing import large_exact

_STEPS = 25  # most of the gain comes early, and a longer search overfits the subset


def placed(call: Call, method: Method | None, start: Values) -> Problem:
    """Trace a call, with the inducing inputs that suit `method`, or the default if that is None."""
    for_ep = method is None or (isinstance(method, EP) and not method.shard)
    problem = trace_model(call._replace(stay_exact=for_ep), start=start)
    if for_ep and any(map(large_exact, problem.placements.values())):
        few = len(ravel(problem.hyperparameter_start)) < MANY_HYPERPARAMETERS
        if not (few and scalar.suits(problem) and _by_ep(problem, method)):
            problem = trace_model(call, start=start)
    if problem.pilot is None or not _by_ep(problem, method):
        return problem
    sparse = (name for name, each in problem.placements.items() if not each.exact)
    names = [k for k in sparse if k not in call.placements and f"{k}_inducing" not in problem.start]
    call = call._replace(placements=problem.placements)
    return _with_moved_inputs(call, problem, names, start) or problem


def _by_ep(problem: Problem, method: Method | None) -> bool:
    return isinstance(method or default_method(problem), EP)


def _with_moved_inputs(
    call: Call, problem: Problem, names: Collection[str], start: Values
) -> Problem | None:
    """The problem once those GPs' inducing inputs have been optimised; None if none can be."""
    assert problem.pilot is not None
    assert isinstance(call.model, BuiltInModel)
    # These are not the pilot's rows, which would flatter the inputs that were fitted to them.
    rows = np.random.default_rng(1).choice(problem.items, len(problem.pilot.rows), replace=False)
    subset = call.model.take(call.kwargs, np.sort(rows))
    model = _Learning(call.model, names)
    small = trace_model(call._replace(model=model, kwargs=subset), start=start)
    if not model.learned or not _by_ep(small, None):
        return None
    found = EP(max_steps=_STEPS).rough_hyperparameters(small)
    moved = {k: call.placements[k]._replace(points=found[f"{k}_inducing"]) for k in model.learned}
    return trace_model(call._replace(placements=call.placements | moved), start=found)


class _Learning(Messenger):
    """A model in which those of the named GPs that have `inducing="auto"` have it learned."""

    def __init__(self, model: Any, names: Collection[str]) -> None:
        super().__init__(model)
        self.names, self.learned = names, set[str]()

    def postprocess_message(self, msg: Message) -> None:
        name = str(msg.get("name")).removesuffix(":placement")
        if msg["type"] == "placement" and name in self.names and msg["args"][1] is None:
            self.learned.add(name)
            points = numpyro.param(f"{name}_inducing", msg["value"].points)
            msg["value"] = msg["value"]._replace(points=points)

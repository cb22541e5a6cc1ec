"""What the rows of each latent site stand for, judged by how the fitted model reads them.

The model is traced with the log density of every site left element by element. The numbers of a
site's rows are then followed through that graph, as `trace/flow.py` describes. A *reader* of a site
is another site whose density depends on it, or a GP whose inputs do.
"""

import math
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ambigp.inference.trace.call import Call, Execution, bare
from ambigp.inference.trace.flow import Flow, LabelRanges
from ambigp.inference.trace.graph import Variable, flatten
from ambigp.inference.trace.problem import Problem


class SiteRows:
    """Answers the questions of `units.py` about the rows of a fitted model's latent sites and GPs.

    The model is traced only when an answer first needs it.

    Args:
        problem: The fitted model.
        call: The model on its training data.
        run: A run of that call.
    """

    def __init__(self, problem: Problem, call: Call, run: Execution) -> None:
        self._terms = {term.site: term for term in problem.factors.terms}
        self._observed = run.observed.keys()
        self._shapes = {name: prior.shape for name, prior in run.priors.items()} | {
            name: np.shape(run.sites[name]["value"]) for name in problem.start
        }
        self._call = call
        self._labels: dict[tuple[str, int], dict[Variable, LabelRanges]] = {}

    def indexed_axis(self, name: str) -> int | None:
        """The axis along which a site is reached through an index, as in `u[group]`, or None.

        If only a site that depends on it is indexed, the answer is 0.
        """
        if not self._shapes[name]:
            return None
        if (axis := self._gathered_axis(name)) is not None:
            return axis
        descendants, waiting = {name}, [name]
        while waiting:  # the sites of one `scan` all read one another
            children = {*self._readers(waiting.pop())} & self._shapes.keys() - descendants
            descendants |= children
            waiting += children
        return 0 if any(self._gathered_axis(site) is not None for site in descendants) else None

    def lines_up(self, name: str) -> bool:
        """Whether a site has a row for each item, which no other item reads."""
        return any(self._lines_up(name, axis) for axis in range(len(self._shapes[name])))

    def is_per_item(self, name: str) -> bool:
        """Whether a site's rows line up with the items, and are independent in its prior."""
        return any(
            self._lines_up(name, axis) and self._is_independent(name, axis)
            for axis in range(len(self._shapes[name]))
        )

    def are_joined_by(self, name: str, reader: str) -> bool:
        """Whether an element of a reader's density reads several rows of a site, on any axis."""
        density = self._traced.densities[reader]
        axes = range(len(self._shapes[name]))
        read = (self._followed(name, axis).get(density) for axis in axes)
        return any(labels is not None and not labels.single for labels in read)

    def _is_independent(self, name: str, axis: int) -> bool:
        """Whether each element of a site's own density reads one row. A GP's residuals do."""
        return name in self._traced.gps or self._matching_axis(name, axis, name) is not None

    def _lines_up(self, name: str, axis: int) -> bool:
        """Whether row n along `axis` is read only by item n, directly or through other latents."""
        readers = self._readers(name)
        if not readers or self._is_gathered(name, axis):
            return False
        for reader in readers:
            reader_axis = self._matching_axis(name, axis, reader)
            if reader_axis is None:
                return False
            if reader in self._shapes:  # a latent site or a GP
                with_items = self._lines_up(reader, reader_axis)
                with_items = with_items and self._is_independent(reader, reader_axis)
            elif (term := self._terms.get(reader)) is None:
                with_items = False
            elif term.axis is None:  # each element is an item, so a row may span several
                with_items = math.prod(self._shapes[name]) >= term.last - term.first
            else:
                with_items = reader_axis == term.axis
            if not with_items:
                return False
        return True

    def _readers(self, name: str) -> list[str]:
        """The other sites whose density depends on a site, and the GPs whose inputs do."""
        graph, value = self._traced.flow.graph, self._traced.values[name]
        densities = self._traced.densities.items()
        return [
            reader
            for reader, density in densities
            if reader != name and value in graph.ancestors[density]
        ]

    def _matching_axis(self, name: str, axis: int, reader: str) -> int | None:
        """The axis of a reader's density whose element n reads row n of a site, and no other."""
        labels = self._followed(name, axis).get(self._traced.densities[reader])
        if labels is None:  # a flat prior reads nothing
            return axis
        shape = labels.high.shape
        for candidate, length in enumerate(shape):
            if labels.single and length == self._shapes[name][axis]:
                own_row = labels.high == LabelRanges.along(shape, candidate).high
                if np.all(own_row | (labels.high < 0)):
                    return candidate
        return None

    def _gathered_axis(self, name: str) -> int | None:
        """The first axis of a site that an array of indices picks along, or None."""
        axes = range(len(self._shapes[name]))
        return next((axis for axis in axes if self._is_gathered(name, axis)), None)

    def _is_gathered(self, name: str, axis: int) -> bool:
        """Whether an array of indices picks among a site's rows, or among mixtures of them."""
        followed = self._followed(name, axis)
        for equation in self._traced.flow.graph.expanded:
            if equation.primitive.name != "gather" or equation.outputs[0] > self._traced.model_end:
                continue
            if (labels := followed.get(equation.inputs[0])) is None:
                continue
            picked_axes = equation.params["dimension_numbers"].start_index_map
            if not labels.single or any(np.ptp(labels.high, axis=i).any() for i in picked_axes):
                return True
        return False

    def _followed(self, name: str, axis: int) -> dict[Variable, LabelRanges]:
        """For each variable, the rows along a site's axis that its elements read."""
        if (name, axis) not in self._labels:
            start = {self._traced.values[name]: LabelRanges.along(self._shapes[name], axis)}
            self._labels[name, axis] = self._traced.flow.forward(start)
        return self._labels[name, axis]

    @cached_property
    def _traced(self) -> "_Traced":
        return _Traced(self._call, self._shapes, set(self._observed))


class _Traced:
    """A model as a graph from its unknowns to its sites' log densities, element by element.

    Attributes:
        values: The variable of each unknown.
        densities: The variable of each site's log density, or of a GP's inputs.
        gps: The names of the GPs.
        model_end: The last variable that the model itself computed. Later ones are `log_prob`'s,
            which may index an array for reasons of its own.
    """

    def __init__(self, call: Call, shapes: dict[str, tuple[int, ...]], observed: set[str]) -> None:
        self.gps: set[str] = set()
        readers: list[str] = []

        def densities(values: dict[str, Array]) -> list[Array]:
            run = call.run(lambda site: values.get(site["name"]), lambda name, _: values[name])
            marker = -next(iter(values.values()))  # any new variable, to give `model_end`
            self.gps.update(run.priors)
            outputs = {
                name: prior.inputs
                for name, prior in run.priors.items()
                if isinstance(prior.inputs, Array)
            }
            for name, site in run.sites.items():
                if site["type"] == "sample" and name in {*shapes, *observed}:
                    outputs[name] = bare(site["fn"]).log_prob(jnp.asarray(site["value"]))
            readers.extend(outputs)
            return [marker, *outputs.values()]

        inputs = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in shapes.items()}
        graph, constants = flatten(jax.make_jaxpr(densities)(inputs))
        self.flow = Flow(graph, constants)
        self.values = dict(zip(sorted(shapes), graph.inputs, strict=True))
        self.densities = dict(zip(readers, graph.outputs[1:], strict=True))
        self.model_end = graph.outputs[0]

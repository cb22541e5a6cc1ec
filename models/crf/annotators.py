"""GPstruct with several annotators: the labels follow the CRF, and each person reports them.

    labels ~ GPStruct,    p(votes | labels) = Π_i Π_r confusion[a_r, label_i, vote_ir]

The tables are those of the crowd's classifier. In a sequence people err in runs: who misses the
start of a name misses the rest of it too. So a vote may also depend on the same person's previous
one, as in the sequential annotator model of [1].

References:
    [1] Simpson and Gurevych. A Bayesian approach for sequence tagging with crowds. 2019.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from ambigp.arrays import Floats
from ambigp.models.annotators import beside_gp
from ambigp.models.annotators.ballots import Ballots
from ambigp.models.annotators.em.expectation import EStep
from ambigp.models.annotators.em.solver import find_mode
from ambigp.models.annotators.model import Annotators
from ambigp.models.annotators.panels import Panels, num_seats
from ambigp.models.annotators.tables import Tables
from ambigp.models.base.checks import AnyArray, require_known_annotators
from ambigp.models.base.immutable import is_concrete
from ambigp.models.base.model import PreparedData, SiteValues
from ambigp.models.crf.annotations import (
    Annotations,
    anonymous_annotator,
    as_ballots,
    checked_annotations,
    seated,
    unseated,
)
from ambigp.models.crf.fields import Field, field_of
from ambigp.models.crf.gpstruct import GPStruct
from ambigp.models.crf.maps import UNKNOWN, sample_pixels
from ambigp.models.crf.reports import ReportedLabels, ReportedNodes, Reporters
from ambigp.models.crf.structures import (
    Structure,
    conditional_rows,
    padded_labels,
    whole_structures,
)


class GPStructAnnotators(GPStruct):
    """`GPStruct`, whose labels are seen only through annotators' confusion tables.

    `X` and `edges` are as for `GPStruct`. Each element of `y` is a dict from an annotator's number
    to that person's labels, with -1 where they skipped. A stack [R, ...] of labels under one number
    shares a table, which suits anonymous annotators. Labels in place of a dict are trusted.

    The exact likelihood sums the true labels out of each structure. The pseudo-likelihood sums out
    each node's, given its neighbours' `consensus`: a list of probabilities [..., K], which is by
    default that of `Annotators`. A fit's own is `fit.predict_proba(X, given=y)`.

    Args:
        num_annotators: Read from the data if left out.
        variation: How far annotators differ, as for `GPAnnotators`.
        runs: Whether a vote depends on the same annotator's previous one, through the site `runs`
            [K + 1, K, K]. It needs chains, and the exact likelihood.
        fixed_tables: Tables in the form that `confusion` gives, which are then not learned.

    Example:
        The third annotator always says 1, and is found to be the least skilled.

        >>> import numpy as np
        >>> import ambigp as ag
        >>> X = [np.linspace(-2, 2, 20)[:, None]]
        >>> truth = (X[0][:, 0] > 0).astype(int)
        >>> y = [{0: truth, 1: truth, 2: np.ones(20)}]
        >>> model = ag.GPStructAnnotators(ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0))
        >>> fit = ag.fit(model, X, y=y, progress=False)
        >>> print(fit.hyperparameters["skill"].argmin())
        2
        >>> np.array_equal(fit.predict_proba(X, given=y)[0].argmax(axis=1), truth)
        True
    """

    _: dataclasses.KW_ONLY
    num_annotators: int | None = None
    variation: float = beside_gp.VARIATION
    runs: bool = False
    fixed_tables: AnyArray | None = None

    _PREPARED: ClassVar = GPStruct._PREPARED | {"annotators", "gold", "overflow", "first"}
    _OPTIONS: ClassVar = {"consensus"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.variation >= 0:
            raise ValueError(f"variation must not be negative, but is {self.variation}")
        if self.runs and self.likelihood != "exact":
            raise ValueError("runs=True needs likelihood='exact'")

    def confusion(self, sites: SiteValues) -> NDArray[np.float64]:
        """p(answer | annotator, true class) as [A, K, K], from a fit's hyperparameters.

        With `runs` it is [A, K + 1, K, K], by the previous answer too, of which the last is none.
        """
        return np.asarray(softmax(np.asarray(self._log_tables(sites), float), axis=-1))

    def observations(self, structures: Sequence[Structure]) -> PreparedData:
        """The votes on all the nodes of some `structures`, and who gave them, for `evidence`."""
        annotations = [structure.observed for structure in structures]
        return seated(annotations) | self._chain_starts(structures)

    def evidence(self, sites: SiteValues, observed: Any) -> Array:
        panels = {name: array for name, array in observed.items() if name != "votes"}
        return Reporters(self._log_tables(sites), **panels).evidence(observed["votes"])

    def noise(self, sites: SiteValues, target: str | None) -> NDArray[np.float64] | None:
        """p(the `target` | the true class) as [K, K], or None if they are the same.

        The "share" is the chance that an annotator, picked at random, gives each class.
        """
        if target != "share":
            return super().noise(sites, target)
        if self.runs:
            raise ValueError("with runs, an answer has no chance of its own; fit with runs=False")
        return np.asarray(self.confusion(sites).mean(axis=0))

    def starts(self, data: PreparedData) -> Sequence[SiteValues]:
        """One start for the tables that are learned: their mode given the votes alone."""
        if self.fixed_tables is not None:
            return []
        votes = data["y"]
        if "neighbours" not in data:
            votes = field_of(data.get("strengths"), data.get("trees")).by_node(votes)
        overflow = data["overflow"][:, :3] if "overflow" in data else None
        panels = Panels(votes, data["annotators"], overflow)
        ballots = Ballots(*panels.long(), gold=data.get("gold"))
        if not len(ballots.item):
            return []
        return beside_gp.starting_sites(self._tables, self.variation, ballots)[:1]

    def require_learnable(self, data: PreparedData) -> None:
        known = [data[name][data[name] >= 0] for name in ("y", "gold") if name in data]
        super().require_learnable({"y": np.concatenate(known)})

    def dims_for(self, data: PreparedData) -> dict[str, tuple[str, ...]]:
        dims = super().dims_for(data) | beside_gp.DIMS
        return dims | {"y": (*dims.get("y", ("item",)), "vote")}

    @property
    def _tables(self) -> Tables:
        """The form of the tables that are learned. With `runs`, a context is a previous answer."""
        classes = self.num_classes or 2
        contexts = classes + 1 if self.runs else 1
        return beside_gp.gp_tables(self.variation, self.num_annotators or 1, classes, contexts)

    def _log_tables(self, sites: SiteValues) -> Array:
        """The logarithm of the tables at the `sites`, in the shape that `confusion` describes."""
        if self.fixed_tables is not None:
            return jnp.log(self.fixed_tables)
        log_tables = beside_gp.log_tables(self._tables, sites)
        return log_tables if self.runs else log_tables[:, 0]

    def _reporters(self, **panels: AnyArray) -> Reporters:
        """Declare the tables' sites, and join the tables with the other fields of `Reporters`.

        The site `confusion` records the tables [A, K, K] without the effect of runs.
        """
        if self.fixed_tables is not None:
            return Reporters(self._log_tables({}), **panels)
        sites = beside_gp.sampled_sites(self._tables)
        without_runs = sites | {"runs": 0 * sites["runs"]} if self.runs else sites
        plain = beside_gp.log_tables(self._tables, without_runs)[:, 0]
        numpyro.deterministic("confusion", jnp.exp(plain))
        return Reporters(self._log_tables(sites), **panels)

    def _node_likelihood(self, logits: Array, **panels: AnyArray) -> dist.Distribution:
        return ReportedNodes(logits, self._reporters(**panels))

    def _structure_likelihood(
        self, unary: Array, table: Array, field: Field, **panels: AnyArray
    ) -> dist.Distribution:
        return ReportedLabels(unary, table, field, self._reporters(**panels))

    def _checked_labels(self, y: object, shapes: Sequence[tuple[int, ...]]) -> list[Annotations]:
        annotations = checked_annotations(y, shapes)
        if all(structure.highest.max() == UNKNOWN for structure in annotations):
            raise ValueError("nothing is labelled: every label is -1")
        return annotations

    def _completed(self, observed: Sequence[Annotations]) -> Self:
        """A copy with the numbers of classes and annotators read from the data, or checked."""
        num_seen = max(int(structure.annotators.max(initial=0)) for structure in observed) + 1
        require_known_annotators(self.num_annotators, num_seen)
        model = super()._completed([structure.highest for structure in observed])
        if self.fixed_tables is not None:
            _check_tables(self.fixed_tables, num_seen, model.num_classes or 2, runs=self.runs)
            num_seen = len(self.fixed_tables)
        return model.replace(num_annotators=self.num_annotators or num_seen)

    def _simulation_data(self, structures: Sequence[Structure]) -> PreparedData:
        """The prepared data with which to simulate votes: every annotator reports on every node."""
        data = super()._simulation_data(structures)
        everybody = np.arange(self.num_annotators or 1)
        annotators = np.tile(everybody, (math.prod(data["X"].shape[:-1]), 1))
        return data | {"annotators": annotators} | self._chain_starts(structures)

    def _exact_data(self, structures: Sequence[Structure]) -> PreparedData:
        """The exact likelihood's prepared data: the votes `y` by structure, the rest by node."""
        annotations = [structure.observed for structure in structures]
        if len(structures[0].graph.shape) == 2:
            # Grids seat everybody: their padding counts among the nodes, unlike in `unseated`.
            seats, overflow = None, {}
        else:
            seats = num_seats([len(structure.annotators) for structure in annotations])
            left_out = unseated(annotations, seats)
            overflow = {"overflow": left_out} if len(left_out) else {}
        ends = np.cumsum([structure.graph.size for structure in structures])[:-1]
        data = whole_structures(structures)
        field = field_of(data.get("strengths"), data.get("trees"))
        for name, values in seated(annotations, seats).items():
            padded = padded_labels(structures, np.split(values, ends)).astype(np.int32)
            if name == "votes":
                data["y"] = padded
            else:
                data[name] = field.by_node(padded)
        return data | overflow | self._chain_starts(structures)

    def _pseudo_data(
        self, structures: Sequence[Structure], consensus: Sequence[ArrayLike] | None = None
    ) -> PreparedData:
        """The pseudo-likelihood's prepared data, in which neighbours count as their `consensus`."""
        annotations = [structure.observed for structure in structures]
        nodes = sample_pixels([structure.highest for structure in annotations], self.pixels)
        sample = [whole.at(chosen) for whole, chosen in zip(annotations, nodes, strict=True)]
        data = seated(sample)
        votes, classes = data.pop("votes"), self.num_classes or 2
        probabilities = (
            self._consensus(annotations, sample)
            if consensus is None
            else _checked_consensus(consensus, structures, classes)
        )
        return conditional_rows(structures, probabilities, nodes, classes) | data | {"y": votes}

    def _consensus(
        self, annotations: Sequence[Annotations], sample: Sequence[Annotations]
    ) -> Iterator[NDArray[np.float64]]:
        """Each structure's class probabilities [n, K], under `Annotators` fitted to a `sample`.

        They are those of the node's main reading, given its own votes alone. A gold label overrides
        them, and they are zeros where nothing is known.
        """
        ballots, classes = as_ballots(sample)._replace(gold=None), self.num_classes or 2
        if has_votes := len(ballots.item):
            model = Annotators(
                anonymous=anonymous_annotator(annotations),
                num_classes=classes,
                num_annotators=self.num_annotators,
            ).completed(ballots)
            sites = find_mode(EStep(model, ballots)).sites
        for structure in annotations:
            main = np.zeros(classes)
            if has_votes:
                main = EStep(model, as_ballots([structure])).readings(sites).main
            gold = structure.gold[:, None]
            main = np.where(gold >= 0, gold == np.arange(classes), main)
            yield main * (structure.highest >= 0)[:, None]

    def _chain_starts(self, structures: Sequence[Structure]) -> PreparedData:
        """With `runs`, the argument `first` [n]: whether each node starts its chain."""
        if not self.runs:
            return {}
        graphs = [structure.graph for structure in structures]
        if any(len(graph.shape) > 1 or graph.pairs is not None for graph in graphs):
            raise ValueError("runs=True is for chains, in which each vote has one before it")
        return {"first": np.concatenate([np.arange(graph.size) == 0 for graph in graphs])}


def _check_tables(fixed: AnyArray, annotators: int, classes: int, *, runs: bool) -> None:
    """Refuse `fixed` tables of the wrong shape, or whose rows are not positive probabilities."""
    shape = [classes + 1, classes, classes] if runs else [classes, classes]
    if not hasattr(fixed, "shape") or list(fixed.shape[1:]) != shape or len(fixed) < annotators:
        raise ValueError(f"fixed_tables must be an array of shape {[annotators, *shape]}")
    if is_concrete(fixed) and not (
        np.all(np.asarray(fixed) > 0) and np.allclose(np.asarray(fixed).sum(axis=-1), 1)
    ):
        raise ValueError("each row of fixed_tables must be positive, and add up to 1")


def _checked_consensus(
    consensus: Sequence[ArrayLike], structures: Sequence[Structure], classes: int
) -> list[Floats]:
    """A user's `consensus`, checked to be probabilities [*graph.shape, K] for each structure."""
    arrays = [np.asarray(probabilities) for probabilities in consensus]
    expected_shapes = [(*structure.graph.shape, classes) for structure in structures]
    if [array.shape for array in arrays] != expected_shapes:
        raise ValueError(f"consensus must hold {classes} probabilities for each node of X")
    if not all(np.all((array >= 0) & (array <= 1)) for array in arrays):
        raise ValueError("consensus must hold probabilities, from 0 to 1")
    return arrays

"""What a model over graphs gives to prediction: how joint draws of f become its labels.

Inference imports this module, and never `GPStruct` itself.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.model import SiteValues
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.crf.structures import Structure


class StructuredModel(Protocol):
    """What prediction asks of a model over graphs, at one draw of its sites."""

    @property
    def smoothing(self) -> Smoothing | None:
        """Edges that were set on held-out pixels, for the posterior mean of f."""

    def structures(
        self, X: Any, y: Any = None, edges: Iterable[ArrayLike] | None = None
    ) -> list[Structure]:
        """A user's features, labels and edges, checked, as one `Structure` for each graph."""

    def table_at(self, sites: SiteValues) -> Array:
        """The log-potentials [K, K] of an edge, at one draw of the `sites`."""

    def observations(self, structures: Sequence[Structure]) -> Any:
        """What is observed of all the nodes of some `structures`, as `evidence` takes it."""

    def evidence(self, sites: SiteValues, observed: Any) -> Array:
        """log p(what is observed at each of n nodes | its class), as [n, K]."""


class GraphLink(NamedTuple):
    """The link of a model in which a node's label depends on f at all the nodes of its graph.

    Attributes:
        model: Gives the graphs, and their potentials.
        confusion: p(the target | the true class) as [K, K], or None if they are the same.
    """

    model: StructuredModel
    confusion: NDArray[np.float64] | None

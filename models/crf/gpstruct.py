"""GPstruct: a conditional random field on any graph, whose unary potentials are GPs.

    f_k ~ GP for each class k,    table ~ Normal,
    p(y | f, table) = exp(Σ_i f(x_i)[y_i] + Σ_(i, j) s_ij table[y_i, y_j]) / Z

Z sums over all labellings, which only chains and trees (`forest`) and narrow grids (`exact`)
allow. On images the pseudo-likelihood stands in for the likelihood (`pseudo`), as in [2].

References:
    [1] Bratières, Quadrianto and Ghahramani. Bayesian structured prediction using Gaussian
        processes. arXiv:1307.3846.
    [2] Scalable Gaussian Process Structured Prediction for Grid Factor Graph Applications.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self, get_args

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.model import BuiltInModel, PreparedData, SiteValues, Training
from ambigp.models.base.sparse import SparseRows
from ambigp.models.crf.exact import clamping, require_narrow
from ambigp.models.crf.fields import Field, field_of
from ambigp.models.crf.likelihood import CRFLabels
from ambigp.models.crf.link import GraphLink
from ambigp.models.crf.maps import as_labels_of, sample_pixels
from ambigp.models.crf.pseudo import Neighbours, pseudo_logits
from ambigp.models.crf.smoothing import Smoothing
from ambigp.models.crf.structures import (
    Structure,
    as_structures,
    conditional_rows,
    padded_labels,
    whole_structures,
)
from ambigp.models.gp.prior import GP, require_gp

Pairwise = Literal["none", "potts", "contrast", "table"]
Likelihood = Literal["pseudo", "exact"]


class GPStruct(BuiltInModel):
    """A label for each node: p(y) ∝ exp(Σ_i f(x_i)[y_i] + Σ_(i, j) s_ij table[y_i, y_j]).

    The data are features `X` and labels `y`, with -1 for unknown. Their shapes give the graph:

        chains     lists of [T, D] and of [T]
        images     [N, H, W, D] and [N, H, W], or lists of any sizes; four neighbours
        volumes    [N, Z, H, W, D] and [N, Z, H, W], likewise; six neighbours
        any other  lists of [n, D] and of [n], with `edges`, a list of node numbers [E, 2]

    Args:
        f: The GP over a node's features. It has an output for each class.
        num_classes: Read from the labels if left out; 2 if there are none.
        pairwise: "potts" rewards equal neighbours by the site `pairwise`. "contrast" does too,
            with s_ij falling from 1 to 0 as their features differ. "table" makes `pairwise` the
            whole table [K, K], with the earlier node's class first. "none" has no edges.
        pairwise_scale: The standard deviation of that site's Gaussian prior. The default is the
            paper's; it is narrow because the pseudo-likelihood overrates the edges of real images.
        likelihood: "pseudo" is the product of p(y_i | the neighbours' labels) over a sample of
            nodes. "exact" is for chains, trees and narrow 2-D grids.
        pixels: The most nodes in that sample, which is the same for every method and seed.
        smoothing: Edges that were set on held-out pixels, as those of a `Segmenter`'s `fits_` are.
            The likelihood is then piecewise: the product of p(y_i | f(x_i)) over the sample.

    Example:
        >>> import numpy as np
        >>> import ambigp as ag
        >>> X = np.linspace(-2, 2, 12).reshape(1, 3, 4, 1)  # one image of 3 × 4 pixels
        >>> y = (X[..., 0] > 0).astype(int)
        >>> model = ag.GPStruct(ag.GP(ag.kernels.RBF(4.0, 1.0), mean=0.0))
        >>> fit = ag.fit(model, X, y=y, progress=False)
        >>> fit.predict_proba(X).argmax(axis=-1)
        array([[[0, 0, 0, 0],
                [0, 0, 1, 1],
                [1, 1, 1, 1]]])
    """

    f: GP = dataclasses.field(default_factory=GP)
    _: dataclasses.KW_ONLY
    num_classes: int | None = None
    pairwise: Pairwise = "potts"
    pairwise_scale: float = 0.1
    likelihood: Likelihood = "pseudo"
    pixels: int = 5000
    smoothing: Smoothing | None = None

    # The keywords that only prepared data have, and those that a user may add to X, y and edges.
    _PREPARED: ClassVar = {"neighbours", "strengths", "trees"}
    _OPTIONS: ClassVar[set[str]] = set()

    def __post_init__(self) -> None:
        require_gp(self.f, "f")
        for name, kind in (("pairwise", Pairwise), ("likelihood", Likelihood)):
            if (value := getattr(self, name)) not in get_args(kind):
                names = ", ".join(map(repr, get_args(kind)))
                raise ValueError(f"{name} must be one of {names}, not {value!r}")
        if self.num_classes is not None and self.num_classes < 2:
            raise ValueError(f"num_classes must be at least 2, not {self.num_classes}")
        if not 0 < self.pairwise_scale < np.inf:
            raise ValueError(f"pairwise_scale must be positive, not {self.pairwise_scale}")
        if self.pixels < 2:
            raise ValueError(f"pixels must be at least 2, not {self.pixels}")
        if self.smoothing and (self.likelihood == "exact" or self.pairwise in ("potts", "table")):
            raise ValueError("smoothing needs likelihood='pseudo' and pairwise='contrast'")

    def __call__(
        self,
        X: Any,
        y: Any = None,
        *,
        edges: Iterable[ArrayLike] | None = None,
        neighbours: NDArray[np.floating] | None = None,
        strengths: AnyArray | None = None,
        trees: dict[str, AnyArray] | None = None,
        **more: Any,
    ) -> None:
        """The NumPyro program, for a user's data or for prepared data.

        Prepared data have one of `neighbours`, `strengths` and `trees`, which settles the
        likelihood.

        Args:
            X: Features, in any of the class's forms.
            y: Labels in the matching form, or None to simulate them.
            edges: For graphs other than chains and lattices, an array [E, 2] for each.
            neighbours: For the pseudo-likelihood of m nodes, the two counts of `Neighbours` as
                [m, 2, K].
            strengths: For the exact likelihood of grids, as in `Grids`.
            trees: For the exact likelihood of chains and trees, as `field_arguments` gives it.
            **more: A subclass's further arguments.
        """
        if neighbours is None and strengths is None and trees is None:
            model, data = self._prepared(X, y, edges, **more)
            return model(**data)
        classes = self.num_classes or 2
        node_features = X if len(X.shape) == 2 else X.reshape(-1, X.shape[-1])
        unary = self.f.prior("f", node_features, outputs=classes)
        table = self.table(self._sample_pairwise(classes))
        if neighbours is not None and self.smoothing:  # piecewise, so the neighbours play no part
            plate, likelihood = "item", self._node_likelihood(unary, **more)
        elif neighbours is not None:
            logits = pseudo_logits(unary, table, Neighbours(neighbours[:, 0], neighbours[:, 1]))
            plate, likelihood = "item", self._node_likelihood(logits, **more)
        else:
            unary = self.smoothing.unary_weight * unary if self.smoothing else unary
            plate = "image" if trees is None else "sequence"
            likelihood = self._structure_likelihood(
                unary, table, field_of(strengths, trees), **more
            )
        with numpyro.plate(plate, likelihood.batch_shape[0]):
            numpyro.sample("y", likelihood, obs=y)
        return None

    def table(self, pairwise: Any) -> Array:
        """The log-potentials [K, K] of an edge, given the value of the site `pairwise`."""
        if self.pairwise == "table":
            return jnp.asarray(pairwise)
        return jnp.eye(self.num_classes or 2) * (0.0 if self.pairwise == "none" else pairwise)

    def table_at(self, sites: SiteValues) -> Array:
        """The log-potentials [K, K] of an edge, at one draw of the `sites`."""
        return self.table(self.smoothing.strength if self.smoothing else sites.get("pairwise"))

    def observations(self, structures: Sequence[Structure]) -> object:
        """The labels [n] of all the nodes of some `structures`, as `evidence` takes them."""
        return np.concatenate([structure.observed for structure in structures])

    def evidence(self, sites: SiteValues, observed: Any) -> Array:
        """log p(what is `observed` of each of n nodes | its class), as [n, K]."""
        return clamping(observed, self.num_classes or 2)

    def link(self, training: Training, target: str | None) -> GraphLink:
        return GraphLink(self, self.noise(training.hyperparameters, target))

    def noise(self, sites: SiteValues, target: str | None) -> NDArray[np.float64] | None:
        """p(the `target` | the true class) as [K, K], or None if they are the same."""
        if target not in (None, "clean", "share"):
            raise ValueError(f"target must be 'clean' or 'share', not {target!r}")
        return None

    def structures(
        self, X: ArrayLike, y: Any = None, edges: Iterable[ArrayLike] | None = None
    ) -> list[Structure]:
        """A user's features, labels and edges, checked, as one `Structure` for each graph."""
        contrast = self.pairwise == "contrast" and not self.smoothing
        structures = as_structures(X, edges, contrast=contrast)
        if self.smoothing:
            structures = [
                Structure(features, self.smoothing.graph(features, graph))
                for features, graph, _ in structures
            ]
        if y is None:
            return structures
        observed = self._checked_labels(y, [structure.graph.shape for structure in structures])
        self._completed(observed)  # only to refuse labels that the model has no room for
        return [
            structure._replace(observed=labels)
            for structure, labels in zip(structures, observed, strict=True)
        ]

    def prepare(
        self, X: Any, y: Any = None, *, edges: Iterable[ArrayLike] | None = None, **more: Any
    ) -> tuple[Self, PreparedData]:
        name = type(self).__name__
        if unknown := more.keys() - self._PREPARED - self._OPTIONS:
            raise TypeError(f"{name} takes X, y and edges, not {min(unknown)}")
        if y is None:
            raise ValueError(f"{name} needs the label maps, as in y=labels")
        if more.keys() & self._PREPARED:  # these data have been prepared before
            return self, {"X": X, "y": y, **more}
        return self._prepared(X, y, edges, **more)

    def require_learnable(self, data: PreparedData) -> None:
        if np.ptp(data["y"][data["y"] >= 0]) == 0:
            raise ValueError("the labels hold only one class; at least two are needed")

    def is_coupled(self, data: PreparedData) -> bool:
        return "trees" in data or isinstance(data["X"], SparseRows)

    @property
    def item_arguments(self) -> bool:
        return self.likelihood == "pseudo"

    @property
    def likelihood_name(self) -> str:
        if self.smoothing:
            return "piecewise likelihood"
        return "exact" if self.likelihood == "exact" else "pseudo-likelihood"

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"pairwise": ("class", "neighbour_class")}

    def dims_for(self, data: PreparedData) -> dict[str, tuple[str, ...]]:
        if "neighbours" in data:
            return self.dims
        axes = ("sequence", "position") if "trees" in data else ("image", "row", "column")
        return self.dims | {"y": axes}

    def _sample_pairwise(self, classes: int) -> Array | None:
        """Declare the site `pairwise`, and return its value: a number, a table [K, K], or None."""
        if self.pairwise == "none":
            return None
        if self.smoothing:
            strength: Array = numpyro.deterministic("pairwise", jnp.array(self.smoothing.strength))
            return strength
        shape = (classes, classes) if self.pairwise == "table" else ()
        prior = dist.Normal(0.0, self.pairwise_scale).expand(shape).to_event()
        pairwise: Array = numpyro.sample("pairwise", prior)
        return pairwise

    def _node_likelihood(self, logits: Array) -> dist.Distribution:
        """The distribution of what is observed of single nodes, given their `logits` [m, K]."""
        return dist.Categorical(logits=logits)

    def _structure_likelihood(self, unary: Array, table: Array, field: Field) -> dist.Distribution:
        """The distribution of what is observed of the whole structures in `field`."""
        return CRFLabels(unary, table, field)

    def _checked_labels(self, y: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
        """A user's `y`, checked against the graphs' `shapes`: each structure's labels [n]."""
        return [label_map.ravel() for label_map in as_labels_of(y, shapes)]

    def _completed(self, observed: Sequence[Any]) -> Self:
        """A copy with `num_classes` read from the `observed` labels, or checked against them."""
        num_seen = max(int(labels.max(initial=0)) for labels in observed) + 1
        if self.num_classes and num_seen > self.num_classes:
            raise ValueError(f"the model has {self.num_classes} classes, but the labels {num_seen}")
        return self.replace(num_classes=self.num_classes or max(num_seen, 2))

    def _prepared(
        self, X: Any, y: Any, edges: Iterable[ArrayLike] | None, **options: Any
    ) -> tuple[Self, PreparedData]:
        """The completed model and the prepared data, from a user's data with or without labels."""
        structures = self.structures(X, y, edges)
        if y is None:
            return self, self._simulation_data(structures)
        model = self._completed([structure.observed for structure in structures])
        if self.likelihood == "pseudo":
            return model, model._pseudo_data(structures, **options)
        if options:
            raise TypeError(f"{min(options)} is for the pseudo-likelihood alone")
        data = model._exact_data(structures)
        if "strengths" in data:
            require_narrow(data["y"].shape[1], data["y"].shape[2], model.num_classes or 2)
        return model, data

    def _simulation_data(self, structures: Sequence[Structure]) -> PreparedData:
        """The prepared data with which to simulate the labels of some `structures`."""
        return whole_structures(structures)

    def _exact_data(self, structures: Sequence[Structure]) -> PreparedData:
        """The exact likelihood's prepared data, which hold every node."""
        labels = padded_labels(structures, [structure.observed for structure in structures])
        return whole_structures(structures) | {"y": labels}

    def _pseudo_data(self, structures: Sequence[Structure]) -> PreparedData:
        """The pseudo-likelihood's prepared data, for at most `pixels` of the labelled nodes."""
        labels = [structure.observed for structure in structures]
        nodes = sample_pixels(labels, self.pixels)
        y = np.concatenate(
            [label_map[chosen] for label_map, chosen in zip(labels, nodes, strict=True)]
        )
        rows = conditional_rows(structures, labels, nodes, self.num_classes or 2)
        return rows | {"y": y.astype(np.int64)}

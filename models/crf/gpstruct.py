"""GPstruct: a conditional random field on a grid, whose unary potentials are GPs.

    f_k ~ GP for each class k,    table ~ Normal,
    p(y | f, table) = exp(Σ_i f(x_i)[y_i] + Σ_(i, j) s_ij table[y_i, y_j]) / Z

Z sums over all label maps, which only chains and narrow grids allow (`exact`). On images the
pseudo-likelihood stands in for the likelihood (`pseudo`), as in [2].

References:
    [1] Bratières, Quadrianto and Ghahramani. Bayesian structured prediction using Gaussian
        processes. arXiv:1307.3846.
    [2] Scalable Gaussian Process Structured Prediction for Grid Factor Graph Applications.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpy.typing import ArrayLike, NDArray

from ambigp.models.base.checks import AnyArray
from ambigp.models.base.model import BuiltInModel
from ambigp.models.crf.exact import require_narrow
from ambigp.models.crf.likelihood import LabelMaps
from ambigp.models.crf.maps import (
    as_feature_maps,
    as_label_maps,
    join_rows,
    pixel_rows,
    sample_pixels,
    whole_grids,
)
from ambigp.models.crf.pseudo import Neighbours, pseudo_logits
from ambigp.models.gp.prior import GP

Pairwise = Literal["none", "potts", "contrast", "table"]
Likelihood = Literal["pseudo", "exact"]


class GPStruct(BuiltInModel):
    """A label for each pixel: p(y) ∝ exp(Σ_i f(x_i)[y_i] + Σ_(i, j) s_ij table[y_i, y_j]).

    Each pixel is joined to its four neighbours, and a chain is a grid with one row. The data
    are feature maps `X` [N, H, W, D] and label maps `y` [N, H, W], with -1 for unknown.

    Args:
        f: The GP over a pixel's features. It has an output for each class.
        num_classes: Read from the labels if left out; 2 if there are none.
        pairwise: "potts" rewards equal neighbours by the site `pairwise`. "contrast" does too,
            with s_ij falling from 1 to 0 as their features differ. "table" makes `pairwise` the
            whole table [K, K], with the left or upper pixel's class first. "none" has no edges.
        pairwise_scale: The standard deviation of that site's Gaussian prior. The default is the
            paper's; it is narrow because the pseudo-likelihood overrates the edges of real images.
        likelihood: "pseudo" is the product of p(y_i | the neighbours' labels) over a sample of
            pixels. "exact" is for chains and narrow grids.
        pixels: The most pixels in that sample, which is the same for every method and seed.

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

    def __post_init__(self) -> None:
        if not isinstance(self.f, GP):
            raise TypeError(f"f must be a GP, such as GP(kernel), not {self.f!r}")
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

    def __call__(
        self,
        X: Any,
        y: Any = None,
        *,
        neighbours: NDArray[np.floating] | None = None,
        strengths: AnyArray | None = None,
    ) -> None:
        """Label maps `y` [N, H, W], with -1 for unknown, of feature maps `X` [N, H, W, D].

        Both may be lists of maps of any sizes. Without `y`, whole label maps are simulated.
        `neighbours` and `strengths` belong to the arguments that `prepare` returns.
        """
        if neighbours is None and strengths is None:
            model, data = self._arguments(X, y)
            return model(**data)
        classes = self.num_classes or 2
        unary = self.f.prior("f", X.reshape(-1, X.shape[-1]), outputs=classes)
        table = self.table(self._sample_pairwise(classes))
        if neighbours is not None:
            logits = pseudo_logits(unary, table, Neighbours(neighbours[:, 0], neighbours[:, 1]))
            with numpyro.plate("item", len(X)):
                numpyro.sample("y", dist.Categorical(logits=logits), obs=y)
        elif strengths is not None:
            maps = LabelMaps(unary.reshape(*X.shape[:3], classes), table, strengths)
            with numpyro.plate("image", len(X)):
                numpyro.sample("y", maps, obs=y)
        return None

    def table(self, pairwise: Any) -> Array:
        """The log-potentials [K, K] of an edge, given the value of the site `pairwise`."""
        if self.pairwise == "table":
            return jnp.asarray(pairwise)
        return jnp.eye(self.num_classes or 2) * (0.0 if self.pairwise == "none" else pairwise)

    def edges(self, sites: Mapping[str, Any]) -> tuple[Array, bool]:
        """The `table` at a draw of the sites, and whether edges weaken as features differ."""
        return self.table(sites.get("pairwise")), self.pairwise == "contrast"

    def prepare(
        self, X: ArrayLike, y: ArrayLike | None = None, **prepared: Any
    ) -> tuple[Self, dict[str, Any]]:
        if unknown := prepared.keys() - {"neighbours", "strengths"}:
            raise TypeError(f"GPStruct takes X and y, not {min(unknown)}")
        if y is None:
            raise ValueError("GPStruct needs the label maps, as in y=labels")
        return (self, {"X": X, "y": y, **prepared}) if prepared else self._arguments(X, y)

    def require_learnable(self, data: dict[str, Any]) -> None:
        if np.ptp(data["y"][data["y"] >= 0]) == 0:
            raise ValueError("the labelled pixels hold only one class; at least two are needed")

    @property
    def item_arguments(self) -> bool:
        return self.likelihood == "pseudo"

    @property
    def likelihood_name(self) -> str:
        return "exact" if self.likelihood == "exact" else "pseudo-likelihood"

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        maps = {"y": ("image", "row", "column")} if self.likelihood == "exact" else {}
        return {"pairwise": ("class", "neighbour_class"), **maps}

    def _sample_pairwise(self, classes: int) -> Array | None:
        if self.pairwise == "none":
            return None
        shape = (classes, classes) if self.pairwise == "table" else ()
        prior = dist.Normal(0.0, self.pairwise_scale).expand(shape).to_event()
        pairwise: Array = numpyro.sample("pairwise", prior)
        return pairwise

    def _arguments(self, X: ArrayLike, y: ArrayLike | None) -> tuple[Self, dict[str, Any]]:
        """The model with its classes counted, and the maps in the form its likelihood takes."""
        maps, contrast = as_feature_maps(X), self.pairwise == "contrast"
        if y is None:
            return self, whole_grids(maps, None, contrast)
        labels = as_label_maps(y, maps)
        found = max(int(each.max()) for each in labels) + 1
        classes = self.num_classes or max(found, 2)
        if found > classes:
            raise ValueError(f"the model has {classes} classes, but the labels {found}")
        if self.likelihood == "exact":
            data = whole_grids(maps, labels, contrast)
            require_narrow(data["y"].shape[1], data["y"].shape[2], classes)
        else:
            images = zip(maps, labels, sample_pixels(labels, self.pixels), strict=True)
            data = join_rows([pixel_rows(*i, classes, contrast) for i in images])
        return self.replace(num_classes=classes), data

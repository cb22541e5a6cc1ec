"""The base of the built-in models, which is all that inference knows of them.

Any NumPyro function can be fitted. A built-in model is such a function with some methods besides.
A fit calls them in this order:

1. `prepare` checks the user's data, and reads from them what was left out of the model.
2. `require_learnable` refuses data that could teach nothing.
3. `starts` suggests where the search for hyperparameters should begin.
4. `__call__`, the NumPyro program itself, is traced and fitted.
5. `link` says how the fitted GP becomes class probabilities at new inputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax

from ambigp.arrays import Indices
from ambigp.models.base.checks import AnyArray
from ambigp.models.base.immutable import Immutable

type PreparedData = dict[str, Any]
"""The keyword arguments for a model's `__call__`, as its `prepare` returns them.

Most are arrays. Features may be `SparseRows`, and a graph is a dict of arrays.
"""

type SiteValues = Mapping[str, AnyArray]
"""One value for each of a model's sites, by name."""


class Training(NamedTuple):
    """What a fit knows about its training items, from which a model makes its link.

    Attributes:
        data: The model's prepared data.
        hyperparameters: Point estimates or posterior means, by site name.
        latent: Takes a GP's name, and returns the `Moments` of many Gaussians. Their equal mixture
            is the posterior of that GP's value at a training item picked at random.
    """

    data: PreparedData
    hyperparameters: SiteValues
    latent: Callable[[str], Any]


class BuiltInModel(Immutable, ABC):
    """A NumPyro model that also checks its data, names its sites' axes, and supplies its link."""

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        """The NumPyro program, which declares the model's sites."""

    @abstractmethod
    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Self, PreparedData]:
        """Check the user's data, and put them in the form that `__call__` takes.

        Returns:
            A copy of the model that has the settings which were left to the data, such as the
            number of classes; and the prepared data.
        """

    @abstractmethod
    def link(self, training: Training, target: str | None) -> Any:
        """The rule by which the GP `f` at new inputs gives class probabilities.

        Args:
            training: What the fit has learned.
            target: What the probabilities are of, such as "label" or "clean"; None for the default.

        Returns:
            Either a pytree that is called with each item's own moments of f, as
            `crowd.classifier.LabelNoise` is; or a `crf.link.GraphLink`, which takes joint draws.
        """

    def require_learnable(self, data: PreparedData) -> None:
        """Refuse prepared data that are valid, but that nothing can be learned from."""

    def starts(self, data: PreparedData) -> Sequence[SiteValues]:
        """Starting values that prepared `data` suggest, each a dict by site name, best first.

        Only real-valued sites may be given. With an empty list, the sites start where they would in
        any other model.
        """
        return []

    def take(self, data: PreparedData, rows: Indices) -> PreparedData:
        """Prepared `data` for only the items at `rows`, if the model has `item_arguments`."""
        taken: PreparedData = jax.tree.map(lambda array: array[rows], data)
        return taken

    def is_coupled(self, data: PreparedData) -> bool:
        """Whether inference must treat the likelihood of prepared `data` as a whole.

        Otherwise it tries to show that each item depends on only a few linear predictors, as most
        methods need. A coupled model must have one GP, whose outputs are the logits of classes.
        """
        return False

    @property
    def item_arguments(self) -> bool:
        """Whether the prepared data have a row for each item, which `take` may drop or repeat."""
        return False

    @property
    def likelihood_name(self) -> str:
        """The name of what stands in for the likelihood, or "exact". It labels LOO's results."""
        return "exact"

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Names for the axes of each site other than the GPs' own, for the export to ArviZ."""
        return {}

    def dims_for(self, data: PreparedData) -> dict[str, tuple[str, ...]]:
        """`dims`, together with the names that depend on the form of the prepared `data`."""
        return self.dims

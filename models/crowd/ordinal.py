"""GPOrdinal: a classifier for ratings on an ordered scale.

One GP carries the items' values, and cut points turn a value into a level, as in [1]. Each item
also has an offset of its own, which all its raters see, and each rater has a shift and a noise.
`rating_likelihood` has the formula.

Values are in units that put the scale's lowest level at -2 and its highest at 2. The outer cut
points lie halfway between two levels. So do the others at first, and the data then stretch or
shrink each level between them: a half point that is seldom used becomes narrow.

References:
    [1] Chu and Ghahramani. Gaussian processes for ordinal regression. JMLR 6, 2005.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import NDArray

from ambigp.arrays import Floats
from ambigp.models.annotators.panels import Panels
from ambigp.models.base.checks import (
    AnyArray,
    as_real,
    require_known_annotators,
    require_same_length,
)
from ambigp.models.base.immutable import is_concrete
from ambigp.models.base.model import PreparedData, SiteValues, Training
from ambigp.models.crowd import rating_tables
from ambigp.models.crowd.classifier import Classifier, items
from ambigp.models.crowd.rating_likelihood import Raters, Ratings
from ambigp.models.crowd.rating_tables import RatingNoise
from ambigp.models.gp.hyperparameters import Hyperparameter, hyperparameter, validate


class GPOrdinal(Classifier):
    """Each item has a value, which each rater reads off an ordered scale with a shift and noise.

    Its data are features `X` [N, D] and `votes` [N, R], which number the levels from 0, with -1
    for none. Each column is one rater, unless `annotators` [N, R] says who gave each rating.
    `gold` [N] may hold the true levels of some items, with -1 for the others.

    Rater a has the shift `bias` + `variation` · `noise` · leaning[a] and the noise
    `noise` · exp(`variation` · scatter[a]), where leaning and scatter are standard normal.

    Args:
        f: The GP over the features.
        levels: The levels' rising values [K], such as 1, 1.5, 2 and 3; by default 0 to K - 1.
        spread: How far items with the same features differ. Left out, its prior is Gamma(2, 2).
        noise: The pool's noise. Left out, its prior is Gamma(2, 2) too.
        bias: The pool's shift. Left out, it is standard normal if there is gold to measure it
            by, and otherwise zero.
        variation: How far raters differ. With 0 they are all alike.
        anonymous: The rater who stands for all unnamed ones, and has the pool's shift and noise.
        num_classes, num_annotators: Read from `levels` and the data if left out.

    Example:
        The third rater is the most generous. The expected rating weighs the levels.

        >>> import ambigp as ag
        >>> X, votes = [[-2.0], [-1.0], [1.0], [2.0]], [[0, 0, 1], [1, 0, 2], [2, 2, 3], [3, 3, 3]]
        >>> model = ag.GPOrdinal(ag.GP(ag.kernels.RBF(2.0, 2.0), mean=0.0), levels=[1, 2, 3, 4])
        >>> fit = ag.fit(model, X, votes=votes, progress=False)
        >>> print(fit.hyperparameters["leaning"].argmax())
        2
        >>> (fit.predict_proba([[-1.0], [1.0]], target="share") @ fit.model.levels).round()
        array([2., 3.])
    """

    _: dataclasses.KW_ONLY
    levels: Any = None
    spread: Hyperparameter = None
    noise: Hyperparameter = None
    bias: Hyperparameter = None
    variation: float = 0.5
    anonymous: int | None = None
    num_annotators: int | None = None

    targets = ("label", "share", "clean")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("spread", "noise", "bias"):
            validate(name, getattr(self, name), positive=name != "bias")
        if not self.variation >= 0:
            raise ValueError(f"variation must not be negative, but is {self.variation}")
        if self.levels is None:
            return
        levels = as_real(self.levels, "levels").astype(float)
        rising = levels.ndim == 1 and np.isfinite(levels).all() and np.all(np.diff(levels) > 0)
        if not rising or len(levels) < 2:
            raise ValueError(f"levels must be two or more rising numbers, not {self.levels!r}")
        if self.num_classes not in (None, len(levels)):
            raise ValueError(f"the model has {self.num_classes} classes, but {len(levels)} levels")
        self.levels, self.num_classes = tuple(levels.tolist()), len(levels)

    def __call__(
        self,
        X: AnyArray,
        votes: AnyArray | None = None,
        annotators: AnyArray | None = None,
        *,
        overflow: AnyArray | None = None,
        gold: AnyArray | None = None,
        weight: AnyArray | None = None,
    ) -> None:
        """The NumPyro program.

        Args:
            X: Features, [N, D].
            votes: The numbers of levels [N, R], with -1 for an empty seat; or None to simulate
                them.
            annotators: [N, R], who gave each rating. Without it each column of `votes` is one
                rater, so it is needed to simulate.
            overflow: [W, 3], further ratings, as in `Panels`.
            gold: [N] known true levels, with -1 for none.
            weight: [N], the number of times that each item counts.
        """
        if annotators is None:
            votes = self._required(votes, "votes")
            annotators = np.broadcast_to(np.arange(votes.shape[1]), votes.shape)
        require_same_length(X=X, votes=votes, annotators=annotators)
        model = self._completed(Panels(votes, annotators, overflow), gold)
        with self._variance_ceiling(X, weight):
            f = self.f.prior("f", X)
        values = {
            name: hyperparameter(name, prior, at_mode=True)
            for name, prior in model._priors().items()
        }
        raters = model.raters(values)
        for name, value in zip(("cuts", "rater_shift", "rater_noise"), raters, strict=True):
            numpyro.deterministic(name, value)
        with items(len(X), weight):
            ratings = Ratings(f, values["spread"], raters, annotators, overflow, gold)
            numpyro.sample("votes", ratings, obs=votes)

    def raters(self, hyperparameters: SiteValues) -> Raters:
        """The `cuts` [K - 1], and each rater's `shift` and `noise` [A], from a fit's values."""
        values = {**self._priors(), **hyperparameters}  # a fit does not list those that are fixed
        levels = np.array(self.levels)
        levels = 4 * (levels - levels[0]) / (levels[-1] - levels[0]) - 2  # from -2 to 2
        cuts: Any = (levels[:-1] + levels[1:]) / 2
        if "stretch" in values:
            # The outer cuts stay put, and the inner levels share out the room between them.
            widths = jax.nn.softmax(np.log(np.diff(cuts)) + values["stretch"])
            cuts = cuts[0] + (cuts[-1] - cuts[0]) * jnp.pad(jnp.cumsum(widths), (1, 0))
        leaning = self._variations * values.get("leaning", 0.0)
        scatter = self._variations * values.get("scatter", 0.0)
        noise = values["noise"]
        return Raters(cuts, values["bias"] + noise * leaning, noise * jnp.exp(scatter))

    def label_noise(self, training: Training, target: str) -> RatingNoise:
        """How f leads to each target.

        The "label" is the most frequent rating of a panel like those seen. The "share" is one
        rating, and "clean" is the level of the item's own value.
        """
        panels = Panels.of(training.data)
        spread, raters = self._for_new_ratings(training.hyperparameters, panels)
        if target == "clean":
            return RatingNoise(spread, raters.cuts, np.eye(len(self.levels)))
        edges, centres = rating_tables.cells(raters.cuts)
        if target == "share":
            return RatingNoise(spread, edges, rating_tables.typical_rating(raters, panels, centres))
        table = rating_tables.most_frequent_rating(raters, panels, centres)
        return RatingNoise(spread, edges, table)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        by_rater = ["leaning", "scatter", "rater_shift", "rater_noise"]
        return {
            "votes": ("item", "vote"),
            "cuts": ("cut",),
            "stretch": ("inner_level",),
            **dict.fromkeys(by_rater, ("annotator",)),
        }

    def prepare(self, *args: Any, **kwargs: Any) -> tuple[Self, PreparedData]:
        model, data = super().prepare(*args, **kwargs)
        panels = Panels.of(data)
        _, rater, _ = panels.long()
        require_known_annotators(self.num_annotators, int(rater.max(initial=0)) + 1)
        return model._completed(panels, data.get("gold")), data

    def _checked(self, data: PreparedData) -> PreparedData:
        votes = self._required(data.get("votes"), "votes")
        return Panels.checked(votes, data.get("annotators"), data.get("overflow")).arguments()

    def counts(self, data: PreparedData) -> NDArray[np.int64]:
        return Panels.of(data).counts(self.num_classes or 2)

    def _completed(self, panels: Panels, gold: AnyArray | None) -> Self:
        """A copy with `levels`, `num_annotators` and `bias` set from the data, if left out."""
        more_raters = more_votes = None
        if panels.overflow is not None:
            _, more_raters, more_votes = panels.overflow.T
        classes = self.num_classes or max(2, _count("levels", panels.votes, more_votes, gold))
        raters = self.num_annotators or _count("num_annotators", panels.annotators, more_raters)
        has_gold = gold is not None and (not is_concrete(gold) or np.asarray(gold).max() >= 0)
        default_bias = dist.Normal() if has_gold else 0.0
        return self.replace(
            levels=self.levels or range(classes),
            num_annotators=max(raters, 1),
            bias=default_bias if self.bias is None else self.bias,
        )

    def _priors(self) -> dict[str, Any]:
        """The prior, or the fixed value, of each hyperparameter outside the GP."""
        priors: dict[str, Any] = {"bias": self.bias}
        for name in ("spread", "noise"):
            setting = getattr(self, name)
            priors[name] = dist.Gamma(2.0, 2.0) if setting is None else setting
        if len(self.levels) > 3:  # a lone inner level has no others to share room with
            priors["stretch"] = dist.Normal().expand([len(self.levels) - 2])
        if self._variations.any():
            priors |= dict.fromkeys(
                ["leaning", "scatter"], dist.Normal().expand([self.num_annotators])
            )
        return priors

    @property
    def _variations(self) -> Floats:
        """Each rater's `variation` [A], which is 0 for the anonymous one."""
        return np.where(np.arange(self.num_annotators or 1) == self.anonymous, 0.0, self.variation)

    def _for_new_ratings(self, values: SiteValues, panels: Panels) -> tuple[Floats, Raters]:
        """The spread and the raters with which to predict ratings, from a fit's `values`.

        A fit holds one shift for each rater, though few ratings in `panels` leave it uncertain. In
        units of the rater's noise, a prior variance v and n ratings leave about v / (1 + n v). That
        is added to the variance of their noise.
        """
        with jax.enable_x64(True):
            cuts, shift, noise = map(np.asarray, self.raters(values))
        _, rater, _ = panels.long()
        num_ratings, prior_variance = np.bincount(rater, minlength=len(noise)), self._variations**2
        noise = noise * np.sqrt(1 + prior_variance / (1 + num_ratings * prior_variance))
        return np.asarray(values.get("spread", self.spread), float), Raters(cuts, shift, noise)


def _count(setting: str, *codes: AnyArray | None) -> int:
    """One more than the highest of the `codes`, which number levels or raters from 0.

    If they cannot be read, the error asks for the model's `setting` instead.
    """
    arrays = [array for array in codes if array is not None]
    if not arrays or not all(map(is_concrete, arrays)):
        raise ValueError(f"give {setting} to simulate ratings, or when JAX traces the data")
    return max(int(np.max(np.asarray(array), initial=-1)) for array in arrays) + 1

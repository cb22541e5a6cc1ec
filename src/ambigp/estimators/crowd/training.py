"""From a model's name and the crowd's data to a `Fit`."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ambigp.estimators.crowd.audit.doubts import why_unsettled
from ambigp.estimators.crowd.data import MODELS, CrowdData, majority
from ambigp.estimators.crowd.fair_coin import with_fair_coin
from ambigp.estimators.crowd.targets import VotesAlone
from ambigp.inference.fitted import Fit
from ambigp.inference.fitting import Start, fit_from
from ambigp.inference.method import Method
from ambigp.io.messages import note
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.crowd.gpc import GPCConf
from ambigp.models.gp.hyperparameters import Learn
from ambigp.models.gp.prior import GP
from ambigp.models.kernels import RBF, Kernel


@dataclass(frozen=True, eq=False)
class Trainer:
    """The user's settings for the GP over the features, which every model shares."""

    kernel: Kernel | None
    inducing: int | str | ArrayLike | Learn | None

    @property
    def gp(self) -> GP:
        """The GP prior with these settings."""
        return GP(RBF() if self.kernel is None else self.kernel, inducing=self.inducing)

    def fit(
        self,
        name: str,
        data: CrowdData,
        start: Start | None = None,
        method: Method | None = None,
        seed: int = 0,
    ) -> Fit:
        """Fit one of the crowd models.

        Args:
            name: The model's key in `MODELS`.
            data: What it learns from.
            start: Hyperparameters and inducing inputs to start from, as another fit left them.
            method, seed: As for `ambigp.fit`.
        """
        data = data.numbered_for(name)
        model = self._model(name, data)
        arguments = data.arguments(model)[1]

        def fit_model(model: Classifier) -> Fit:
            return fit_from(start or Start({}, {}), model, (), arguments, method, seed)

        return with_fair_coin(model, fit_model) if isinstance(model, GPCConf) else fit_model(model)

    def _model(self, name: str, data: CrowdData) -> Classifier:
        model = MODELS[name](self.gp, num_classes=len(data.votes.classes))
        if name == "ordinal" and data.scale is not None:
            model = model.replace(levels=data.scale.values, anonymous=data.anonymous)
        if name in ("annotators", "ordinal"):
            model = model.replace(num_annotators=data.num_voters)
        return model


def check_choice(name: str, data: CrowdData, alone: VotesAlone) -> None:
    """Refuse a model that the data cannot serve, and say what it will leave out or cannot know."""
    counts = data.counts()[data.usable]
    if name == "annotators":
        if not data.votes.named:
            raise ValueError("the model 'annotators' needs to know who cast each vote")
        if doubt := why_unsettled(alone.crowd):
            note("votes", doubt)
    if (
        name in ("gpc-conf", "gpc-plus")
        and data.confidence is None
        and counts.sum(axis=1).max() < 2
    ):
        raise ValueError(f"the model {name!r} needs a confidence, or several votes an item")
    num_ties = np.sum(majority(counts) < 0)
    if num_ties and name.startswith("gpc"):
        if num_ties == len(counts):
            raise ValueError(f"every item's votes are tied; use the model 'votes', not {name!r}")
        message = f"{name!r} leaves out {num_ties:,} items whose votes are tied; 'votes' uses them"
        if 2 * num_ties > len(counts):
            message += ". If the table holds counts for each class, use Votes.from_counts"
        warnings.warn(message, stacklevel=3)

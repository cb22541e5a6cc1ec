"""Features and votes, in the form that each crowd model takes."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ambigp.inference.fitted import Fit
from ambigp.io.votes import Votes
from ambigp.io.votes.labels import Codes
from ambigp.models.crowd.annotators import GPAnnotators
from ambigp.models.crowd.classifier import Classifier
from ambigp.models.crowd.gpc import GPC, GPCConf, GPCPlus
from ambigp.models.crowd.votes import GPVotes

MODELS: dict[str, type[Classifier]] = {
    "gpc": GPC,
    "votes": GPVotes,
    "gpc-conf": GPCConf,
    "gpc-plus": GPCPlus,
    "annotators": GPAnnotators,
}


class CrowdData(NamedTuple):
    """Scaled features `X` [N, D], the votes, and the user's own `confidence` [N, C] if any."""

    X: NDArray[np.float64]
    votes: Votes
    confidence: NDArray[np.float64] | None

    def take(self, rows: NDArray[np.intp]) -> Self:
        """The data on the items at the positions `rows` [M], in that order."""
        confidence = None if self.confidence is None else self.confidence[rows]
        return self._replace(X=self.X[rows], votes=self.votes.take(rows), confidence=confidence)

    def side_information(self) -> NDArray[np.float64]:
        """The user's confidence if given, else each item's agreement; [N, C]."""
        if self.confidence is not None:
            return self.confidence
        return agreement(self.votes.counts())[:, None]

    def arguments(self, model: Classifier) -> tuple[NDArray[np.intp], dict[str, Any]]:
        """The rows that a model can learn from, and its arguments for those rows.

        Items without votes are left out. So are ties, by the models that take one label.
        """
        counts = self.votes.counts()
        data: dict[str, Any]
        if isinstance(model, GPVotes):
            usable, data = counts.any(axis=1), {"counts": counts}
        elif isinstance(model, GPAnnotators):
            votes, annotators = self.votes.panels()
            # Unnamed voters count as one more annotator.
            annotators = np.where(annotators < 0, len(self.votes.annotators), annotators)
            usable, data = counts.any(axis=1), {"votes": votes, "annotators": annotators}
        else:
            usable, data = majority(counts) >= 0, {"y": majority(counts)}
            if not isinstance(model, GPC):
                data["confidence"] = self.side_information()
        rows = np.flatnonzero(usable)
        data["X"] = self.X
        return rows, data if usable.all() else {key: value[rows] for key, value in data.items()}

    def left_out(self, fit: Fit, target: str) -> NDArray[np.float64]:
        """Each item's class probabilities [N, K] from a fit to these data, less its own votes."""
        assert isinstance(fit.model, Classifier)
        rows, _ = self.arguments(fit.model)
        probabilities = np.empty((len(self.X), len(self.votes.classes)))
        probabilities[rows] = fit.loo_proba(target=target)
        if len(rest := np.setdiff1d(np.arange(len(self.X)), rows)):
            probabilities[rest] = fit.predict_proba(self.X[rest], target=target)
        return probabilities


def majority(counts: Codes) -> NDArray[np.intp]:
    """The class with most votes [N], or -1 for a tie or no votes, from `counts` [N, K]."""
    leaders = np.sum(counts == counts.max(axis=1, keepdims=True), axis=1)
    return np.where(leaders == 1, counts.argmax(axis=1), -1)


def agreement(counts: Codes) -> NDArray[np.float64]:
    """The leading class's share of the votes [N]; zero without votes."""
    return np.asarray(counts.max(axis=1) / np.maximum(counts.sum(axis=1), 1))

"""From the GP's probability of a tag to that of the true tag, of a majority, or of one vote.

The GP learns from what the votes alone say of each item. That leans towards the tag's base rate r
where votes are few, and it is none of the three targets exactly. So each target has a calibration
of three weights w, which all tags share, and which is learned on leave-one-out predictions p:

    logit q = logit p + w_1 (logit p - logit r) + w_2 logit r + w_3.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from ambigp.arrays import Floats
from ambigp.estimators.calibration import Calibration
from ambigp.estimators.crowd.audit.crowd import Crowd
from ambigp.estimators.multilabel.data import TagData

_PRIOR_SCALE = 0.5  # of each weight, about no correction
_SUREST = 1e-12


class TargetCalibrations(NamedTuple):
    """The tags' base `rates` [T], and the `weights` [3] of each target's calibration."""

    rates: Floats
    weights: dict[str, Floats]

    @classmethod
    def fitted(cls, data: TagData, left_out: Floats, crowd: Crowd) -> Self:
        """Learn each target's calibration.

        Args:
            data: The training votes, which give the labels for "label" and "share".
            left_out: [N, T] the GP's leave-one-out probabilities.
            crowd: The model of annotators given those too, whose truth is the label for "clean".
        """
        rates, weights = crowd.posterior.model.tag_rates, {}
        assert rates is not None
        shares = data.tick_counts() / np.maximum(data.num_votes, 1)[:, None]
        truth = crowd.truth.probabilities[:, 1].reshape(shares.shape)
        terms, offset = _terms(left_out, rates)
        for target, present in {"label": data.majority(), "clean": truth, "share": shares}.items():
            counts = np.stack([1 - present, present], axis=-1) * data.item_weight[:, None, None]
            weights[target] = Calibration.fitted(
                terms, counts.reshape(-1, 2), offset=offset, prior_scale=_PRIOR_SCALE
            ).weights
        return cls(rates, weights)

    def __call__(self, probabilities: Floats, target: str) -> Floats:
        """A `target`'s probabilities [N, T], from the GP's."""
        calibration = Calibration(self.weights[target], loss=np.nan)
        return calibration(*_terms(probabilities, self.rates))[:, 1].reshape(probabilities.shape)


def _terms(probabilities: Floats, rates: Floats) -> tuple[Floats, Floats]:
    """A `Calibration`'s terms [3, N T, 2] and offset [N T, 2], with logits of 0 for no.

    The terms are logit p - logit r, logit r and 1, and the offset is logit p.
    """
    logits, base = logit(probabilities.clip(_SUREST, 1 - _SUREST)), logit(rates)
    for_yes = np.reshape(np.broadcast_arrays(logits - base, base, 1.0, logits), (4, -1))
    no_and_yes = np.stack([np.zeros_like(for_yes), for_yes], axis=-1)
    return no_and_yes[:3], no_and_yes[3]

"""The true classes of tokens or pixels, when a random field is the prior on their readings.

Given a node's main reading, its votes are independent of the other nodes. So the field takes them
as one more unary term, and its marginal without that term is what the model of annotators expects
of the node:

    expected[i] ∝ p(main reading of i | features, all votes) / p(votes on i | main reading).
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ambigp.arrays import Floats
from ambigp.estimators.annotators.posterior import CrowdPosterior
from ambigp.models.annotators.ballots import Ballots

_LEAST_EVIDENCE = -30.0  # so that a marginal in single precision can still be divided by it
_RULED_OUT = -1e4


def evidence(crowd: CrowdPosterior, ballots: Ballots) -> Floats:
    """What the votes on n nodes add to a field's unaries [n, K]. Gold fixes its node's reading."""
    from_votes = np.maximum(crowd.evidence(ballots), _LEAST_EVIDENCE)
    if ballots.gold is None:
        return from_votes
    gold = ballots.gold[:, None]
    return np.where((gold >= 0) & (gold != np.arange(from_votes.shape[1])), _RULED_OUT, from_votes)


def expected(log_marginals: NDArray[np.floating], added: NDArray[np.floating]) -> Floats:
    """`Ballots.expected` [n, K], from a field's `log_marginals` and the evidence `added` to it.

    It means nothing at a node with a gold label, whose true class is known anyway.
    """
    return np.asarray(softmax(log_marginals - added, axis=1))

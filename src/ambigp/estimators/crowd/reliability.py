"""How accurate each annotator is."""

import numpy as np
import pandas as pd
from scipy.stats import beta

from ambigp.estimators.crowd.truth import Floats
from ambigp.io.votes import Votes

_LOGIT_VARIANCE = 1.5  # of annotators' accuracies, before their votes are seen


def reliabilities(votes: Votes, posterior: Floats) -> pd.DataFrame:
    """Each annotator's probability of giving the true class, as a Beta around the pool's.

    The interval is widened by the uncertainty about which of their votes were right. An annotator
    with no votes has no accuracy.

    Args:
        votes: V votes on N items.
        posterior: [N, K] the probabilities of the true classes.
    """
    size = len(votes.annotators)
    named = votes.annotator >= 0
    correct = posterior[votes.item, votes.label]
    pool = np.clip(correct.mean(), 0.01, 0.99)
    cast, right, right_variance = (
        np.bincount(votes.annotator[named], weights[named], size)
        for weights in (np.ones(len(named)), correct, correct * (1 - correct))
    )
    strength = 1 / (_LOGIT_VARIANCE * pool * (1 - pool))  # the prior, as a number of votes
    total = cast + strength
    mean = (right + strength * pool) / total
    variance = mean * (1 - mean) / (total + 1) + right_variance / total**2
    weight = np.maximum(mean * (1 - mean) / variance - 1, 0.1)
    lower, upper = beta.interval(0.9, weight * mean, weight * (1 - mean))
    columns = {"votes": cast.astype(int), "accuracy": mean, "lower": lower, "upper": upper}
    table = pd.DataFrame(columns, index=pd.Index(votes.annotators, name="annotator"))
    table.loc[cast == 0, ["accuracy", "lower", "upper"]] = np.nan
    return table

"""Simulated items with several tags each, and simulated annotators' ticks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.io.tags import as_label

_FEATURES, _WAVES, _NOISE = 10, 30, 0.3


class TagSet(NamedTuple):
    """Features `X` [N, D], the `truth` [N, T] by tag, and a long table of `votes` on X's index."""

    X: pd.DataFrame
    truth: pd.DataFrame
    votes: pd.DataFrame


def simulate_tags(
    num_items: int, rates: NDArray[np.float64], recalls: dict[str, float], panel: int, seed: int
) -> TagSet:
    """Tags that follow smooth random functions of the features.

    Args:
        num_items: N.
        rates: [T] the share of the items that have each tag.
        recalls: The share of the true tags that each annotator ticks. They make about as many
            false ticks as they miss true ones.
        panel: The number of annotators who see each item.
        seed: Fixes all draws.
    """
    rng, tags = np.random.default_rng(seed), np.array([f"tag{t:02}" for t in range(len(rates))])
    X = rng.normal(size=(num_items, _FEATURES))
    angles = X @ rng.normal(size=(_FEATURES, _WAVES)) / np.sqrt(2 * _FEATURES)
    f = np.cos(angles + rng.uniform(0, 2 * np.pi, _WAVES)) @ rng.normal(size=(_WAVES, len(tags)))
    f = f / f.std(axis=0) + _NOISE * rng.normal(size=f.shape)
    truth = f.argsort(axis=0).argsort(axis=0) >= num_items * (1 - rates)

    item = np.repeat(np.arange(num_items), panel)
    annotator = rng.random((num_items, len(recalls))).argsort(axis=1)[:, :panel].ravel()
    recall = np.array(list(recalls.values()))[annotator, None]
    chance = np.where(truth[item], recall, (1 - recall) * rates / (1 - rates))
    votes = {
        "item": item,
        "annotator": np.array(list(recalls))[annotator],
        "label": [as_label(tags[ticked]) for ticked in rng.random(chance.shape) < chance],
    }
    return TagSet(
        pd.DataFrame(X).add_prefix("x"), pd.DataFrame(truth, columns=tags), pd.DataFrame(votes)
    )

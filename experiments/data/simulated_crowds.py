"""Simulated annotators of the kinds that real projects meet.

An annotator is a `Confusion` table. The first functions make the tables of each kind, given the
number of `classes`; `CROWDS` mixes the kinds; and `simulate` draws items and a crowd's votes.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ambigp.experiments.data.crowds import CrowdSet
from ambigp.io.votes.memory import as_votes

type Confusion = NDArray[np.float64]
"""[K, K]: p(answer | true class), with a row for each true class."""

_PANEL = 3  # votes an item, where the annotators are many


def honest(classes: int, accuracy: float) -> Confusion:
    """An annotator who is right with the probability `accuracy`, and errs to all classes alike."""
    wrong = (1 - accuracy) / (classes - 1)
    return wrong + (accuracy - wrong) * np.eye(classes)


def spammer(classes: int, habit: float) -> Confusion:
    """An annotator who answers class 1 with the probability `habit`, whatever the item."""
    return np.asarray(np.tile(honest(classes, habit)[1], (classes, 1)))


def biased(classes: int) -> Confusion:
    """An annotator who answers class 0 half of the time, and is otherwise 95% right."""
    return (honest(classes, 0.95) + np.eye(1, classes)) / 2


def adversary(classes: int) -> Confusion:
    """An annotator who knows the class nine times in ten, and names the next one."""
    return np.roll(honest(classes, 0.9), 1, axis=1)


def never_last(classes: int) -> Confusion:
    """An annotator who is nearly always right, but answers the first class for the last."""
    table = honest(classes, 0.99)
    table[:, 0] += table[:, -1]
    table[:, -1] = 0
    return table


CROWDS: dict[str, Callable[[int], list[Confusion]]] = {
    "honest": lambda k: [honest(k, 0.75)] * 5,
    "spammers": lambda k: [honest(k, 0.9)] * 2 + [spammer(k, 0.9)] * 3,
    "constant": lambda k: [honest(k, 0.9)] * 2 + [spammer(k, 1.0)] * 3,
    "guessers": lambda k: [honest(k, 0.9)] * 2 + [spammer(k, 1 / k)] * 3,
    "biased": lambda k: [honest(k, 0.85)] * 2 + [biased(k)] * 3,
    "adversaries": lambda k: [honest(k, 0.85)] * 3 + [adversary(k)] * 2,
    "long tail": lambda k: [honest(k, 0.85), spammer(k, 0.7), honest(k, 0.7), biased(k)] * 15,
    "rare classes": lambda k: [honest(k, 0.85)] * 3 + [spammer(k, 0.7), biased(k)],
    "stray class": lambda k: [honest(k, 0.9)] * 3,
    "unused class": lambda k: [honest(k, 0.99), never_last(k)],
    "hard items": lambda k: [honest(k, 0.9)] * 30,
    "one annotator": lambda k: [honest(k, 0.85)],
    "two camps": lambda k: [honest(k, 0.9)] * 2 + [adversary(k)] * 2,
    "all guess": lambda k: [spammer(k, 1 / k)] * 5,
}
"""Each annotator's table, given the number of classes."""

UNSETTLED = {"two camps", "all guess"}
"""The crowds whose true classes no votes can tell."""


def competent(crowd: str, classes: int) -> NDArray[np.bool_]:
    """Whether each of a crowd's annotators [A] is competent.

    A competent one uses at least two answers, and is right at least four times in five on each
    class that they ever name.
    """
    tables = np.array(CROWDS[crowd](classes))
    ever_answered = tables.max(axis=1) > 0
    accuracy = np.einsum("akk->ak", tables)
    return np.asarray(
        (ever_answered.sum(axis=1) > 1) & ((accuracy >= 0.8) | ~ever_answered).all(axis=1)
    )


def simulate(crowd: str, size: int, classes: int, seed: int) -> CrowdSet:
    """Draw items from overlapping clusters in five dimensions, and a crowd's votes on them.

    Everyone votes on every item, and the classes are equally common, except in these crowds:

    - "long tail": an item has three votes, and the n-th annotator is picked with weight 1 / n;
    - "rare classes": the n-th class is 1 / n² as common as the first;
    - "stray class": one vote names a class that no item has;
    - "hard items": a third of the items seem to be of one other class, to between 20% and 70% of
      the annotators.

    Args:
        crowd: A key of `CROWDS`.
        size: The number of items.
        classes: The number of true classes.
        seed: For all the draws.

    Returns:
        The items, with their true classes in `side["gold"]`.
    """
    rng, tables = np.random.default_rng(seed), np.array(CROWDS[crowd](classes))
    shares = np.arange(1.0, classes + 1) ** (-2 if crowd == "rare classes" else 0)
    gold = rng.choice(classes, size, p=shares / shares.sum())
    centres = rng.normal(size=(classes, 5))
    centres -= centres.mean(axis=0)
    X = (1.2 + classes / 8) * (centres / np.linalg.norm(centres, axis=1, keepdims=True))[gold]
    X += rng.normal(size=X.shape)
    perceived = np.broadcast_to(gold, (len(tables), size))
    if crowd == "hard items":
        p_misled = rng.uniform(0.2, 0.7, size) * (rng.random(size) < 1 / 3)
        lure = (gold + rng.integers(1, classes, size)) % classes
        perceived = np.where(rng.random(perceived.shape) < p_misled, lure, gold)
    # Draw each answer by inverting the distribution function of the perceived class's row.
    cumulative = tables.cumsum(axis=2)[np.arange(len(tables))[:, None], perceived, :-1]
    answers = np.sum(rng.random((len(tables), size, 1)) > cumulative, axis=2).T.astype(float)
    if crowd == "long tail":
        # Keeping the largest of log weights plus Gumbel noise samples without replacement.
        keenness = rng.gumbel(size=answers.shape) - np.log(np.arange(1, len(tables) + 1))
        answers[keenness < np.sort(keenness, axis=1)[:, [-_PANEL]]] = np.nan
    if crowd == "stray class":
        answers[0, 0] = classes
    names = np.array([f"class {code:02}" for code in range(classes + 1)])
    item, annotator = np.nonzero(~np.isnan(answers))
    columns = {
        "item": item,
        "annotator": annotator,
        "label": names[answers[item, annotator].astype(int)],
    }
    votes = as_votes(pd.DataFrame(columns), pd.RangeIndex(size))
    gold = pd.Index(votes.classes).get_indexer(names[gold])
    return CrowdSet(X, votes, pd.DataFrame({"gold": gold}))

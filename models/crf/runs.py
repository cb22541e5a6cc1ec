"""Confusion tables that depend on an annotator's previous answer, from the votes alone.

Real annotators err together on hard tokens, which no table of one person can express. A joint fit
of the tables and the CRF explains that by moving such tokens into the rare classes, so its
likelihood rises while its consensus gets worse. Tables that are set beforehand cannot follow.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ambigp.models.confusion.dawid_skene import dawid_skene
from ambigp.models.confusion.tables import pooled_table, shrunk_tables
from ambigp.models.crf.annotations import Annotations, unseated

_STRENGTH = 5.0  # votes, by which each row is drawn to the coarser table's


def tables_by_previous(
    annotations: Sequence[Annotations], annotators: int, classes: int
) -> NDArray[np.float64]:
    """p(answer | annotator, previous answer, true class) [A, K + 1, K, K]; the last is no answer.

    The votes on some chains are counted against Dawid and Skene's consensus. Each row is shrunk to
    everybody's row after that answer, times this annotator's row over everybody's after any.
    """
    node, annotator, answer, previous = unseated(annotations, 0).T
    gold = np.concatenate([each.gold for each in annotations], dtype=np.intp)
    consensus = dawid_skene(node, annotator, answer, (len(gold), annotators, classes), gold)
    counts = np.zeros((annotators, classes + 1, classes, classes))
    np.add.at(counts.swapaxes(2, 3), (annotator, previous, answer), consensus.probabilities[node])
    plain = counts.sum(axis=1)
    after = shrunk_tables(counts.sum(axis=0), 1.0)
    expected = after * (shrunk_tables(plain, _STRENGTH) / pooled_table(plain))[:, None]
    counts += _STRENGTH * expected / expected.sum(axis=3, keepdims=True)
    return np.asarray(counts / counts.sum(axis=3, keepdims=True))

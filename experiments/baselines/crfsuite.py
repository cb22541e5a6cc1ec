"""CRFsuite's linear-chain CRF, with every state and transition feature and an L2 penalty."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pycrfsuite
from numpy.typing import NDArray
from sklearn.model_selection import KFold

_PENALTIES = 0.01, 0.03, 0.1, 0.3, 1.0, 3.0


def predicted(
    X: Sequence[Any], y: Sequence[Any], new: Sequence[Any], classes: Sequence[Any], penalty: float
) -> tuple[list[NDArray[Any]], list[NDArray[np.float64]]]:
    """Train on sparse rows [T, D], and give each `new` one's best path and marginals [T, K]."""
    settings = {"c2": penalty, "feature.possible_states": 1, "feature.possible_transitions": 1}
    trainer, tagger = pycrfsuite.Trainer(params=settings, verbose=False), pycrfsuite.Tagger()
    for rows, tags in zip(X, y, strict=True):
        trainer.append(_items(rows), [str(list(classes).index(tag)) for tag in tags])
    paths, marginals = [], []
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(file := str(Path(folder, "model")))
        with tagger.open(file):
            for rows in new:
                paths.append(np.asarray(classes)[[*map(int, tagger.tag(_items(rows)))]])
                marginals.append(found := np.zeros((rows.shape[0], len(classes))))
                for label in tagger.labels():
                    found[:, int(label)] = [tagger.marginal(label, t) for t in range(len(found))]
    return paths, marginals


def cross_validated(X: Sequence[Any], y: Sequence[NDArray[np.integer]]) -> float:
    """The penalty with the least log-loss over four folds."""
    classes = list(range(1 + max(map(np.max, y))))

    def loss(penalty: float) -> float:
        total = 0.0
        for seen, held in KFold(4, shuffle=True, random_state=0).split(np.arange(len(y))):
            train = [X[i] for i in seen], [y[i] for i in seen]
            found = np.concatenate(predicted(*train, [X[i] for i in held], classes, penalty)[1])
            given = found[np.arange(len(found)), np.concatenate([y[i] for i in held])]
            total -= np.log(given[given > 0]).sum()  # a tag that training lacks has no loss
        return total

    return min(_PENALTIES, key=loss)


def _items(rows: Any) -> list[dict[str, float]]:
    columns, values = (np.split(each, rows.indptr[1:-1]) for each in (rows.indices, rows.data))
    pairs = zip(columns, values, strict=True)
    return [dict(zip(map(str, c.tolist()), map(float, v), strict=True)) for c, v in pairs]

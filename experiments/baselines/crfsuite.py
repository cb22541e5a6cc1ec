"""CRFsuite's linear-chain CRF, with every state and transition feature and an L2 penalty."""

import tempfile
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pycrfsuite
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.model_selection import KFold

_PENALTIES = 0.01, 0.03, 0.1, 0.3, 1.0, 3.0


def predicted(
    X: Sequence[csr_array],
    y: Sequence[Iterable[Hashable]],
    X_new: Sequence[csr_array],
    classes: Sequence[Hashable],
    penalty: float,
) -> tuple[list[NDArray[Any]], list[NDArray[np.float64]]]:
    """Train a CRF, and tag new sequences with it.

    Args:
        X: Each training sequence's features [T, D].
        y: Each training sequence's tags [T].
        X_new: Each new sequence's features [T, D].
        classes: The K tags, in the order of the marginals' columns.
        penalty: The weight of the L2 penalty, CRFsuite's `c2`.

    Returns:
        Each new sequence's most probable tags [T], and its marginals [T, K]. A tag that `y` lacks
        has probability 0.
    """
    settings = {"c2": penalty, "feature.possible_states": 1, "feature.possible_transitions": 1}
    trainer, tagger = pycrfsuite.Trainer(params=settings, verbose=False), pycrfsuite.Tagger()
    for features, tags in zip(X, y, strict=True):
        trainer.append(_attributes(features), [str(list(classes).index(tag)) for tag in tags])
    paths, marginals = [], []
    with tempfile.TemporaryDirectory() as folder:
        model_file = str(Path(folder, "model"))
        trainer.train(model_file)
        with tagger.open(model_file):
            for features in X_new:
                length = features.shape[0]
                codes = [int(label) for label in tagger.tag(_attributes(features))]
                paths.append(np.asarray(classes)[codes])
                marginal = np.zeros((length, len(classes)))
                for label in tagger.labels():  # `marginal` is of the sequence last tagged
                    marginal[:, int(label)] = [tagger.marginal(label, t) for t in range(length)]
                marginals.append(marginal)
    return paths, marginals


def cross_validated(X: Sequence[csr_array], y: Sequence[NDArray[np.integer]]) -> float:
    """The one of `_PENALTIES` with the least log-loss over four folds. Tags are numbered from 0."""
    classes = list(range(1 + max(map(np.max, y))))

    def loss(penalty: float) -> float:
        total = 0.0
        for seen, held in KFold(4, shuffle=True, random_state=0).split(np.arange(len(y))):
            train = [X[i] for i in seen], [y[i] for i in seen]
            _, marginals = predicted(*train, [X[i] for i in held], classes, penalty)
            truth = np.concatenate([y[i] for i in held])
            p_true = np.concatenate(marginals)[np.arange(len(truth)), truth]
            total -= np.log(p_true[p_true > 0]).sum()  # a tag that training lacks has no loss
        return total

    return min(_PENALTIES, key=loss)


def _attributes(features: csr_array) -> list[dict[str, float]]:
    """Features [T, D] as CRFsuite takes them: for each token, its stored values by column."""
    cuts = features.indptr[1:-1]
    tokens = zip(np.split(features.indices, cuts), np.split(features.data, cuts), strict=True)
    return [
        dict(zip(map(str, columns.tolist()), map(float, values), strict=True))
        for columns, values in tokens
    ]

"""Small random grids, and their distributions by brute force in NumPy."""

import itertools

import numpy as np
from scipy.special import logsumexp

from ambigp.models.crf.grid import GridCRF


def random_grid(height, width, num_classes, seed=0, dtype=np.float64):
    """A grid with a table that is not symmetric and a different strength on every edge."""
    rng = np.random.default_rng(seed)
    parts = (
        rng.normal(size=(height, width, num_classes)),
        rng.normal(size=(num_classes, num_classes)),
        rng.uniform(0.2, 1, (height, width - 1)),
        rng.uniform(0.2, 1, (height - 1, width)),
    )
    return GridCRF(*(part.astype(dtype) for part in parts))


class Enumeration:
    """Every label map of a grid, with its score and its probability."""

    def __init__(self, crf):
        unary, table, horizontal, vertical = (np.asarray(part, np.float64) for part in crf)
        height, width, num_classes = unary.shape
        every = itertools.product(range(num_classes), repeat=height * width)
        self.maps = y = np.array(list(every)).reshape(-1, height, width)
        self.scores = np.zeros(len(y))
        for i, j in np.ndindex(height, width):
            self.scores += unary[i, j, y[:, i, j]]
            if j + 1 < width:
                self.scores += horizontal[i, j] * table[y[:, i, j], y[:, i, j + 1]]
            if i + 1 < height:
                self.scores += vertical[i, j] * table[y[:, i, j], y[:, i + 1, j]]
        self.log_partition = logsumexp(self.scores)
        self.probabilities = np.exp(self.scores - self.log_partition)
        self.marginals = np.tensordot(self.probabilities, np.eye(num_classes)[y], axes=1)

    def probability(self, labels):
        """The probability of agreeing with `labels` wherever they are not -1."""
        return self.probabilities[((self.maps == labels) | (labels < 0)).all(axis=(1, 2))].sum()


class GraphEnumeration:
    """Every labelling of a graph with edges `pairs` [E, 2] and unaries [n, K]."""

    def __init__(self, unary, table, pairs, strengths=1.0):
        nodes, num_classes = unary.shape
        self.labels = y = np.array(list(itertools.product(range(num_classes), repeat=nodes)))
        i, j = np.reshape(pairs, (-1, 2)).astype(int).T
        scores = unary[np.arange(nodes), y].sum(1) + (strengths * table[y[:, i], y[:, j]]).sum(1)
        self.log_partition = logsumexp(scores)
        self.probabilities = np.exp(scores - self.log_partition)
        self.marginals = np.tensordot(self.probabilities, np.eye(num_classes)[y], axes=1)

    def probability(self, labels):
        """The probability of agreeing with `labels` [n] wherever they are not -1."""
        return self.probabilities[((self.labels == labels) | (labels < 0)).all(axis=1)].sum()

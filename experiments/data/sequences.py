"""Tagged sequences for the experiments: read from the data folder, or simulated."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ambigp.estimators.tag.words import word_features
from ambigp.io.sequences.files import read_corpus

_NAMES = "Ada Alan Grace Edsger Barbara Donald Frances Niklaus Paris Rose Mark Will"
_PLACES = "Lima Oslo Cairo Quito Hanoi Dakar Paris Sofia"
_OTHERS = "the a and saw met left for then today again near with rose mark will"
_TAGS = "O", "B-PER", "I-PER", "B-LOC"


class Split(NamedTuple):
    """Sequences and their true tags. `votes` has each training sequence's tags by annotator."""

    X: list[Any]
    y: list[Any]
    X_test: list[Any]
    y_test: list[Any]
    votes: list[dict[Any, list[Any]]] | None = None


def load_task(data: Path | None, name: str, fold: int) -> Split:
    """One of the authors' folds, with their sparse features and numbered tags."""
    if data is None:
        X, y, X_test, y_test, _ = simulated(30, fold)
        rows = [word_features([[(word,) for word in each]]) for each in X + X_test]
        codes = [np.array([*map(_TAGS.index, each)]) for each in y + y_test]
        return Split(rows[:30], codes[:30], rows[30:], codes[30:])
    with np.load(data / "sequences" / name / "data.npz") as file:
        parts = file["data"], file["indices"], file["indptr"]
        matrix, ends = sparse.csr_array(parts, tuple(file["shape"])), np.cumsum(file["lengths"])
        rows = [
            matrix[end - length : end] for end, length in zip(ends, file["lengths"], strict=True)
        ]
        codes = np.split(file["y"].astype(int), ends[:-1])
        train, test = file["train"][fold], file["test"][fold]
    return Split(*([each[i] for i in chosen] for chosen in (train, test) for each in (rows, codes)))


def load_treebank(data: Path | None, name: str) -> Split:
    """Words and their parts of speech: a treebank's `dev` file to train on, and its `test` file."""
    if data is None:
        return simulated(60, 0)._replace(votes=None)
    parts = []
    for file in ("dev", "test"):
        corpus = read_corpus(data / "sequences" / name / f"{file}.conllu.gz")
        words = [[token[0] for token in sentence] for sentence in corpus.tokens]
        parts += [words, corpus.targets(crowd=False)]
    return Split(*parts)


def load_crowd(data: Path | None, name: str) -> Split:
    """Sentences as words, with several people's tags."""
    if data is None:
        return simulated(60, 0)
    tokens, votes, test = (
        pd.read_csv(data / "sequences" / name / f"{file}.csv.gz", keep_default_na=False)
        for file in ("tokens", "votes", "test")
    )
    sentences, others = tokens.groupby(["doc", "sentence"], sort=False), test.groupby("sentence")
    X, y, X_test, y_test = (
        each[column].agg(list).tolist()
        for each in (sentences, others)
        for column in ("token", "gold")
    )
    given: list[dict[Any, list[Any]]] = [{} for _ in X]
    places = zip(
        sentences.ngroup()[votes["item"]], sentences.cumcount()[votes["item"]], strict=True
    )
    for (i, t), annotator, tag in zip(places, votes["annotator"], votes["label"], strict=True):
        given[i].setdefault(annotator, [None] * len(X[i]))[t] = tag
    return Split(X, y, X_test, y_test, given)


def simulated(size: int, seed: int) -> Split:
    """Made-up sentences. Four simulated annotators each miss a share of the names, whole."""
    rng, X, y, votes = np.random.default_rng(seed), [], [], []
    for _ in range(2 * size):
        phrases = []
        for kind in rng.choice(4, rng.integers(3, 7), p=[0.55, 0.15, 0.15, 0.15]):
            tags = (["O"], ["B-PER"], ["B-PER", "I-PER"], ["B-LOC"])[kind]
            words = rng.choice((_OTHERS, _NAMES, _NAMES, _PLACES)[kind].split(), len(tags)).tolist()
            phrases.append((["and", *words], ["O", *tags]) if kind else (words, tags))
        X.append([word for words, _ in phrases for word in words])
        y.append([tag for _, tags in phrases for tag in tags])
        votes.append(
            {
                name: [
                    t for _, own in phrases for t in (own, ["O"] * len(own))[rng.random() < missed]
                ]
                for name, missed in {"a": 0.1, "b": 0.3, "c": 0.5, "d": 0.8}.items()
            }
        )
    return Split(X[:size], y[:size], X[size:], y[size:], votes[:size])

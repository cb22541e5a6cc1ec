"""Tagged sequences for the experiments: read from the data folder, or simulated."""

from collections.abc import Hashable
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
_MISS_RATES = {"a": 0.1, "b": 0.3, "c": 0.5, "d": 0.8}  # of the simulated annotators


class TaggedSplit(NamedTuple):
    """Sequences to train on and to test on, with their true tags.

    Attributes:
        X, X_test: For each sequence, its T words or its sparse features [T, D].
        y, y_test: For each sequence, its T true tags.
        votes: If a crowd tagged the training sequences: for each, T tags by annotator, with None
            for a token that the annotator did not tag.
    """

    X: list[Any]
    y: list[Any]
    X_test: list[Any]
    y_test: list[Any]
    votes: list[dict[Hashable, list[str | None]]] | None = None


def load_task(data: Path | None, name: str, fold: int) -> TaggedSplit:
    """One fold of a task of GPstruct's authors, with their sparse features and numbered tags.

    Without `data`, the split is of 30 and 30 simulated sentences, with `fold` as the seed.
    """
    if data is None:
        X, y, X_test, y_test, _ = simulated(30, fold)
        features = [word_features([[(word,) for word in sentence]]) for sentence in X + X_test]
        codes = [np.array([_TAGS.index(tag) for tag in tags]) for tags in y + y_test]
        return TaggedSplit(features[:30], codes[:30], features[30:], codes[30:])
    with np.load(data / "sequences" / name / "data.npz") as file:
        parts = file["data"], file["indices"], file["indptr"]
        all_tokens = sparse.csr_array(parts, tuple(file["shape"]))
        lengths = file["lengths"]
        ends = np.cumsum(lengths)
        features = [all_tokens[start:end] for start, end in zip(ends - lengths, ends, strict=True)]
        codes = np.split(file["y"].astype(int), ends[:-1])
        train, test = file["train"][fold], file["test"][fold]
    return TaggedSplit(
        X=[features[i] for i in train],
        y=[codes[i] for i in train],
        X_test=[features[i] for i in test],
        y_test=[codes[i] for i in test],
    )


def load_treebank(data: Path | None, name: str) -> TaggedSplit:
    """Words and their parts of speech: a treebank's `dev` file to train on, and its `test` file.

    Without `data`, the sentences are simulated.
    """
    if data is None:
        return simulated(60, 0)._replace(votes=None)
    parts: list[list[Any]] = []
    for file in ("dev", "test"):
        corpus = read_corpus(data / "sequences" / name / f"{file}.conllu.gz")
        words = [[token[0] for token in sentence] for sentence in corpus.tokens]
        parts += [words, corpus.targets(crowd=False)]
    return TaggedSplit(*parts)


def load_crowd_tags(data: Path | None, name: str) -> TaggedSplit:
    """Sentences of words with their gold tags, and several people's tags of the training ones.

    In votes.csv.gz, an item is a row number of tokens.csv.gz. Without `data`, all is simulated.
    """
    if data is None:
        return simulated(60, 0)
    tokens, votes, test = (
        pd.read_csv(data / "sequences" / name / f"{file}.csv.gz", keep_default_na=False)
        for file in ("tokens", "votes", "test")
    )
    sentences = tokens.groupby(["doc", "sentence"], sort=False)
    test_sentences = test.groupby("sentence")
    X, y, X_test, y_test = (
        grouped[column].agg(list).tolist()
        for grouped in (sentences, test_sentences)
        for column in ("token", "gold")
    )
    crowd_tags: list[dict[Hashable, list[str | None]]] = [{} for _ in X]
    sentence, position = sentences.ngroup()[votes["item"]], sentences.cumcount()[votes["item"]]
    for i, t, annotator, tag in zip(
        sentence, position, votes["annotator"], votes["label"], strict=True
    ):
        tags = crowd_tags[i].setdefault(annotator, [None] * len(X[i]))
        tags[t] = tag
    return TaggedSplit(X, y, X_test, y_test, crowd_tags)


def simulated(size: int, seed: int) -> TaggedSplit:
    """`size` made-up sentences to train on, and as many to test on, tagged for names.

    A sentence is three to six phrases, each an ordinary word, or "and" and a name. Four simulated
    annotators tag the training sentences, and each misses a share of the names, whole.
    """
    rng, X, y, votes = np.random.default_rng(seed), [], [], []
    for _ in range(2 * size):
        phrases = []
        for kind in rng.choice(4, rng.integers(3, 7), p=[0.55, 0.15, 0.15, 0.15]):
            tags = (["O"], ["B-PER"], ["B-PER", "I-PER"], ["B-LOC"])[kind]
            words = rng.choice((_OTHERS, _NAMES, _NAMES, _PLACES)[kind].split(), len(tags)).tolist()
            phrases.append((["and", *words], ["O", *tags]) if kind else (words, tags))
        X.append([word for words, _ in phrases for word in words])
        y.append([tag for _, tags in phrases for tag in tags])
        by_annotator: dict[Hashable, list[str | None]] = {}
        for annotator, miss_rate in _MISS_RATES.items():
            by_annotator[annotator] = []
            for _, tags in phrases:
                missed = rng.random() < miss_rate
                by_annotator[annotator] += ["O"] * len(tags) if missed else tags
        votes.append(by_annotator)
    return TaggedSplit(X[:size], y[:size], X[size:], y[size:], votes[:size])

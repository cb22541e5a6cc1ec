"""Simple features in place of the pretrained models, to test what surrounds them."""

import numpy as np
import pytest

import ambigp as ag
from ambigp.encoders.base import Encoder, named_inputs
from ambigp.encoders.pictures import as_rgb


@pytest.fixture
def stand_ins(monkeypatch):
    """Texts become counts of a few words, and images their mean colours.

    As with a real network, the last digits depend on the batch.
    """

    def fit(self, X=None, y=None):
        self.model_, self.revision_ = self.model, "0"
        return self

    def words(self, X):
        texts = [text for _, text in named_inputs(X, "text")]
        counts = [[text.count("good"), text.count("bad"), len(text)] for text in texts]
        return np.array(counts) + 1e-9 * len(texts)

    def colours(self, X):
        return np.array(
            [as_rgb(each, name).mean(axis=(0, 1)) for name, each in named_inputs(X, "image")]
        )

    monkeypatch.setattr(Encoder, "fit", fit)
    monkeypatch.setattr(ag.TextEncoder, "transform", words)
    monkeypatch.setattr(ag.ImageEncoder, "transform", colours)

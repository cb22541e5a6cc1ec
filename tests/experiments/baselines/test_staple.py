import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from ambigp.experiments.baselines.staple import staple


def test_staple_finds_bayes_rule_for_simulated_raters():
    rng = np.random.default_rng(0)
    truth = rng.random((300, 300)) < 0.5
    right = np.array([0.95, 0.9, 0.7, 0.6, 0.5])[:, None, None]
    masks = truth == (rng.random((5, *truth.shape)) < right)
    odds = np.where(masks, right / (1 - right), (1 - right) / right).prod(axis=0)
    assert_allclose(staple(masks), odds / (1 + odds), atol=0.03)


def test_raters_who_agree_are_believed():
    mask = np.eye(4, dtype=bool)
    for each in mask, np.zeros_like(mask):
        assert_array_equal(staple(np.stack([each] * 3)), each)

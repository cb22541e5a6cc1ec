"""The table by tag, against scikit-learn."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics import precision_recall_fscore_support

from ambigp.estimators.tag.scores import tag_scores


def test_the_table_by_tag_matches_scikit_learn():
    rng = np.random.default_rng(0)
    truth, predicted = rng.choice([*"abc"], (2, 100)), rng.choice([*"bcd"], (2, 100))
    table = tag_scores([*truth.tolist(), [None]], [*predicted, np.array(["e"])])
    expected = precision_recall_fscore_support(
        truth.ravel(), predicted.ravel(), average=None, zero_division=np.nan
    )
    assert table.index.tolist() == [*"abcd"]
    assert_allclose(table[["precision", "recall", "f1", "tokens"]].T, expected)


def test_a_tag_is_mistaken_for_its_commonest_wrong_prediction():
    table = tag_scores([[0, 0, 0, 0, 0, 0, 1]], [np.array([0, 0, 0, 1, 2, 2, 1])])
    assert table["mistaken_for"].dropna().to_dict() == {0: 2}

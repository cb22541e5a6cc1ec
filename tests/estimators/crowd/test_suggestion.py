import numpy as np
import pandas as pd
import pytest
from support import annotated

import ambigp as ag

X, TRUTH, _ = annotated(120, 2, [1.0], seed=0)


@pytest.fixture(scope="module")
def fitted():
    return ag.CrowdClassifier("gpc").fit(X[:30], TRUTH[:30])


def test_a_batch_is_doubtful_and_varied(fitted):
    doubt = fitted.predict_proba(X[30:]).min(axis=1)
    pool = np.vstack([X[30:], np.tile(X[30 + doubt.argmax()], (20, 1)), [[50.0, 50.0]]])
    far = fitted.predict_proba(pool[-1:]).min()
    batch = fitted.suggest(pd.DataFrame(pool, [f"new {i}" for i in range(len(pool))]), 8)
    rows = batch.index.str[4:].astype(int)
    assert batch["rank"].tolist() == list(range(1, 9))
    assert batch["label"].tolist() == fitted.predict(pool[rows]).tolist()
    assert 1 - batch["probability"].mean() > doubt.mean() + 0.1
    assert len(np.unique(pool[rows], axis=0)) == 8
    np.testing.assert_allclose(1 - batch["probability"], np.sort([*doubt, far])[::-1][:8])


def test_labelled_items_are_skipped(fitted):
    with pytest.warns(UserWarning, match="only 3 items without labels"):
        assert sorted(fitted.suggest(X[:33][::-1], 5).index) == [0, 1, 2]
    with pytest.raises(ValueError, match="labelled already"):
        fitted.suggest(X[:30])
    with pytest.raises(ValueError, match="n must be"):
        fitted.suggest(X, 0)

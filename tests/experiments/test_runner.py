import numpy as np
import pandas as pd
import pytest
from loopback import local_client
from scipy.stats import chi2

from ambigp.experiments.protocols.crowd import QUICK, plan
from ambigp.experiments.protocols.demsar import friedman
from ambigp.experiments.runner import run_experiment
from ambigp.experiments.runs import Outcome, Run, execute

CALLS = []


def square(x):
    CALLS.append(x)
    if x == 2 and CALLS.count(2) == 1:
        raise KeyboardInterrupt
    return Outcome([{"square": np.float64(x * x)}], {"both": np.array([x, x * x])})


def test_an_interrupted_experiment_resumes(tmp_path):
    runs = [Run({"x": x}, square, (x,)) for x in range(4)]
    with pytest.raises(KeyboardInterrupt):
        execute(runs, tmp_path)
    (tmp_path / f"{runs[1].fingerprint()}.npz").write_bytes(b"PK\x03\x04 cut short")
    table, arrays = execute(runs, tmp_path)
    assert CALLS == [0, 1, 2, 1, 2, 3]
    assert table["square"].tolist() == [0, 1, 4, 9]
    assert [each["both"].tolist() for _, each in arrays] == [[0, 0], [1, 1], [2, 4], [3, 9]]
    assert runs[0]._replace(arguments=(5,)).fingerprint() != runs[0].fingerprint()


@pytest.mark.slow
def test_dask_gives_the_in_process_result(tmp_path):
    options = {"quick": True, "changes": {"methods": ["GPC", "SVM"], "most_tasks": 1}}
    here = run_experiment("crowd", None, tmp_path / "here", **options)
    with local_client(1) as client:
        there = run_experiment("crowd", None, tmp_path / "there", client=client, **options)
    pd.testing.assert_frame_equal(here["tasks.csv"], there["tasks.csv"])


def test_the_crowd_protocol_is_balanced_and_keeps_patients_apart():
    run = plan(QUICK, None)[0]
    assert run.labels["task"] == "lidc_nodules"
    _, train, tests, *_ = run.arguments
    assert np.bincount(train.labels).tolist() == [QUICK.train] * 2
    for test in tests.values():
        assert test.labels.mean() == 0.5
        assert not set(train.side["group"]) & set(test.side["group"])
    assert tests["A"].agreement.min() < tests["B"].agreement.min() == 1


def test_friedman_and_nemenyi_against_their_formulas():
    found = friedman(pd.DataFrame([[4, 3, 2, 1]] * 10 + [[1, 2, 3, 4]] * 4, columns=list("abcd")))
    ranks = np.array([26, 32, 38, 44]) / 14
    np.testing.assert_allclose(found[list("abcd")], ranks)
    statistic = 12 * 14 / 20 * np.sum((ranks - 2.5) ** 2)
    assert found["friedman_p"] == pytest.approx(chi2.sf(statistic, 3))
    assert found["critical_difference"] == pytest.approx(2.569 * np.sqrt(20 / 84), abs=1e-3)

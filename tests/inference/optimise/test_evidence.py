import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from ambigp.inference.optimise.evidence import Evaluation, maximise
from ambigp.inference.optimise.lbfgs import Point, ascend


def search(function, start, max_steps=99, logarithms=()):
    def evaluate(free, state):
        found = function(float(free["x"]))
        return found and Evaluation(found[0], {"x": np.array(found[1])}, state)

    settings = {"items": 10, "logarithms": logarithms, "max_steps": max_steps}
    return maximise(evaluate, {"x": np.array(start)}, None, **settings)


def test_lbfgs_finds_the_top_of_rosenbrocks_ridge():
    def function(x, state):
        return Point(x, -rosen(x), -rosen_der(x), state)

    points = list(ascend(function, function(np.array([-1.2, 1.0, 0.5]), None)))
    np.testing.assert_allclose(points[-1].x, 1, atol=1e-6)
    assert len(points) < 80


def test_the_search_backs_away_from_where_inference_fails():
    found = search(lambda x: (-50 * (x - 0.3) ** 2, -100 * (x - 0.3)) if x < 0.4 else None, 0.0)
    assert found.free["x"] == pytest.approx(0.3, abs=1e-4)
    assert not found.failures


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: (5 * x, 5.0) if x <= 0 else None, "where inference began to fail"),
        (lambda x: (5 * x, 5.0) if x <= 0.7 else None, "where inference began to fail"),
        (lambda x: None, "fails at their start"),
    ],
)
def test_a_search_that_inference_blocks_says_so(function, message):
    (failure,) = search(function, 0.0).failures
    assert message in failure


def test_a_logarithm_moves_a_little_at_a_time_and_the_steps_can_run_out():
    found = search(lambda x: (5 * x, 5.0), 0.0, max_steps=3, logarithms=["x"])
    assert 0 < found.free["x"] <= 6
    assert found.steps == 3
    assert "raise max_steps" in found.failures[0]

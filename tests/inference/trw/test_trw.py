from functools import partial

import jax
import numpy as np
import pytest
from grid_enumeration import Enumeration, random_grid
from numpy.testing import assert_allclose

from ambigp.experiments.baselines.differentiable_trw import truncated_trw, trw
from ambigp.experiments.baselines.numpy_trw import numpy_trw
from ambigp.inference.trw import checkerboard, prediction
from ambigp.inference.trw.layout import flatten
from ambigp.inference.trw.messages import MAX_LINEAR_EDGE, fastest_rule
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.crf.grid import GridCRF


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def predict(crf, **options):
    return predict_marginals(crf.unary, crf.table, (crf.horizontal, crf.vertical), **options)


def suited_to(rule, crf):
    if rule == "potts":
        return crf._replace(table=np.eye(len(crf.table), dtype=crf.table.dtype) - 0.5)
    if rule == "uniform":
        return crf._replace(horizontal=0.7 + 0 * crf.horizontal, vertical=0.7 + 0 * crf.vertical)
    return crf


def test_exact_on_a_chain(x64):
    crf = random_grid(1, 7, 3)
    truth, result = Enumeration(crf), trw(crf)
    assert result.converged
    assert_allclose(result.marginals, truth.marginals, atol=1e-12)
    assert_allclose(result.bound, truth.log_partition, rtol=1e-12)


@pytest.mark.parametrize("absent", ["horizontal", "vertical"])
def test_exact_on_a_chain_padded_into_a_grid(x64, absent):
    crf = random_grid(3, 3, 3)
    crf = crf if absent == "vertical" else crf.transpose()
    getattr(crf, absent)[:] = 0
    (crf.horizontal if absent == "vertical" else crf.vertical.T)[1:] = 0
    truth, result = Enumeration(crf), trw(crf)
    assert_allclose(result.marginals, truth.marginals, atol=1e-12)
    assert_allclose(result.bound, truth.log_partition, rtol=1e-12)
    assert_allclose(predict(crf).probabilities, truth.marginals, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_bound_is_above_log_z_and_tightest_at_convergence(x64, seed):
    crf = random_grid(3, 3, 3, seed)
    early, final = trw(crf, tol=1e-10, max_iterations=1), trw(crf, tol=1e-10, max_iterations=500)
    assert final.converged
    assert not early.converged
    assert Enumeration(crf).log_partition < final.bound < early.bound


@pytest.mark.slow
def test_bound_has_the_marginals_as_its_gradient(x64):
    crf = random_grid(2, 3, 3)
    gradient, result = jax.grad(lambda c: ((r := truncated_trw(c, 60)).bound, r), has_aux=True)(crf)
    assert_allclose(gradient.unary, result.marginals, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["general", "potts"])
def test_gradient_through_truncation_matches_finite_differences(x64, rule):
    crf, direction = (suited_to(rule, random_grid(3, 2, 2, seed)) for seed in (0, 1))

    def loss(step):
        moved = jax.tree.map(lambda x, d: x + step * d, crf, direction)
        return truncated_trw(moved, 3, rule=rule).log_marginals[..., 0].sum()

    both = jax.jit(jax.value_and_grad(loss))
    assert_allclose(both(0.0)[1], (both(1e-5)[0] - both(-1e-5)[0]) / 2e-5, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["potts", "uniform", "tabulated"])
@pytest.mark.optimised
def test_fast_rules_match_numpy_in_any_orientation(rule):
    for shape in (6, 9), (9, 5), (2, 2), (90, 101):
        crf = suited_to(rule, random_grid(*shape, 3))
        assert fastest_rule(crf) == rule
        result = predict(crf, tol=1e-5)
        assert result.converged
        assert_allclose(result.probabilities, numpy_trw(*crf, tol=1e-10)[0], atol=1e-5)


def test_blocks_shorter_than_a_row_change_no_message():
    grid = flatten(random_grid(13, 12, 3, dtype=np.float32), 180)

    def run(blocks):
        return checkerboard.converge(
            "tabulated", *checkerboard.start("tabulated", grid), 0.0, 3, blocks
        )

    whole, blocked = jax.jit(lambda: (run(None), run(checkerboard.Blocks(3, 29))))()
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5), whole, blocked)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["potts", "uniform", "tabulated"])
def test_iterating_in_blocks_needs_no_memory_that_grows_with_the_grid(rule):
    """A copy of the whole grid for each block would need it, and would take quadratic time."""

    def iterate(board, state, used):
        blocks = checkerboard.Blocks(prediction.BLOCK, used)
        return checkerboard.converge(rule, board, state, 0.0, 5, blocks)

    def scratch_bytes(side):
        grid = flatten(random_grid(side, side, 3, dtype=np.float32), prediction.bucket(side**2))
        board, state = jax.eval_shape(partial(checkerboard.start, rule), grid)
        compiled = jax.jit(iterate, donate_argnames="state").lower(board, state, 5).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert 0 < scratch_bytes(401) <= scratch_bytes(101)


@pytest.mark.slow
def test_batches_through_vmap_match_numpy():
    grids = [random_grid(4, 5, 3, seed, np.float32) for seed in range(3)]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *grids)
    expected = [numpy_trw(*crf, tol=1e-6)[0] for crf in grids]
    assert_allclose(jax.vmap(lambda crf: trw(crf, tol=1e-5))(batch).marginals, expected, atol=1e-5)
    assert_allclose(predict(batch, tol=1e-5).probabilities, expected, atol=1e-5)


@pytest.mark.optimised
def test_fast_rule_holds_at_its_limit_with_huge_unaries():
    crf = random_grid(8, 8, 3)
    scale = np.random.default_rng(0).choice([1, 30, 3000], (8, 8, 1))
    crf = GridCRF(scale * crf.unary, MAX_LINEAR_EDGE * np.eye(3), crf.horizontal, crf.vertical)
    assert fastest_rule(crf) == "potts"
    expected, _ = numpy_trw(*crf, tol=1e-8, max_iterations=5000)
    assert_allclose(predict(crf, tol=1e-5).probabilities, expected, atol=1e-4)


def test_potentials_in_the_thousands_give_the_best_map_in_float32():
    crf = random_grid(3, 3, 3, dtype=np.float32)
    crf = crf._replace(unary=3000 * crf.unary, table=1000 * np.eye(3, dtype="f4"))
    truth, result, predicted = Enumeration(crf), trw(crf), predict(crf)
    assert result.converged
    assert predicted.converged
    assert_allclose(result.marginals, truth.marginals, atol=1e-5)
    assert_allclose(predicted.probabilities, truth.marginals, atol=1e-5)
    assert_allclose(result.bound, truth.log_partition, rtol=1e-6)


def test_running_out_of_iterations_and_nan_are_reported():
    crf = random_grid(6, 6, 3)
    result = predict(crf, tol=1e-5, max_iterations=2)
    assert (result.converged, result.iterations) == (False, 2)
    crf.unary[2, 3, 1] = np.nan
    assert not predict(crf).converged
    assert not predict_marginals(crf.unary[2:3], crf.table).converged


def test_many_sizes_share_one_compilation(caplog):
    table = np.eye(2)
    predict_marginals(np.zeros((3, 3, 2)), table)
    with jax.log_compiles():
        for shape in (2, 40), (17, 30), (25, 8):
            assert predict_marginals(np.zeros((*shape, 2)), table).probabilities.shape[:2] == shape
    assert not caplog.records


def test_buckets_are_few_and_waste_at_most_half():
    sizes = np.arange(3000, 200_000, 37)
    buckets = np.array([prediction.bucket(int(size)) for size in sizes])
    assert ((sizes <= buckets) & (buckets <= 1.5 * sizes)).all()
    assert len(set(buckets)) == 13


def test_no_edges_give_the_softmax():
    unary = random_grid(4, 4, 3).unary
    result = predict_marginals(unary, np.zeros((3, 3)))
    assert_allclose(result.probabilities, jax.nn.softmax(unary), atol=1e-6)


def test_wrong_arguments_are_named():
    crf = random_grid(3, 4, 2)
    with pytest.raises(ValueError, match=r"horizontal must end in \(3, 3\)"):
        predict(crf._replace(horizontal=crf.vertical))
    with pytest.raises(ValueError, match="choose from general, potts"):
        trw(crf, rule="fast")

import jax
import numpy as np
import pytest
from grid_enumeration import Enumeration, random_grid
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from ambigp.models.crf import exact, grid
from ambigp.models.crf.graph import Graph
from ambigp.models.crf.grid import GridCRF
from ambigp.models.crf.pseudo import neighbour_counts, pseudo_logits


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def log_likelihood(crf, labels):
    return exact.log_expectation(crf, exact.clamping(labels, len(crf.table)))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 6, 3), (4, 2, 3), (3, 4, 2)])
def test_exact_inference_matches_enumeration(x64, shape):
    crf = random_grid(*shape)
    truth = Enumeration(crf)
    labels = np.random.default_rng(1).integers(-1, shape[2], shape[:2])
    marginals = jax.grad(exact.log_expectation, argnums=1)(crf, np.zeros(shape))
    assert_allclose(marginals, truth.marginals, atol=1e-12)
    assert_allclose(np.exp(log_likelihood(crf, labels)), truth.probability(labels), rtol=1e-12)


def test_likelihood_gradient_is_clamped_minus_free_marginals_in_float32():
    crf = random_grid(3, 2, 3, dtype=np.float32)
    labels = np.array([[0, -1], [2, 1], [-1, -1]])
    ruled_out = (labels[..., None] >= 0) & (labels[..., None] != np.arange(3))
    clamped = Enumeration(crf._replace(unary=crf.unary - 100 * ruled_out))
    gradient = jax.grad(log_likelihood)(crf, labels)
    assert_allclose(gradient.unary, clamped.marginals - Enumeration(crf).marginals, atol=1e-5)
    assert all(np.isfinite(part).all() for part in gradient)


def test_exact_inference_refuses_a_wide_grid():
    with pytest.raises(ValueError, match=r"50×150 grid with 8 classes needs 8\^50 states"):
        log_likelihood(GridCRF.uniform(np.zeros((50, 150, 8)), np.eye(8)), np.zeros((50, 150)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "shape"),
    [
        (exact.sample, (1, 4, 3)),
        (exact.sample, (3, 2, 2)),
        (lambda key, crf: grid.gibbs_sample(key, crf, 20), (2, 3, 2)),
    ],
    ids=["chain", "narrow", "gibbs"],
)
def test_samplers_draw_from_the_enumerated_joint(sampler, shape):
    crf = random_grid(*shape, seed=3, dtype=np.float32)
    truth, count = Enumeration(crf), 20_000
    draws = jax.vmap(sampler, (0, None))(jax.random.split(jax.random.key(0), count), crf)
    assert_allclose(np.eye(shape[2])[draws].mean(axis=0), truth.marginals, atol=0.015)
    index = np.ravel_multi_index(np.reshape(draws, (count, -1)).T, (shape[2],) * draws[0].size)
    counts, null = np.bincount(index, minlength=len(truth.maps)), truth.probabilities
    least, most = stats.binom.interval(1 - 1e-5, count, null)
    assert ((least <= counts) & (counts <= most)).all()


@pytest.mark.parametrize(
    "labels", [[[0, 2, 1], [1, 1, 0], [2, 0, 2]], [[0, -1, 1], [-1, 1, 2], [2, 0, -1]], [[1, 0, 2]]]
)
def test_pseudo_likelihood_conditionals_match_enumeration(x64, labels):
    labels = np.array(labels)
    crf, known = random_grid(*labels.shape, 3), labels >= 0
    # An unlabelled neighbour contributes nothing, as if its edges were cut.
    truth = Enumeration(
        crf._replace(
            horizontal=crf.horizontal * known[:, 1:] * known[:, :-1],
            vertical=crf.vertical * known[1:] * known[:-1],
        )
    )
    rows, columns = np.nonzero(known)
    graph = Graph(labels.shape, strengths=(crf.vertical, crf.horizontal))
    neighbours = neighbour_counts(graph, labels, np.flatnonzero(known), 3)
    logits = pseudo_logits(crf.unary[known], crf.table, neighbours)
    for i, j, row in zip(rows, columns, logits, strict=True):
        variants = np.repeat(labels[None], 3, axis=0)
        variants[:, i, j] = range(3)
        joint = np.array([truth.probability(variant) for variant in variants])
        assert_allclose(softmax(row), joint / joint.sum())
    assert_allclose(grid.conditional_logits(crf, labels)[known], logits)


def test_neighbours_count_one_each_by_default():
    before, after = neighbour_counts(Graph((2, 2)), np.array([[0, 1], [1, 0]]), [0, 2], 2)
    assert before.tolist() == [[0, 0], [1, 0]]
    assert after.tolist() == [[0, 2], [1, 0]]


def contrast_strengths(image):
    return Graph(image.shape[:2]).with_contrast(np.atleast_3d(image)).strengths


def test_contrast_weakens_only_the_edges_across_a_boundary():
    image = np.array([[200, 200, 10], [200, 200, 10]], np.uint8)
    vertical, horizontal = contrast_strengths(image)
    assert_allclose(horizontal, [[1, np.exp(-7 / 4)]] * 2, rtol=1e-6)
    assert_allclose(vertical, np.ones((1, 3)))
    assert_allclose(contrast_strengths(image / 255)[1], horizontal, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4, 3), (3, 3)])
def test_a_flat_image_has_full_strength_everywhere(shape):
    assert all((s == 1).all() for s in contrast_strengths(np.zeros(shape)))

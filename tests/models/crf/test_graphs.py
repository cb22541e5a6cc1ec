"""Chains, trees, volumes and lists of edges, against enumeration."""

import jax
import numpy as np
import pytest
from grid_enumeration import GraphEnumeration
from numpy.testing import assert_allclose
from numpyro import handlers

import ambigp as ag
from ambigp.inference.predict.beliefs import graph_marginals
from ambigp.inference.trw import edges as trw
from ambigp.inference.trw.prediction import predict_marginals
from ambigp.models.crf import forest
from ambigp.models.crf.graph import Graph

RNG = np.random.default_rng(0)
TABLE = np.array([[0.7, -0.5, 0.0], [0.4, 0.3, -0.6], [-0.3, 0.2, 0.8]])
F = ag.GP(ag.kernels.RBF(2.0, 1.5), mean=0.0, inducing=np.linspace(-2, 2, 5))
TREE = np.array([[0, 1], [2, 1], [1, 3], [5, 0], [4, 6]])  # two trees, with edges both ways
LOOP = np.array([[0, 1], [2, 1], [2, 0], [2, 3]])
CUBE = [[0, 1], [2, 3], [4, 5], [6, 7], [0, 2], [1, 3], [4, 6], [5, 7]]
CUBE += [[i, i + 4] for i in range(4)]
FORESTS = {
    "chains": Graph.joined([Graph((n,)) for n in (3, 1, 2, 1)]),
    "weighted chain": Graph((5,), strengths=(np.array([0.5, 0.0, 2.0, 1.0]),)),
    "trees": Graph((7,), TREE, (RNG.uniform(0.3, 2, 5),)),
    "no edges": Graph.from_pairs(2, []),
}


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def traced(model, *args, **kwargs):
    given = handlers.substitute(handlers.seed(model, 0), {"pairwise": TABLE})
    sites = handlers.trace(given).get_trace(*args, **kwargs)
    return np.asarray(sites["f"]["value"]), np.exp(sites["y"]["fn"].log_prob(sites["y"]["value"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", FORESTS)
def test_log_partition_marginals_and_draws_match_enumeration(name):
    graph, count = FORESTS[name], 20_000
    unary = np.random.default_rng(1).normal(size=(graph.size, 3))
    truth, layout = GraphEnumeration(unary, TABLE, *graph.edges()), forest.lay_out(graph)
    slots = layout.links, layout.spread(unary), TABLE
    assert_allclose(layout.gathered(forest.log_normalisers(*slots)).sum(), truth.log_partition)
    assert_allclose(graph_marginals(graph, unary[None], TABLE[None])[0], truth.marginals)
    keys = jax.random.split(jax.random.key(0), count)
    drawn = jax.vmap(lambda key: layout.gathered(forest.sample(key, *slots)))(keys)
    seen, every = (np.eye(3)[y].reshape(len(y), -1) for y in (drawn, truth.labels))
    expected = every.T @ (truth.probabilities[:, None] * every)  # of all pairs of nodes
    assert_allclose(seen.T @ seen / count, expected, atol=4 * np.sqrt(0.25 / count))


def test_a_chains_derivatives_are_the_moments_of_its_transitions():
    """∂ log Z / ∂ table is the mean of the transitions' counts, and ∂² their covariance."""
    graph = FORESTS["chains"]
    unary, (pairs, _) = np.random.default_rng(1).normal(size=(graph.size, 3)), graph.edges()
    truth, layout = GraphEnumeration(unary, TABLE, pairs), forest.lay_out(graph)

    def log_partition(table):
        slots = forest.log_normalisers(layout.links, layout.spread(unary), table.reshape(3, 3))
        return layout.gathered(slots).sum()

    counts = np.eye(9)[truth.labels[:, pairs] @ [3, 1]].sum(axis=1)
    covariance = np.cov(counts.T, aweights=truth.probabilities, bias=True)
    assert_allclose(jax.grad(log_partition)(TABLE.ravel()), truth.probabilities @ counts)
    assert_allclose(jax.jit(jax.hessian(log_partition))(TABLE.ravel()), covariance, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "y",
    [
        ([0, 2, -1, 1, 1, 0, 2], [2, 0, 1]),
        ([0, 2, 1, 1, 1, 0, 2], [2, 0, 1]),
        ([0, 2, 1, 1, 1, 0, 2], [-1, -1, -1]),
    ],
    ids=["in part", "whole", "whole or not at all"],
)
def test_the_exact_likelihood_of_several_structures_matches_enumeration(y):
    X, y = [np.random.default_rng(n).normal(size=(n, 1)) for n in (7, 3)], [*map(np.array, y)]
    model = ag.GPStruct(F, pairwise="table", likelihood="exact")
    chains = [[[i, i + 1] for i in range(len(own) - 1)] for own in y]
    for edges, pairs in ((None, chains), ([TREE, [[2, 0]]],) * 2):
        f, found = traced(model, X, y, edges=edges)
        each = zip(np.split(f, [7]), pairs, y, strict=True)
        assert_allclose(found, [GraphEnumeration(u, TABLE, e).probability(v) for u, e, v in each])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "edges", "pairs"),
    [((3,), None, [[0, 1], [1, 2]]), ((4,), [LOOP], LOOP), ((2, 2, 2), None, CUBE)],
)
def test_the_pseudo_likelihood_is_each_nodes_conditional(shape, edges, pairs):
    X, y = RNG.normal(size=(*shape, 1)), np.resize([2, 0, 1, 1, 0], shape)
    f, found = traced(ag.GPStruct(F, pairwise="table"), [X], [y], edges=edges)
    truth, y = GraphEnumeration(f, TABLE, pairs), y.ravel()
    others = [truth.probability(np.where(hidden, -1, y)) for hidden in np.eye(y.size)]
    assert_allclose(found, truth.probability(y) / np.array(others))


def test_trw_on_a_list_of_edges_is_exact_on_a_tree_and_agrees_with_the_checkerboard():
    def solved(graph, unary):
        found = trw.marginals(unary, TABLE, *graph.edges(), trw.appearance(graph), 1e-9, 1000)
        assert found[1]
        return found[0]

    tree, unary = FORESTS["trees"], RNG.normal(size=(12, 3))
    expected = GraphEnumeration(unary[:7], TABLE, *tree.edges()).marginals
    assert_allclose(solved(tree, unary[:7]), expected, atol=1e-7)
    expected = predict_marginals(unary.reshape(3, 4, 3), TABLE, tol=1e-6).probabilities
    assert_allclose(solved(Graph((3, 1, 4)), unary), expected.reshape(12, 3), atol=1e-5)


def test_spanning_forests_share_out_a_loop_and_all_hold_a_bridge():
    rho = trw.appearance(Graph((4,), LOOP))
    assert rho[3] == 1
    assert rho.sum() == pytest.approx(3)
    assert_allclose(rho[:3], 2 / 3, atol=0.1)


@pytest.mark.slow
def test_a_fit_on_chains_predicts_on_every_graph_and_heeds_given_labels():
    X = [RNG.normal(size=(n, 1)) for n in (9, 4, 7)]
    model = ag.GPStruct(F, pairwise_scale=1.0)
    fit = ag.fit(model, X, y=[(x[:, 0] > 0).astype(int) for x in X], method=ag.Laplace())
    chains = fit.predict_proba(X)
    for chain, row in zip(chains, fit.predict_proba([x[None] for x in X]), strict=True):
        assert_allclose(chain, row[0], atol=1e-6)
    cube = X[0][:8]
    volume = fit.predict_proba(cube.reshape(1, 2, 2, 2, 1))
    assert_allclose(volume.reshape(8, 2), fit.predict_proba([cube], edges=[CUBE])[0], atol=0.03)
    (given,) = fit.predict_proba(X[1:2], given=[[-1, 1, -1, 0]])
    assert_allclose(given[[1, 3]], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([[[0, 4]]], "names node 4, but there are only 4"),
        ([[[1, 1]]], "joins node 1 to itself"),
        ([[[0, 1], [1, 0]]], "nodes 0 and 1 twice"),
        ([[[0, 1, 2]]], r"shape \[edges, 2\]"),
        (LOOP, "for each graph"),
        ([LOOP], "graph 0 has loops"),
    ],
)
def test_bad_edges_are_explained(edges, message):
    with pytest.raises(ValueError, match=message):
        ag.fit(ag.GPStruct(likelihood="exact"), [np.eye(4)], y=[[0, 1, 0, 1]], edges=edges)

"""Several annotators on chains, trees and grids, against enumeration and simulation."""

import itertools

import jax
import numpy as np
import pytest
from grid_enumeration import GraphEnumeration
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy.special import softmax

import ambigp as ag
from ambigp.models.annotators import panels
from ambigp.models.crf.graph import Graph

F = ag.GP(ag.kernels.RBF(4.0, 1.5), mean=0.0, inducing=np.linspace(-2, 2, 5))
EXACT = ag.GPStructAnnotators(F, pairwise="table", pairwise_scale=1.0, likelihood="exact")
TREE = np.array([[0, 1], [2, 1], [1, 3], [4, 0]])


def traced(model, *args, **kwargs):
    """The sites' values at a draw from the prior, and the distribution of y."""
    with jax.enable_x64(True):
        sites = handlers.trace(handlers.seed(model, 0)).get_trace(*args, **kwargs)
        values = {name: np.asarray(site["value"]) for name, site in sites.items()}
        return values, np.exp(sites["y"]["fn"].log_prob(sites["y"]["value"]))


def chance_of_votes(labels, said, confusion, runs=None):
    """p(what was said | each row of labels), one vote at a time."""
    if not isinstance(said, dict):
        return ((labels == said.ravel()) | (said.ravel() < 0)).all(axis=1)
    chance = np.ones(len(labels))
    for annotator, stack in said.items():
        for votes in np.reshape(stack, (-1, labels.shape[1])):
            for i in np.flatnonzero(votes >= 0):
                table = confusion[annotator]
                if runs is not None:
                    table = softmax(np.log(table) + 2 * runs[votes[i - 1] if i else -1], axis=1)
                chance *= table[labels[:, i], votes[i]]
    return chance


def annotated(shapes):
    """Skipped nodes, an annotator with two maps, and a structure with trusted labels."""
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(*shape, 1)) for shape in shapes]
    first, second, third = shapes
    y = [
        {2: rng.integers(-1, 3, first), 0: rng.integers(-1, 3, (2, *first))},
        {1: rng.integers(3, size=second)},
        rng.integers(-1, 3, third),
    ]
    return X, y


@pytest.mark.slow
@pytest.mark.parametrize("seats", [1, 16])
@pytest.mark.parametrize(
    ("shapes", "edges", "runs"),
    [
        ([(5,), (1,), (3,)], None, False),
        ([(5,), (1,), (3,)], None, True),
        ([(5,), (2,), (3,)], [TREE, [[1, 0]], []], False),
        ([(2, 3), (2, 2), (1, 3)], None, False),
    ],
)
def test_the_exact_likelihood_matches_enumeration(shapes, edges, runs, seats, monkeypatch):
    monkeypatch.setattr(panels, "_FEWEST_SEATS", seats)
    monkeypatch.setattr(panels, "_ROOM", 0)
    X, y = annotated(shapes)
    sites, found = traced(EXACT.replace(runs=runs), X, y, edges=edges)
    if len(shapes[0]) == 2:
        padded = zip(sites["f"].reshape(3, 2, 3, 3), shapes, strict=True)
        unaries = [f[:height, :width].reshape(-1, 3) for f, (height, width) in padded]
    else:
        unaries = np.split(sites["f"], np.cumsum(shapes)[:-1])
    for i, unary in enumerate(unaries):
        pairs = edges[i] if edges else Graph(shapes[i]).edges()[0]
        truth = GraphEnumeration(unary, sites["pairwise"], pairs)
        chances = chance_of_votes(truth.labels, y[i], sites["confusion"], sites.get("runs"))
        assert_allclose(found[i], truth.probabilities @ chances)


def test_fixed_tables_match_enumeration():
    rng = np.random.default_rng(0)
    tables, votes = rng.dirichlet(np.ones(3), (3, 3)), rng.integers(3, size=(3, 4))
    votes[0, 1] = votes[1, 1] = votes[2, 3] = -1
    model = EXACT.replace(fixed_tables=tables)
    sites, found = traced(model, [rng.normal(size=(4, 1))], [dict(enumerate(votes))])
    truth = GraphEnumeration(sites["f"], sites["pairwise"], Graph((4,)).edges()[0])
    each = np.where(votes >= 0, tables[np.arange(3)[:, None], truth.labels[:, None], votes], 1)
    assert_allclose(found[0], truth.probabilities @ each.prod(axis=(1, 2)))
    assert "skill" not in sites


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_the_pseudo_likelihood_sums_a_node_out_given_its_neighbours(classes):
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(1, 2, 2, 1)), np.array([0, classes - 1, 1, 1])
    y = [{0: labels.reshape(2, 2), 1: rng.integers(-1, classes, (2, 2))}]
    consensus = [np.eye(classes)[labels].reshape(2, 2, -1)]
    sites, found = traced(EXACT.replace(likelihood="pseudo"), X, y, consensus=consensus)
    truth = GraphEnumeration(sites["f"], sites["pairwise"], Graph((2, 2)).edges()[0])
    for i in range(4):
        others = np.where(np.arange(4) == i, -1, labels)
        prior = truth.probabilities * chance_of_votes(truth.labels, others, None)
        own = {a: np.where(others < 0, votes.ravel(), -1) for a, votes in y[0].items()}
        chances = chance_of_votes(truth.labels, own, sites["confusion"])
        assert_allclose(found[i], prior @ chances / prior.sum())


@pytest.mark.parametrize("runs", [False, True])
@pytest.mark.slow
def test_simulated_votes_follow_the_density(runs):
    model, count = EXACT.replace(num_annotators=2, runs=runs), 20_000
    y = handlers.trace(handlers.seed(model, 1)).get_trace([np.array([[0.3], [-1.0]])])["y"]["fn"]
    drawn = np.asarray(y.sample(jax.random.key(0), (count,))).reshape(count, 4)
    every = np.reshape(list(itertools.product([0, 1], repeat=4)), (16, 1, 2, 2))
    seen = np.bincount(drawn @ [8, 4, 2, 1], minlength=16) / count
    assert_allclose(seen, np.exp(y.log_prob(every))[:, 0], atol=4 * np.sqrt(0.25 / count))


TABLES = np.array([[[0.95, 0.05], [0.1, 0.9]], [[0.9, 0.1], [0.4, 0.6]], [[0.3, 0.7], [0.3, 0.7]]])
TABLES = np.concatenate([TABLES, [[[0.8, 0.2], [0.15, 0.85]]]])


def simulated(shapes):
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(*shape, 1)) for shape in shapes]
    z = F.inducing[:, None]  # f is odd, so the classes are equally common
    given = {
        "pairwise": 0.5,
        "f_weights": np.linalg.solve(np.linalg.cholesky(F.kernel(z, z)), z * [-1, 1]),
    }
    labels = handlers.trace(handlers.substitute(handlers.seed(ag.GPStruct(F), 0), given))
    truth = np.asarray(labels.get_trace(X)["y"]["value"])
    votes = (rng.random((4, *truth.shape)) < TABLES[:, truth, 1]).astype(int)
    return X, truth, [dict(enumerate(each)) for each in votes.swapaxes(0, 1)]


@pytest.fixture(scope="module")
def on_grids():
    X, truth, y = simulated([(20, 25)] * 8)
    return ag.fit(ag.GPStructAnnotators(F, pairwise_scale=1.0), X, y=y), X, truth, y


@pytest.mark.slow
def test_simulated_tables_are_recovered_on_grids(on_grids):
    fit, X, truth, y = on_grids
    assert fit.converged
    assert_allclose(fit.model.confusion(fit.hyperparameters), TABLES, atol=0.04)
    consensus = fit.predict_proba(X[:2], given=y[:2], num_draws=4).argmax(axis=-1)
    best_annotator = np.mean([each[0] for each in y[:2]] != truth[:2])
    assert np.mean(consensus != truth[:2]) < 0.7 * best_annotator


@pytest.mark.slow
def test_the_consensus_and_the_share_match_enumeration_at_each_draw(on_grids):
    fit, x = on_grids[0], np.linspace(-1, 1, 4)[:, None]
    posterior = fit.result.posterior
    sure = fit.result.replace(posterior=posterior.replace(scale=0 * posterior.scale))
    fit = ag.Fit(fit.model, fit.method, fit.args, fit.kwargs, fit.placements, sure, 0.0)
    truth = GraphEnumeration(
        fit.latent("f", x).mean, posterior.mean["pairwise"] * np.eye(2), Graph((4,)).edges()[0]
    )
    said = {1: np.array([1, -1, 0, 1]), 3: np.array([0, 0, 1, 1])}
    tables = fit.model.confusion(fit.hyperparameters)
    weights = truth.probabilities * chance_of_votes(truth.labels, said, tables)
    found = fit.predict_proba([x], given=[said])[0]
    assert_allclose(found[:, 1], weights @ truth.labels / weights.sum(), atol=1e-6)
    share = fit.predict_proba([x], target="share")[0]
    assert_allclose(share, truth.marginals @ tables.mean(axis=0), atol=1e-6)


def test_trusted_labels_alone_need_no_votes():
    X, truth, _ = simulated([(6, 8)] * 3)
    prepared = ag.GPStructAnnotators(F).prepare(X, list(truth))
    assert_allclose(prepared[1]["neighbours"], ag.GPStruct(F).prepare(X, truth)[1]["neighbours"])
    assert prepared[0].starts(prepared[1]) == []


@pytest.mark.slow
def test_export_and_storage(on_grids, tmp_path):
    fit, X, _, y = on_grids
    assert ag.to_arviz(fit, num_draws=4).observed_data["y"].dims == ("item", "vote")
    ag.save(fit, tmp_path / "fit.ambigp")
    asked = {"X": X[:1], "given": y[:1], "num_draws": 2}
    assert_allclose(
        ag.load(tmp_path / "fit.ambigp").predict_proba(**asked), fit.predict_proba(**asked)
    )


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({}, [{"ann": [0, 1]}], "numbers from 0"),
        ({}, [{0: [0, 1, 1]}], r"y\[0\]\[0\] has shape \(3,\)"),
        ({}, [{0: [-1, -1]}], "nothing is labelled"),
        ({"fixed_tables": np.ones((1, 5))}, [{0: [0, 1]}], "an array of shape"),
        ({}, [{0: [1, 1]}], "only one class"),
        ({}, [{0: [0, 1]}] * 2, "X has 1 elements, but y has 2"),
        ({"num_annotators": 2}, [{2: [0, 1]}], "2 annotators, the data 3"),
        ({"runs": True}, [{0: [0, 1]}], "needs likelihood='exact'"),
    ],
)
def test_bad_input_is_explained(changes, y, message):
    with pytest.raises(ValueError, match=message):
        ag.fit(ag.GPStructAnnotators(**changes), [np.eye(2)], y=y)

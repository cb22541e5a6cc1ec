"""The folds, the search and the temperature that the tagger's held-out fits use."""

import numpy as np
import pytest

from ambigp.estimators.tag import tuning
from ambigp.estimators.tag.prediction import ChainPotentials
from ambigp.estimators.tag.training import TaggedSequences


def test_the_temperature_undoes_overconfidence_and_ignores_unknown_labels():
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.ones(3), (200, 10))
    labels = (true.cumsum(axis=2) < rng.random((200, 10, 1))).sum(axis=2)
    labels[::3, 0] = -1
    folds = [
        ChainPotentials(list(3 * np.log(half)), np.zeros((3, 3))) for half in np.split(true, 2)
    ]
    assert tuning.tempering(folds, labels.ravel()).temperature == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("vertex", np.arange(-0.9, 5, 0.3))
def test_the_search_finds_a_parabolas_lowest_place_through_neighbours(vertex):
    visited = []

    def loss(place):
        assert place not in visited
        assert not visited or {place - 1, place + 1} & {*visited}
        visited.append(place)
        return (place - vertex) ** 2 + 1e-6 * place

    assert tuning.downhill(loss, 1, 5) == np.argmin((np.arange(5) - vertex) ** 2 + 1e-6 * np.r_[:5])


@pytest.mark.parametrize(("sequences", "folds"), [(19, 0), (20, 4), (400, 2), (800, 1)])
def test_folds_are_added_until_they_hold_enough_tags(sequences, folds):
    held = tuning.held_out_folds([np.arange(10) % 2] * sequences, range(sequences), seed=0)
    assert [len(fold) for fold in held] == [sequences // 4] * folds
    assert len({i for fold in held for i in fold}) == folds * (sequences // 4)


def test_nothing_is_held_out_if_one_class_might_be_left():
    labels = [np.arange(30) % 2] + [np.zeros(30, int)] * 9
    assert tuning.held_out_folds(labels, range(10), seed=0) == []


def test_copies_of_a_sequence_are_held_out_together():
    folds = tuning.held_out_folds([np.arange(10) % 2] * 40, [*range(20)] * 2, seed=0)
    assert sorted(map(len, folds)) == [10] * 4
    assert all((i + 20) % 40 in fold for fold in folds for i in fold)


@pytest.mark.parametrize("lengths", [[200], [355], [100, 101], [60, 70, 70]])
def test_a_few_short_documents_can_be_held_out(lengths):
    X, y = [np.zeros((n, 1)) for n in lengths], [np.arange(n) % 2 for n in lengths]
    pieces = TaggedSequences(X, y, None).in_pieces()
    assert sum(map(len, pieces.y)) == sum(lengths)
    assert len(tuning.held_out_folds(pieces.y, range(len(pieces.y)), seed=0)) == 4

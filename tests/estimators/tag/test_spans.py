from itertools import pairwise, product

import numpy as np
import pytest

from ambigp.estimators.tag.spans import Grammar, span_scores, spans
from ambigp.estimators.tag.tags import TagCoding

BIO = ["B-A", "B-B", "I-A", "I-B", "O"]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A B-A O I-B I-A", [(0, 2, "A"), (2, 3, "A"), (4, 5, "B"), (5, 6, "A")]),
        ("S-A B-A I-A E-A E-A", [(0, 1, "A"), (1, 4, "A"), (4, 5, "A")]),
        ("U-x-y B L O", [(0, 1, "x-y"), (1, 3, "")]),
    ],
)
def test_spans_in_each_scheme(tags, expected):
    assert spans(tags.split()) == expected


def test_only_exact_spans_count_and_unknown_tags_are_not_scored():
    truth = [["B-A", "I-A", "O", "B-B"], [None, "O", "B-A"], ["B-A", None]]
    found = [["B-A", "O", "B-B", "B-B"], ["B-A", "O", "B-A"], ["B-A", "I-A"]]
    assert span_scores(truth, found).loc["all"].tolist() == pytest.approx([3, 1 / 2, 2 / 3, 4 / 7])


def test_the_best_valid_tags_match_enumeration():
    grammar, rng = Grammar.of(BIO, [np.array([0, 2, 4, 1])]), np.random.default_rng(0)

    def is_valid(path):
        tags = ["O", *(BIO[k] for k in path)]
        return all(b[0] != "I" or a[1:] == b[1:] for a, b in pairwise(tags))

    paths = np.array([*filter(is_valid, product(range(5), repeat=4))])
    for p in rng.dirichlet(np.ones(5), (30, 4)):
        assert grammar.best(p).tolist() == paths[p[range(4), paths].prod(axis=1).argmax()].tolist()


def test_iob1_and_plain_tags_have_no_rules():
    assert Grammar.of(BIO, [np.array([2, 2, 4, 3, 1])]).allowed.all()
    assert Grammar.of(["NOUN", "VERB"], [np.array([0, 1])]).allowed.all()


def test_m_is_another_spelling_of_i():
    assert spans(["B-X", "M-X", "E-X", "S-X"]) == [(0, 3, "X"), (3, 4, "X")]
    with_m, with_i = (
        Grammar.of(["B-X", middle, "E-X", "S-X", "O"], [np.arange(5)]) for middle in ("M-X", "I-X")
    )
    assert np.array_equal(with_m.allowed, with_i.allowed)
    assert not with_m.allowed[1, 4]


def test_a_stray_tag_is_named_even_beside_one_type_of_span():
    with pytest.warns(UserWarning, match="most tags mark spans, as B-PER does, but not 'PER'"):
        TagCoding.of([["B-PER", "I-PER", "O", "PER"]])

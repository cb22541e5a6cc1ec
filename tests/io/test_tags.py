"""Labels that hold several tags."""

import numpy as np
import pytest

from ambigp.io.tags import as_label, label_of_several_tags, tag_sets, tags_of


def test_any_set_of_tags_survives_its_label():
    names = ["a", "b c", "x;y", "p|q", 'say "no"; twice', "back\\slash", "é", "7"]
    for chosen in np.random.default_rng(0).random((200, len(names))) < 0.3:
        tags = sorted(np.array(names)[chosen].tolist())
        assert tags_of(as_label(tags, lone_is_class=False)) == tags


def test_a_lone_tag_with_a_separator_is_whole_if_a_list_shows_it():
    labels = [as_label(["x;y"]), as_label(["x;y", "b"]), "None", "(none)", "[]"]
    assert list(tag_sets(labels).values()) == [["x;y"], ["b", "x;y"], [], [], []]


@pytest.mark.parametrize(
    ("labels", "example"),
    [
        (["a", "b", "a;b"], "a;b"),
        (["['a', 'b']", "['b']"], "['a', 'b']"),
        (["a", "b", "a, b"], "a, b"),
        (["Yes, probably", "Yes, surely", "No"], None),
        (["low|bad", "high|good"], None),
    ],
)
def test_labels_hold_several_tags_only_if_a_part_recurs(labels, example):
    assert label_of_several_tags(labels) == example

import pandas as pd
import pytest
from accounts import logs

import ambigp as ag
from ambigp.io.reviews import read_review
from ambigp.io.votes.roles import Roles

ITEMS = pd.Index(["a", "b", "c"])
HEAD = "item,annotator,label\n"


@pytest.fixture
def files(tmp_path):
    def files(*contents):
        paths = [tmp_path / f"round{index}.csv" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return paths

    return files


def triples(votes):
    who = [votes.annotators[code] if code >= 0 else None for code in votes.annotator]
    return list(zip(votes.items[votes.item], who, votes.classes[votes.label], strict=True))


@pytest.mark.filterwarnings("error")
def test_rounds_in_other_spellings_are_one_set_of_votes(files):
    paths = files(
        HEAD + "a,Al,cat\nb,bo,dog\n",
        "Task,Worker,Answer\nb,al,Dog.\nb,cy,owl\nc,al,CAT\nc,cy,owl\n",
    )
    votes = ag.read_votes(paths, ITEMS)
    assert votes.classes.tolist() == ["cat", "dog", "owl"]
    assert triples(votes) == [
        ("a", "Al", "cat"),
        ("b", "Al", "dog"),
        ("b", "bo", "dog"),
        ("b", "cy", "owl"),
        ("c", "Al", "cat"),
        ("c", "cy", "owl"),
    ]


def test_whole_numbers_stay_numbers_and_meet_half_points(files):
    assert ag.read_votes(files(HEAD + "a,x,10\n", HEAD + "b,x,2\n"), ITEMS).classes.tolist() == [
        2,
        10,
    ]
    votes = ag.read_votes(files(HEAD + "a,x,2\n", HEAD + "b,x,2.0\nc,x,2.5\n"), ITEMS)
    assert votes.counts().tolist() == [[1, 0], [1, 0], [0, 1]]


def test_a_changed_vote_is_refused_unless_the_latest_is_to_stand(files):
    paths = files(HEAD + "a,al,typo\nb,al,dog\nc,al,cat\n", HEAD + "a,al,cat\nb,al,dog\n")
    with pytest.raises(ValueError, match=r"round1.*'cat' here but 'typo' in .*round0.*--latest"):
        ag.read_votes(paths, ITEMS)
    with logs("1 of 3 votes: a later file changes it .first at item a") as notes:
        votes = ag.read_votes(paths, ITEMS, latest=True)
    assert len(notes) == 2
    assert triples(votes) == [("a", "al", "cat"), ("b", "al", "dog"), ("c", "al", "cat")]
    assert votes.classes.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    ("column", "first", "second", "stands"),
    [
        ("comment", "z", "a", "dog"),
        ("timestamp", "2025-03-02 09:00", "2025-03-01 10:00", "cat"),
        ("Updated At", "2025-03-01T09:00:00+00:00", "2025-03-01T10:00:00+02:00", "cat"),
        ("round", "9", "10", "dog"),
    ],
)
def test_within_a_file_a_column_of_times_decides(files, column, first, second, stands):
    paths = files(f"item,annotator,label,{column}\na,al,cat,{first}\na,al,dog,{second}\n")
    with logs("1 of 2 rows: the annotator voted again later, going by"):
        assert triples(ag.read_votes(paths, ITEMS, latest=True)) == [("a", "al", stands)]


def test_dates_that_could_be_read_two_ways_are_refused(files):
    paths = files("item,annotator,label,date\na,al,cat,03/02/2025\na,al,dog,02/03/2025\n")
    with pytest.raises(ValueError, match=r"column 'date'.*cannot tell when"):
        ag.read_votes(paths, ITEMS, latest=True)


def test_unnamed_votes_add_up_but_no_file_counts_twice(files):
    paths = files("item,label\na,cat\n", "item,label\na,dog\nb,dog\n")
    with pytest.warns(UserWarning, match="unnamed votes on 1 item"):
        assert ag.read_votes(paths, ITEMS).counts().tolist() == [[1, 1], [0, 1], [0, 0]]
    with pytest.raises(ValueError, match="named twice"):
        ag.read_votes([paths[0], paths[0]], ITEMS)


@pytest.mark.parametrize(
    "content",
    [
        "item,label\nc,dog\n",
        "Task,Ground Truth\nc,dog\n",
        "item,label,gold\nc,cat,dog\n",
        "id,verdict\nc,dog\n",
    ],
)
def test_gold_is_found_under_its_usual_names(files, content):
    gold = read_review(files(content)[0], ITEMS, Roles("image", "who", "verdict"))
    assert gold.to_dict() == {"c": "dog"}

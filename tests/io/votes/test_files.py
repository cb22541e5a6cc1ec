from pathlib import Path

import pandas as pd
import pytest
from accounts import logs
from support import DATA

from ambigp.io.features import read_features
from ambigp.io.votes.files import read_votes

CROWD = Path(__file__).parents[4] / "shared" / "data" / "crowd"
ITEMS = pd.Index(["007", "7", "NA"])
CLEAN = "item,annotator,label\n007,al,Yes\n007,bo,None\n7,al,Yes\n"
COUNTS = [[1, 1], [0, 1], [0, 0]]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "v.csv").write_text(content, encoding="utf-8")
        return read_votes(tmp_path / "v.csv", ITEMS, **options)

    return read


def assert_clean(votes):
    assert votes.classes.tolist() == ["None", "Yes"]
    assert votes.annotators.tolist() == ["al", "bo"]
    assert votes.counts().tolist() == COUNTS


@pytest.mark.filterwarnings("error")
def test_column_names(read):
    assert_clean(read(CLEAN))
    assert_clean(read(CLEAN.replace("item,annotator,label", "Task, WORKER ,answer")))
    renamed = CLEAN.replace("item,annotator,label", "image,who,verdict")
    assert_clean(read(renamed, item_column="Image", annotator_column="who", label_column="verdict"))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.replace("\n7,al,Yes", "\n7,al, yes "), "read 'yes' as 'Yes'"),
        (CLEAN.replace("\n7,al,Yes", "\n7,al,Yes."), "read 'Yes.' as 'Yes'"),
        (CLEAN + "7,al,Yes\n", "1 of 4 rows: the annotator repeats it .first at row 4"),
        (CLEAN + "NA,al,\n", "1 of 4 rows: no label .first at row 5"),
        (CLEAN + "item,annotator,label\n", "a repeated header"),
        (CLEAN.replace("label", "label,seconds"), "did not use 'seconds'"),
        ("item,al,bo\n7,Yes,\n007,Yes,None\n", "each of 'al', 'bo' for an annotator"),
        (",al,bo\n7,Yes,\n007,Yes,None\n", "each of 'al', 'bo' for an annotator"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_merged_or_assumed_is_logged(read, content, note):
    with logs(note):
        assert_clean(read(content))


def test_na_is_no_vote(read):
    with logs("read 'NA' as no label in 1 cell"):
        assert_clean(read("item,al,bo\n7,Yes,NA\n007,Yes,None\n"))
    with pytest.warns(UserWarning, match="read 'NA' as no label in 1 cell"):
        assert_clean(read(CLEAN + "7,bo,NA\n"))
    assert read("item,label\n7,Na\n7,K\n").classes.tolist() == ["K", "Na"]


def test_a_row_that_lacks_a_cell_needs_attention(read):
    with pytest.warns(
        UserWarning, match=r"fewer cells than the header has in 1 row .first at row 5"
    ):
        assert_clean(read(CLEAN + "7,Yes\n"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", ["item,label\n7,1\n7,1\n", "id,rater,vote\n7,,1\n7,,1\n"])
def test_unnamed_votes_all_count(read, content):
    votes = read(content)
    assert votes.counts().tolist() == [[0], [2], [0]]
    assert not votes.named


def test_some_annotators_unnamed(read):
    with pytest.warns(UserWarning, match="1 vote with no annotator"):
        assert read(CLEAN + "7,,Yes\n").annotator.tolist() == [0, 1, -1, 0]


def test_integer_labels(read):
    with logs("merged spellings"):
        votes = read("item;label\n7;1\n7;1.0\n7;+1\n7;1,0\n7;-1\n7;10\n7;2\n")
    assert votes.classes.tolist() == [-1, 1, 2, 10]
    assert votes.counts()[1].tolist() == [1, 4, 1, 1]


def test_stored_types_read_as_text_would(tmp_path):
    pd.DataFrame({"item": [7.0], "worker": [3], "label": [1.0]}).to_parquet(tmp_path / "v")
    votes = read_votes(tmp_path / "v", ITEMS)
    assert (votes.item.tolist(), votes.annotators.tolist()) == ([1], ["3"])
    assert votes.classes.dtype.kind == "i"


def test_labels_alone_are_matched_in_order(read):
    with pytest.warns(UserWarning, match="in order"):
        assert read("label\nb\na\nb\n").label.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n8,al,Yes\n", "row 6, column 'item': item '8' is not among"),
        (CLEAN + "na,al,Yes\n", "row 5.*which have 'NA'"),
        (CLEAN + ",al,Yes\n", "row 5, column 'item': no item id"),
        (CLEAN + "7,al,None\n", "row 5, column 'label'.*'None' here but 'Yes' in row 4"),
        (CLEAN.replace("label", "verdict"), "--label-column"),
        (CLEAN.replace("annotator,label", "who,verdict"), "--label-column"),
        (CLEAN.replace("item", "image"), "--item-column"),
        (",image,label\n7,a,1\n", "--item-column"),
        ("item,label,answer\n7,1,0\n", "choose one with --label-column"),
        ("item,who,verdict\n7,al,1\n007,bo,0\n", "column 'who': does not look like"),
        ("item,al,gold\n7,1,1\n007,0,0\n", "column 'gold': does not look like"),
        ("item,label\n7,\n", "no votes"),
        ("item,al,bo\n7,,\n", "no votes"),
        ("label\na\n", "1 label for 3 items"),
    ],
)
def test_errors_name_the_place(read, content, message):
    with pytest.raises(ValueError, match=rf"v\.csv.*{message}"):
        read(content)


def test_counts_are_not_taken_for_annotators(tmp_path):
    (tmp_path / "v.csv").write_text("item,cat,dog\n0,3,0\n1,1,2\n2,0,3\n3,2,1\n")
    with pytest.raises(ValueError, match="every row adds up to 3"):
        read_votes(tmp_path / "v.csv", pd.RangeIndex(4))


@pytest.mark.filterwarnings("error")
def test_counts_with_uneven_panels_are_asked_about():
    path, items = DATA / "tables" / "counts.csv", list("abcd")
    with pytest.raises(ValueError, match=r"classes .* or annotators .* --counts or --no-counts"):
        read_votes(path, items)
    votes = read_votes(path, items, counts=True)
    assert votes.classes.tolist() == ["cat", "dog"]
    assert votes.counts().tolist() == [[3, 0], [1, 1], [0, 3], [2, 1]]
    assert read_votes(path, items, counts=False).annotators.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    "content",
    [
        "item,2,10\n7,3,\n007,1,2\n",
        "item,2,10\n7,3.000e+00,0.000e+00\n007,1E+00,2E+00\n",
        "item,label,Count\n7,2,3\n007,10,2\n007,2,1\n7,10,0\n",
    ],
)
def test_counts_by_class_or_by_row(read, content):
    votes = read(content, counts=True)
    assert (votes.classes.tolist(), votes.counts().tolist()) == ([2, 10], [[1, 2], [3, 0], [0, 0]])


@pytest.mark.parametrize(
    ("content", "counts", "message"),
    [
        (
            "item,label,count\n7,a,3\n",
            None,
            "column 'count': could count .* --counts or --no-counts",
        ),
        ("item,a,b\n7,0.5,1\n", True, "row 2, column 'a': '0.5' is not a count"),
        ("item,a,b\n7,99999999999,1\n", True, "counts over 20,000,000 votes"),
    ],
)
def test_doubtful_counts_are_refused(read, content, counts, message):
    with pytest.raises(ValueError, match=message):
        read(content, counts=counts)


@pytest.mark.filterwarnings("error")
def test_fine_ratings_need_not_coincide(read):
    content = "item,al,bo,cy\n007,12.5,20,17\n7,81,74.5,90\nNA,48,55,39\n"
    assert len(read(content).label) == 9
    with pytest.raises(ValueError, match="column 'seconds': does not look like"):
        read("item,al,bo,cy,seconds\n007,12.5,20,17,310\n7,81,74.5,90,950\nNA,48,55,39,420\n")


@pytest.mark.skipif(not CROWD.is_dir(), reason="needs the data sets in ../shared/data")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "shape", "n_votes", "n_classes", "n_annotators"),
    [
        ("lidc_nodules", (1389, 9), 5070, 2, 0),
        ("md_agreement", (10753, 384), 53764, 2, 819),
        ("music_genre", (1000, 124), 2945, 10, 44),
        ("vader_movie", (10605, 384), 188842, 2, 0),
    ],
)
def test_real_data(name, shape, n_votes, n_classes, n_annotators):
    features = read_features(next((CROWD / name).glob("features.*")))
    votes = read_votes(CROWD / name / "votes.csv", features.index)
    assert features.shape == shape
    assert len(votes.label) == n_votes
    assert (len(votes.classes), len(votes.annotators)) == (n_classes, n_annotators)

"""Which row names the columns, where data look like names or names like data."""

import pytest

from ambigp.io.tables.reading import read_table


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "f").write_bytes(content.encode())
        return read_table(tmp_path / "f").frame

    return read


@pytest.mark.parametrize(
    ("content", "names", "num_rows"),
    [
        (",age,job\n0,30,worker\n1,40,clerk\n", ["Unnamed: 0", "age", "job"], 2),
        (",al,bo\na,answer,vote\nb,ask,ask\n", ["Unnamed: 0", "al", "bo"], 2),
        ("age,job\n30,clerk\n\n50,worker\n20,clerk\n", ["age", "job"], 3),
        ("town,job\nOslo,clerk\n\nRome,worker\nBonn,worker\n", ["town", "job"], 3),
        ("Study,Cats\nYear,2024\n\nitem,label\na,x\n", ["item", "label"], 1),
        (",Day,Night\nitem,al,bo\na,x,y\n", ["item", "al", "bo"], 1),
        ("Our study\nitem,1,2\na,1,2\n", ["item", "1", "2"], 1),
        ("# made 2024, by al, v2\nitem,rater,label\na,al,x\n", ["item", "rater", "label"], 1),
        ("# height weight\n1.0 2.0\n3.0 4.0\n", ["height", "weight"], 2),
        ("name,town,2020,2021\nal,Oslo,5,4\nbo,Rome,3,1\n", ["name", "town", "2020", "2021"], 2),
        ("400.5,401.5,kind\n0.2,0.1,a\n0.3,0.2,b\n", ["400.5", "401.5", "kind"], 2),
        ("5.1,NA,2\n4.9,3.0,3\n6,3.1,4\n", ["x0", "x1", "x2"], 3),
        ("5.1,3.5,setosa\n4.9,3.0,virginica\n", ["x0", "x1", "x2"], 2),
        ("39,Private,77516\n50,Private,83311\n", ["x0", "x1", "x2"], 2),
        ('\ufeff"item","label"\na,x\n' * 2, ["item", "label"], 2),
    ],
)
def test_no_row_is_lost_to_the_header(read, content, names, num_rows):
    frame = read(content)
    assert (list(frame), len(frame)) == (names, num_rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,answer,answer\na,x,y\n", "two columns have this name"),
        ("item,rater,mood\na,al,x\nitem,rater,topic\na,al,y\n", "row 3: .* such as 'topic'"),
    ],
)
def test_headers_that_contradict_each_other_are_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("copies", [1, 60])
@pytest.mark.parametrize("delimiter", " \t,;")
def test_rs_row_names_get_a_column_of_their_own(read, delimiter, copies):
    rows = "".join(f'"a{n}"|1.5|"say \\"hi\\", Bo"\n"b{n}"|NA|"x"\n' for n in range(copies))
    frame = read(f'"size"|"text"\n{rows}'.replace("|", delimiter))
    assert list(frame) == ["Unnamed: 0", "size", "text"]
    assert frame.to_numpy()[:2].tolist() == [["a0", "1.5", 'say "hi", Bo'], ["b0", "NA", "x"]]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ('"x"\n"1" 1.5\n"2" 3\n', ["Unnamed: 0", "x"]),
        ('"item"\t"label"\n"1"\t"a"\t"vote"\n"2"\t"b"\t"y"\n', ["Unnamed: 0", "item", "label"]),
        ('"size" "kind"\n1,5 "x"\n3,5 "y"\n', ["size", "kind"]),
        ('"Our study"\n"name","age"\n"al",5\n"bo",4\n', ["name", "age"]),
        ('"Study","Cats"\n"item","rater","label"\n"a","al","x"\n', ["item", "rater", "label"]),
        ('"a","b"\n"x","y",\n"z","w",\n', ["a", "b"]),
    ],
)
def test_rs_short_header_is_told_from_a_title(read, content, names):
    assert list(read(content)) == names


@pytest.mark.parametrize("delimiter", " \t,")
def test_without_quotes_a_short_header_could_lack_its_first_name_or_its_last(read, delimiter):
    with pytest.raises(ValueError, match=r"has no name; .* first column .* R's write.table"):
        read("size kind\nr1 1.5 x\nr2 3 y\n".replace(" ", delimiter))
